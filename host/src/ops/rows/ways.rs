//! The memory with which a cached table finds the rows that it keeps on the device.

use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::ways::{Occupant, WAYS, Ways};

use crate::device::Call;
use crate::{Buffer, Result, Stream};

/// What a set takes, apart from its rows.
pub const SET_BYTES: usize = WAYS as usize * (4 + size_of::<Occupant>()) + 4;

/// The ways of all pools. Kernels find them through the pools' counts, whose header orders their uses.
pub(super) struct WayMemory {
    marks: Buffer<u32>,
    occupants: Buffer<Occupant>,
    held: Buffer<u32>,
    /// Counts the rows that have come to the device. A stream that moves rows beside a step does not
    /// acquire the header, so this orders it.
    moves: Buffer<u64>,
    /// Whether the kernels that are being queued may run beside those moves.
    pub is_beside_moves: bool,
}

impl WayMemory {
    /// So many sets, all vacant.
    pub fn new(call: &Call, sets: usize) -> Result<Self> {
        let (stream, ways) = (call.stream(), sets * WAYS as usize);
        Ok(Self {
            marks: Buffer::zeroed(stream, ways)?,
            occupants: Buffer::uninit(stream, ways)?,
            held: Buffer::zeroed(stream, sets)?,
            moves: Buffer::zeroed(stream, 1)?,
            is_beside_moves: false,
        })
    }

    /// Divides the sets among pools that have so many each.
    pub fn divide(&mut self, call: &Call, sets: &[usize]) -> Result<Vec<Ways>> {
        let (mut marks, mut occupants, mut held) =
            (self.marks.span_mut(call)?, self.occupants.span_mut(call)?, self.held.span_mut(call)?);
        let ways = |&sets: &usize| Ways {
            marks: marks.take(sets * WAYS as usize).ptr(),
            occupants: occupants.take(sets * WAYS as usize).ptr(),
            held: held.take(sets).ptr(),
            sets: sets as u32,
            unused: 0,
        };
        Ok(sets.iter().map(ways).collect())
    }

    /// The count, for kernels that move rows. Later uses of the table wait for those.
    pub fn begin_moves(&mut self, stream: &Stream) -> Result<Ptr<u64>> {
        self.moves.as_mut_ptr(stream)
    }

    /// Waits for the count.
    pub fn fetched(&self, call: &Call) -> Result<u64> {
        Ok(call.download(self.moves.span(call)?)?[0])
    }

    pub fn follow_moves(&self, stream: &Stream) -> Result<()> {
        if self.is_beside_moves { Ok(()) } else { self.moves.as_ptr(stream).map(drop) }
    }

    pub fn wait_for_moves(&self) -> Result<()> {
        self.moves.wait_until_unused()
    }

    pub fn bytes(&self) -> usize {
        self.held.len() * SET_BYTES
    }
}
