//! Launches the kernel that adds up each row's gradients, once for each pool.

use warpstore_kernels::cluster::collect::Collect;
use warpstore_kernels::embedding::accessor::{Accessor, Ctr};
use warpstore_kernels::embedding::apply::Apply;
use warpstore_kernels::embedding::gradients::Entries;
use warpstore_kernels::embedding::pieces::{Piece, Split};
use warpstore_kernels::embedding::row::Shape;
use warpstore_kernels::embedding::table::TableView;
use warpstore_kernels::embedding::usage::TouchPieces;
use warpstore_kernels::{Entry, Ptr};

use super::entries::Share;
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
pub(super) struct Pieces {
    pub table: TableView,
    pub entries: Entries,
    pub order: Ptr<u32>,
    pub whole: Ptr<Piece>,
    pub split: Ptr<Split>,
    pub partials: Ptr<f32>,
}

/// One pool's part of it.
#[derive(Clone, Copy)]
pub(super) struct PoolPieces {
    pub pool: usize,
    pub shape: Shape,
    pub share: Share,
}

impl Pieces {
    /// # Safety
    /// The pieces must have been listed on `stream`, which may write the table. The pool's rows must
    /// have the accessor's shape or, to be forwarded, its columns in `f32`.
    pub unsafe fn finish(
        self,
        stream: &Stream,
        pool: PoolPieces,
        accessor: KernelAccessor,
        (action, batch_size): (Action, f32),
    ) -> Result<()> {
        let is_aligned = !pool.share.is_unaligned && pool.shape.dim.is_multiple_of(4);
        let collect = Collect::<0, 0> { gain: 1.0 };
        // SAFETY: our caller vouches for the pieces and the shape, and the aligned kernels get only
        // rows without a head whose gradients are whole, aligned quads. The guards say `ROW_WISE`.
        unsafe {
            match (accessor, action, is_aligned) {
                (KernelAccessor::Plain(plain), Action::Update, true) if plain.is_row_wise() => {
                    self.launch::<_, true, true>(stream, pool, plain)
                }
                (KernelAccessor::Plain(plain), Action::Update, true) => {
                    self.launch::<_, true, false>(stream, pool, plain)
                }
                (KernelAccessor::Plain(plain), Action::Update, false) => {
                    self.launch::<_, false, false>(stream, pool, plain)
                }
                (KernelAccessor::Plain(_), Action::Forward, true) => {
                    self.launch::<_, true, false>(stream, pool, collect)
                }
                (KernelAccessor::Plain(_), Action::Forward, false) => {
                    self.launch::<_, false, false>(stream, pool, collect)
                }
                (KernelAccessor::Ctr(ctr), Action::Update, _) if ctr.is_row_wise() => {
                    self.launch::<_, false, true>(stream, pool, Ctr { batch_size, ..ctr })
                }
                (KernelAccessor::Ctr(ctr), Action::Update, _) => {
                    self.launch::<_, false, false>(stream, pool, Ctr { batch_size, ..ctr })
                }
                (KernelAccessor::Ctr(_), Action::Forward, _) => self.launch::<_, false, false>(
                    stream,
                    pool,
                    Collect::<3, 2> { gain: batch_size },
                ),
            }
        }
    }

    /// Records a use of each piece's row, with the piece's entries as its occurrences.
    ///
    /// # Safety
    /// The pieces must have been listed by a sort on `stream`, which may write the table. The pool's
    /// rows must have a usage.
    pub unsafe fn touch(
        self,
        stream: &Stream,
        PoolPieces { pool, shape, share }: PoolPieces,
    ) -> Result<()> {
        let (whole, split) = (self.whole.at(share.whole_base), self.split.at(share.split_base));
        let touch = TouchPieces { table: self.table, whole, split, shape, pool: pool as u32 };
        // SAFETY: our caller vouches for the lists, of which this pool's part starts at its bases.
        unsafe { stream.launch(touch, share.pieces()) }
    }

    /// # Safety
    /// As for [`finish`](Pieces::finish), and `ALIGNED` and `ROW_WISE` must hold.
    unsafe fn launch<A: Accessor, const ALIGNED: bool, const ROW_WISE: bool>(
        self,
        stream: &Stream,
        PoolPieces { pool, shape, share }: PoolPieces,
        accessor: A,
    ) -> Result<()>
    where
        Apply<A, ALIGNED, ROW_WISE>: Entry,
    {
        let Self { table, entries, order, partials, .. } = self;
        let (whole, split) = (self.whole.at(share.whole_base), self.split.at(share.split_base));
        let pool = pool as u32;
        let apply = Apply::<A, ALIGNED, ROW_WISE> {
            table,
            entries,
            order,
            whole,
            split,
            partials,
            shape,
            pool,
            accessor,
        };
        // SAFETY: our caller vouches for the lists, of which this pool's part starts at its bases.
        unsafe { stream.launch(apply, share.pieces() << apply.team_shift()) }
    }
}
