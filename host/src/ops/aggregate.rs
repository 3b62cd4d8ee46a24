//! Adds up the rows of a dense matrix over edges, with the kernels that pool a table's bags.
//!
//! The matrix stands for the one pool of a table without an index, and each node's edges for a bag.
//! A gradient is the same sum over the edges turned round, which a stable sort puts in order.

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::embedding::bags::Bags;
use warpstore_kernels::embedding::batch::{Batch, Mode, Slot};
use warpstore_kernels::embedding::check_bags::CheckBags;
use warpstore_kernels::embedding::lookup::Lookup;
use warpstore_kernels::embedding::pieces::Pieces;
use warpstore_kernels::embedding::pooling::{Pooling, plan_tasks};
use warpstore_kernels::embedding::row::{Format, Numbers, Row, Shape};
use warpstore_kernels::embedding::table::{Header, Pool, Space, TableView};
use warpstore_kernels::fault::Faults;
use warpstore_kernels::graph::aggregate::{CopyColumns, GroupEdges};
use warpstore_kernels::hash::Random;
use warpstore_kernels::memory::Stale;
use warpstore_kernels::{Ptr, field};

use super::limits::batch_len;
use super::pieces::{COUNT_WORDS, PieceList};
use super::rows::{Pooler, grain, pooling_threads};
use super::sort::Sorter;
use crate::device::{Call, FaultLog, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Buffer, Result};

/// A warp keeps a row in its scratch, so a wider matrix is pooled in strips of this many columns.
const STRIP: u32 = 8192;

/// One end of each edge, and the number of nodes that it is an index among.
#[derive(Clone, Copy)]
pub struct Ends<'a> {
    pub indices: Span<'a, u32>,
    pub nodes: usize,
}

/// What becomes of the rows of a bag.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Sum,
    Mean,
    /// Each is divided among the edges of its node, which is the gradient of a mean. Only
    /// [reversed](EdgeBags::reversed) bags have this.
    Shares,
}

/// A bag of edges for each *owner*. The bags tile the edges, and each edge has a row that is missing
/// or is below `others`.
pub struct EdgeBags {
    offsets: Buffer<u32>,
    rows: Buffer<Row>,
    /// Each edge's owner, unless these bags are reversed ones.
    owners: Option<Buffer<u32>>,
    /// Otherwise, each edge's share.
    shares: Option<Buffer<f32>>,
    others: u32,
}

/// All of a table and a batch that pooling reads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Description {
    slot: Slot,
    space: Space,
    pool: Pool,
    header: Header,
}

impl EdgeBags {
    /// Groups edges by owner, and otherwise keeps their order. Bad ones are recorded in `faults`.
    pub fn new(call: &Call, (owners, others): (Ends, Ends), faults: &FaultLog) -> Result<Self> {
        Self::group(call, (owners, others), faults.sink(call.stream())?, None)
    }

    /// The same edges, grouped by their other ends.
    ///
    /// # Panics
    /// If these bags are reversed ones.
    pub fn reversed(&self, call: &Call) -> Result<Self> {
        let own = self.owners.as_ref().expect("the bags are not reversed");
        let owners = Ends { indices: self.rows.span(call)?.cast(), nodes: self.others() };
        let others = Ends { indices: own.span(call)?, nodes: self.owners() };
        Self::group(call, (owners, others), Faults(Ptr::NULL), Some(self))
    }

