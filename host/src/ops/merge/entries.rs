//! Orders the positions of a push's pulls by key space.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::apply::SMALL_DIM;
use warpstore_kernels::embedding::bags::Bags;
use warpstore_kernels::embedding::batch::{Batch as BatchView, Slot, TILE};
use warpstore_kernels::embedding::columns::sum_team_shift;
use warpstore_kernels::embedding::gradients::{Entries, Source, WeightGradients};
use warpstore_kernels::embedding::join::{ListEntries, Member, PlaceSlots};
use warpstore_kernels::embedding::row::{Format, Numbers};

use crate::device::{CachedUpload, Call, Scratch, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::rows::{Batch, Layout, Pools, RowsIn, Stamp};
use crate::ops::sort::Extent;
use crate::{Error, MAX_BATCH, Result};

/// The gradients of one pull.
pub struct Gradients<'a> {
    pub batch: &'a mut Batch,
    /// Laid out as the pull's output.
    pub rows: RowsIn<'a>,
    /// Receives the gradient of each position's weight.
    pub of_weights: Option<SpanMut<'a, f32>>,
}

/// A slot that may have keys. Slots sort by key space, and then in the order of the pulls.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UsedSlot {
    space: u32,
    pull: u32,
    /// Its number in its pull.
    index: u32,
    /// Its number among the slots of all pulls.
    number: u32,
    most_keys: u32,
}

/// The entries of a push, and the scratch that holds them.
#[derive(Default)]
pub(super) struct EntryList {
    /// The groups and the entries.
    pub extent: Extent,
    /// The most quads that the rows of all entries have together.
    pub quads: usize,
    /// The largest [`sum_team_shift`] of any entry's row, which need not be that of the widest.
    pub team_shift: u32,
    /// Whether all rows and gradients are as the kernel for [small](SMALL_DIM) rows needs them.
    pub is_small: bool,
    /// Whether entries are the positions of the only pull.
    pub is_direct: bool,
    /// The batch and the gradients' address of each pull that was planned for.
    planned: Vec<(Stamp, usize)>,
    used: Vec<UsedSlot>,
    members: Vec<Member>,
    sent_members: CachedUpload<Member>,
    groups: Scratch<Slot>,
    sources: Scratch<Source>,
    keys: Scratch<u64>,
    words: Scratch<u32>,
}

impl EntryList {
    /// Works out how many entries there can be, and allocates. The pulls need no rows yet. With
    /// `needs_lines`, the groups are laid out with a line for each entry.
    pub fn plan(
        &mut self,
        call: &Call,
        pools: &Pools,
        pulls: &[Gradients],
        needs_lines: bool,
    ) -> Result<()> {
        let slots = self.group(pulls.iter().map(|pull| pull.batch.layout()), needs_lines)?;
        (self.quads, self.team_shift, self.is_small) = (0, 0, true);
        for Gradients { batch, rows, of_weights } in pulls {
            let (layout, gradients) = (batch.layout(), rows.numbers(batch.layout())?);
            pools.assert_fits(layout);
            let weights = of_weights.as_ref().map_or(layout.given_len(), SpanMut::len);
            ensure_len("the output for weight gradients", weights, layout.given_len())?;
            if rows.format() != pulls[0].rows.format() {
                return Err(Error::invalid("push", "its gradients are of several types"));
            }
            for (_, slot) in layout.used() {
                let (space, start) =
                    (slot.space as usize, gradients.skip(slot.offset).start.address());
                let shape = pools.shape(pools.pool_of(space));
                self.team_shift = self.team_shift.max(sum_team_shift(shape));
                self.is_small &= shape.has_quads()
                    && pools.widths()[space] <= SMALL_DIM
                    && slot.stride.is_multiple_of(4)
                    && start.is_multiple_of(4 * gradients.format.bytes() as usize);
            }
            self.quads += layout.quads();
        }
        if !self.is_direct {
            let len = self.extent.total as usize;
            self.sent_members.reserve(call, self.used.len())?;
            self.groups.reserve(call, self.extent.segments as usize)?;
            self.words.reserve(call, 2 * len + slots)?;
            self.keys.reserve(call, len)?;
            self.sources.reserve(call, len)?;
        }
        self.planned.extend(pulls.iter().map(identify));
        Ok(())
    }

