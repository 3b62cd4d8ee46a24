//! Sampling and relabelling.
//!
//! A graph numbers its node ids densely; such a number is a *vertex*. The nodes that one launch
//! samples for are its *rows*. Sizes that depend on earlier launches stay on the device, as a
//! [`column::Len`].

pub mod adjacency;
pub mod aggregate;
pub mod check;
pub mod column;
pub mod dictionary;
pub mod exclude;
pub mod features;
pub mod label;
pub mod mask;
pub mod negatives;
pub mod race;
pub mod rank;
pub mod regions;
pub mod rows;
pub mod sink;
pub mod sum;
pub mod timed;
pub mod uniform;
pub mod walk;
pub mod weighted;

use crate::Ptr;
use crate::fault::{FaultKind, Faults};
use crate::first::FirstSet;

/// Not a vertex, and not a position.
pub const NONE: u32 = u32::MAX;

/// The set that is not given.
pub const NO_SET: FirstSet = FirstSet { cells: Ptr::NULL, len: 0 };

/// Records a fault, unless the call tolerates such input and so gave no log.
#[inline(always)]
unsafe fn report(faults: Faults, kind: FaultKind, position: impl Into<u64>) {
    if !faults.0.is_null() {
        // SAFETY: the log is live.
        unsafe { faults.record(kind, position) }
    }
}
