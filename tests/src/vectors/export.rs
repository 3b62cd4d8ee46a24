//! `warpstore export` to Parquet.

use std::collections::BTreeMap;
use std::fs;

use parquet::record::Field;
use warpstore::Device;
use warpstore::checkpoint::{Save, Writer};
use warpstore::embedding::{Keys, Optimizer, Serving, Table, TableConfig};
use warpstore::models::BIAS_KEY;

use super::{by_key, loaded, records, released_model, trained, within};
use crate::command::{Shell, after, assert_refused};

fn floats(field: &Field) -> Vec<f32> {
    match field {
        Field::Float(number) => vec![*number],
        Field::ListInternal(list) => list.elements().iter().flat_map(floats).collect(),
        other => panic!("{other:?} has no floats"),
    }
}

/// As `by_key`, of these columns of an exported file, which must have each key once.
fn exported(shell: &Shell, name: &str, columns: &[&str]) -> BTreeMap<(usize, u64), Vec<f32>> {
    let mut all = BTreeMap::new();
    for row in records(shell, name) {
        let (&Field::Int(space), &Field::ULong(key)) = (&row["space"], &row["key"]) else {
            panic!("{row:?}")
        };
        let numbers = columns.iter().flat_map(|&name| floats(&row[name])).collect();
        assert!(all.insert((space as usize, key), numbers).is_none());
    }
    all
}

const CTR: [&str; 4] = ["show", "click", "weight", "vector"];

#[test]
fn the_file_has_each_key_once_with_its_column_and_latest_row() {
    let shell = trained();
    shell.text("train --data day2.csv --continue --save m --increment");
    shell.text("train --data day1.csv --continue --save m --increment");
    let said = shell.said("export --model m --out v.parquet");
    let mut expected = by_key(&loaded(&shell, "m"));
    expected.remove(&(3, BIAS_KEY)).unwrap();
    assert_eq!(exported(&shell, "v.parquet", &CTR), expected);
    assert!(said.contains(&format!("Wrote {} keys", expected.len())), "{said}");
    for row in records(&shell, "v.parquet") {
        let Field::Int(space) = row["space"] else { panic!() };
        let name = ["user", "item", "price", "tags"][space as usize];
        assert_eq!(row["column"], Field::Str(name.into()));
        assert_eq!(row["has_vector"], Field::Bool(floats(&row["vector"]) != [0.0; 8]));
        assert!(!row.contains_key("state"));
    }

    expected.retain(|&(space, _), _| space == 1);
    for choice in ["--column ITEM", "--space 1"] {
        shell.text(&format!("export --model m --out one --format parquet --with-state {choice}"));
        assert_eq!(exported(&shell, "one", &CTR), expected);
        let state = Vec::from_iter(exported(&shell, "one", &["state"]).into_values().flatten());
        assert_eq!(state, loaded(&shell, "m")[1].state);
    }
}

#[test]
fn released_tables_and_models_go_out_and_come_back() {
    let plain = kept!("v1-plain": "manifest.json", "part-6d6abd889348f634-000-00000.safetensors", "part-6d6abd889348f634-000-00001.safetensors", "part-da4e912b4b089842-000-00000.safetensors");
    for (shell, columns) in [(within(plain), &["vector"][..]), (released_model(), &CTR)] {
        shell.text("export --model . --out v.parquet");
        let expected = by_key(&loaded(&shell, "."));
        assert_eq!(exported(&shell, "v.parquet", columns), expected);
        shell.text("import --from v.parquet --out back");
        assert_eq!(by_key(&loaded(&shell, "back")), expected);
    }
}

#[test]
fn a_model_without_vectors_goes_out_and_comes_back() {
    let shell = trained();
    shell.text("train --data day1.csv --dim 0 --save linear");
    shell.text("export --model linear --out v.parquet");
    shell.text("import --from v.parquet --out back");
    let [old, new] = ["linear", "back"]
        .map(|name| shell.text(&format!("predict --model {name} --data day2.csv")));
    assert_eq!(old, new);
}

#[test]
fn a_failed_export_leaves_the_old_file_and_no_other() {
    let shell = trained();
    let out = shell.scratch.write("v.parquet", "old");
    let names = || {
        Vec::from_iter(fs::read_dir(shell.scratch.path("")).unwrap().map(|it| it.unwrap().path()))
    };
    let before = names();
    for (flags, cause) in [
        ("--out v.parquet --column nope", "no column `nope` (found: user, item, price, tags)"),
        ("--out v.parquet --space 4", "key spaces are 0 to 3"),
        ("--out v.parquet --files 3", "--files is for --format paddle"),
        ("--out v", "for Paddle's tables, add --files"),
        ("--out m/manifest.json --format parquet", "a saved model's own files"),
        ("--out m --format parquet", "is a folder"),
    ] {
        shell.refuses(&format!("export --model m {flags}"), cause);
    }
    let export = shell.command("export --model m --out v.parquet");
    assert_refused(&mut after("trap '' XFSZ; ulimit -f 4", &export), "cannot write");
    let mut files = fs::read_dir(shell.scratch.path("m")).unwrap().map(|it| it.unwrap().path());
    let part = files.find(|path| path.extension().unwrap() == "safetensors").unwrap();
    let mut bytes = fs::read(&part).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&part, bytes).unwrap();
    shell.refuses("export --model m --out v.parquet", "checksum");
    assert_eq!((fs::read_to_string(out).unwrap(), names()), ("old".into(), before));
}

#[test]
fn a_plain_tables_named_spaces_are_read_from_its_saves_for_serving() {
    let (shell, stream) = (Shell::empty("cpu"), &Device::cpu().stream().unwrap());
    let mut config = TableConfig::plain([1, 2], Optimizer::adam(), 0.1);
    config.spaces[1].name = Some("item".into());
    let mut table = Table::new(stream, config).unwrap();
    let mut writer = Writer::open(shell.scratch.path("s")).unwrap();
    table.assign(stream, Keys::even(&[7, u64::MAX]), &[1.0, 2.0, 3.0]).unwrap();
    writer.save_as(stream, &mut table, Save::Base(Serving::default())).unwrap();
    table.assign(stream, Keys::even(&[8, u64::MAX]), &[4.0, 5.0, 6.0]).unwrap();
    table.set_frozen(stream, 1, true).unwrap();
    writer.save_as(stream, &mut table, Save::Delta(Serving::default())).unwrap();

    let printed = shell.text("lookup --model s --column item -1");
    assert_eq!(printed, format!("value,key,vector\n-1,{},5 6\n", u64::MAX));
    shell.text("export --model s --out v.parquet");
    let expected = by_key(&table.export(stream).unwrap());
    assert_eq!(exported(&shell, "v.parquet", &["vector"]), expected);
    let mut names = records(&shell, "v.parquet").into_iter().map(|row| row["column"].clone());
    assert!(names.any(|name| name == Field::Str("item".into())));
    shell.text("import --from v.parquet --out back");
    assert_eq!(by_key(&loaded(&shell, "back")), expected);
    shell.refuses("export --model s --out v.parquet --with-state", "needs a full checkpoint");
}