    /// The part of a plan that needs no gradients: the extent, and whether the entries are direct.
    /// Returns the number of slots in all.
    pub fn group<'l>(
        &mut self,
        layouts: impl ExactSizeIterator<Item = &'l Layout>,
        needs_lines: bool,
    ) -> Result<usize> {
        self.planned.clear();
        self.used.clear();
        self.is_direct = layouts.len() == 1;
        let (mut len, mut slots) = (0, 0);
        for (pull, layout) in layouts.enumerate() {
            self.used.extend(layout.used().map(|(index, slot)| UsedSlot {
                space: slot.space,
                pull: pull as u32,
                index: index as u32,
                number: (slots + index) as u32,
                most_keys: if layout.is_open() { layout.len() as u32 } else { slot.len },
            }));
            self.is_direct &= !needs_lines || layout.bagging().is_none();
            (len, slots) = (len + layout.len(), slots + layout.slots().len());
        }
        ensure_at_most("the number of keys in a push", len, MAX_BATCH)?;
        ensure_at_most("the number of slots in a push", slots, MAX_BATCH)?;
        self.used.sort_unstable();
        let groups = self.used.chunk_by(|a, b| a.space == b.space);
        let lengths =
            groups.map(|group| group.iter().map(|slot| slot.most_keys as usize).sum::<usize>());
        let (groups, longest) =
            lengths.fold((0, 0), |(count, longest), len| (count + 1, len.max(longest)));
        self.is_direct &= groups == self.used.len();
        self.extent = Extent {
            segments: if self.is_direct { slots } else { groups } as u32,
            total: len as u32,
            longest: longest.min(len) as u32,
        };
        Ok(slots)
    }

    /// Lists the entries and their groups, and writes the gradients of weights. The table has
    /// `slot_count` slots.
    ///
    /// # Panics
    /// Unless these are the pulls of the plan, and their rows are current.
    pub fn build(
        &mut self,
        call: &Call,
        pools: &Pools,
        pulls: &mut [Gradients],
        slot_count: u32,
    ) -> Result<(Entries, BatchView)> {
        assert!(pulls.iter().map(identify).eq(self.planned.drain(..)), "the push was not planned");
        let (table, stream, counters) =
            (pools.read(call)?, call.stream(), pools.format().counters());
        for pull in pulls.iter_mut().filter(|pull| pull.of_weights.is_some()) {
            let ((positions, batch), layout) =
                (positions(call, pools, pull, slot_count)?, pull.batch.layout());
            let mut to = pull.of_weights.as_mut().expect("it was asked for").reborrow();
            if layout.bounds().is_some() {
                call.fill(to.reborrow(), 0)?;
            }
            // SAFETY: the rows are real, and `plan` checked the lengths of the gradients and the output.
            unsafe {
                stream.launch(
                    WeightGradients { table, batch, pull: positions, to: to.ptr() },
                    layout.threads(),
                )?
            };
        }
        if self.is_direct {
            return positions(call, pools, &mut pulls[0], slot_count);
        }

        self.members.clear();
        let views = pulls.iter().map(|pull| pull.batch.view(call)).collect::<Result<Vec<_>>>()?;
        for (group, slots) in self.used.chunk_by(|a, b| a.space == b.space).enumerate() {
            let member = |&UsedSlot { pull, index, number, .. }| Member {
                slot: views[pull as usize].slots.at(index),
                number,
                group: group as u32,
            };
            self.members.extend(slots.iter().map(member));
        }
        let Extent { segments: group_count, total, .. } = self.extent;
        let (len, slots) =
            (total as usize, views.iter().map(|view| view.slot_count as usize).sum::<usize>());
        let mut words = self.words.span_mut(call, 2 * len + slots)?;
        let format = pulls.first().map_or(Format::F32, |pull| pull.rows.format());
        let to = Entries {
            groups: self.groups.span_mut(call, group_count as usize)?.ptr(),
            rows: words.take(len).ptr().cast(),
            keys: self.keys.span_mut(call, len)?.ptr(),
            slots: words.take(len).ptr(),
            sources: self.sources.span_mut(call, len)?.ptr(),
            gradients: Numbers { start: Ptr::NULL, format },
            bags: Bags::none(counters),
            slot_count,
        };
        let (members, mut starts) = (self.sent_members.send(call, &self.members)?, words.ptr());
        let place = PlaceSlots {
            table,
            members: members.ptr(),
            starts,
            groups: to.groups,
            len: members.len() as u32,
            group_count,
        };
        // SAFETY: the members are sent slots of this table in the order of their groups, and there is a
        // start for the number of each.
        unsafe { stream.launch(place, members.len().min(1))? };
        for pull in pulls {
            let (positions, batch) = positions(call, pools, pull, slot_count)?;
            // SAFETY: the rows are real, `plan` checked the gradients' lengths, and the starts tile the
            // list with those slots of these very pulls that have keys.
            unsafe {
                stream.launch(
                    ListEntries { batch, pull: positions, starts, to },
                    pull.batch.layout().threads(),
                )?
            };
            starts = starts.at(batch.slot_count);
        }
        let tiles = self.extent.tiles(TILE);
        Ok((
            to,
            BatchView {
                slots: to.groups,
                filled: Ptr::NULL,
                slot_count: group_count,
                tiles,
                len: total,
            },
        ))
    }

    pub fn bytes(&self) -> usize {
        self.groups.bytes() + self.sources.bytes() + self.keys.bytes() + self.words.bytes()
    }
}

/// The positions of one pull as entries, and its slots as their groups.
fn positions(
    call: &Call,
    pools: &Pools,
    pull: &mut Gradients,
    slot_count: u32,
) -> Result<(Entries, BatchView)> {
    let Gradients { batch, rows: gradients, .. } = pull;
    let view = batch.view(call)?;
    let entries = Entries {
        groups: view.slots,
        rows: batch.rows(call, pools)?.ptr(),
        keys: batch.keys(call, None)?.ptr(),
        slots: Ptr::NULL,
        sources: Ptr::NULL,
        gradients: gradients.numbers(batch.layout())?,
        bags: batch.pooled_bags(call, pools.format().counters())?,
        slot_count,
    };
    Ok((entries, view))
}

fn identify(pull: &Gradients) -> (Stamp, usize) {
    (pull.batch.layout_stamp(), pull.rows.address())
}
