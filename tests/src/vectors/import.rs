//! `warpstore import` from Parquet, and training from there.

use std::fs;

use warpstore::data::category_key;
use warpstore::models::BIAS_KEY;

use super::{by_key, loaded, trained, with_days};
use crate::command::{Shell, number};
use crate::files::parquet;

const BY_VALUE: &str =
    "optional binary column (STRING); optional binary value (STRING); repeated double vector;";
const BY_KEY: &str = "optional int64 key; repeated double vector;";

fn write(shell: &Shell, name: &str, fields: &str, rows: &[&str]) {
    shell.scratch.write(name, parquet(fields, rows, 2));
}

/// The vector that the model in `folder` has for a category.
fn vector(shell: &Shell, folder: &str, space: usize, value: &str) -> Vec<f32> {
    by_key(&loaded(shell, folder))[&(space, category_key(value.as_bytes()))][3..].to_vec()
}

#[test]
fn an_export_comes_back_with_its_predictions_and_fresh_state() {
    let shell = trained();
    shell.text("export --model m --out v.parquet --with-state");
    assert!(shell.said("import --from v.parquet --out back").contains("Left out: state."));
    let [old, new] =
        ["m", "back"].map(|name| shell.text(&format!("predict --model {name} --data day2.csv")));
    assert_eq!(old, new);
    for (old, new) in loaded(&shell, "m").iter().zip(loaded(&shell, "back")) {
        assert_eq!(old.keys, new.keys);
        assert!(old.state.iter().any(|&it| it != 0.0) && new.state.iter().all(|&it| it == 0.0));
        for (at, _) in old.keys.iter().enumerate().filter(|(_, key)| **key != BIAS_KEY) {
            assert_eq!(old.tags[3 * at + 2], new.tags[3 * at + 2], "whether the vector exists");
        }
    }
    let [warm, cold] = ["--resume back", ""]
        .map(|from| shell.json(&format!("train --data day1.csv --holdout 0 {from}")));
    assert!(number(&warm, "log_loss") < number(&cold, "log_loss") && warm["epochs"] == 1);
}

#[test]
fn files_of_other_programs_are_read_by_their_columns_names() {
    let shell = with_days("cpu");
    shell.text("train --data day1.csv --dim 2 --save m");
    fs::create_dir(shell.scratch.path("v")).unwrap();
    let keys = Vec::from_iter(["a", "b", "c", "d"].map(|it| category_key(it.as_bytes()) as i64));
    assert!(keys.iter().any(|&key| key < 0));
    let rows = Vec::from_iter(keys.iter().map(|key| format!("0.5|-1,x,{key},User")));
    let fields = "repeated double Embedding; optional binary note; required int64 KEY; optional binary Column;";
    shell.scratch.write("v/part-0", parquet(fields, &rows, 3));
    write(&shell, "v/part-1", BY_VALUE, &["item,i1,1|2", "price,45.5,3|4", "tags,7.0,5|6"]);
    shell.scratch.write("v/_SUCCESS", "");
    let said = shell.said("import --from v --like m --out w");
    assert!(said.contains("Left out: note.") && said.contains("Saved 7 keys"), "{said}");
    assert_eq!(vector(&shell, "w", 0, "c"), [0.5, -1.0]);
    assert_eq!(vector(&shell, "w", 1, "i1"), [1.0, 2.0]);
    assert_eq!(vector(&shell, "w", 3, "7"), [5.0, 6.0]);
    assert_eq!(shell.json("lookup --model w --column price 45.5")["vector"][1], 4.0);
}

#[test]
fn vectors_without_a_model_start_one_for_any_data() {
    let shell = with_days("cpu");
    write(&shell, "v", BY_VALUE, &["item,i1,1|2|3", "USER,absent,4|5|6", "item,unused,7|8|9"]);
    shell.text("import --from v --out w");
    assert_eq!(shell.json("lookup --model w --column item unused")["vector"][0], 7.0);
    shell.refuses("eval --model w --data day1.csv", "has only imported vectors");
    shell.refuses("train --data day1.csv --resume w --dim 4", "--dim 3");
    shell.refuses("train --data day1.csv --resume w --ignore user", "no column `USER`");
    let train = "train --data day1.csv --resume w --seed 5 --end-day --shrink --overwrite --save m";
    let report = shell.json(train);
    assert_eq!(vector(&shell, "m", 0, "absent"), [4.0, 5.0, 6.0]);
    assert_eq!(vector(&shell, "m", 1, "unused"), [7.0, 8.0, 9.0]);
    let moved = vector(&shell, "m", 1, "i1");
    assert!(moved != [1.0, 2.0, 3.0] && moved[2] > 2.0, "{moved:?}");
    for placement in ["--shards 3", "--device-memory 100KB"] {
        assert_eq!(shell.json(&format!("{train} {placement}"))["digest"], report["digest"]);
    }
    shell.json("eval --model m --data day2.csv");
}

