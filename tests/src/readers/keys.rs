//! How cells become keys. Saved models depend on all of this.

use std::collections::HashSet;

use warpstore::data::{Column, Columns, Dataset, KeyRules, Schema, category_key, number_key};

use super::{load, names, only_batch, read, read_with};
use crate::files::Scratch;

#[test]
fn keys_are_the_documented_hashes() {
    // From the reference implementation of XXH3, through Python's xxhash.
    assert_eq!(category_key(b""), 0x2d06_8005_38d3_94c2);
    assert_eq!(category_key(b"68fd1e64"), 0x00b0_4310_5806_0b4d);
    assert_eq!(number_key(1382.0), 0x7a57_c839_f935_a18d);
    assert_eq!(number_key(-1.0), 0x31b2_6a2d_64ea_c7a3);
}

#[test]
fn categories_have_pinned_keys_in_each_of_their_spellings() {
    // Python's xxhash of the first spelling.
    let cases: [(&[&str], u64); 9] = [
        (&["", " ", "NA", r"\N", "NULL", "nan"], 0x2d06_8005_38d3_94c2),
        (&["true", "True", "TRUE"], 0x40bb_d512_750b_7629),
        (&["false", "False", "FALSE"], 0x43e7_1bbe_0316_e682),
        (&["100000", "1e+05", "1E+05", "100000.0"], 0xfbdb_e700_cc78_c738),
        (&["-3", "-3.0", "\u{a0}-3"], 0xc3cb_02dd_06d0_1485),
        (&["260", " 260 ", "260.0", "260.000", "2.6e+02"], 0xd3a3_2e12_ac46_5543),
        (&["K\u{f6}ln", "Ko\u{308}ln"], 0x3ce8_72f0_4774_64b0),
        (&["1.5"], 0x3d00_6aff_bf7f_50ee),
        (&["1e5"], 0xe4ec_2de5_febe_fdf7),
    ];
    let columns = Columns { categorical: names(&["a"]), ..Columns::default() };
    for (spellings, key) in cases {
        for cell in spellings {
            let (schema, batch) = load(format!("label,a\n1,{cell}\n"), &columns).unwrap();
            assert_eq!([batch.keys()[0], schema.category_key(cell.as_bytes())], [key; 2], "{cell}");
        }
    }
}

#[test]
fn quantile_buckets_have_pinned_keys() {
    let (mut schema, _) = load("label,a,b\n1,0.5,0.5\n", &Columns::default()).unwrap();
    schema.slots.iter_mut().for_each(|slot| slot.bounds = vec![vec![-1.0, 2.0], vec![10.0]]);
    // Python's xxhash of the bucket with seed 3, and of that with the slot and position as seed.
    for (shared_keys, slot, position, value, key) in [
        (false, 0, 0, f64::NEG_INFINITY, 0xd4eb_d778_23c7_899a),
        (false, 0, 0, -1.0, 0xda47_ce5c_c134_efa4),
        (false, 1, 0, 1.999, 0xda47_ce5c_c134_efa4),
        (false, 0, 0, 2.0, 0xe56c_8b8c_e24d_d6d8),
        (false, 0, 0, f64::NAN, 0x2d06_8005_38d3_94c2),
        (false, 0, 1, 10.0, 0x46d3_c44f_cb5d_75ed),
        (false, 0, 2, 9.0, 0xabc5_b7f2_35b2_7737),
        (true, 0, 0, 0.0, 0x15d4_94c0_e13e_4e9e),
        (true, 1, 1, 11.0, 0x3ff1_fd74_2ebc_c5cf),
    ] {
        let found = Schema { shared_keys, ..schema.clone() }.number_key(slot, position, value);
        assert_eq!(found, key, "{value} at {position} of slot {slot}");
    }
}

#[test]
fn a_schema_gives_the_keys_that_batches_have() {
    let numbers = |row: usize| [row as f64 * 3.0, 10.0 - row as f64 / 4.0];
    let line = |row| {
        let [count, price] = numbers(row);
        format!("1,u{row}|True,{count},{price}|{count}\n")
    };
    let text = String::from_iter((0..200).map(line));
    let columns = Columns { numeric: names(&["count"]), ..Columns::default() };
    let (schema, batch) = load(format!("label,tags,count,pair\n{text}"), &columns).unwrap();
    for row in 0..200 {
        let ([count, price], tags) = (numbers(row), [&format!("u{row}"), "True"]);
        assert_eq!(batch.bag(0, row), tags.map(|tag| schema.category_key(tag.as_bytes())));
        assert_eq!(batch.bag(1, row), [schema.number_key(1, 0, count)]);
        assert_eq!(
            batch.bag(2, row),
            [schema.number_key(2, 0, price), schema.number_key(2, 1, count)]
        );
    }
}

