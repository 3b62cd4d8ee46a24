//! Click logs in each format.

use std::path::Path;

use warpstore::data::{
    Batches, Column, Columns, DataError, Dataset, Holdout, Schema, TextFormat, synthetic,
};

use super::{fuzz_files, mutate};
use crate::files::{PYARROW_FILES, Scratch, parquet, zstd};
use crate::support::Rng;

/// Checks the shape of each batch, and returns the number of rows.
fn check_pass(mut batches: Batches, schema: &Schema) -> Result<u64, DataError> {
    let mut rows = 0;
    while let Some(batch) = batches.next_batch()? {
        let (offsets, keys) = (batch.offsets(), batch.keys().len());
        assert_eq!(offsets.len(), schema.slots.len() * batch.rows() + 1);
        assert!(offsets.is_sorted_by(|a, b| a < b) && offsets.last() == Some(&(keys as u32)));
        assert_eq!(batch.slot_lengths().iter().sum::<usize>(), keys);
        assert!(batch.labels().iter().all(|label| (0.0..=1.0).contains(label)));
        assert_eq!(batch.numbers().len(), schema.numbers() * batch.rows());
        for values in [batch.values(), batch.scaled_values()].into_iter().flatten() {
            assert!(values.len() == keys && values.iter().all(|value| value.is_finite()));
        }
        assert_eq!(batch.id(batch.rows() - 1).is_some(), schema.requested.id.is_some());
        assert_eq!((batch.first_row(), batch.id(batch.rows())), (rows, None));
        rows += batch.rows() as u64;
    }
    Ok(rows)
}

/// Reads a file as training does.
fn train(path: &Path, columns: &Columns, rng: &mut Rng) -> Result<(), DataError> {
    let tail = Holdout::new(0.4)?;
    let (holdout, size) =
        (*mutate::pick(rng, &[Holdout::NONE, tail, tail.scattered(1)]), 1 + rng.below(4));
    let dataset = Dataset::open_for_training(&[path], columns, holdout)?;
    let (schema, summary) = (dataset.schema(), dataset.summary(holdout)?);
    let saved: Schema = serde_json::from_str(&serde_json::to_string(schema).unwrap()).unwrap();
    assert_eq!((&saved.slots, &saved.scales), (&schema.slots, &schema.scales));
    let batches = match rng.below(4) {
        0 => dataset.shuffled(holdout, 1, None)?.batches(size, 0)?,
        _ => dataset.batches(size, holdout)?,
    };
    assert_eq!(check_pass(batches, schema)?, summary.rows);
    assert!(summary.click_logit().is_finite() && summary.squares_per_row.is_finite());
    Ok(())
}

fn predict(path: &Path, schema: &Schema, rng: &mut Rng) -> Result<(), DataError> {
    let batches = Dataset::unlabelled(&[path], schema)?.batches(1 + rng.below(4), Holdout::NONE)?;
    check_pass(batches, schema).map(drop)
}

fn fuzz_text(name: &str, samples: &[&str], columns: &Columns) {
    let damaged = |rng: &mut Rng| mutate::one_of(rng, samples);
    fuzz_files(&format!("logs::{name}"), damaged, |path, rng| train(path, columns, rng));
}

fn schema_of(text: &str, columns: &Columns) -> Schema {
    Dataset::open(&[Scratch::new().write("log", text)], columns).unwrap().schema().clone()
}

#[test]
fn tables() {
    let mut criteo = Vec::new();
    synthetic::write_click_log(&mut criteo, 3, 0).unwrap();
    let samples = [
        str::from_utf8(&criteo).unwrap(),
        "label,user,item\n1,ann,260.0\n0,\"b,\"\"o\"\"\nb\",\n1,cy,7\n",
        "Export;;\r\n;Label;städte\r\n0;yes;Köln\r\n1;false;Bonn\r\n",
        "label user item\n1 \"a b\" 7\n0 c 8\n",
    ];
    fuzz_text("tables", &samples, &Columns::default());
}

#[test]
fn tables_without_a_header() {
    let samples = [
        "1,ann,7\n0,\"b,b\",8\n1,,9\n",
        "5::1193::978300760\n3::661::978302109\n",
        "# ratings\n4  196 0.5\n1 186\t2\n",
    ];
    let columns = Columns { no_header: true, threshold: Some(1.0), ..Columns::default() };
    fuzz_text("tables_without_a_header", &samples, &columns);
}

#[test]
fn bags_and_decimals() {
    let samples = [
        "label,tags,price,vector\n1,a|b,0.5,1.5|2\n0,|,NA,-1e-9||3\n0.5,c,-12.25,\n",
        "label;price;share\n1;1.234,5 €;12,5%\n-1;−0,5;n/a\n1;1 000,25;3%\n",
        "label\tprice\n1\t$1,234.50\n0\t1'000.5\n1\t1e308\n0\t-1e308\n",
    ];
    fuzz_text("bags_and_decimals", &samples, &Columns::default());
}

