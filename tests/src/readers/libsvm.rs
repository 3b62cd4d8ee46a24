//! The sparse formats of libsvm, libFM and libffm.

use warpstore::data::{Batch, Columns, Dataset, Holdout, category_key};

use super::{load, load_unlabelled};
use crate::files::Scratch;

/// A row's label and its terms, each a name and a value.
type Terms<'a> = (f32, &'a [(&'a str, f32)]);

#[track_caller]
fn assert_terms(batch: &Batch, expected: &[Terms]) {
    assert_eq!((batch.rows(), batch.slot_lengths().len()), (expected.len(), 1));
    for (row, &(label, terms)) in expected.iter().enumerate() {
        let term = |at: u32| {
            (batch.keys()[at as usize], batch.values().map_or(1.0, |all| all[at as usize]))
        };
        let found = (batch.offsets()[row]..batch.offsets()[row + 1]).map(term);
        let terms = terms.iter().map(|&(name, value)| (category_key(name.as_bytes()), value));
        assert_eq!(
            Vec::from_iter(found.filter(|term| term.0 != 0)),
            Vec::from_iter(terms),
            "row {row}"
        );
        assert_eq!(batch.labels()[row], label);
    }
}

#[test]
fn terms_are_keys_with_values() {
    let cases: [(&str, &[Terms]); 8] = [
        ("+1 3:0.5 7:-2e3\n-1 3:1\n", &[(1.0, &[("3", 0.5), ("7", -2e3)]), (0.0, &[("3", 1.0)])]),
        ("1\t0:1  1:2 \r\n", &[(1.0, &[("0", 1.0), ("1", 2.0)])]),
        ("1 3:0 4:1\n", &[(1.0, &[("4", 1.0)])]),
        (
            "# by sklearn\n#\n1 3:2 # 4:1\n # more\n0 5:1 #x\n",
            &[(1.0, &[("3", 2.0)]), (0.0, &[("5", 1.0)])],
        ),
        ("1 qid:9 3:2\n0 qid:9\n", &[(1.0, &[("3", 2.0)]), (0.0, &[])]),
        ("0\n1 \n1 3:2\n0\n", &[(0.0, &[]), (1.0, &[]), (1.0, &[("3", 2.0)]), (0.0, &[])]),
        ("0.25 3:2\n", &[(0.25, &[("3", 2.0)])]),
        ("1 0:7:1 3:7:0.5\n", &[(1.0, &[("0:7", 1.0), ("3:7", 0.5)])]),
    ];
    for (text, expected) in cases {
        let (schema, batch) = load(text, &Columns::default()).unwrap();
        assert!(schema.shared_keys && schema.has_values, "{text:?}");
        assert_terms(&batch, expected);
    }
}

#[test]
fn terms_have_pinned_keys_and_ones_need_no_values() {
    let (schema, batch) = load("1 7:1 3:7:1.0\n0\n", &Columns::default()).unwrap();
    // Python's xxhash of `7` and `3:7`, and padding.
    assert_eq!(batch.keys(), [0x06ee_d105_b822_85fa, 0xc741_3fba_ea9d_2a6d, 0]);
    assert_eq!((schema.scales, batch.values(), batch.scaled_values()), (None, None, None));
}

#[test]
fn ratings_take_a_threshold_and_rows_to_predict_need_no_label() {
    let columns = Columns { threshold: Some(4.0), ..Columns::default() };
    let (schema, batch) = load("4.5 1:1\n3 2:2\n", &columns).unwrap();
    assert_terms(&batch, &[(1.0, &[("1", 1.0)]), (0.0, &[("2", 2.0)])]);
    for text in ["1:1 3:1\n2:2\n", "5 1:1 3:1\n0 2:2\n"] {
        let expected: [Terms; 2] = [(0.0, &[("1", 1.0), ("3", 1.0)]), (0.0, &[("2", 2.0)])];
        assert_terms(&load_unlabelled(text, &schema).unwrap(), &expected);
    }
}

#[test]
fn values_in_any_units_are_scaled_to_about_one() {
    let rows = "1 1:1 2:1 3:1 4:3000 5:0.001\n0 1:1 4:-5000 5:0.0005\n".repeat(4);
    let (schema, batch) = load(rows + "1 6:0.01 7:3\n", &Columns::default()).unwrap();
    let scales = schema.scales.as_ref().unwrap();
    // One small value may be small by chance, and key 8 has none.
    let found = ["1", "4", "5", "6", "7", "8"].map(|name| scales.of(category_key(name.as_bytes())));
    assert_eq!(found, [1.0, 8192.0, 1.0 / 512.0, 1.0, 4.0, 1.0]);
    let terms = batch.keys().iter().zip(batch.values().unwrap());
    let expected = Vec::from_iter(terms.map(|(&key, value)| value / scales.of(key)));
    assert_eq!(batch.scaled_values().unwrap(), expected);

    let saved = serde_json::from_str(&serde_json::to_string(&schema).unwrap()).unwrap();
    let ones = load_unlabelled("1:1 7:1\n", &saved).unwrap();
    assert_eq!((ones.values(), ones.scaled_values()), (None, Some(&[1.0, 0.25][..])));
}

#[test]
fn held_out_values_leave_no_trace_in_the_scales() {
    let scratch = Scratch::new();
    let path = [scratch.write("log", "1 1:3\n0 1:2\n1 1:900\n0 2:900\n")];
    let dataset =
        Dataset::open_for_training(&path, &Columns::default(), Holdout::new(0.5).unwrap());
    assert_eq!(dataset.unwrap().schema(), &load("1 1:3\n0 1:2\n", &Columns::default()).unwrap().0);
}

#[test]
fn a_value_far_beyond_its_scale_can_still_be_multiplied() {
    for usual in ["1e-30", "1"] {
        let text = format!("1 1:{usual}\n").repeat(9) + "1 1:1e9\n";
        let (schema, batch) = load(text, &Columns::default()).unwrap();
        assert!(batch.scaled_values().unwrap()[0] > 0.5, "an outlier does not set the scale");
        let batch = load_unlabelled("1:1e30 2:-1e30\n", &schema).unwrap();
        let &[high, low] = batch.scaled_values().unwrap() else { panic!("two terms") };
        assert!((4.0..40.0).contains(&high) && low == -high, "{high} and {low}");
    }
}
