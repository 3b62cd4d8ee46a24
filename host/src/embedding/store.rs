//! Where a table's rows are. Everything that a table does is written once, over these traits.

/// Where the rows of a [`TableOf`](super::TableOf) are: [`Local`](super::Local), the
/// [`Sharded`](crate::cluster::Sharded) of a cluster, or a server's [`ReadOnly`](super::ReadOnly).
///
/// It has no methods of its own and cannot be implemented elsewhere. Code that only reads can take
/// a `&TableOf<impl Store>`.
pub trait Store: sealed::Reads + Send + Sync {}

/// A [`Store`] whose rows can change.
///
/// A trainer that takes a `&mut TableOf<impl Trainable>`, or a `&mut TableOf<dyn Trainable>`, works
/// with a single table, a sharded one, and that of a [`HostTier`](super::HostTier)'s passes.
pub trait Trainable: Store + sealed::Writes + super::rebuild::Rebuilds {}

/// A table's size and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Keys stored.
    pub len: usize,
    /// Rows that have memory, of all dims together.
    pub capacity: usize,
    /// Pushes so far.
    pub steps: u64,
    /// Slots in the index.
    pub index_slots: usize,
    /// Device memory for values and optimizer state.
    pub row_bytes: usize,
    /// Device memory for the index and the stacks of free rows.
    pub index_bytes: usize,
    /// Device memory that is kept for batches, apart from that of live pulls.
    pub scratch_bytes: usize,
    /// Host memory for the rows and the index of a table with [`device_memory`](super::TableConfig::device_memory).
    pub host_bytes: usize,
    /// The rows that such a table has brought to the device so far.
    pub rows_fetched: u64,
}

pub mod sealed {
    use std::sync::Arc;

    use super::Stats;
    use crate::device::{Call, Span};
    use crate::embedding::batch::BatchPool;
    use crate::embedding::config::TableConfig;
    use crate::embedding::local::{Local, RowSink, RowStream, Scope};
    use crate::embedding::rows::Rows;
    use crate::embedding::work::{EditRequest, Step};
    use crate::ops::rows::{Batch, Direct, GivenBags};
    use crate::{Error, Fault, Input, Result, Stream};

    /// A store is made of *parts*: local tables that have no key in common. They may be in several
    /// processes, which then make every call together. The defaults are for one process.
    pub trait Parts {
        fn config(&self) -> &TableConfig;

        /// The parts in this process, each with a stream for it.
        fn parts(&self, stream: &Stream) -> Vec<(Stream, &Local)>;

        /// Present if the rows are in no part, so that the store answers for them itself.
        fn whole(&self) -> Option<&dyn Whole> {
            None
        }

        /// The number of parts in all processes.
        fn part_count(&self) -> usize {
            1
        }

        /// Which of this process's parts a key of a key space belongs in, if any.
        fn part_of(&self, _space: usize, _key: u64) -> Option<usize> {
            Some(0)
        }

        /// The number of this process, from 0.
        fn process(&self) -> usize {
            0
        }

        /// Whether all parts are in this process.
        fn is_one_process(&self) -> bool {
            true
        }

        /// Ends a call that has failed, of which the other processes must hear.
        fn fail(&self, _error: &Error) {}

        /// Fails unless every process has the same text, which the error calls `what`.
        fn ensure_same(&self, _what: &'static str, _text: &str) -> Result<()> {
            Ok(())
        }

        /// The bytes of every process.
        fn gather_bytes(&self, _operation: &'static str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
            Ok(vec![own.to_vec()])
        }

        /// The words of every process.
        fn gather(&self, operation: &'static str, own: &[u64]) -> Result<Vec<Vec<u64>>> {
            let words = |bytes: &Vec<u8>| {
                bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
            };
            Ok(self.gather_bytes(operation, bytemuck::cast_slice(own))?.iter().map(words).collect())
        }

        /// The wrapping sum of `own` over the processes.
        fn sum(&self, operation: &'static str, own: u64) -> Result<u64> {
            Ok(self.gather(operation, &[own])?.into_iter().flatten().fold(0, u64::wrapping_add))
        }