    fn group(
        call: &Call,
        (owners, others): (Ends, Ends),
        faults: Faults,
        reverse: Option<&Self>,
    ) -> Result<Self> {
        let (stream, len) = (call.stream(), owners.indices.len());
        ensure_len("the list of sources", others.indices.len(), len)?;
        batch_len("the number of edges", len)?;
        let owner_count = batch_len("the number of nodes", owners.nodes)?;
        let mut bags = Self {
            others: batch_len("the number of nodes", others.nodes)?,
            offsets: Buffer::uninit(stream, owners.nodes + 1)?,
            rows: Buffer::uninit(stream, len)?,
            owners: reverse.is_none().then(|| Buffer::uninit(stream, len)).transpose()?,
            shares: reverse.is_some().then(|| Buffer::uninit(stream, len)).transpose()?,
        };
        // These bits also put a missing row after every real one.
        let (mut sorter, bits) = (Sorter::default(), u32::BITS - owner_count.leading_zeros());
        let sorted = sorter.sort(call, owners.indices, bits)?;
        let group = GroupEdges {
            owners: sorted.keys.ptr(),
            others: others.indices.ptr(),
            origins: sorted.origins.ptr(),
            offsets: bags.offsets.span_mut(call)?.ptr(),
            rows: bags.rows.span_mut(call)?.ptr(),
            kept_owners: bags.owners.as_mut().map_or(Ok(Ptr::NULL), |to| to.as_mut_ptr(stream))?,
            shares: bags.shares.as_mut().map_or(Ok(Ptr::NULL), |to| to.as_mut_ptr(stream))?,
            other_offsets: reverse.map_or(Ok(Ptr::NULL), |of| of.offsets.as_ptr(stream))?,
            faults,
            len: len as u32,
            owner_count,
            other_count: bags.others,
        };
        // SAFETY: each array has the length that its field states, and the origins are a sort's.
        unsafe { stream.launch(group, len.max(owners.nodes + 1))? };
        Ok(bags)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn owners(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn others(&self) -> usize {
        self.others as usize
    }

    /// Writes a row of `width` numbers for each owner, from a matrix with one for each other end.
    ///
    /// # Panics
    /// Unless a `T` is a number in this format, and the bags have what the rule needs.
    pub fn pool<T: Pod>(
        &self,
        call: &Call,
        (rule, format, width): (Rule, Format, usize),
        matrix: Span<T>,
        mut output: SpanMut<T>,
    ) -> Result<()> {
        assert!(size_of::<T>() == format.bytes() as usize && align_of::<T>() == size_of::<T>());
        ensure_at_most("the width", width, u32::MAX as usize / 4)?;
        ensure_len("the input", matrix.len(), self.others() * width)?;
        ensure_len("the output", output.len(), self.owners() * width)?;
        if self.len() == 0 || output.is_empty() {
            return call.fill(output, 0);
        }
        let (stream, len, width) = (call.stream(), self.len(), width as u32);
        let (matrix, output) = (
            Numbers { start: matrix.ptr().cast(), format },
            Numbers { start: output.ptr().cast(), format },
        );
        let shape_of = |dim| Shape { head: 0, dim, format, state_words: 0 };
        let widest = shape_of(width.min(STRIP));
        // A pool's rows lie whole words apart, and follow each other. Any others are copied first.
        let is_pool = widest.value_bytes() == width * format.bytes() && width <= STRIP;
        let copied_bytes = if is_pool { 0 } else { self.others() * widest.value_bytes() as usize };
        let copied = call.temporary::<u8>(copied_bytes)?.ptr();
        let mut sent = call.temporary::<Description>(1)?;
        // The counts of the pieces, the verdict in a quad of its own, and a row of zeros.
        let mut zeros = call.temporary::<u32>(COUNT_WORDS + 4 + widest.dim as usize + 4)?;
        let mut list = PieceList::default();
        list.reserve(call, Pieces::most_split(len), len * widest.dim.div_ceil(4) as usize)?;
        let pieces = list.view(call, zeros.ptr())?;
        let weights = match rule {
            Rule::Shares => self.shares.as_ref().expect("the bags are reversed").span(call)?.ptr(),
            _ => Ptr::NULL,
        };
        let (offsets, verdicts) = (self.offsets.span(call)?.ptr(), zeros.ptr().at(COUNT_WORDS));
        let bags = Bags { offsets, verdicts, weights, ..Bags::none(0) };
        let pooling = Pooling {
            bags,
            pieces,
            unfinished: Ptr::NULL,
            zeros: verdicts.at(4_u32).cast(),
            widest: widest.dim,
            mixes_slots: false,
        };
        let lookup = self.lookup(call, sent.as_span(), output)?;
        let check = CheckBags {
            table: lookup.table,
            batch: lookup.batch,
            bags,
            kept_offsets: Ptr::NULL,
            pieces,
            stale: Stale { words: Ptr::NULL, len: 0 },
            samples: self.owners() as u32,
            count: self.owners() as u32,
        };
        for first in (0..width).step_by(STRIP as usize) {
            let shape = shape_of((width - first).min(STRIP));
            let mut description = self.describe(rule, shape, (first, width));
            let values = if is_pool { matrix.start } else { copied };
            description.pool.arrays.values = values;
            call.write_small(&[description], sent.reborrow())?;
            call.fill(zeros.reborrow(), 0)?;
            let copy = CopyColumns {
                from: matrix.skip(first.into()),
                to: Numbers { start: copied, format },
                from_stride: width,
                to_stride: shape.value_bytes() / format.bytes(),
                rows: self.others,
                columns: shape.dim,
            };
            let is_at_quad = |at: Ptr<u8>| at.address().is_multiple_of(4 * size_of::<T>());
            let is_aligned =
                width.is_multiple_of(4) && is_at_quad(values) && is_at_quad(output.start);
            let threads = pooling_threads(description.slot.tasks.count, len);
            // SAFETY: the description is of a pool with the strip's columns of `others` rows, and of a
            // slot that lies in the output. The bags tile the edges, so the check records no fault,
            // and every row is missing or in the pool. The counts and the verdict are zeros.
            unsafe {
                stream.launch(copy, if is_pool { 0 } else { 32 * self.others() })?;
                stream.launch(check, 32 * check.tasks() as usize)?;
                Pooler { pooling, threads, is_aligned }.pool(call, lookup, false)?;
            }
        }
        Ok(())
    }

    /// The description of a strip that starts at column `first` of `width`, but for where its rows are.
    fn describe(&self, rule: Rule, shape: Shape, (first, width): (u32, u32)) -> Description {
        let mut slot = Slot {
            len: self.len() as u32,
            lines: self.owners() as u32,
            offset: first.into(),
            stride: width,
            mode: if rule == Rule::Mean { Mode::MEAN } else { Mode::SUM },
            ..Slot::zeroed()
        };
        plan_tasks(&mut slot, shape.dim, grain(self.len().max(self.owners())));
        Description { slot, space: Space { shape, ..Space::zeroed() }, ..Description::zeroed() }
    }

    /// The edges as a batch whose rows have been found.
    fn lookup(&self, call: &Call, sent: Span<Description>, output: Numbers) -> Result<Lookup> {
        let (sent, len) = (sent.ptr(), self.len() as u32);
        // SAFETY: the span has a description, in which the fields lie.
        let (slots, spaces, pools, header) = unsafe {
            (field!(sent, slot), field!(sent, space), field!(sent, pool), field!(sent, header))
        };
        let table = TableView {
            header,
            spaces,
            clocks: Ptr::NULL,
            pools,
            reports: Ptr::NULL,
            faults: Faults(Ptr::NULL),
            random: Random::new(0),
            pool_count: 1,
        };
        Ok(Lookup {
            table,
            batch: Batch { slots, filled: Ptr::NULL, slot_count: 1, tiles: 0, len },
            keys: Ptr::NULL,
            kept_keys: Ptr::NULL,
            rows: self.rows.span(call)?.ptr(),
            found: Ptr::NULL,
            output,
            barred: Ptr::NULL,
        })
    }
}
