//! What the rows of a table hold.

use warpstore_kernels::embedding::accessor::{Accessor, Ctr, Plain};
use warpstore_kernels::embedding::row::{Format, Shape};
use warpstore_kernels::embedding::usage::Usage;

/// An accessor as its kernels take it.
#[derive(Clone, Copy)]
pub enum KernelAccessor {
    Plain(Plain),
    Ctr(Ctr),
}

/// What the rows of a table hold, whatever their dim.
#[derive(Clone, Copy)]
pub struct RowFormat {
    pub accessor: KernelAccessor,
    pub numbers: Format,
    /// Whether a row's state ends with a [`Usage`], which only `plain` rows can have.
    pub has_usage: bool,
}

/// What sets the rows of a key space apart from those of others.
#[derive(Clone, Copy)]
pub struct SpaceRows {
    pub(super) dim: usize,
    /// It replaces that of the `plain` accessor.
    pub(super) optimizer: Option<Plain>,
}

impl From<usize> for SpaceRows {
    fn from(dim: usize) -> Self {
        Self { dim, optimizer: None }
    }
}

impl From<(usize, Option<Plain>)> for SpaceRows {
    fn from((dim, optimizer): (usize, Option<Plain>)) -> Self {
        Self { dim, optimizer }
    }
}

impl RowFormat {
    /// The format of a key space that may have an optimizer of its own.
    pub fn with_optimizer(self, optimizer: Option<Plain>) -> Self {
        match (self.accessor, optimizer) {
            (KernelAccessor::Plain(_), Some(own)) => {
                Self { accessor: KernelAccessor::Plain(own), ..self }
            }
            _ => self,
        }
    }

    /// The optimizer as a `Space` holds it.
    pub(super) fn optimizer_words(&self) -> [u32; 5] {
        if let KernelAccessor::Plain(plain) = self.accessor { plain.to_words() } else { [0; 5] }
    }

    pub fn shape(&self, dim: usize) -> Shape {
        let (dim, format) = (dim as u32, self.numbers);
        let (head, state_words) = match self.accessor {
            KernelAccessor::Plain(plain) => {
                (Plain::HEAD, plain.state_words(dim) + self.usage_words())
            }
            KernelAccessor::Ctr(ctr) => (Ctr::HEAD, ctr.state_words(dim)),
        };
        Shape { head, dim, format, state_words }
    }

    /// Integers at the end of a row's state.
    pub fn tag_words(&self) -> usize {
        (match self.accessor {
            KernelAccessor::Plain(plain) => plain.tag_words() + self.usage_words(),
            KernelAccessor::Ctr(ctr) => ctr.tag_words(),
        }) as usize
    }

    /// Leading columns that count events.
    pub fn counters(&self) -> u32 {
        if let KernelAccessor::Ctr(_) = self.accessor { Ctr::COUNTERS } else { Plain::COUNTERS }
    }

    pub fn tracks_usage(&self) -> bool {
        self.has_usage && matches!(self.accessor, KernelAccessor::Plain(_))
    }

    fn usage_words(&self) -> u32 {
        if self.tracks_usage() { Usage::WORDS } else { 0 }
    }
}

/// The bytes of a row's values, and of its state.
pub fn row_bytes(shape: Shape) -> [usize; 2] {
    [shape.value_bytes() as usize, 4 * shape.state_words as usize]
}
