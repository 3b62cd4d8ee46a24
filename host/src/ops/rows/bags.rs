//! The bags of a batch on the device: their check, and all that the pooling keeps for the push.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::bags::Bags;
use warpstore_kernels::embedding::batch::{Batch, Mode, Slot};
use warpstore_kernels::embedding::check_bags::CheckBags;
use warpstore_kernels::embedding::edges::FindEdges;
use warpstore_kernels::embedding::pieces::Pieces;
use warpstore_kernels::embedding::pooling::Pooling;

use super::layout::Layout;
use super::pools::Pools;
use crate::device::{Call, Counters, Scratch, Span};
use crate::error::ensure_len;
use crate::ops::pieces::{COUNT_WORDS, PieceList};
use crate::ops::scan::Scanner;
use crate::{Input, Result};

/// Where the bags of a batch start and end.
#[derive(Clone, Copy)]
pub enum Division<'a> {
    /// The first position of each bag, and the end of the last.
    Offsets(Input<'a, u32>),
    /// The positions in each bag.
    Lengths(Input<'a, u32>),
}

/// The bags as the caller gives them.
#[derive(Clone, Copy)]
pub struct GivenBags<'a> {
    pub division: Division<'a>,
    pub weights: Option<Input<'a, f32>>,
}

/// The memory of one batch's bags, which later batches reuse.
#[derive(Default)]
pub(super) struct BagMemory {
    /// The slots of an open layout.
    pub slots: Scratch<Slot>,
    offsets: Scratch<u32>,
    weights: Scratch<f32>,
    scales: Scratch<f32>,
    lines: Scratch<u32>,
    /// The counts of the pieces, and then each slot's verdict.
    counters: Counters,
    pieces: PieceList,
    unfinished: Scratch<u8>,
    scanner: Scanner,
    /// Whether the pooling keeps what a push needs.
    is_pushed: bool,
}

impl BagMemory {
    /// Keeps the bags, which the caller may reuse before the push, and checks them. `batch` is the
    /// layout as the host knows it. An open one is completed in [`slots`](Self::slots).
    ///
    /// # Safety
    /// `batch` must be the layout's slots, sent on the call's stream.
    pub unsafe fn check(
        &mut self,
        call: &Call,
        (pools, layout, mut batch): (&Pools, &Layout, Batch),
        (given, is_pushed): (GivenBags, bool),
    ) -> Result<()> {
        let bagging = layout.bagging().expect("the batch has bags");
        assert!(given.weights.is_some() == bagging.is_weighted);
        pools.assert_fits(layout);
        let (table, stream, count) = (pools.read(call)?, call.stream(), layout.bags());
        self.is_pushed = is_pushed;
        self.pieces.reserve(call, Pieces::most_split(layout.len()), layout.quads())?;
        self.unfinished.reserve(call, if is_pushed { work(layout) } else { 0 })?;
        if let Some(weights) = given.weights {
            call.copy_input(weights, self.weights.span_mut(call, layout.given_len())?)?;
        }
        let mut kept = self.offsets.span_mut(call, count + 1)?;
        let (offsets, kept_offsets): (Span<u32>, _) = match given.division {
            Division::Offsets(offsets) if offsets.on_host().is_none() => {
                (call.input(offsets)?, kept.ptr())
            }
            Division::Offsets(offsets) => {
                call.copy_input(offsets, kept.reborrow())?;
                (kept.into_span(), Ptr::NULL)
            }
            Division::Lengths(lengths) => {
                self.scanner.offsets(call, lengths, kept.reborrow())?;
                (kept.into_span(), Ptr::NULL)
            }
        };
        ensure_len("the list of offsets", offsets.len(), count + 1)?;
        let offsets = offsets.ptr();
        if layout.is_open() {
            let Batch { slots: empty, slot_count, len, .. } = batch;
            batch.slots = self.slots.span_mut(call, slot_count as usize)?.ptr();
            let (slots, elements, grain) = (batch.slots, layout.elements() as u64, layout.grain());
            let find = FindEdges {
                table,
                empty,
                slots,
                offsets,
                elements,
                slot_count,
                bags: count as u32,
                len,
                grain,
                has_all_keys: layout.bounds().is_some_and(|bounds| bounds.has_all_keys),
            };
            // SAFETY: the slots are the open layout's, which fits the table. There is an offset for each
            // bag and one more, and the kernel keeps the slots within the keys whatever those hold.
            unsafe { stream.launch(find, 1)? };
        }
        let bags = Bags { offsets, ..self.arrays(call, layout, 0)? };
        self.counters.start(call, COUNT_WORDS + layout.slots().len(), |mut zeros, stale| {
            let pieces = self.pieces.view(call, zeros.take(COUNT_WORDS).ptr())?;
            let (bags, samples) = (Bags { verdicts: zeros.ptr(), ..bags }, bagging.samples as u32);
            let check = CheckBags {
                table,
                batch,
                bags,
                kept_offsets,
                pieces,
                stale,
                samples,
                count: count as u32,
            };
            // SAFETY: the offsets and their copy have a word for each bag and one more, the verdicts
            // and counts are zeros, and the list has room for the long bags of slots that are not bad.
            unsafe { stream.launch(check, 32 * check.tasks().max(1) as usize) }
        })
    }

