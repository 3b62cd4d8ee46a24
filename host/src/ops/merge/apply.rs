//! Launches the kernel that adds up each row's gradients.

use warpstore_kernels::Entry;
use warpstore_kernels::cluster::collect::Collect;
use warpstore_kernels::embedding::accessor::{Accessor, Ctr, PerSpace};
use warpstore_kernels::embedding::apply::Apply;

use crate::ops::rows::KernelAccessor;
use crate::{Result, Stream};

/// What becomes of each row's merged gradient.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    /// The optimizer applies it.
    Update,
    /// It replaces the row's values, to go to a shard.
    Forward,
}

/// A push whose pieces are listed.
#[derive(Clone, Copy)]
pub(super) struct ListedPush {
    /// Its kernel, but for the accessor.
    pub apply: Apply<(), false>,
    pub is_small: bool,
    /// Unless it is set, every key space has the accessor's optimizer.
    pub is_per_space: bool,
}

impl ListedPush {
    /// # Safety
    /// The pieces must have been listed on `stream`, which may write the table. The rows must have the
    /// accessor's shape or, to be forwarded, its columns in `f32`.
    pub unsafe fn finish(
        self,
        stream: &Stream,
        accessor: KernelAccessor,
        (action, batch_size): (Action, f32),
    ) -> Result<()> {
        use KernelAccessor::Plain;
        let collect = Collect::<0, 0> { gain: 1.0 };
        // SAFETY: our caller vouches for the pieces and the shape. The patterns say `SMALL`, and the
        // guards `ROW_WISE`.
        unsafe {
            match (accessor, action, self.is_small) {
                (Plain(plain), Action::Update, true) if self.is_per_space => {
                    self.launch::<_, true, false>(stream, PerSpace(plain))
                }
                (Plain(plain), Action::Update, false) if self.is_per_space => {
                    self.launch::<_, false, false>(stream, PerSpace(plain))
                }
                (Plain(plain), Action::Update, true) if plain.is_row_wise() => {
                    self.launch::<_, true, true>(stream, plain)
                }
                (Plain(plain), Action::Update, true) => {
                    self.launch::<_, true, false>(stream, plain)
                }
                (Plain(plain), Action::Update, false) => {
                    self.launch::<_, false, false>(stream, plain)
                }
                (Plain(_), Action::Forward, true) => self.launch::<_, true, false>(stream, collect),
                (Plain(_), Action::Forward, false) => {
                    self.launch::<_, false, false>(stream, collect)
                }
                (KernelAccessor::Ctr(ctr), Action::Update, _) if ctr.is_row_wise() => {
                    self.launch::<_, false, true>(stream, Ctr { batch_size, ..ctr })
                }
                (KernelAccessor::Ctr(ctr), Action::Update, _) => {
                    self.launch::<_, false, false>(stream, Ctr { batch_size, ..ctr })
                }
                (KernelAccessor::Ctr(_), Action::Forward, _) => {
                    self.launch::<_, false, false>(stream, Collect::<3, 2> { gain: batch_size })
                }
            }
        }
    }

    /// # Safety
    /// As for [`finish`](ListedPush::finish), and `SMALL` and `ROW_WISE` must hold.
    unsafe fn launch<A: Accessor, const SMALL: bool, const ROW_WISE: bool>(
        self,
        stream: &Stream,
        accessor: A,
    ) -> Result<()>
    where
        Apply<A, SMALL, ROW_WISE>: Entry,
    {
        let Apply { table, entries, sorted, pieces, sections, merged_words, .. } = self.apply;
        let apply = Apply::<A, SMALL, ROW_WISE> {
            table,
            entries,
            sorted,
            pieces,
            sections,
            merged_words,
            accessor,
        };
        // SAFETY: our caller vouches for the arguments.
        unsafe { stream.launch(apply, 32 * pieces.capacity as usize) }
    }
}