#[test]
fn paddle_logs() {
    let samples = [
        "1 1 2 77 901 1 0 2 0.5 3.25\n1 0 1 18446744073709551615 3 4 5 6 2 1.0 9\n1 1 1 5 1 6 2 0 0\n",
        "click:1 dense:0.5 dense:2.0 1:77 1:901 2:0\nclick:0 2:8 dense:1 dense:7\n",
    ];
    fuzz_text("paddle_logs", &samples, &Columns::default());
}

#[test]
fn libsvm() {
    let samples = [
        "+1 1:0.5 7:1 300:-2e3\n-1\n-1 0:1 7:0\n+1 1:0.25\n",
        "# ranks\n1 qid:3 1:0.001 # first\r\n0 qid:3 1:0.002 2:0.001\r\n0 qid:4 2:9\r\n",
    ];
    fuzz_text("libsvm", &samples, &Columns::default());
}

#[test]
fn libffm() {
    let samples = ["1 0:1:1 1:7:0.5 2:9:1\n0 0:2:1\t1:7:3\n0.5 2:9:1\n"];
    fuzz_text("libffm", &samples, &Columns::default());
}

#[test]
fn zstd_frames() {
    let rows = "1,ann,0.5\n0,bob,2\n".repeat(20);
    let file = [zstd(format!("label,user,price\n{rows}")), zstd(rows)].concat();
    let damaged = |rng: &mut Rng| mutate::binary(rng, &file);
    fuzz_files("logs::zstd_frames", damaged, |path, rng| train(path, &Columns::default(), rng));
}

#[test]
fn encodings() {
    let wide =
        Vec::from_iter("label,städte\n1,Köln\n0,😀\n".encode_utf16().flat_map(u16::to_le_bytes));
    let samples: [&[u8]; 3] = [
        b"label,st\xe4dte\n1,K\xf6ln\n0,\x80\n",
        b"label,a\n1,\x93\x8c\x8b\x9e\n0,\x83\x7c\n",
        &wide,
    ];
    let damaged = |rng: &mut Rng| {
        let mut bytes = mutate::pick(rng, &samples).to_vec();
        mutate::edit(rng, &mut bytes);
        bytes
    };
    fuzz_files("logs::encodings", damaged, |path, rng| {
        let names = ["utf-8", "latin1", "shift_jis", "gbk", "iso-2022-jp", "utf-16"];
        let text = TextFormat {
            encoding: Some(mutate::pick(rng, &names).to_string()),
            ..TextFormat::default()
        };
        train(path, &Columns { text, ..Columns::default() }, rng)
    });
}

#[test]
fn rows_to_predict() {
    let with_id = |id: &str| Columns { id: Some(id.into()), ..Columns::default() };
    let schemas = [
        schema_of("label,id,tags,price\n1,r,a|b,0.5\n", &with_id("id")),
        schema_of("1,r,a|b,0.5\n", &Columns { no_header: true, ..with_id("2") }),
        schema_of("1 1:0.001 2:0.001 3:70\n", &Columns::default()),
    ];
    let samples = [
        "id,tags,price\nr1,a|b,0.5\n,,\n\"r,\n3\",c,NA\n",
        "price;label;id;tags\n0,5;;r1;a\n2;?;r2;\n",
        "r1,a|b,0.5\n,,\nr3,c,2\n",
        "1:0.5 3:1\n0 2:7 # seen\n",
    ];
    let damaged = |rng: &mut Rng| mutate::one_of(rng, &samples);
    fuzz_files("logs::rows_to_predict", damaged, |path, rng| {
        let results = schemas.each_ref().map(|schema| predict(path, schema, rng));
        results.into_iter().reduce(Result::or).unwrap()
    });
}

#[test]
fn parquet_logs() {
    let fields = "required boolean label; optional binary a; optional double b; repeated int64 c;";
    let file = parquet(fields, &["true,x,0.5,1|2", "false,,,", "true,x,-3,4"], 2);
    let damaged = |rng: &mut Rng| mutate::binary(rng, &file);
    fuzz_files("logs::parquet_logs", damaged, |path, rng| train(path, &Columns::default(), rng));
}

#[test]
fn parquet_of_every_type() {
    let base = schema_of("label,a\n1,x\n", &Columns::default());
    let reading = |names: &[&str]| {
        let column = |name: &&str| Column { name: name.to_string(), ..Column::default() };
        Schema { slots: names.iter().map(column).collect(), ..base.clone() }
    };
    let schemas = [
        reading(&[
            "string", "fixed", "uuid", "bool", "null", "u32", "f16", "f32", "decimal", "wide",
            "date", "time_ms", "time_ns", "stamp_ms", "stamp_ns",
        ]),
        reading(&["int96", "decimal32", "decimal64"]),
        reading(&["list", "lists", "map.key", "map.value", "struct.a", "struct.b", "structs.a"]),
        reading(&["prefixes", "lengths", "number", "plain"]),
        reading(&["text", "list"]),
        reading(&["text"]),
    ];
    let damaged = |rng: &mut Rng| {
        let (_, file) = mutate::pick(rng, &PYARROW_FILES);
        mutate::binary(rng, file)
    };
    fuzz_files("logs::parquet_of_every_type", damaged, |path, rng| {
        let fits = |schema: &&Schema| Dataset::unlabelled(&[path], schema).is_ok();
        predict(path, schemas.iter().find(fits).unwrap_or(&base), rng)
    });
}
