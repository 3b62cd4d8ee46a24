//! Faults that only the device can see. A kernel skips the element and records the fault here.

use bytemuck::{Pod, Zeroable};

use crate::arch::atomic::fence;
use crate::{Kernel, Ptr, Warp, entry, field};

macro_rules! kinds {
    ($($kind:ident => $text:literal,)+) => {
        /// Why the device skipped an element.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum FaultKind {
            $(#[doc = concat!("The cause: ", $text, ".")] $kind,)+
        }

        impl FaultKind {
            /// Every kind, in the order of its records.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$kind),+];
        }

        impl core::fmt::Display for FaultKind {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.write_str(match self { $(Self::$kind => $text,)+ })
            }
        }
    };
}

kinds! {
    NoRoom => "a new key was refused at the memory limit",
    MissingKey => "a key is not in the map",
    BadOffset => "bags do not fit their slot or the output",
    NonFinite => "a gradient, an update or a row to be stored is not finite",
    DuplicateKey => "a key is repeated where keys must be distinct",
    OutsidePass => "a training pull has a key that is not in the pass",
    IdOutOfRange => "a node id is out of range",
    MissingNode => "an edge has an endpoint that is not in its node list",
    MisplacedNode => "the source nodes do not begin with the destination nodes",
    BadCount => "a count is negative, or the counts do not add up to the number of neighbours",
    BadWeight => "a weight is negative or not finite",
    DirtyBuffer => "the reindex buffer was not all -1",
}

/// The tally of one kind. All zeros means no fault.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// Elements skipped.
    pub count: u64,
    /// The bitwise complement of their lowest position.
    pub inverted_position: u64,
}

/// One [`Record`] for each of [`FaultKind::ALL`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Faults(pub Ptr<Record>);

impl Faults {
    /// Records that the element at `position` was skipped.
    #[inline(always)]
    pub unsafe fn record(self, kind: FaultKind, position: impl Into<u64>) {
        let record = self.0.at(kind as u32);
        // SAFETY: there is a record for every kind.
        unsafe {
            field!(record, inverted_position).fetch_max(!position.into());
            // Whoever takes this count must find the position.
            fence();
            field!(record, count).fetch_add(1);
        }
    }
}

/// Takes the records and leaves zeros, while other launches may be adding to them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TakeFaults {
    /// The records.
    pub faults: Faults,
    /// Receives a record for each kind. One whose position went with an earlier take has none.
    pub taken: Ptr<Record>,
}

impl Kernel for TakeFaults {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for kind in warp.items(FaultKind::ALL.len() as u32) {
            let record = self.faults.0.at(kind);
            // SAFETY: both lists have a record for every kind, and the shared one is used atomically.
            unsafe {
                let count = field!(record, count).fetch_min(0);
                fence();
                let position = field!(record, inverted_position);
                let inverted_position = if count > 0 { position.fetch_min(0) } else { 0 };
                self.taken.write(kind, Record { count, inverted_position });
            }
        }
    }
}

entry!(memory: take_faults => TakeFaults);
