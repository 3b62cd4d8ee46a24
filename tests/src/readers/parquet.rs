//! Parquet files, against pyarrow and against the same rows as text.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use warpstore::data::{Column, Columns, DataError, Dataset, Schema};
use xxhash_rust::xxh3::xxh3_64;

use super::{batches, load, names, read};
use crate::files::{PYARROW_FILES, Scratch, parquet, real_data};
use crate::tables::assert_error;

/// What `tests/golden/parquet.py` has recorded, by path.
#[derive(Deserialize)]
struct Golden {
    cases: BTreeMap<String, Contents>,
    shared: BTreeMap<String, Contents>,
}

#[derive(Deserialize)]
struct Contents {
    rows: usize,
    /// The digest of each column.
    columns: BTreeMap<String, String>,
}

fn golden() -> Golden {
    serde_json::from_str(include_str!("../../golden/parquet.json")).unwrap()
}

fn pyarrow_file(name: &str) -> &'static [u8] {
    PYARROW_FILES.iter().find(|file| file.0 == name).expect("the file is embedded").1
}

/// Each row's text in one column, with a newline after it.
fn column_text(path: &Path, name: &str, batch_size: usize) -> Result<Vec<Vec<u8>>, DataError> {
    let schema = Schema {
        requested: Columns { id: Some(name.into()), ..Columns::default() },
        slots: vec![Column { name: name.into(), ..Column::default() }],
        shared_keys: false,
        has_values: false,
        scales: None,
        width: None,
    };
    let mut rows = Vec::new();
    for batch in batches(&Dataset::unlabelled(&[path], &schema)?, batch_size, 0.0)? {
        rows.extend((0..batch.rows()).map(|row| [batch.id(row).unwrap(), b"\n"].concat()));
    }
    Ok(rows)
}

fn assert_as_pyarrow(path: &Path, expected: &Contents) {
    for (name, digest) in &expected.columns {
        for batch_size in [5, 4096] {
            let rows = column_text(path, name, batch_size).unwrap();
            let found = (rows.len(), &format!("{:016x}", xxh3_64(&rows.concat())));
            let start = rows[..rows.len().min(8)].concat();
            assert_eq!(
                found,
                (expected.rows, digest),
                "{path:?}, {name}: {}",
                start.escape_ascii()
            );
        }
    }
}

#[test]
fn golden_files_of_every_type_and_layout_read_as_in_pyarrow() {
    let (scratch, cases) = (Scratch::new(), golden().cases);
    assert_eq!(cases.len(), PYARROW_FILES.len());
    for (name, file) in PYARROW_FILES {
        let path = scratch.write("file", file);
        match name {
            "brotli" => assert_error(
                column_text(&path, "text", 5).map_err(|it| it.to_string().to_lowercase()),
                "brotli",
            ),
            _ => assert_as_pyarrow(&path, &cases[&format!("parquet/{name}.parquet")]),
        }
    }
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
fn golden_real_data_reads_as_in_pyarrow() {
    let files = golden().shared;
    assert!(!files.is_empty());
    files.iter().for_each(|(name, expected)| assert_as_pyarrow(&real_data(name), expected));
}

#[test]
fn typed_columns_give_the_batches_of_their_text() {
    let rows = [
        "true,7,7,0.5,x|y,1|2,0.5|2,true,a|b",
        "false,,,,,,,,",
        "true,-8,8,-3,z,3,4|1.5,false,260.0",
    ];
    let fields = "required boolean label; optional int64 a; optional double b; optional double c; \
                  repeated binary d; repeated int64 e; repeated double f; optional boolean g; \
                  repeated binary h;";
    let text = format!("label,a,b,c,d,e,f,g,h\n{}\n", rows.join("\n"));
    for columns in [
        Columns::default(),
        Columns { categorical: names(&["c", "d", "e", "f"]), ..Columns::default() },
        Columns { numeric: names(&["a", "e"]), ignore: names(&["d"]), ..Columns::default() },
        Columns { id: Some("f".into()), ..Columns::default() },
    ] {
        assert_eq!(
            load(parquet(fields, &rows, 2), &columns).unwrap(),
            load(&text, &columns).unwrap()
        );
    }
}

#[test]
fn an_unusable_file_is_refused() {
    let file = |rows: &[&str]| parquet("optional double label; optional binary a;", rows, 2);
    let good = file(&["1,x"]);
    let cases: [(&[u8], &str); 5] = [
        (&good[..good.len() - 1], "cut short"),
        (&file(&["1,x", "0,y", ",z"]), "line 3: the label is ``"),
        (&file(&["1,x", "2.5,y"]), "line 2: the label is `2.5`"),
        (pyarrow_file("groups"), "no column is named `label` (found: text, list)"),
        // The index of a data frame is no feature.
        (pyarrow_file("pandas_index"), "no column to learn from"),
    ];
    for (file, message) in cases {
        assert_error(read(file), message);
    }
}

#[test]
fn cells_have_the_same_keys_in_a_dictionary_and_after_it() {
    // The ids outgrow their dictionary within each row group, and each group has other words.
    let row = |row: usize| {
        let words = ["", "TRUE", "7.0", "é", " a ", &format!("w{}", row / 9000)].map(str::to_owned);
        let count = if row.is_multiple_of(5) { String::new() } else { (row % 300).to_string() };
        format!("{},{row:0200},{},{count}", row % 2, words[row % 6])
    };
    let rows = Vec::from_iter((0..30_000).map(row));
    let fields = "optional int64 label; optional binary id (UTF8); optional binary word (UTF8); \
                  optional int64 count;";
    let columns = Columns { numeric: names(&["count"]), ..Columns::default() };
    let text = load(format!("label,id,word,count\n{}", rows.join("\n")), &columns).unwrap();
    assert!(load(parquet(fields, &rows, 9000), &columns).unwrap() == text);
}
