//! Paddle's two text formats.

use proptest::prelude::*;
use warpstore::data::{Columns, Dataset};

use super::{batches, names, read, read_with, rows_of, seeded};
use crate::files::Scratch;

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

proptest! {
    #![proptest_config(seeded())]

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
}
