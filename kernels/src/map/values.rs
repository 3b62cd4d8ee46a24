//! Moves values of any size, a team of lanes to each.

use crate::{Ptr, Warp};

/// How much of a value a lane handles at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
#[allow(missing_docs, reason = "each is named for its size")]
pub enum Unit {
    Bytes1,
    Bytes2,
    Bytes4,
    Bytes8,
    Bytes16,
}

/// How lanes share the work on whole values.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Transfer {
    /// The size of a value, a multiple of the unit.
    pub bytes: u64,
    /// Both values are aligned to it.
    pub unit: Unit,
    /// A team has `2^team_shift` lanes.
    pub team_shift: u32,
}

impl Transfer {
    /// For values of `bytes` bytes, in this unit.
    pub fn new(bytes: usize, unit: Unit) -> Self {
        let units = (bytes as u64 / unit.bytes()).clamp(1, 32);
        Self { bytes: bytes as u64, unit, team_shift: units.next_power_of_two().ilog2() }
    }

    /// For values of `bytes` bytes, in the widest unit that also divides `addresses`, the bitwise
    /// or of where they start.
    pub fn widest(bytes: usize, addresses: usize) -> Self {
        let unit = match (bytes | addresses).trailing_zeros() {
            0 => Unit::Bytes1,
            1 => Unit::Bytes2,
            2 => Unit::Bytes4,
            3 => Unit::Bytes8,
            _ => Unit::Bytes16,
        };
        Self::new(bytes, unit)
    }

    /// Whether a value is one aligned 64-bit word.
    pub fn is_one_word(self) -> bool {
        (self.bytes, self.unit) == (8, Unit::Bytes8)
    }

    /// Value `index` of an array.
    #[inline(always)]
    pub(super) fn nth(self, values: Ptr<u8>, index: impl Into<u64>) -> Ptr<u8> {
        values.at(index.into() * self.bytes)
    }

    /// Copies each lane's value, unless either of its addresses is null. A collective.
    #[inline(always)]
    pub(super) unsafe fn copy(self, warp: impl Warp, from: Ptr<u8>, to: Ptr<u8>) {
        // SAFETY: both addresses hold an aligned unit, and `to` belongs to this lane.
        self.for_each_unit(warp, from, to, |from, to| unsafe {
            match self.unit {
                Unit::Bytes1 => to.set(from.get()),
                Unit::Bytes2 => to.cast::<u16>().set(from.cast().get()),
                Unit::Bytes4 => to.cast::<u32>().set(from.cast().get()),
                Unit::Bytes8 => to.cast::<u64>().set(from.cast().get()),
                Unit::Bytes16 => to.store16::<[u32; 4]>(from.load16()),
            }
        });
    }

    /// Has some lane visit each unit of each lane's two values, unless either of their addresses
    /// is null. A collective.
    #[inline(always)]
    pub(super) fn for_each_unit(
        self,
        warp: impl Warp,
        from: Ptr<u8>,
        to: Ptr<u8>,
        visit: impl Fn(Ptr<u8>, Ptr<u8>),
    ) {
        let (team, unit) = (warp.team(self.team_shift), self.unit.bytes());
        for round in 0..team.size() {
            let owner = round * team.count() + team.index();
            let from = Ptr::<u8>::new(warp.shuffle64(from.address() as u64, owner) as usize);
            let to = Ptr::<u8>::new(warp.shuffle64(to.address() as u64, owner) as usize);
            let end = if from.is_null() || to.is_null() { 0 } else { self.bytes };
            let mut at = u64::from(team.lane()) * unit;
            while at < end {
                visit(from.at(at), to.at(at));
                at += u64::from(team.size()) * unit;
            }
        }
    }
}

impl Unit {
    /// The size.
    #[inline(always)]
    pub fn bytes(self) -> u64 {
        1 << self as u32
    }
}

/// The values that a call brings, one for each key.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Values {
    /// The values. Null stands for the 64-bit numbers from `start` on.
    pub data: Ptr<u8>,
    /// See `data`.
    pub start: u64,
    /// How they reach the map.
    pub transfer: Transfer,
}

impl Values {
    /// Copies the value at `position` to `to`, unless that is null. A collective.
    #[inline(always)]
    pub(super) unsafe fn deliver(self, warp: impl Warp, position: u32, to: Ptr<u8>) {
        // SAFETY: the caller's position is in the batch if `to` is given.
        unsafe {
            if !self.data.is_null() {
                self.transfer.copy(warp, self.transfer.nth(self.data, position), to);
            } else if !to.is_null() {
                to.cast().set(self.start + u64::from(position));
            }
        }
    }
}
