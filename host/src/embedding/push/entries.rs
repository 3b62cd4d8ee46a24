//! Orders the positions of a push's pulls by key space.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::describe::{Describe, Entries, Group, Source};
use warpstore_kernels::embedding::plan::PIECE;
use warpstore_kernels::embedding::table as kernel;

use super::Ready;
use crate::device::{CachedUpload, Scratch};
use crate::embedding::Table;
use crate::embedding::batch::{Kind, Layout};
use crate::{Result, Stream};

/// The entries of a push, and the scratch that holds them.
#[derive(Default)]
pub(super) struct EntryList {
    /// One slot for each group.
    pub layout: Layout,
    pub pools: Vec<Share>,
    groups: Vec<Group>,
    /// For each key space, its number of entries and then its next free entry.
    cursors: Vec<u32>,
    starts: Vec<u32>,
    sent: CachedUpload<Group>,
    sources: Scratch<Source>,
    keys: Scratch<u64>,
    words: Scratch<u32>,
}

/// One pool's part of a push.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    pub entries: u32,
    pub whole_base: u32,
    pub split_base: u32,
    /// Whether some gradient row does not start on a 16-byte boundary.
    pub is_unaligned: bool,
}

impl Share {
    /// The most pieces that its long runs can have.
    pub fn splits(&self) -> u32 {
        self.entries / (PIECE / 2)
    }
}

impl EntryList {
    /// Lists the entries of `parts`, and writes their weights' gradients.
    ///
    /// # Safety
    /// `view` must be `table` on `stream`, and the parts must have been checked against it.
    pub unsafe fn build(
        &mut self,
        stream: &Stream,
        table: &Table,
        view: kernel::Table,
        parts: &mut [Ready<'_>],
    ) -> Result<Entries> {
        self.cursors.clear();
        self.cursors.resize(table.config.spaces.len(), 0);
        self.pools.clear();
        self.pools.resize(table.storage.pools.len(), Share::default());
        let mut is_direct = parts.len() == 1;
        for part in &*parts {
            is_direct &= !matches!(part.pulled.work.kind, Kind::Pooled { .. });
            for slot in part.pulled.work.layout.slots.iter().filter(|slot| slot.len > 0) {
                let space = slot.space as usize;
                is_direct &= self.cursors[space] == 0;
                self.cursors[space] += slot.len;
                let share = &mut self.pools[table.storage.pool_of[space]];
                share.entries += slot.len;
                let address = part.gradients.ptr.at(slot.offset).address();
                share.is_unaligned |= !(address | (4 * slot.stride as usize)).is_multiple_of(16);
            }
        }

        if is_direct {
            let slots = &parts[0].pulled.work.layout.slots;
            self.layout.plan(
                table,
                slots.iter().map(|slot| (slot.space as usize, slot.len as usize)),
                Kind::Positions,
            );
        } else {
            self.layout.plan(
                table,
                self.cursors.iter().map(|&len| len as usize).enumerate(),
                Kind::Positions,
            );
        }
        let (groups, slot_count) =
            (self.send_groups(stream, table)?, table.config.slots.len() as u32);
        if is_direct {
            let (work, dense) = (&mut parts[0].pulled.work, parts[0].gradients.ptr);
            let (rows, keys) = (work.rows(stream)?, work.keys(stream)?);
            return Ok(Entries {
                groups,
                rows,
                keys,
                slots: Ptr::NULL,
                sources: Ptr::NULL,
                dense,
                slot_count,
            });
        }

        let len = self.layout.len as usize;
        let words = self.words.get(stream, 2 * len)?;
        let (keys, sources) = (self.keys.get(stream, len)?, self.sources.get(stream, len)?);
        let entries = Entries {
            groups,
            rows: words.cast(),
            keys,
            slots: words.at(len),
            sources,
            dense: Ptr::NULL,
            slot_count,
        };
        self.cursors.iter_mut().zip(&self.groups).for_each(|(cursor, group)| *cursor = group.start);
        for part in parts {
            let work = &mut part.pulled.work;
            self.starts.clear();
            for slot in &work.layout.slots {
                self.starts.push(self.cursors[slot.space as usize]);
                self.cursors[slot.space as usize] += slot.len;
            }
            let describe = Describe {
                table: view,
                batch: work.batch(stream)?,
                bags: work.bags(stream, table.config.accessor.counters())?,
                rows: work.rows(stream)?,
                keys: work.keys(stream)?,
                gradients: part.gradients.ptr,
                weight_gradients: part
                    .weight_gradients
                    .as_ref()
                    .map_or(Ptr::NULL, |output| output.ptr),
                starts: work.starts.set(stream, &self.starts)?,
                entries,
            };
            // SAFETY: the caller's contract; the slots' entries tile the list.
            unsafe { stream.launch(describe, work.layout.threads())? };
        }
        Ok(entries)
    }

    /// Gives each pool its part of the lists of pieces, and tells the device.
    fn send_groups(&mut self, stream: &Stream, table: &Table) -> Result<Ptr<Group>> {
        let (mut whole, mut split) = (0, 0);
        for share in &mut self.pools {
            (share.whole_base, share.split_base) = (whole, split);
            whole += share.entries;
            split += share.splits();
        }
        self.groups.clear();
        for slot in &self.layout.slots {
            let Share { whole_base, split_base, .. } =
                self.pools[table.storage.pool_of[slot.space as usize]];
            self.groups.push(Group {
                offset: slot.offset,
                start: slot.start,
                space: slot.space,
                whole_base,
                split_base,
            });
        }
        self.sent.set(stream, &self.groups)
    }

    pub fn bytes(&self) -> usize {
        self.sources.bytes() + self.keys.bytes() + self.words.bytes()
    }
}
