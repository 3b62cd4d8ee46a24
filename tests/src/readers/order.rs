//! Which rows go where: holding out, shuffling and sharing.

use std::collections::HashSet;

use proptest::prelude::*;
use warpstore::data::{Batch, Columns, Dataset, Holdout};

use super::{assert_split, batches, collect, criteo_log, ids, load, rows_of, seeded};
use crate::files::{Scratch, gzip};

/// A table whose first number is the row's own. Its first half has no clicks, and the rest only those.
fn numbered_table(rows: usize) -> String {
    let line = |row| format!("{},{row}.5,{}\n", 2 * row / rows, ["a", "b|c", "", "d|e|f"][row % 4]);
    format!("label,row,tags\n{}", String::from_iter((0..rows).map(line)))
}

fn sparse_log(rows: usize) -> String {
    let terms =
        |row| String::from_iter((0..row % 4).map(|at| format!(" {}:{}", row + at, row % 3 + 1)));
    String::from_iter((1..=rows).map(|row| format!("{}{}\n", row % 2, terms(row))))
}

fn row_numbers<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> Vec<usize> {
    batches.into_iter().flat_map(Batch::numbers).map(|&number| number as usize).collect()
}

/// All that each row has but its id, as text that can be sorted.
fn contents(batches: &[Batch]) -> Vec<String> {
    let of_row = |batch: &Batch, row| {
        let width = batch.numbers().len() / batch.rows();
        let of_slot = |slot| {
            let start = batch.offsets()[slot * batch.rows() + row] as usize;
            let values = |at| {
                [batch.values(), batch.scaled_values()].map(|all| all.map_or(1.0, |all| all[at]))
            };
            Vec::from_iter(batch.bag(slot, row).iter().zip((start..).map(values)))
        };
        let bags = Vec::from_iter((0..batch.slot_lengths().len()).map(of_slot));
        let (label, numbers) = (batch.labels()[row], &batch.numbers()[row * width..][..width]);
        format!("{} {label} {numbers:?} {bags:?}", batch.is_held_out())
    };
    batches.iter().flat_map(|batch| (0..batch.rows()).map(|row| of_row(batch, row))).collect()
}

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_scattered_holdout_takes_one_row_of_each_equal_part(
        rows in 1..300usize,
        percent in 0..100usize,
        size in 1..50usize,
        seed: u64,
        is_packed: bool,
    ) {
        let (scratch, text) = (Scratch::new(), numbered_table(rows));
        let path = scratch.write("log", if is_packed { gzip(text) } else { text.into() });
        let holdout = Holdout::new(percent as f64 / 100.0)?.scattered(seed);
        let dataset = Dataset::open_for_training(&[path], &Columns::default(), holdout)?;
        let batches = collect(dataset.batches(size, holdout)?)?;
        let training = rows * (100 - percent) / 100;
        assert_split(&batches, size, training, rows);

        let mut order = row_numbers(&batches);
        let (trained, held_out) = order.split_at(training);
        prop_assert!(trained.is_sorted());
        prop_assert!(held_out.iter().map(|row| row * held_out.len() / rows).eq(0..held_out.len()));
        order.sort_unstable();
        prop_assert!(order.into_iter().eq(0..rows));
    }
}

#[test]
fn the_seed_chooses_the_scattered_rows() {
    let scratch = Scratch::new();
    let dataset =
        Dataset::open(&[scratch.write("log", numbered_table(1000))], &Columns::default()).unwrap();
    let [first, again, other] = [(1, 1000), (1, 7), (2, 1000)].map(|(seed, size)| {
        let pass = dataset.batches(size, Holdout::new(0.1).unwrap().scattered(seed)).unwrap();
        row_numbers(collect(pass).unwrap().iter().filter(|batch| batch.is_held_out()))
    });
    assert!(first == again && first != other);
    assert_eq!(HashSet::<usize>::from_iter(first.iter().map(|row| row % 10)).len(), 10);
}

#[test]
fn shuffling_permutes_the_training_rows_and_keeps_the_others() {
    let (scratch, tail) = (Scratch::new(), Holdout::new(0.25).unwrap());
    for (text, rows, holdout) in [
        (numbered_table(6000), 6000, tail),
        (numbered_table(100), 100, Holdout::NONE),
        (sparse_log(400), 400, tail.scattered(3)),
        (criteo_log(400), 400, tail),
    ] {
        let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default()).unwrap();
        let shuffled = dataset.shuffled(holdout, 1, None).unwrap();
        let batches = collect(shuffled.batches(70, 0).unwrap()).unwrap();
        let training = holdout.training_rows(shuffled.rows()) as usize;
        assert_split(&batches, 70, training, rows);
        assert_eq!(rows_of(&batches).len(), rows);

        let mut found = contents(&batches);
        let mut expected = contents(&collect(dataset.batches(70, holdout).unwrap()).unwrap());
        assert!(found != expected);
        found[..training].sort_unstable();
        expected[..training].sort_unstable();
        assert!(found == expected);
    }
}

