//! Ends an erase from the hash map or the embedding index, by closing the holes that it marked.

use crate::slots::{Identity, NO_SLOT, Slots};
use crate::{Entry, Kernel, Ptr, Warp};

/// An index whose probing starts at multiples of `B`.
pub trait Erasable<const B: u64>: Copy + Send + Sync + 'static {
    /// How its entries are identified.
    type Identity: Identity;

    /// Its slots.
    unsafe fn slots(&self) -> Slots<B>;
    /// Tells the host its length, which no lane is changing.
    unsafe fn report(&self, warp: impl Warp);
}

/// The two launches, in order.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Phase {
    /// Keeps only the first hole of each cluster.
    ChooseLeaders,
    /// Closes the holes of each cluster.
    Repair,
}

impl Phase {
    /// Both, in order.
    pub const ALL: [Self; 2] = [Self::ChooseLeaders, Self::Repair];
}

/// One phase of closing holes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CloseHoles<I, const B: u64> {
    /// The index.
    pub index: I,
    /// `len` words: each marked slot once, and otherwise [`NO_SLOT`]. They are used up.
    pub holes: Ptr<u64>,
    /// The number of words.
    pub len: u32,
    /// The phase.
    pub phase: Phase,
}

impl<I: Erasable<B>, const B: u64> Kernel for CloseHoles<I, B>
where
    Self: Entry,
{
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        // SAFETY: each hole is a marked slot, and after the first phase each cluster has one.
        unsafe {
            let slots = self.index.slots();
            if let Phase::Repair = self.phase {
                self.index.report(warp);
            }
            for at in warp.items(self.len) {
                match (self.holes.read(at), self.phase) {
                    (NO_SLOT, _) => {}
                    (hole, Phase::Repair) => slots.repair::<I::Identity>(hole),
                    (hole, Phase::ChooseLeaders) if slots.leads_repair(hole) => {}
                    (_, Phase::ChooseLeaders) => self.holes.write(at, NO_SLOT),
                }
            }
        }
    }
}
