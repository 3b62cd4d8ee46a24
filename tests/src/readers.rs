//! The click-log readers.

use std::collections::HashSet;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpstore::data::{
    Batch, Cause, Columns, DataError, Dataset, Holdout, MAX_COLUMNS, MAX_LINE_BYTES, Schema,
    category_key, number_key, synthetic,
};

use crate::files::{Scratch, gzip};

/// A row's label, and its bag in each slot.
type Row = (f32, Vec<Vec<u64>>);

fn batches(dataset: &Dataset, size: usize, holdout: f64) -> Result<Vec<Batch>, DataError> {
    let mut stream = dataset.batches(size, Holdout::new(holdout)?)?;
    std::iter::from_fn(|| stream.next_batch().map(|batch| batch.cloned()).transpose()).collect()
}

fn rows_of(batches: &[Batch]) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches {
        assert_eq!(batch.first_row(), rows.len() as u64);
        assert_eq!(batch.slot_lengths().iter().sum::<usize>(), batch.keys().len());
        for (row, &label) in batch.labels().iter().enumerate() {
            let bags = (0..batch.slot_lengths().len()).map(|slot| batch.bag(slot, row).to_vec());
            rows.push((label, bags.collect()));
        }
    }
    rows
}

fn read_files(paths: &[impl AsRef<Path>], columns: &Columns) -> Result<Vec<Row>, DataError> {
    Ok(rows_of(&batches(&Dataset::open(paths, columns)?, 100, 0.0)?))
}

fn read_with(text: impl AsRef<[u8]>, columns: &Columns) -> Result<Vec<Row>, DataError> {
    read_files(&[Scratch::new().write("log", text)], columns)
}

fn read(text: impl AsRef<[u8]>) -> Result<Vec<Row>, DataError> {
    read_with(text, &Columns::default())
}

