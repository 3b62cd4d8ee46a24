//! The arrays of a message as addresses, while they pass from one stream to another.

use warpstore_kernels::Ptr;

use crate::cluster::message::{Payload, Received, Request};
use crate::device::{Call, Scratch, Span, SpanMut};
use crate::{Result, Stream};

/// Bytes of keys, nodes, rows and gradients that callers have exchanged with shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// To and from the shard beside the caller.
    pub kept: u64,
    /// To the other shards.
    pub sent: u64,
    /// From the other shards.
    pub received: u64,
    /// Those of `sent` and `received` that were copied through a relay's buffer.
    pub relayed: u64,
    /// Those that were copied through host memory.
    pub staged: u64,
}

/// One end of an exchange.
pub struct End<'a> {
    pub stream: &'a Stream,
    /// Which of this process's callers or shards it is.
    pub index: usize,
    /// One for each part.
    pub notes: Vec<Vec<u64>>,
    /// The inputs, and then the outputs.
    pub arrays: Vec<Array>,
}

pub struct Array {
    pub start: Ptr<u8>,
    /// The bytes of each part.
    pub sizes: Vec<usize>,
    /// Whether the shards write it.
    pub is_output: bool,
}

impl Array {
    pub fn part(&self, index: usize) -> Ptr<u8> {
        self.start.at(self.sizes[..index].iter().sum::<usize>())
    }

    pub fn bytes(&self) -> usize {
        self.sizes.iter().sum()
    }
}

impl<'a> End<'a> {
    /// # Panics
    /// Unless the request has a note and a part of each array for each of `shards`.
    pub fn of_caller(request: Request<'a>, shards: usize) -> Self {
        let array =
            |start, sizes: &[usize], is_output| Array { start, sizes: sizes.into(), is_output };
        let inputs =
            request.inputs.iter().map(|input| array(input.all().ptr(), input.sizes(), false));
        let outputs = request.outputs.into_iter();
        let outputs = outputs.map(|mut output| array(output.all_mut().ptr(), output.sizes(), true));
        let arrays: Vec<Array> = inputs.chain(outputs).collect();
        assert!(
            request.notes.len() == shards && arrays.iter().all(|own| own.sizes.len() == shards)
        );
        Self { stream: request.stream, index: request.caller, notes: request.notes, arrays }
    }

    /// A shard's end, with arrays of the kinds of `like` in `buffers`. `sizes` gives the parts of each.
    pub fn of_shard(
        (index, stream): (usize, &'a Stream),
        buffers: &mut Vec<Scratch<u8>>,
        (notes, like): (Vec<Vec<u64>>, &[Array]),
        sizes: impl Fn(usize) -> Vec<usize>,
    ) -> Result<Self> {
        buffers.resize_with(buffers.len().max(like.len()), Scratch::default);
        let call = Call::new(stream);
        let arrays = like.iter().zip(buffers).enumerate().map(|(index, (like, buffer))| {
            let sizes = sizes(index);
            let start = buffer.span_mut(&call, sizes.iter().sum())?.ptr();
            Ok(Array { start, sizes, is_output: like.is_output })
        });
        Ok(Self { stream, index, notes, arrays: arrays.collect::<Result<_>>()? })
    }

    /// What a shard works on.
    ///
    /// # Safety
    /// The arrays must be live and apart from each other, and only this end's stream may use the
    /// outputs or write the inputs, for all work that is queued while the result lives.
    pub unsafe fn received(&mut self) -> Received<'a> {
        let (stream, notes) = (self.stream, std::mem::take(&mut self.notes));
        let mut received = Received { stream, notes, inputs: Vec::new(), outputs: Vec::new() };
        for array in &self.arrays {
            let (start, bytes, sizes) = (array.start, array.bytes(), array.sizes.iter().copied());
            // SAFETY: our caller vouches for the array, which has the bytes of its parts.
            unsafe {
                match array.is_output {
                    true => {
                        received.outputs.push(Payload::output(SpanMut::new(start, bytes), sizes))
                    }
                    false => received.inputs.push(Payload::input(Span::new(start, bytes), sizes)),
                }
            }
        }
        received
    }
}
