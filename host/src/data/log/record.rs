//! A parsed row as consecutive words, so that rows can be stored and taken in another order.
//!
//! A record is its length, its label, its numbers and its keys. If the schema has values, each key is
//! followed by its own. If some bag of the row has several keys, each bag starts with their number.

use std::ops::Range;
use std::sync::Arc;

use super::batch::Batch;
use super::builder::Builder;
use super::schema::Schema;
use super::sink::Place;

/// Records, and the order to take them in.
#[derive(Default)]
pub struct Window {
    pub pieces: Vec<Vec<u32>>,
    /// Each record's piece, and where in that it starts.
    pub order: Vec<[u32; 2]>,
}

/// Records on their way to another thread: parts of the order of some windows.
pub type Records = Vec<(Arc<Window>, Range<usize>)>;

/// Appends the records of some rows of `batch` to `words`.
pub fn write(batch: &Batch, rows: &[usize], has_values: bool, words: &mut Vec<u32>) {
    let (slots, has_single_keys) = (batch.slot_lengths.len(), batch.has_single_keys());
    for &row in rows {
        let start = words.len();
        words.extend([0, batch.labels[row].to_bits()]);
        words.extend_from_slice(bytemuck::cast_slice(batch.numbers_of(row..row + 1)));
        let bags = (0..slots).map(|slot| match has_single_keys {
            true => slot * batch.rows() + row..slot * batch.rows() + row + 1,
            false => batch.positions(slot, row..row + 1),
        });
        let has_counts = !has_single_keys && bags.clone().any(|bag| bag.len() > 1);
        for bag in bags {
            words.extend(has_counts.then_some(bag.len() as u32));
            for position in bag {
                words.extend(bytemuck::cast::<u64, [u32; 2]>(batch.keys[position]));
                if has_values {
                    words.push(batch.values.get(position).unwrap_or(&1.0).to_bits());
                }
            }
        }
        words[start] = (words.len() - start) as u32;
    }
}

/// Where each of the records in `words` starts.
pub fn starts(words: &[u32]) -> impl Iterator<Item = u32> {
    let exists = |start: &u32| (*start as usize) < words.len();
    let next = move |&start: &u32| Some(start + words[start as usize]).filter(exists);
    std::iter::successors(Some(0).filter(exists), next)
}

/// Gives `wanted` of the records to a builder that has been started for them.
pub fn read(records: &Records, wanted: Range<usize>, schema: &Schema, builder: &mut Builder) {
    let (slots, numbers) = (schema.slots.len(), schema.numbers());
    let key_words = 2 + usize::from(schema.has_values);
    let all = records.iter().flat_map(|(window, range)| {
        let words = |&[piece, start]: &[u32; 2]| &window.pieces[piece as usize][start as usize..];
        window.order[range.clone()].iter().map(words)
    });
    for (row, words) in all.skip(wanted.start).take(wanted.len()).enumerate() {
        let (head, mut rest) = words[..words[0] as usize].split_at(2 + numbers);
        builder.labels[row] = f32::from_bits(head[1]);
        builder.numbers[row * numbers..][..numbers]
            .copy_from_slice(bytemuck::cast_slice(&head[2..]));
        let has_counts = rest.len() > slots * key_words;
        for slot in 0..slots {
            let count = has_counts.then(|| rest.split_off_first()).flatten().map_or(1, |&it| it);
            for _ in 0..count {
                let (at, key) = (Place { slot, row }, bytemuck::cast([rest[0], rest[1]]));
                match schema.has_values {
                    true => builder.push_valued(at, key, f32::from_bits(rest[2])),
                    false => builder.push(at, key),
                }
                rest = &rest[key_words..];
            }
        }
    }
}