    /// The offsets and verdicts of the bags that were checked last, for kernels of `call`.
    pub fn checked(&self, call: &Call, layout: &Layout) -> Result<Bags> {
        let verdicts = self.counters.current(call)?.ptr().at(COUNT_WORDS);
        let offsets = self.offsets.span(call, layout.bags() + 1)?.ptr();
        Ok(Bags { offsets, verdicts, ..Bags::none(0) })
    }

    /// Likewise, with all that their pooling uses and keeps.
    pub fn view(&mut self, call: &Call, layout: &Layout, counters: u32) -> Result<Bags> {
        let Bags { offsets, verdicts, .. } = self.checked(call, layout)?;
        Ok(Bags { offsets, verdicts, ..self.arrays(call, layout, counters)? })
    }

    /// What the one pooling of these bags takes, and the GPU threads for it.
    pub fn pooling(
        &mut self,
        call: &Call,
        layout: &Layout,
        pools: &Pools,
    ) -> Result<(Pooling, usize)> {
        let pooling = Pooling {
            bags: self.view(call, layout, pools.format().counters())?,
            pieces: self.pieces.view(call, self.counters.current(call)?.ptr())?,
            unfinished: array(call, &mut self.unfinished, self.is_pushed.then(|| work(layout)))?,
            zeros: pools.zeros(call)?.ptr().cast(),
            widest: layout.widest(),
            mixes_slots: layout.has_unlike_bags(),
        };
        Ok((pooling, pooling_threads(layout.tasks(), layout.len())))
    }

    /// The bags without their offsets and verdicts.
    fn arrays(&mut self, call: &Call, layout: &Layout, counters: u32) -> Result<Bags> {
        let is_weighted = layout.bagging().is_some_and(|bagging| bagging.is_weighted);
        let has_scales = self.is_pushed && layout.has(Mode::MEAN);
        Ok(Bags {
            weights: array(call, &mut self.weights, is_weighted.then(|| layout.len()))?,
            scales: array(call, &mut self.scales, has_scales.then(|| layout.bags()))?,
            lines: array(call, &mut self.lines, self.is_pushed.then(|| layout.len()))?,
            ..Bags::none(counters)
        })
    }

    pub fn bytes(&self) -> usize {
        let words =
            self.offsets.bytes() + self.weights.bytes() + self.scales.bytes() + self.lines.bytes();
        words
            + self.slots.bytes()
            + self.counters.bytes()
            + self.pieces.bytes()
            + self.unfinished.bytes()
    }
}

/// The GPU threads for a pooling of so many tasks and positions.
pub(in crate::ops) fn pooling_threads(tasks: u32, positions: usize) -> usize {
    // Long bags are few unless the tasks are, so they need no warps of their own.
    32 * (tasks as usize).max(Pieces::most_split(positions) / 2).max(1)
}

/// The most pieces and tasks of a pooling.
fn work(layout: &Layout) -> usize {
    Pieces::most_split(layout.len()) + layout.tasks() as usize
}

/// Null, unless a length is given.
fn array<T: bytemuck::Pod>(
    call: &Call,
    scratch: &mut Scratch<T>,
    len: Option<usize>,
) -> Result<Ptr<T>> {
    len.map_or(Ok(Ptr::NULL), |len| Ok(scratch.span_mut(call, len)?.ptr()))
}
