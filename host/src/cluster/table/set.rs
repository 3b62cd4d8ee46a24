//! Setting and erasing rows. These are seldom, so the host sorts their keys by shard.

use warpstore_kernels::Ptr;

use super::ShardedTable;
use super::trip::{Delivery, Errand, Load};
use crate::cluster::owner;
use crate::device::lock;
use crate::embedding::Keys;
use crate::error::ensure_len;
use crate::{Buffer, Input, Result, Stream};

impl ShardedTable {
    /// As [`Table::assign`](crate::embedding::Table::assign). Among ranks the last one wins. It
    /// waits for the device, unless there is one shard.
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        values: impl Into<Input<'a, f32>>,
    ) -> Result<()> {
        match self.is_single() {
            true => self.shards[0].assign(stream, keys, values),
            false => self.set(stream, keys, Some(values.into())),
        }
    }

    /// As [`Table::erase`](crate::embedding::Table::erase). It waits for the device, unless there
    /// is one shard.
    pub fn erase(&mut self, stream: &Stream, keys: Keys<'_>) -> Result<()> {
        if self.is_single() {
            self.shards[0].erase(stream, keys)
        } else {
            self.set(stream, keys, None)
        }
    }

    fn set(&mut self, stream: &Stream, keys: Keys<'_>, values: Option<Input<f32>>) -> Result<()> {
        let Self { cluster, shards, fronts, widths } = self;
        cluster.call(|router| {
            let (place, count) = (cluster.caller(stream)?, cluster.shard_count());
            let lengths = lock(fronts)[place].lengths(&keys)?;
            let width = |slot: usize| if values.is_some() { widths[slot] } else { 0 };
            let given = values.map_or(Ok(Vec::new()), |values| values.to_vec(stream))?;
            let elements = lengths.iter().enumerate().map(|(slot, len)| len * width(slot)).sum();
            ensure_len("the list of values", given.len(), elements)?;

            let (mut counts, mut parts) = (vec![0; count * widths.len()], Vec::new());
            parts.resize(count, (Vec::new(), Vec::new()));
            let slots =
                lengths.iter().enumerate().flat_map(|(slot, &len)| (0..len).map(move |_| slot));
            let mut rest = &given[..];
            for (key, slot) in keys.values.to_vec(stream)?.into_iter().zip(slots) {
                let (shard, row);
                shard = owner(shards[0].config().slots[slot], key, count);
                (row, rest) = rest.split_at(width(slot));
                counts[shard * widths.len() + slot] += 1;
                parts[shard].0.push(key);
                parts[shard].1.extend_from_slice(row);
            }
            let (keys, rows): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
            let keys = Buffer::from_slice(stream, &keys.concat())?;
            let rows = Buffer::from_slice(stream, &rows.concat())?;
            let (keys, rows, found) = (keys.read(stream)?, rows.read(stream)?, Ptr::NULL);
            let loads = [Load { stream, place, counts: &counts, keys, rows, found }];
            let errand = if values.is_some() { Errand::Assign } else { Errand::Erase };
            let serve = |Delivery { shard, stream, keys, rows, .. }: Delivery| match errand {
                Errand::Assign => shards[shard].assign(stream, keys, &*rows),
                _ => shards[shard].erase(stream, keys),
            };
            // SAFETY: the buffers, which live to the end of the call, were filled by these counts.
            unsafe { errand.run(router, widths, &loads, serve) }
        })
    }
}
