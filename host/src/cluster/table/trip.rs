//! The trips of a table: keys by slot go out, and a row for each goes out or comes back.

use warpstore_kernels::Ptr;

use crate::cluster::router::{Call, Cargo, Router, Visit};
use crate::embedding::Keys;
use crate::{Buffer, Result, Stream};

/// What the shards are asked to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Errand {
    Pull,
    Lookup,
    LookupFound,
    Push,
    Assign,
    Erase,
}

/// One caller's keys, by shard and then by slot.
pub struct Load<'a> {
    pub stream: &'a Stream,
    pub place: usize,
    /// The keys of each slot of each shard.
    pub counts: &'a [usize],
    pub keys: Ptr<u64>,
    /// A row for each key, unless they are to be erased.
    pub rows: Ptr<f32>,
    /// A flag for each key, if the errand asks for them.
    pub found: Ptr<u8>,
}

/// What one shard got, caller after caller.
pub struct Delivery<'a> {
    /// Which of the shards of this process it is.
    pub shard: usize,
    pub stream: &'a Stream,
    pub keys: Keys<'a>,
    pub rows: &'a mut Buffer<f32>,
    pub found: &'a mut Buffer<u8>,
    /// The callers that sent any keys.
    pub senders: usize,
}

impl Errand {
    /// Takes `loads` to the shards of a table whose slots have these widths.
    ///
    /// # Safety
    /// The arrays of each load must have its counts, and have been obtained on its stream.
    pub unsafe fn run(
        self,
        router: &mut Router,
        widths: &[usize],
        loads: &[Load<'_>],
        mut serve: impl FnMut(Delivery<'_>) -> Result<()>,
    ) -> Result<()> {
        let (name, is_reply) = match self {
            Self::Pull => ("pull", true),
            Self::Lookup => ("lookup", true),
            Self::LookupFound => ("lookup_found", true),
            Self::Push => ("push", false),
            Self::Assign => ("assign", false),
            Self::Erase => ("erase", false),
        };
        let calls = loads.iter().map(|&Load { stream, place, counts, keys, rows, found }| {
            let shards = || counts.chunks(widths.len());
            let lengths = |is_sent: bool| {
                shards().map(move |counts| if is_sent { counts.iter().sum() } else { 0 })
            };
            let elements = shards().map(|counts| match self {
                Self::Erase => 0,
                _ => counts.iter().zip(widths).map(|(count, width)| count * width).sum(),
            });
            let cargo = vec![
                Cargo::request(keys, lengths(true)),
                Cargo { is_reply, ..Cargo::request(rows, elements) },
                Cargo::reply(found, lengths(self == Self::LookupFound)),
            ];
            let notes = shards().map(|counts| counts.iter().map(|&n| n as u64).collect()).collect();
            Call { stream, place, notes, cargo }
        });
        let serve = |visit: &Visit| {
            let lengths: Vec<usize> = visit.notes.iter().flatten().map(|&n| n as usize).collect();
            // SAFETY: these are the types of the cargo above, and the buffers end with the visit.
            let (keys, mut rows, mut found) =
                unsafe { (visit.buffer::<u64>(0)?, visit.buffer(1)?, visit.buffer(2)?) };
            serve(Delivery {
                shard: visit.shard,
                stream: visit.stream,
                keys: Keys::stacked(&keys, &lengths),
                rows: &mut rows,
                found: &mut found,
                senders: visit.cargo[0].sizes.iter().filter(|&&bytes| bytes > 0).count(),
            })
        };
        // SAFETY: the caller's contract.
        unsafe { router.trip(name, &calls.collect::<Vec<_>>(), serve) }
    }
}