fn row(label: f32, cells: &[&str]) -> Row {
    (label, cells.iter().map(|cell| vec![category_key(cell.as_bytes())]).collect())
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

fn criteo_log(rows: u64) -> String {
    let mut text = Vec::new();
    synthetic::write_click_log(&mut text, rows, 3).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn keys_are_the_documented_hashes() {
    // From the reference implementation of XXH3, through Python's xxhash.
    assert_eq!(category_key(b""), 0x2d06_8005_38d3_94c2);
    assert_eq!(category_key(b"68fd1e64"), 0x00b0_4310_5806_0b4d);
    assert_eq!(number_key(1382.0), 0x7a57_c839_f935_a18d);
    assert_eq!(number_key(-1.0), 0x31b2_6a2d_64ea_c7a3);
}

#[test]
fn cells_that_look_like_numbers_keep_distinct_keys() {
    let cells =
        ["03e48276", "14e49183", "9007199254740992", "9007199254740993", "0", "", "00", "1e0", "1"];
    let text: String = cells.iter().map(|cell| format!("1,{cell}\n")).collect();
    let rows = read(format!("label,id\n{text}")).unwrap();
    let keys: HashSet<u64> = rows.iter().map(|(_, bags)| bags[0][0]).collect();
    assert_eq!(keys.len(), cells.len());
    assert!(!keys.contains(&0));
}

#[test]
fn only_digits_before_point_zero_are_shortened() {
    assert_eq!(category_key(b"260.0"), category_key(b"260"));
    for (long, short) in [("260.00", "260"), ("v1.0", "v1"), (".0", ""), ("1.2.0", "1.2")] {
        assert_ne!(category_key(long.as_bytes()), category_key(short.as_bytes()), "{long}");
    }
}

#[test]
fn numbers_are_bucketed_by_squared_logarithm() {
    let columns = Columns { numeric: names(&["N"]), ..Columns::default() };
    let key = |cell| read_with(format!("label,n\n1,{cell}\n"), &columns).unwrap()[0].1[0][0];
    // ln(v)^2 is 21.02 at 98, 21.94 at 108 and 22.01 at 109.
    assert_eq!([key("98"), key("98.0"), key("1.08e2")], [key("108"); 3]);
    assert_eq!(key("999"), key("1000"));
    // 3 is in bucket 1, which is not the value 1.
    let apart = ["", "-2", "-1", "0", "0.5", "1", "2", "3", "97", "108", "109"];
    assert_eq!(HashSet::from(apart.map(key)).len(), apart.len());
}

#[test]
fn every_way_to_save_a_table_reads_the_same() {
    let plain = "label,user,item\n1,ann,7\n0,,8\n";
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        plain.trim_end(),
        &plain.replace(',', "\t"),
        &plain.replace(',', ";"),
        &plain.replace(',', " , "),
        &plain.replace('\n', "\r\n"),
        &plain.replace('\n', "\r"),
        &plain.replace('\n', ",\n"),
        &plain.replace('\n', "\n\n,,\n \n"),
        &format!("\u{feff}{plain}"),
        &format!("Clicks, by label\nLabel\n\n{plain}"),
        "\"LABEL\",\"user\",\"item\"\n\"1\",\"ann\",\"7\"\n\"0\",\"\",\"8\"\n",
        ",user,item,Label\n0,ann,7.0,1.0\n1,,8.0,FALSE\n",
    ];
    let two_members = [gzip(&plain[..20]), gzip(&plain[20..])].concat();
    for text in texts.map(Vec::from).into_iter().chain([utf16, gzip(plain), two_members]) {
        let expected = [row(1.0, &["ann", "7"]), row(0.0, &["", "8"])];
        assert_eq!(read(&text).unwrap(), expected, "{}", text.escape_ascii());
    }
}

#[test]
fn quotes_protect_delimiters_and_newlines() {
    let rows = read("label,a,b\n1,\"x,\"\"y\"\"\n\nz\",5\" nail\n0,p,\"\"\n").unwrap();
    assert_eq!(rows, [row(1.0, &["x,\"y\"\n\nz", "5\" nail"]), row(0.0, &["p", ""])]);
}

#[test]
fn criteo_reads_the_same_with_or_without_a_header() {
    let (scratch, log) = (Scratch::new(), criteo_log(150));
    let header = (1..=13).map(|n| format!(",I{n}")).chain((1..=26).map(|n| format!(",C{n}")));
    let mut csv = format!("Id,Label{}\n", header.collect::<String>());
    csv.extend(
        log.lines().enumerate().map(|(id, row)| format!("{id},{}\n", row.replace('\t', ","))),
    );
    let files = [scratch.write("a.csv", csv), scratch.write("b.tsv.gz", gzip(&log))];
    let rows = read_files(&files, &Columns::default()).unwrap();
    assert_eq!((rows.len(), rows[0].1.len()), (300, 39));
    assert_eq!(rows[..150], rows[150..]);
    assert_eq!(read(format!("Day 1\n{}", log.replace('\n', "\t\n"))).unwrap(), rows[..150]);
    let extra_column = read(log.replace('\n', "\tx\n").replacen('x', "", 1)).unwrap_err();
    assert!(matches!(extra_column.cause, Cause::NoLabel { .. }), "{extra_column}");
    let dataset = Dataset::open(&files[1..], &Columns::default()).unwrap();
    let numeric: Vec<_> = dataset.schema().slots.iter().map(|column| column.numeric).collect();
    assert_eq!(numeric, [[true; 13], [false; 13], [false; 13]].concat());
}

#[test]
fn files_are_matched_by_column_name() {
    let scratch = Scratch::new();
    let first = scratch.write("first", "y,a,b,note\n1,p,q,n\n");
    let second = scratch.write("second", "B;Y;A\ns;0;r\n");
    let wider = scratch.write("wider", "y,a,b,c\n1,t,u,v\n");
    let columns =
        Columns { label: Some("y".into()), ignore: names(&["note"]), ..Columns::default() };
    let rows = read_files(&[&first, &second], &columns).unwrap();
    assert_eq!(rows, [row(1.0, &["p", "q"]), row(0.0, &["r", "s"])]);

    let error = read_files(&[&first, &wider], &columns).unwrap_err();
    assert!(matches!(&error.cause, Cause::ExtraColumn { name } if name == "c"), "{error}");
    let error = read_files(&[&wider, &first], &columns).unwrap_err();
    assert!(matches!(&error.cause, Cause::NoSuchColumn { name, .. } if name == "c"), "{error}");

    let saved = serde_json::to_string(Dataset::open(&[first], &columns).unwrap().schema()).unwrap();
    let schema: Schema = serde_json::from_str(&saved).unwrap();
    let later = Dataset::with_schema(&[wider], &schema).unwrap();
    assert_eq!(rows_of(&batches(&later, 9, 0.0).unwrap()), [row(1.0, &["t", "u"])]);
}

#[test]
fn multislot_has_bags_of_raw_keys_in_one_space() {
    let file = Scratch::new();
    let path = file.write("log", "1 1 2 77 901 1 0\r\n\n1 0 3 0 18446744073709551615 0 1 77\n");
    let dataset = Dataset::open(&[path], &Columns::default()).unwrap();
    assert!(dataset.schema().shared_keys);
    let batch = &batches(&dataset, 8, 0.0).unwrap()[0];
    assert_eq!(batch.labels(), [1.0, 0.0]);
    assert_eq!(batch.keys(), [77, 901, u64::MAX, 0, 77]);
    assert_eq!(batch.offsets(), [0, 2, 3, 4, 5]);
    assert_eq!(batch.slot_lengths(), [3, 2]);
    assert!(!batch.has_single_keys());
}

#[test]
fn multislot_and_pairs_agree() {
    let slots = names(&["id", "dense", "tags", "click"]);
    let columns = Columns { slots, ignore: names(&["id"]), ..Columns::default() };
    let counted =
        read_with("1 s-1 2 0.5 0.5 2 4 5 1 1\n1 s-2 2 0.5 9 1 0 1 0\n", &columns).unwrap();
    let pairs = "click:1 dense:0.5 tags:4 dense:0.5 tags:5\ndense:0.5 dense:9 click:0\n";
    assert_eq!(read(pairs).unwrap(), counted);
    let (first, second) = (&counted[0].1, &counted[1].1);
    assert_eq!((&first[1], &second[1]), (&vec![4, 5], &vec![0]));
    assert_eq!(first[0][0], second[0][0]);
    assert_ne!(first[0][0], first[0][1], "equal floats at different positions are different keys");
}

#[test]
fn a_malformed_line_is_reported_with_its_number_and_cause() {
    let criteo = criteo_log(3);
    let late_slot = "click:1 a:1\n".repeat(1000) + "click:1 b:1\n";
    let wide: String = (0..MAX_COLUMNS).map(|column| format!(",c{column}")).collect();
    let cases = [
        (
            "label,a\n1,x\n\n1,x,y\n",
            4,
            "expected 2 fields, as in the header or layout, but found 3",
        ),
        ("label,a\r\n1,\"x\r\ny\"\r\n2,x\r\n", 4, "the label is `2`"),
        ("label,a\n,x\n", 2, "the label is ``"),
        ("label,a\n1,x\n1,\"x\n0,y\n", 3, "never closed"),
        ("label,a,a\n1,x,y\n", 1, "two columns are named `a`"),
        ("Title\nclick,a\n1,x\n", 2, "no column is named `label` (found: click, a)"),
        (&format!("label{wide}\n"), 1, "more than the limit"),
        (&format!("label,a\n1,{}\n", "x".repeat(MAX_LINE_BYTES)), 2, "longer than"),
        (&criteo[40..], 1, "expected 40 fields"),
        (&format!("0;1.382{}\n", ";".repeat(38)), 1, "is ambiguous"),
        (&format!("{criteo}0\tnan{}\n", "\t".repeat(38)), 4, "`nan` in numeric column `I1`"),
        ("1 1 1 5\n1 0 0\n", 2, "count is `0`"),
        ("1 1 1 5\n1 0 3 5 6\n", 2, "after 2 of a slot's 3 values"),
        ("1 1 1 5\n1 0 1 5 1 6\n", 2, "expected 2 slots, but found 3"),
        ("1 1 1 5\n2 0 1 1 5\n", 2, "2 labels"),
        ("1 1 1 5\n1 0 1 18446744073709551616\n", 2, "not an unsigned 64-bit key"),
        ("click:1 a:1\nclick:1 a\n", 2, "`a` is not of the form"),
        ("click:1 a:1\na:1\n", 2, "0 labels"),
        (&late_slot, 1001, "slot `b`"),
    ];
    for (text, line, cause) in cases {
        let message = read(text).unwrap_err().to_string();
        assert!(message.contains(&format!("log, line {line}: ")), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn unusable_files_and_arguments_are_refused() {
    let (scratch, plain) = (Scratch::new(), Columns::default());
    let cause = |result: Result<Vec<Row>, DataError>| result.unwrap_err().cause;
    let good = scratch.write("good", "label,a\n1,x\n");
    let zipped = gzip(criteo_log(5000));
    assert!(matches!(cause(read(" \n")), Cause::Empty));
    assert!(matches!(cause(read(b"PK\x03\x04\0\0")), Cause::NotText));
    assert!(matches!(cause(read("label\n1\n")), Cause::NoFeatures));
    assert!(matches!(cause(read(&zipped[..zipped.len() - 9])), Cause::Io(_)));
    assert!(matches!(cause(read_files(&[scratch.path("absent")], &plain)), Cause::Io(_)));
    assert!(matches!(cause(read_files(&[scratch.path("")], &plain)), Cause::NotAFile));
    assert!(matches!(cause(read_files(&[""; 0], &plain)), Cause::NoFiles));
    let mixed = [&good, &scratch.write("slots", "1 1 1 5\n")];
    assert!(matches!(cause(read_files(&mixed, &plain)), Cause::MixedKeys));
    let misspelt = Columns { ignore: names(&["b"]), ..Columns::default() };
    assert!(matches!(cause(read_files(&[&good], &misspelt)), Cause::NoSuchColumn { .. }));

    let dataset = Dataset::open(&[good], &plain).unwrap();
    for size in [0, usize::MAX] {
        assert!(matches!(batches(&dataset, size, 0.0).unwrap_err().cause, Cause::BatchSize { .. }));
    }
    for share in [-0.1, 1.0, f64::NAN] {
        assert!(matches!(Holdout::new(share).unwrap_err().cause, Cause::Holdout { .. }));
    }
}

#[test]
fn a_file_that_changes_between_passes_is_noticed() {
    let scratch = Scratch::new();
    let dataset =
        Dataset::open(&[scratch.write("log", criteo_log(10))], &Columns::default()).unwrap();
    batches(&dataset, 4, 0.2).unwrap();
    scratch.write("log", criteo_log(12));
    let error = batches(&dataset, 4, 0.2).unwrap_err();
    assert!(matches!(error.cause, Cause::Changed { before: 10, after: 12 }), "{error}");
}

#[test]
fn batches_and_errors_do_not_depend_on_the_thread_count() {
    let (scratch, log) = (Scratch::new(), criteo_log(30_000));
    let good = scratch.write("good", &log);
    let bad = scratch.write("bad", format!("{log}1\t2\n{log}3\n"));
    let results = [1, 2, 7].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let pass = |path| batches(&Dataset::open(&[path], &Columns::default())?, 700, 0.1);
        pool.install(|| {
            assert_eq!(pass(&bad).unwrap_err().line, Some(30_001));
            pass(&good).unwrap()
        })
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
    let held_out = results[0].iter().filter(|batch| batch.is_held_out());
    assert_eq!(held_out.map(Batch::rows).sum::<usize>(), 3000);
}

fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases: 100, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn assert_split(batches: &[Batch], size: usize, training: usize, rows: usize) {
    let pieces = |count: usize, held_out| {
        (0..count).step_by(size).map(move |first| (size.min(count - first), held_out))
    };
    let expected: Vec<_> = pieces(training, false).chain(pieces(rows - training, true)).collect();
    let found: Vec<_> = batches.iter().map(|batch| (batch.rows(), batch.is_held_out())).collect();
    assert_eq!(found, expected);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_table_survives_being_written_and_read(
        table in prop::collection::vec((0..2u8, ["[ab1,;\t\"\n\r é]{0,6}"; 3]), 0..60),
        delimiter in prop::sample::select(&[",", "\t", ";"]),
        ending in prop::sample::select(&["\n", "\r\n", "\n\n"]),
        size in 1..20usize,
        percent in 0..100usize,
    ) {
        let write = |cell: &String| match cell.contains(['"', '\n', '\r']) || cell.contains(delimiter) {
            true => format!("{delimiter}\"{}\"", cell.replace('"', "\"\"")),
            false => format!("{delimiter}{cell}"),
        };
        let mut text = ["label", "a", "b", "c"].join(delimiter);
        for (label, cells) in &table {
            text += &format!("{ending}{label}{}", cells.iter().map(write).collect::<String>());
        }
        let scratch = Scratch::new();
        let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default())?;
        let batches = batches(&dataset, size, percent as f64 / 100.0)?;
        let expected: Vec<_> = table
            .iter()
            .map(|(label, cells)| row(f32::from(*label), &cells.each_ref().map(|cell| cell.trim())))
            .collect();
        prop_assert_eq!(rows_of(&batches), expected);
        assert_split(&batches, size, table.len() * (100 - percent) / 100, table.len());
    }

    #[test]
    fn any_bags_survive_being_written_and_read(
        table in prop::collection::vec(
            (0..2u8, prop::collection::vec(prop::collection::vec(0..4u64, 1..4), 3)),
            1..40,
        ),
        size in 1..20usize,
    ) {
        let (mut text, mut expected) = (String::new(), Vec::new());
        for (label, mut bags) in table {
            text += &format!("\n1 {label}");
            for bag in &mut bags {
                text += &format!(" {}", bag.len());
                text.extend(bag.iter().map(|key| format!(" {key}")));
                bag.retain(|&key| key != 0);
                bag.resize(bag.len().max(1), 0);
            }
            expected.push((f32::from(label), bags));
        }
        let scratch = Scratch::new();
        let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default())?;
        prop_assert_eq!(rows_of(&batches(&dataset, size, 0.0)?), expected);
    }

    #[test]
    fn any_text_gives_rows_or_an_error_that_names_the_file(
        start in prop::sample::select(&["", "label,a\n", "1 1 1 5\n", "click:1 a:2\n"]),
        rest in "(label|click|a|0|1|2|\\.|:| |,|\t|\"|\r|\n){0,40}",
    ) {
        match read(format!("{start}{rest}")) {
            Ok(rows) => prop_assert!(rows.iter().all(|(_, bags)| bags.iter().all(|bag| !bag.is_empty()))),
            Err(error) => prop_assert!(error.file.is_some()),
        }
    }
}

mod real_data {
    use super::*;
    use crate::files::real_data;

    fn read(names: &[&str], columns: &Columns) -> Result<Vec<Row>, DataError> {
        read_files(&names.iter().map(|name| real_data(name)).collect::<Vec<_>>(), columns)
    }

    #[test]
    #[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
    fn criteo_has_its_published_rows_and_ids() {
        let plain = Columns::default();
        let files =
            ["head.tsv", "sample_a.csv", "sample_b.csv"].map(|f| format!("criteo/kaggle_{f}.gz"));
        let rows = read(&files.each_ref().map(String::as_str), &plain).unwrap();
        assert_eq!(rows.len(), 28_067);
        let ids = rows.iter().flat_map(|(_, bags)| bags.iter().enumerate().skip(13));
        let ids: HashSet<_> = ids.filter(|(_, bag)| bag[0] != category_key(b"")).collect();
        assert_eq!(ids.len(), 95_584);
        assert_eq!(read(&["criteo.csv"], &plain).unwrap(), rows[..1999]);
        assert_eq!(read(&["criteo.tsv"], &plain).unwrap(), rows[..1999]);
    }

    #[test]
    #[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
    fn paddle_sample_has_a_dense_slot_and_26_sparse_ones() {
        let rows = read(&["criteo/paddle_slot_sample.txt"], &Columns::default()).unwrap();
        let bags = &rows[0].1;
        assert_eq!((rows.len(), bags.len(), bags[0].len()), (80, 27, 13));
        assert_eq!((&bags[1], &bags[26]), (&vec![737_395], &vec![306_163]));
    }
}
