//! Orders the positions of a push's pulls by key space.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::gradients::{Entries, Group, ListGradients, Source};
use warpstore_kernels::embedding::pieces::PIECE;
use warpstore_kernels::embedding::table::TableView;

use crate::Result;
use crate::device::{CachedUpload, Call, Scratch, Span, SpanMut};
use crate::error::ensure_len;
use crate::ops::rows::{Batch, Layout, Pools, SlotMode, Stamp};

/// The gradients of one pull.
pub struct Gradients<'a> {
    pub batch: &'a mut Batch,
    /// Laid out as the pull's output.
    pub rows: Span<'a, f32>,
    /// Receives the gradient of each position's weight.
    pub of_weights: Option<SpanMut<'a, f32>>,
}

/// The entries of a push, and the scratch that holds them.
#[derive(Default)]
pub(super) struct EntryList {
    /// One slot for each group.
    pub layout: Layout,
    pub shares: Vec<Share>,
    /// Whether entries are the positions of the only pull.
    is_direct: bool,
    /// The batch and the gradients' address of each pull that was planned for.
    planned: Vec<(Stamp, usize)>,
    groups: Vec<Group>,
    /// For each key space, its number of entries and then its next free entry.
    cursors: Vec<usize>,
    /// The first entry of each slot of each pull.
    starts: Vec<u32>,
    sent_groups: CachedUpload<Group>,
    sent_starts: CachedUpload<u32>,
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
    /// A guess at its number of pieces, which only the device knows. Kernels loop over the rest.
    pub fn pieces(&self) -> usize {
        (self.entries as usize).div_ceil(4)
    }

    /// The most pieces that its long runs can have.
    pub fn splits(&self) -> u32 {
        self.entries / (PIECE / 2)
    }
}

impl EntryList {
    /// Works out where the entries go, and allocates. The pulls need no rows yet.
    pub fn plan(&mut self, call: &Call, pools: &Pools, pulls: &[Gradients]) -> Result<()> {
        self.planned.clear();
        self.cursors.clear();
        self.cursors.resize(pools.widths().len(), 0);
        self.shares.clear();
        self.shares.resize(pools.count(), Share::default());
        self.is_direct = pulls.len() == 1;
        for Gradients { batch, rows, of_weights } in pulls {
            let layout = batch.layout();
            pools.assert_fits(layout);
            ensure_len("the gradient", rows.len(), layout.elements())?;
            let weights = of_weights.as_ref().map_or(layout.len(), SpanMut::len);
            ensure_len("the output for weight gradients", weights, layout.len())?;
            self.is_direct &= layout.pooling().is_none() && of_weights.is_none();
            for slot in layout.slots().iter().filter(|slot| slot.len > 0) {
                let space = slot.space as usize;
                self.is_direct &= self.cursors[space] == 0;
                self.cursors[space] += slot.len as usize;
                let address = rows.ptr().at(slot.offset).address();
                self.shares[pools.pool_of(space)].is_unaligned |=
                    !(address | (4 * slot.stride as usize)).is_multiple_of(16);
            }
        }
        let (widths, mode) = (pools.widths(), SlotMode::Positions);
        match self.is_direct {
            true => self.layout.plan(widths, pulls[0].batch.layout().lengths(), mode)?,
            false => self.layout.plan(widths, self.cursors.iter().copied().enumerate(), mode)?,
        }
        self.plan_groups(pools);
        self.sent_groups.send(call, &self.groups)?;
        if !self.is_direct {
            self.cursors
                .iter_mut()
                .zip(&self.groups)
                .for_each(|(next, group)| *next = group.start as usize);
            self.starts.clear();
            for (space, len) in pulls.iter().flat_map(|pull| pull.batch.layout().lengths()) {
                self.starts.push(self.cursors[space] as u32);
                self.cursors[space] += len;
            }
            self.sent_starts.send(call, &self.starts)?;
            let len = self.layout.len();
            self.words.reserve(call, 2 * len)?;
            self.keys.reserve(call, len)?;
            self.sources.reserve(call, len)?;
        }
        self.planned.extend(pulls.iter().map(identify));
        Ok(())
    }

    /// Gives each pool its part of the lists of pieces.
    fn plan_groups(&mut self, pools: &Pools) {
        for slot in self.layout.slots() {
            self.shares[pools.pool_of(slot.space as usize)].entries += slot.len;
        }
        let (mut whole, mut split) = (0, 0);
        for share in &mut self.shares {
            (share.whole_base, share.split_base) = (whole, split);
            whole += share.entries;
            split += share.splits();
        }
        self.groups.clear();
        self.groups.extend(self.layout.slots().iter().map(|slot| {
            let Share { whole_base, split_base, .. } =
                self.shares[pools.pool_of(slot.space as usize)];
            Group {
                offset: slot.offset,
                start: slot.start,
                space: slot.space,
                whole_base,
                split_base,
            }
        }));
    }

    /// Lists the entries, and writes the gradients of weights. The table has `slot_count` slots.
    ///
    /// # Panics
    /// Unless these are the pulls of the plan, and their rows are current.
    pub fn build(
        &mut self,
        call: &Call,
        pools: &Pools,
        pulls: &mut [Gradients],
        slot_count: u32,
    ) -> Result<Entries> {
        assert!(pulls.iter().map(identify).eq(self.planned.drain(..)), "the push was not planned");
        pools.assert_fits(&self.layout);
        let groups = self.sent_groups.sent(call)?.ptr();
        if self.is_direct {
            let Gradients { batch, rows: gradients, .. } = &pulls[0];
            let (rows, keys) = (batch.rows(call, pools)?.ptr(), batch.keys(call, None)?.ptr());
            let (slots, sources, dense) = (Ptr::NULL, Ptr::NULL, gradients.ptr());
            return Ok(Entries { groups, rows, keys, slots, sources, dense, slot_count });
        }
        let (table, len): (TableView, _) = (pools.read(call)?, self.layout.len());
        let mut words = self.words.span_mut(call, 2 * len)?;
        let entries = Entries {
            groups,
            rows: words.take(len).ptr().cast(),
            keys: self.keys.span_mut(call, len)?.ptr(),
            slots: words.ptr(),
            sources: self.sources.span_mut(call, len)?.ptr(),
            dense: Ptr::NULL,
            slot_count,
        };
        let mut starts = self.sent_starts.sent(call)?.ptr();
        for Gradients { batch, rows: gradients, of_weights } in pulls {
            let list = ListGradients {
                table,
                batch: batch.view(call)?,
                bags: batch.bags(call, pools.format().counters())?,
                rows: batch.rows(call, pools)?.ptr(),
                keys: batch.keys(call, None)?.ptr(),
                gradients: gradients.ptr(),
                weight_gradients: of_weights.as_mut().map_or(Ptr::NULL, SpanMut::ptr),
                starts,
                entries,
            };
            starts = starts.at(list.batch.slot_count);
            // SAFETY: the rows are real, `plan` checked the gradients' lengths, and its starts tile
            // the list with the slots of these very pulls.
            unsafe { call.stream().launch(list, batch.layout().threads())? };
        }
        Ok(entries)
    }

    pub fn bytes(&self) -> usize {
        self.sources.bytes() + self.keys.bytes() + self.words.bytes()
    }
}

fn identify(pull: &Gradients) -> (Stamp, usize) {
    (pull.batch.layout_stamp(), pull.rows.ptr().address())
}
