//! The trips of a table: keys by slot go out, and a row for each goes out or comes back.

use warpstore_kernels::Ptr;

use crate::cluster::exchange::Router;
use crate::cluster::message::{Payload, Request};
use crate::device::{Span, SpanMut};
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
        let requests = loads.iter().map(|&Load { stream, place, counts, keys, rows, found }| {
            let shards = || counts.chunks(widths.len());
            let lengths = |is_sent: bool| {
                shards().map(move |counts| if is_sent { counts.iter().sum() } else { 0 })
            };
            let elements = |on: bool| {
                shards().map(move |counts| match self {
                    _ if !on => 0,
                    Self::Erase => 0,
                    _ => counts.iter().zip(widths).map(|(count, width)| count * width).sum(),
                })
            };
            let notes = shards().map(|counts| counts.iter().map(|&n| n as u64).collect()).collect();
            // SAFETY: TRANSITION.
            unsafe {
                let n = 1 << 40;
                let inputs = vec![
                    Payload::input(Span::new(keys, n), lengths(true)),
                    Payload::input(Span::new(rows, n), elements(!is_reply)),
                ];
                let outputs = vec![
                    Payload::output(SpanMut::new(rows, n), elements(is_reply)),
                    Payload::output(SpanMut::new(found, n), lengths(self == Self::LookupFound)),
                ];
                Request { stream, caller: place, notes, inputs, outputs }
            }
        });
        router.exchange(name, requests.collect(), |received, _| {
            for (shard, mut got) in received.into_iter().enumerate() {
                let lengths: Vec<usize> = got.notes.iter().flatten().map(|&n| n as usize).collect();
                fn buffer<T: bytemuck::Pod>(stream: &Stream, span: Span<T>) -> Result<Buffer<T>> {
                    // SAFETY: TRANSITION.
                    unsafe {
                        Buffer::from_raw(
                            stream,
                            if span.is_empty() { 128 } else { span.ptr().address() },
                            span.len(),
                        )
                    }
                }
                let keys = buffer(got.stream, got.inputs[0].all())?;
                let mut rows = if is_reply {
                    buffer(got.stream, got.outputs[0].all_mut().into_span())?
                } else {
                    buffer(got.stream, got.inputs[1].all())?
                };
                let mut found = buffer(got.stream, got.outputs[1].all_mut().into_span())?;
                let senders = got.inputs[0].sizes().iter().filter(|&&bytes| bytes > 0).count();
                serve(Delivery {
                    shard,
                    stream: got.stream,
                    keys: Keys::stacked(&keys, &lengths),
                    rows: &mut rows,
                    found: &mut found,
                    senders,
                })?;
            }
            Ok(())
        })
    }
}