#[test]
fn the_order_depends_only_on_the_seed_and_the_epoch() {
    let scratch = Scratch::new();
    let path = [scratch.write("log", numbered_table(20_000))];
    let order = |seed, epoch, threads, size| {
        on_threads(threads, || {
            let dataset = Dataset::open(&path, &Columns::default()).unwrap();
            let shuffled = dataset.shuffled(Holdout::NONE, seed, None).unwrap();
            row_numbers(&collect(shuffled.batches(size, epoch).unwrap()).unwrap())
        })
    };
    let first = order(1, 0, 1, 512);
    assert!(first == order(1, 0, 5, 512) && first == order(1, 0, 2, 37));
    let orders = [first, order(1, 1, 2, 512), order(2, 0, 2, 512), order(0, 1, 2, 512)];
    for (at, order) in orders.iter().enumerate() {
        let in_common =
            |other: &Vec<usize>| order.iter().zip(other).filter(|(a, b)| a == b).count();
        assert!(orders[..at].iter().all(|other| in_common(other) < 10));
    }
}

#[test]
fn shuffling_mixes_a_sorted_log() {
    let scratch = Scratch::new();
    let dataset =
        Dataset::open(&[scratch.write("log", numbered_table(50_000))], &Columns::default())
            .unwrap();
    let shuffled = dataset.shuffled(Holdout::NONE, 1, None).unwrap();
    for batch in collect(shuffled.batches(500, 0).unwrap()).unwrap() {
        // Five standard deviations.
        let clicks: f32 = batch.labels().iter().sum();
        assert!((clicks - 250.0).abs() < 56.0, "{clicks} clicks from row {}", batch.first_row());
    }
}

#[test]
fn shuffling_reports_a_bad_row() {
    let scratch = Scratch::new();
    let path = scratch.write("log", numbered_table(5000) + "2,0.5,a\n");
    let dataset = Dataset::open(&[path], &Columns::default()).unwrap();
    assert_eq!(dataset.shuffled(Holdout::NONE, 1, None).err().unwrap().line, Some(5002));
}

#[test]
fn shares_of_a_batch_make_up_the_whole() {
    let with_ids = Columns { id: Some("row".into()), ..Columns::default() };
    for (text, columns) in [(numbered_table(10), with_ids), (sparse_log(10), Columns::default())] {
        let batch = &load(text, &columns).unwrap().1;
        for parts in [1, 3, 10, 13] {
            let shares = Vec::from_iter((0..parts).map(|part| batch.share(part, parts)));
            assert!(
                shares.iter().all(|share| (10 / parts..=10 / parts + 1).contains(&share.rows()))
            );
            assert_eq!(rows_of(&shares), rows_of(std::slice::from_ref(batch)));
            assert_eq!(contents(&shares), contents(std::slice::from_ref(batch)));
            assert!(columns.id.is_none() || shares.iter().flat_map(ids).eq(ids(batch)));
        }
    }
}

#[test]
fn batches_and_errors_do_not_depend_on_the_thread_count() {
    let (scratch, log) = (Scratch::new(), criteo_log(30_000));
    let good = scratch.write("good", &log);
    let bad = scratch.write("bad", format!("{log}1\t2\n{log}3\n"));
    let results = [1, 2, 7].map(|threads| {
        let pass = |path| batches(&Dataset::open(&[path], &Columns::default())?, 700, 0.1);
        on_threads(threads, || {
            assert_eq!(pass(&bad).unwrap_err().line, Some(30_001));
            pass(&good).unwrap()
        })
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
    let held_out = results[0].iter().filter(|batch| batch.is_held_out());
    assert_eq!(held_out.map(Batch::rows).sum::<usize>(), 3000);
}

#[test]
fn shuffling_mixes_a_sorted_log_that_is_larger_than_its_memory() {
    // A row takes 8 KB as keys, and the 20,000 fill three windows.
    let (scratch, bag) = (Scratch::new(), ["a"; 1000].join("|"));
    let rows = (0..20_000).map(|row| format!("{},{row}.5,{bag}\n", row / 10_000));
    let path = scratch.write("log", "label,row,tags\n".to_owned() + &String::from_iter(rows));
    let dataset = Dataset::open(&[path], &Columns::default()).unwrap();
    let mut pass = dataset.shuffled(Holdout::NONE, 1, None).unwrap().batches(500, 0).unwrap();
    let mut seen = Vec::new();
    while let Some(batch) = pass.next_batch().unwrap() {
        let clicks: f32 = batch.labels().iter().sum();
        assert!((clicks - 250.0).abs() < 70.0, "{clicks} clicks from row {}", batch.first_row());
        seen.extend(batch.numbers().iter().map(|&row| row as usize));
    }
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..20_000));
}
