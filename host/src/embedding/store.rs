//! Where a table's rows are. Everything that a table does is written once, over these traits.

/// Where the rows of a [`TableOf`](super::TableOf) are: [`Local`](super::Local), or the
/// [`Sharded`](crate::cluster::Sharded) of a cluster.
///
/// It has no methods of its own and cannot be implemented elsewhere. Code that only reads can take
/// a `&TableOf<impl Store>`.
pub trait Store: sealed::Reads + Send + Sync {}

/// A [`Store`] whose rows can change.
///
/// A trainer that takes a `&mut TableOf<impl Trainable>`, or a `&mut TableOf<dyn Trainable>`, works
/// with a single table, a sharded one, and that of a [`HostTier`](super::HostTier)'s passes.
pub trait Trainable: Store + sealed::Writes {}

pub mod sealed {
    use std::ops::Deref;
    use std::sync::Arc;

    use crate::device::{Call, Span};
    use crate::embedding::batch::BatchPool;
    use crate::embedding::config::TableConfig;
    use crate::embedding::local::{Local, Scope};
    use crate::embedding::work::{EditRequest, Step};
    use crate::ops::rows::{Batch, Direct, Pools};
    use crate::{Error, Fault, Input, Result, Stream};

    /// The pools that hold the rows of a batch, for as long as this lives.
    pub type RowView<'a> = Box<dyn Deref<Target = Pools> + 'a>;

    /// A store is made of *parts*: local tables that have no key in common. They may be in several
    /// processes, which then make every call together. The defaults are for one process.
    pub trait Reads {
        fn config(&self) -> &TableConfig;

        /// Starts a call, if the store takes it on this stream.
        fn begin<'a>(&self, stream: &'a Stream, scope: Scope) -> Result<Call<'a>>;

        /// Ends a call that has failed, of which the other processes must hear.
        fn fail(&self, _error: &Error) {}

        /// The batches of the calls on this stream.
        fn batches(&self, stream: &Stream) -> Result<&Arc<BatchPool>>;

        /// Finds the rows of a batch, whose keys are `keys` unless it has kept some.
        fn find(
            &self,
            call: &Call,
            batch: &mut Batch,
            keys: Span<u64>,
            direct: Direct,
        ) -> Result<RowView<'_>>;

        /// Waits for all queued work, and returns the faults that have not been reported.
        fn take_faults(&self, call: &Call) -> Result<Vec<Fault>>;

        /// The parts in this process, each with a stream for it.
        fn parts(&self, stream: &Stream) -> Vec<(Stream, &Local)>;

        /// The number of parts in all processes.
        fn part_count(&self) -> usize {
            1
        }

        /// Whether all parts are in this process.
        fn is_one_process(&self) -> bool {
            true
        }

        /// The words of every process.
        fn gather(&self, _operation: &'static str, words: &[u64]) -> Result<Vec<Vec<u64>>> {
            Ok(vec![words.to_vec()])
        }

        /// Fails unless every process has the same text, which the error calls `what`.
        fn ensure_same(&self, _what: &'static str, _text: &str) -> Result<()> {
            Ok(())
        }

        /// The wrapping sum of `own` over the processes.
        fn sum(&self, operation: &'static str, own: u64) -> Result<u64> {
            Ok(self.gather(operation, &[own])?.into_iter().flatten().fold(0, u64::wrapping_add))
        }
    }

    /// Each method makes its allocations before it changes a row, so one that fails changes nothing.
    pub trait Writes {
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
        ) -> Result<RowView<'_>>;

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

        /// As [`parts`](Reads::parts).
        fn parts_mut(&mut self, stream: &Stream) -> Vec<(Stream, &mut Local)>;
    }
}
