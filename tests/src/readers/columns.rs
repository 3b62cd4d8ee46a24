//! The kind of each column, bags and ids.

use warpstore::data::{Cause, Columns, Dataset, Holdout, Schema, category_key};

use super::{
    batches, ids, load, load_unlabelled, names, read, read_files, read_with, row, rows_of,
};
use crate::files::Scratch;
use crate::tables::assert_error;

fn column(cells: &[&str]) -> String {
    format!("label\ta\n1\t{}\n", cells.join("\n1\t"))
}

fn categorical() -> Columns {
    Columns { categorical: names(&["A"]), ..Columns::default() }
}

#[test]
fn decimals_make_a_column_numeric_and_bars_make_bags() {
    // The cells, the numbers in a row, and whether there are bags.
    let cases: [(&[&str], usize, bool); 13] = [
        (&["1", "2", "-3"], 0, false),
        (&["1.0", "2.0", ""], 0, false),
        (&["", "NA"], 0, false),
        (&["1.2.3", "10.0.0.1"], 0, false),
        (&["03e48276", "68fd1e64"], 0, false),
        (&["red", "green", "0.5"], 0, false),
        (&["1", "2.5"], 1, false),
        (&["-0.5", "NA", ""], 1, false),
        (&["1e-7", "3"], 1, false),
        (&["$1.50", "$2"], 1, false),
        (&["a|b", "c"], 0, true),
        (&["1|2|3", "4"], 0, true),
        (&["0.5|2|3", "4"], 3, true),
    ];
    for (cells, numbers, has_bags) in cases {
        let (schema, batch) = load(column(cells), &Columns::default()).unwrap();
        let slot = &schema.slots[0];
        assert_eq!((slot.numeric, slot.numbers()), (numbers > 0, numbers), "{cells:?}");
        assert_eq!((slot.has_bags, !batch.has_single_keys()), (has_bags, has_bags), "{cells:?}");

        let (schema, batch) = load(column(cells), &categorical()).unwrap();
        assert!(!schema.slots[0].numeric && !schema.slots[0].has_bags, "{cells:?}");
        assert_eq!(
            batch.keys(),
            Vec::from_iter(cells.iter().map(|it| category_key(it.replace("NA", "").as_bytes())))
        );
    }
}

#[test]
fn a_bag_has_the_keys_of_its_values() {
    let cases: [(&str, &[&str]); 5] = [
        ("a|b|a", &["a", "b", "a"]),
        (" a | 7.0 ", &["a", "7"]),
        ("|a||", &["a"]),
        ("|", &[""]),
        ("", &[""]),
    ];
    for (cell, values) in cases {
        let bags = read(column(&[cell])).unwrap().remove(0).1;
        assert_eq!(bags, [row(1.0, values).1.concat()], "{cell}");
    }
}

#[test]
fn a_column_of_doubtful_kind_names_the_flag_that_settles_it() {
    let cases: [(&[&str], &str); 5] = [
        (&["0.5", "1.5", "oops"], "column `a` has numbers with decimals, but also `oops`"),
        (&["0.5", "1.5", "#DIV/0!"], "but also `#DIV/0!`"),
        (&["12.5 kg", "3.5 kg"], "but also `12.5 kg`"),
        (&["0.5", "(1.25)"], "but also `(1.25)`"),
        (&["1,382", "7"], "line 2: `1,382` in numeric column `a` is ambiguous"),
    ];
    for (cells, message) in cases {
        assert_error(read(column(cells)), message);
        assert_error(read(column(cells)), "--categorical");
        let expected = Vec::from_iter(cells.iter().map(|cell| row(1.0, &[cell])));
        assert_eq!(read_with(column(cells), &categorical()).unwrap(), expected);
    }
    let both = Columns { numeric: names(&["a"]), ..categorical() };
    assert_error(read_with(column(&["1"]), &both), "both --numeric and --categorical");
    assert_error(read_with("label,b\n1,x\n", &categorical()), "no column `A`");
}

#[test]
fn a_cell_that_the_sample_missed_is_not_misread() {
    let with_late = |usual, late| {
        let mut cells = vec![usual; 40_000];
        cells[20_300] = late;
        column(&cells)
    };
    let numeric = Columns { numeric: names(&["a"]), ..Columns::default() };
    let decimals = with_late("7", "7.5");
    assert_error(read(&decimals), "line 20302: `7.5` has decimals");
    assert_error(read(with_late("7", "1e-05")), "`1e-05` has decimals");
    assert_error(read("label\ta\n1\t3,17\n0\t12\n"), "`3,17` in numeric column `a` is ambiguous");
    assert_eq!(load(&decimals, &numeric).unwrap().1.numbers()[20_300], 7.5);
    assert_eq!(read_with(&decimals, &categorical()).unwrap()[20_300], row(1.0, &["7.5"]));
    assert_error(read(with_late("7.5", "oops")), "line 20302: `oops` in numeric column `a`");
    assert_eq!(read(with_late("7", "oops")).unwrap()[20_300], row(1.0, &["oops"]));
    assert_eq!(read(with_late("x", "x|y")).unwrap()[20_300].1, [row(1.0, &["x", "y"]).1.concat()]);
}

#[test]
fn a_batch_has_the_text_of_the_id_column() {
    let (mut schema, batch) = load("label,a\n1,x\n", &Columns::default()).unwrap();
    assert_eq!(batch.id(0), None);
    let text = "Row,a,label\n007,1.0,yes\n\"p,\"\"q\"\"\",x|y,no\n,,\n";
    for (id, expected) in
        [("row", ["007", "p,\"q\"", ""]), ("a", ["1.0", "x|y", ""]), ("label", ["yes", "no", ""])]
    {
        schema.requested.id = Some(id.into());
        let batch = load_unlabelled(text, &schema).unwrap();
        assert_eq!(Vec::from_iter(ids(&batch)), expected);
        assert_eq!(batch.id(3), None);
    }
    assert_error(load_unlabelled("a\nx\n", &schema), "no column `label`");
    assert_error(load("1 1:1\n", &schema.requested), "--id needs a table");
}

#[test]
fn a_summary_describes_the_rows() {
    let scratch = Scratch::new();
    let line = |row: usize| format!("{},{},x|y{}\n", u8::from(row >= 70), row % 7, row % 2);
    let path =
        scratch.write("log", format!("label,a,b\n{}", String::from_iter((0..100).map(line))));
    let dataset = Dataset::open(&[path], &Columns::default()).unwrap();
    let summary = dataset.summary(Holdout::new(0.2).unwrap()).unwrap();
    assert_eq!((summary.rows, summary.training_rows, summary.sampled_rows), (100, 80, 100));
    assert_eq!((summary.click_rate, summary.keys_per_row), (10.5 / 81.0, 3.0));
    assert!(summary.is_sorted_by_label);
    let slots = summary.slots.iter().map(|slot| (slot.distinct, slot.are_whole_numbers));
    assert_eq!(Vec::from_iter(slots), [(7, true), (3, false)]);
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
