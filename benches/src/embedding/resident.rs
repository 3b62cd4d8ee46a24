//! Tables that are full of keys.

use std::collections::btree_map::{BTreeMap, Entry};

use anyhow::{Result, ensure};
use warpstore::Stream;
use warpstore::embedding::{Keys, Table, TableConfig};

use crate::workload::{bits, generate, tiled, unit};

/// The keys of one call while a table is filled.
const CHUNK: usize = 1 << 20;
/// Rows repeat with this period, a prime, so that few of them are made on the host.
pub const PERIOD: usize = 4093;

/// The value that a table starts with, in `column` of a slot's key number `rank`.
pub fn initial_value(rank: u64, column: usize) -> f32 {
    unit(bits(column as u64, rank % CHUNK as u64 % PERIOD as u64)) as f32 / 4.0
}

/// The first values of `PERIOD` rows.
pub fn initial_rows(width: usize) -> Vec<f32> {
    generate(PERIOD * width, |at| initial_value(at / width as u64, at as usize % width))
}

/// A table that is sized for, and holds, `counts[s]` keys in key space `s`, which slot `s` must have.
/// The keys are `key(0)`, `key(1)` and so on, numbered through all spaces.
pub fn table(
    stream: &Stream,
    config: TableConfig,
    counts: &[usize],
    key: fn(u64) -> u64,
) -> Result<Table> {
    let most = counts.iter().fold(0, |most, &count| count.max(most)).min(CHUNK);
    let (mut table, mut total) = (Table::new(stream, config)?, 0);
    let mut by_width = BTreeMap::new();
    table.reserve(stream, counts)?;
    for (slot, &count) in counts.iter().enumerate() {
        let width = table.config().width(slot);
        let values = match by_width.entry(width) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(tiled(stream, most * width, &initial_rows(width))?)
            }
        };
        for start in (0..count).step_by(CHUNK) {
            let len = CHUNK.min(count - start);
            let keys = generate(len, |at| key((total + start) as u64 + at));
            table.assign(stream, Keys::even(&keys).only(&[slot]), values.slice(0..len * width)?)?;
        }
        total += count;
    }
    ensure!(table.len(stream)? == total, "the table does not hold the {total} keys it was given");
    Ok(table)
}
