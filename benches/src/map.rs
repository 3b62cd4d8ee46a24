//! The hash map, from `u64` to `u64`.

use anyhow::{Result, ensure};
use warpstore::Buffer;
use warpstore::map::HashMap;

use crate::harness::{Row, Suite};
use crate::workload::{batches, bits, generate, splitmix64, uniform};

const ROWS: [&str; 6] = [
    "map/insert",
    "map/find",
    "map/find-missing",
    "map/overwrite",
    "map/find-full",
    "map/find-full-missing",
];

pub fn run(suite: &mut Suite) -> Result<()> {
    if !suite.wants_any(ROWS) {
        return Ok(());
    }
    let (stream, len) = (suite.stream(), suite.size(1 << 25, 1 << 20));
    let mut map = HashMap::with_capacity(&stream, len)?;
    let full = map.capacity();
    // Key number `i` is `splitmix64(i)`, and has the value `i`.
    let all_keys = Buffer::from_slice(&stream, &generate(full, splitmix64))?;
    let all_values = Buffer::from_slice(&stream, &generate(full, |i| i))?;
    let (keys, values) = (all_keys.slice(0..len)?, all_values.slice(0..len)?);

    suite.time_part(Row::new("map/insert"), |_, timer| {
        map.clear(&stream)?;
        timer.time(|| Ok(map.insert(&stream, keys, values)?))
    })?;
    if !suite.wants("map/insert") {
        map.insert(&stream, keys, values)?;
    }
    let statistics = map.statistics(&stream)?;
    ensure!(statistics.len == len && statistics.bytes <= 32 * len, "after insert: {statistics:?}");
    let (mut stored, mut found) = (Buffer::zeroed(&stream, len)?, Buffer::zeroed(&stream, len)?);
    map.get(&stream, keys, &mut stored, &mut found)?;
    ensure!(stored.to_vec(&stream)?.into_iter().eq(0..len as u64), "insert stored a wrong value");

    find(suite, &map, Row::new("map/find"), len, 0)?;
    find(suite, &map, Row::new("map/find-missing"), len, full)?;

    // Every key is present, so this takes the launches that new, distinct keys are spared.
    let part = |batch| batch * len / 8..(batch + 1) * len / 8;
    suite.time(Row::new("map/overwrite"), |batch| {
        Ok(map.insert(&stream, all_keys.slice(part(batch))?, all_values.slice(part(batch))?)?)
    })?;
    ensure!(map.len(&stream)? == len, "overwriting changed the length");

    map.insert(&stream, all_keys.slice(len..full)?, all_values.slice(len..full)?)?;
    ensure!(map.capacity() == full, "the map grew before it was full");
    find(suite, &map, Row::new("map/find-full"), full, 0)?;
    find(suite, &map, Row::new("map/find-full-missing"), full, full)
}

/// Looks up keys that are drawn from `span` key numbers, starting at `first`. They are all present
/// if that is 0, and otherwise all missing.
fn find(
    suite: &mut Suite,
    map: &HashMap<u64, u64>,
    row: Row,
    span: usize,
    first: usize,
) -> Result<()> {
    if !suite.wants(row.name()) {
        return Ok(());
    }
    let (stream, len, name) = (suite.stream(), suite.size(1 << 22, 1 << 17), row.name().to_owned());
    let number = |batch, at| first as u64 + uniform(bits(batch, at), span);
    let keys = batches(&stream, len, |batch, at| splitmix64(number(batch, at)))?;
    let (mut values, mut found) = (Buffer::zeroed(&stream, len)?, Buffer::zeroed(&stream, len)?);
    let mut last = 0;
    suite.time(row, |batch| {
        last = batch as u64;
        Ok(map.get(&stream, &keys[batch], &mut values, &mut found)?)
    })?;
    let expected = generate(len, |at| if first == 0 { number(last, at) } else { 0 });
    ensure!(values.to_vec(&stream)? == expected, "{name} gave a wrong value");
    ensure!(found.to_vec(&stream)? == vec![u8::from(first == 0); len], "{name} gave a wrong flag");
    Ok(())
}