#[test]
fn spellings_of_one_time_or_number_share_a_key() {
    let cases: [&[&str]; 6] = [
        &["2024-01-31", "2024-01-31 00:00:00", "2024-01-31T00:00:00.000Z"],
        &["2024-01-31 10:00:00", "2024-01-31 10:00:00.000000", "2024-01-31 10:00:00+00:00"],
        &["2024-01-31 10:00:00.5", "2024-01-31T10:00:00.500+00"],
        &["2024-01-31 10:00:00+01:00"],
        &["49", "49,0", "49,00"],
        &["49,000"],
    ];
    let columns = Columns { categorical: names(&["a"]), ..Columns::default() };
    for spellings in cases {
        let text = String::from_iter(spellings.iter().map(|cell| format!("1;{cell}\n")));
        let (_, batch) = load(format!("label;a\n{text}"), &columns).unwrap();
        assert_eq!(batch.keys(), vec![category_key(spellings[0].as_bytes()); spellings.len()]);
    }
}

#[test]
fn a_whole_number_has_one_key_however_its_thousands_are_marked() {
    for text in
        ["label,a,b\n1,\"1,200\",0.5\n", "label;a;b\n1;1.200;0,5\n", "label;a;b\n1;1\u{a0}200;1\n"]
    {
        let (schema, batch) = load(text, &Columns::default()).unwrap();
        let later = super::load_unlabelled(text, &schema).unwrap();
        assert_eq!([batch.keys()[0], later.keys()[0]], [category_key(b"1200"); 2], "{text}");
    }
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
fn the_first_rules_bucket_numbers_by_squared_logarithm() {
    let columns = Columns { numeric: names(&["N"]), rules: KeyRules::V1, ..Columns::default() };
    let key = |cell| read_with(format!("label,n\n1,{cell}\n"), &columns).unwrap()[0].1[0][0];
    // ln(v)^2 is 21.02 at 98, 21.94 at 108 and 22.01 at 109.
    assert_eq!([key("98"), key("98.0"), key("1.08e2")], [key("108"); 3]);
    assert_eq!(key("999"), key("1000"));
    // 3 is in bucket 1, which is not the value 1.
    let apart = ["", "-2", "-1", "0", "0.5", "1", "2", "3", "97", "108", "109"];
    assert_eq!(HashSet::from(apart.map(key)).len(), apart.len());
}

#[test]
fn a_released_schema_keeps_the_first_rules() {
    let released = r#"{
        "requested": {"label": null, "ignore": [], "numeric": ["n"], "slots": []},
        "slots": [{"name": "a", "numeric": false}, {"name": "n", "numeric": true}],
        "shared_keys": false
    }"#;
    let schema: Schema = serde_json::from_str(released).unwrap();
    assert_eq!(schema.requested.rules, KeyRules::V1);
    assert_eq!(schema.slots[1], Column { name: "n".into(), numeric: true, ..Column::default() });
    assert_eq!(schema, serde_json::from_value(serde_json::to_value(&schema).unwrap()).unwrap());

    let cells: [&[u8]; 7] =
        [b"x|y", b"True", b"1e+05", b"260.00", b"0.5", b"K\xf6ln", "Ko\u{308}ln".as_bytes()];
    let lines = cells.map(|cell| [b"1,", cell, b",1382\n"].concat()).concat();
    let scratch = Scratch::new();
    let path = scratch.write("log", [b"label,a,n\n", &lines[..]].concat());
    let batch = only_batch(&Dataset::with_schema(&[path], &schema).unwrap()).unwrap();
    assert_eq!(batch.slot(0), cells.map(xxhash_rust::xxh3::xxh3_64));
    assert_eq!(batch.slot(0), cells.map(|cell| schema.category_key(cell)));
    assert_eq!(batch.slot(1), [number_key(1382.0); 7]);
    assert_eq!(schema.number_key(1, 0, 1382.0), number_key(1382.0));
}
