//! Published logs.

use std::collections::HashSet;

use warpstore::data::{Columns, DataError, Dataset, category_key};

use super::{Row, batches, read_files, rows_of};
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
    let dataset = Dataset::open(&files.map(|name| real_data(&name)), &plain).unwrap();
    for name in ["criteo.csv", "criteo.tsv"] {
        let start = Dataset::with_schema(&[real_data(name)], dataset.schema()).unwrap();
        assert!(rows_of(&batches(&start, 100, 0.0).unwrap()) == rows[..1999], "{name}");
    }
}

#[test]
#[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
fn paddle_sample_has_a_dense_slot_and_26_sparse_ones() {
    let rows = read(&["criteo/paddle_slot_sample.txt"], &Columns::default()).unwrap();
    let bags = &rows[0].1;
    assert_eq!((rows.len(), bags.len(), bags[0].len()), (80, 27, 13));
    assert_eq!((&bags[1], &bags[26]), (&vec![737_395], &vec![306_163]));
}