#[test]
fn keys_that_no_cell_would_get_are_refused() {
    let shell = with_days("cpu");
    shell.scratch.write("slots.txt", "1 1 1 5 1 6\n1 0 1 6 1 7\n");
    write(&shell, "ids", BY_KEY, &["0,0|0", "5,1|2", "9,3|4"]);
    shell.text("import --from ids --out unnamed");
    shell.refuses("train --data day1.csv --resume unnamed", "import them with --column");
    shell.text("train --data slots.txt --resume unnamed --save slots");
    assert_eq!(shell.json("lookup --model slots --column 2 9")["vector"][1], 4.0);
    shell.text("import --from ids --column user --out named");
    shell.refuses("train --data day1.csv --resume named", "a column of raw cells is named `value`");
    write(&shell, "prices", BY_VALUE, &["price,1.5,1|2"]);
    shell.text("import --from prices --out priced");
    shell.refuses("train --data day1.csv --resume priced", "`price` is numeric");
    shell.refuses("train --data slots.txt --resume priced", "are keys already");
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_changes_nothing() {
    let shell = with_days("cpu");
    shell.text("train --data day1.csv --dim 2 --save m");
    let before = loaded(&shell, "m");
    let refused = |fields: &str, rows: &[&str], flags: &str, cause: &str| {
        write(&shell, "v", fields, rows);
        shell.refuses(&format!("import --from v --like m --out m --overwrite {flags}"), cause);
        shell.refuses(&format!("import --from v --like m --out new {flags}"), cause);
    };
    for (row, cause) in [
        ("user,c,1|2|3", "v, line 3: the vector has 3 numbers; expected 2"),
        ("user,c,", "line 3: the vector is null or empty"),
        ("user,c,1|NaN", "line 3: `vector` has NaN"),
        ("user,c,inf|1", "line 3: `vector` has inf"),
        ("user,c,1e39|1", "`vector` has 1e39; expected a finite number that fits 32 bits"),
        ("user,,1|2", "line 3: `value` has a null"),
        ("user, a,1|2", "line 3: the key of `a` is given twice, first in v, line 1"),
        ("price,cheap,1|2", "`cheap` in numeric column `price` is not a number"),
        ("town,c,1|2", "no column or key space `town` (found: user, item, price, tags)"),
        (",c,1|2", "line 3: the row does not say which"),
    ] {
        refused(BY_VALUE, &["user,a,1|2", "item,a,1|2", row], "", cause);
    }
    for (fields, row, cause) in [
        (BY_KEY, ",1|2", "`key` has a null"),
        (BY_KEY, "7,1|2", "the keys are at most 7"),
        (BY_KEY, "0,1|2", "key 0 is padding"),
        ("optional double key; repeated double vector;", "1e18,1|2", "a float cannot hold"),
        ("optional binary key; repeated double vector;", "ann,1|2", "is named `value`"),
        (
            "optional int64 id; repeated double vector;",
            "1,1|2",
            "`key` or `value` (found: id, vector)",
        ),
        ("optional int64 key; optional binary vector;", "1,[1 2]", "must be a list of numbers"),
        (
            "optional int64 key; optional int64 KEY; repeated double vector;",
            "1,1,1|2",
            "two columns",
        ),
        (BY_VALUE, "user,a,1|2", "--column does not apply"),
    ] {
        refused(fields, &[row], "--column user", cause);
    }
    refused(
        "optional int64 space; optional int64 key; repeated double vector;",
        &["4,1,1|2"],
        "",
        "below 4",
    );
    refused(BY_KEY, &[], "", "has no rows");
    shell.scratch.write("text.parquet", "key,vector\n");
    shell.refuses("import --from text.parquet --out new", "not Parquet");
    assert!(loaded(&shell, "m") == before && !shell.scratch.path("new").exists());
}

#[test]
fn keys_of_buckets_go_only_to_a_model_with_those_buckets() {
    let shell = trained();
    shell.text("train --data day2.csv --save other");
    shell.text("export --model m --out all.parquet");
    shell.refuses("import --from all.parquet --like other --out w", "`price` has other buckets");
    shell.text("export --model m --column item --out items.parquet");
    shell.text("import --from items.parquet --like other --out w");
    assert_eq!(vector(&shell, "w", 1, "i1"), vector(&shell, "m", 1, "i1"));

    let row = format!("{},1|2", category_key(b"any") as i64);
    write(&shell, "keys.parquet", BY_KEY, &[&row]);
    shell.text("import --from keys.parquet --column price --out bare");
    assert!(shell.text("lookup --model bare --column price any").contains("1 2"));
    shell.refuses("train --data day1.csv --resume bare", "only a model has its buckets");
}

#[test]
fn rows_all_name_their_column_or_none_does() {
    let shell = Shell::empty("cpu");
    write(&shell, "cases.parquet", BY_VALUE, &["item,a,1|2", "ITEM,b,3|4"]);
    shell.text("import --from cases.parquet --out w");
    assert_eq!(loaded(&shell, "w").len(), 1);
    write(
        &shell,
        "bare.parquet",
        "optional binary value (STRING); repeated double vector;",
        &["c,1|2"],
    );
    shell.refuses(
        "import --from cases.parquet bare.parquet --out x",
        "other rows name their `column`",
    );
}