        /// All that each part in this process holds, to be read.
        fn row_streams(&self, stream: &Stream) -> Vec<RowStream<'_>> {
            let parts = self.parts(stream).into_iter();
            parts.map(|(stream, part)| RowStream::new(stream, part)).collect()
        }
    }

    /// All rows of a store without parts. Each call sees them as they were at one moment.
    pub trait Whole {
        fn stats(&self) -> Stats;

        fn digest(&self, stream: &Stream) -> Result<u64>;

        /// Gives `each` the rows of one key space or of all, up to `bytes` at a time and in ascending
        /// order of space and key. It may keep them.
        fn for_each_sorted(
            &self,
            stream: &Stream,
            wanted: (Option<usize>, usize),
            each: &mut dyn FnMut(usize, &mut Rows) -> Result<()>,
        ) -> Result<()>;

        /// Gives `each` every row, up to `bytes` at a time and in no fixed order.
        fn for_each_rows(
            &self,
            stream: &Stream,
            bytes: usize,
            each: &mut dyn FnMut(usize, Rows) -> Result<()>,
        ) -> Result<()>;
    }

    /// Every process asks for its parts in the same calls.
    pub trait PartsMut: Parts {
        /// As [`parts`](Parts::parts).
        fn parts_mut(&mut self, stream: &Stream) -> Vec<(Stream, &mut Local)>;

        /// As [`row_streams`](Parts::row_streams), to be written.
        fn row_sinks(&mut self, stream: &Stream) -> Vec<RowSink<'_>> {
            let parts = self.parts_mut(stream).into_iter();
            parts.map(|(stream, part)| RowSink::new(stream, part)).collect()
        }
    }

    /// Finding the rows of a batch, in whichever parts they are.
    pub trait Reads: Parts {
        /// Starts a call, if the store takes it on this stream.
        fn begin<'a>(&self, stream: &'a Stream, scope: Scope) -> Result<Call<'a>>;

        /// The batches of the calls on this stream.
        fn batches(&self, stream: &Stream) -> Result<Arc<BatchPool>>;

        /// Keeps and checks the bags of a batch that has been sent, before its rows are found.
        fn check_bags(&self, call: &Call, batch: &mut Batch, bags: GivenBags) -> Result<()>;

        /// Finds the rows of a batch, whose keys are `keys` unless it has kept some.
        fn find(
            &self,
            call: &Call,
            batch: &mut Batch,
            keys: Span<u64>,
            direct: Direct,
        ) -> Result<()>;

        /// Waits for all queued work, and returns the faults that have not been reported.
        fn take_faults(&self, call: &Call) -> Result<Vec<Fault>>;
    }

    /// Each method makes its allocations before it changes a row, so one that fails changes nothing.
    pub trait Writes: PartsMut {
        /// Takes their rows from the positions of live handles whose keys have been erased. It comes
        /// before anything that creates rows, which could be those keys' again, and before a push.
        fn refresh(&mut self, call: &Call) -> Result<()>;

        /// As [`find`](Reads::find), and creates the rows that are missing and admitted.
        fn find_or_create(
            &mut self,
            call: &Call,
            batch: &mut Batch,
            keys: Span<u64>,
            direct: Direct,
        ) -> Result<()>;

        /// Starts bringing the rows of a batch to the devices of cached parts. It has not been sent.
        fn prefetch(&mut self, call: &Call, batch: &mut Batch, keys: Span<u64>) -> Result<()>;

        /// Starts the work of a pulled batch's push that needs no gradients, if the store can.
        fn sort_ahead(&mut self, _call: &Call, _batch: &Batch) -> Result<()> {
            Ok(())
        }

        /// Makes one optimizer step of the pushes of some callers.
        fn apply(&mut self, steps: &mut [Step]) -> Result<()>;

        /// Changes the rows of a batch that has not been sent.
        fn edit(
            &mut self,
            call: &Call,
            batch: &mut Batch,
            keys: Input<u64>,
            edit: EditRequest,
        ) -> Result<()>;
    }
}
