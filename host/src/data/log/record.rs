//! A parsed row as consecutive words, so that rows can be stored and taken in another order.
//!
//! A record is its length, its label, its numbers, and then for each slot the number of keys and the
//! keys. If the schema has values, each key is followed by its own.

use std::ops::Range;
use std::sync::Arc;

use super::batch::Batch;
use super::builder::Builder;
use super::sink::Place;

/// Records, and the order to take them in.
#[derive(Default)]
pub struct Window {
    pub words: Vec<u32>,
    /// Where each record starts.
    pub order: Vec<u32>,
}

/// Records on their way to another thread: parts of the order of some windows.
pub type Records = Vec<(Arc<Window>, Range<usize>)>;

/// The records of some rows of `batch`.
pub fn write(batch: &Batch, rows: Range<usize>, has_values: bool) -> Vec<u32> {
    let mut words = Vec::new();
    for row in rows {
        let start = words.len();
        words.extend([0, batch.labels[row].to_bits()]);
        words.extend_from_slice(bytemuck::cast_slice(batch.numbers_of(row..row + 1)));
        for slot in 0..batch.slot_lengths.len() {
            let positions = batch.positions(slot, row..row + 1);
            words.push(positions.len() as u32);
            for position in positions {
                words.extend(bytemuck::cast::<u64, [u32; 2]>(batch.keys[position]));
                if has_values {
                    words.push(batch.values.get(position).unwrap_or(&1.0).to_bits());
                }
            }
        }
        words[start] = (words.len() - start) as u32;
    }
    words
}

/// Where each of the records in `words` starts.
pub fn starts(words: &[u32]) -> impl Iterator<Item = u32> {
    let exists = |start: &u32| (*start as usize) < words.len();
    let next = move |&start: &u32| Some(start + words[start as usize]).filter(exists);
    std::iter::successors(Some(0).filter(exists), next)
}

/// Gives `wanted` of the records to a builder that has been started for them.
pub fn read(records: &Records, wanted: Range<usize>, has_values: bool, builder: &mut Builder) {
    let numbers = builder.numbers.len().checked_div(wanted.len()).unwrap_or(0);
    let all = records.iter().flat_map(|(window, range)| {
        window.order[range.clone()].iter().map(|&start| &window.words[start as usize..])
    });
    for (row, words) in all.skip(wanted.start).take(wanted.len()).enumerate() {
        let (head, mut rest) = words[..words[0] as usize].split_at(2 + numbers);
        builder.labels[row] = f32::from_bits(head[1]);
        builder.numbers[row * numbers..][..numbers]
            .copy_from_slice(bytemuck::cast_slice(&head[2..]));
        let (key_words, mut slot) = (2 + usize::from(has_values), 0);
        while let [count, after @ ..] = rest {
            let keys;
            (keys, rest) = after.split_at(*count as usize * key_words);
            for words in keys.chunks_exact(key_words) {
                let (at, key) = (Place { slot, row }, bytemuck::cast([words[0], words[1]]));
                match words.get(2) {
                    Some(&value) => builder.push_valued(at, key, f32::from_bits(value)),
                    None => builder.push(at, key),
                }
            }
            slot += 1;
        }
    }
}
