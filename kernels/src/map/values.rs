//! Moves and adds values of any size, a team of lanes to each.

use crate::{Ptr, Warp};

/// What happens to each unit of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Operation {
    /// Copies one byte.
    Copy1,
    /// Copies 2 bytes.
    Copy2,
    /// Copies 4 bytes.
    Copy4,
    /// Copies 8 bytes.
    Copy8,
    /// Copies 16 bytes.
    Copy16,
    /// Adds a 32-bit integer, wrapping.
    Add32,
    /// Adds a 64-bit integer, wrapping.
    Add64,
    /// Adds an `f32`.
    AddF32,
    /// Adds an `f64`.
    AddF64,
}

/// An operation on whole values.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Transfer {
    /// The size of a value, a multiple of the operation's unit.
    pub bytes: u64,
    /// What is done. Both values are aligned to its unit.
    pub operation: Operation,
    /// A team has `2^team_shift` lanes.
    pub team_shift: u32,
}

impl Transfer {
    /// Applies `operation` to values of `bytes` bytes.
    pub fn new(bytes: usize, operation: Operation) -> Self {
        let units = (bytes as u64 / operation.unit()).clamp(1, 32);
        Self { bytes: bytes as u64, operation, team_shift: units.next_power_of_two().ilog2() }
    }

    /// Copies values of `bytes` bytes in the widest unit that also divides `addresses`, the
    /// bitwise or of where they start.
    pub fn copy(bytes: usize, addresses: usize) -> Self {
        let operation = match (bytes | addresses).trailing_zeros() {
            0 => Operation::Copy1,
            1 => Operation::Copy2,
            2 => Operation::Copy4,
            3 => Operation::Copy8,
            _ => Operation::Copy16,
        };
        Self::new(bytes, operation)
    }

    /// Value `index` of an array.
    #[inline(always)]
    pub(super) fn nth(self, values: Ptr<u8>, index: impl Into<u64>) -> Ptr<u8> {
        values.at(index.into() * self.bytes)
    }

    /// Transfers each lane's value, unless either of its addresses is null. A collective.
    #[inline(always)]
    pub(super) unsafe fn run<W: Warp>(self, warp: W, from: Ptr<u8>, to: Ptr<u8>) {
        let (team, unit) = (warp.team(self.team_shift), self.operation.unit());
        for round in 0..team.size() {
            let owner = round * team.count() + team.index();
            let from = Ptr::<u8>::new(warp.shuffle64(from.address() as u64, owner) as usize);
            let to = Ptr::<u8>::new(warp.shuffle64(to.address() as u64, owner) as usize);
            let end = if from.is_null() || to.is_null() { 0 } else { self.bytes };
            let mut at = u64::from(team.lane()) * unit;
            while at < end {
                // SAFETY: the unit lies within both values.
                unsafe { self.operation.apply(from.at(at), to.at(at)) };
                at += u64::from(team.size()) * unit;
            }
        }
    }
}

impl Operation {
    #[inline(always)]
    fn unit(self) -> u64 {
        match self {
            Self::Copy1 => 1,
            Self::Copy2 => 2,
            Self::Copy4 | Self::Add32 | Self::AddF32 => 4,
            Self::Copy8 | Self::Add64 | Self::AddF64 => 8,
            Self::Copy16 => 16,
        }
    }

    #[inline(always)]
    unsafe fn apply(self, from: Ptr<u8>, to: Ptr<u8>) {
        macro_rules! combine {
            ($t:ty, $add:expr) => {
                to.cast::<$t>().set($add(to.cast::<$t>().get(), from.cast::<$t>().get()))
            };
        }
        // SAFETY: both addresses hold an aligned unit, and `to` belongs to this lane.
        unsafe {
            match self {
                Self::Copy1 => to.set(from.get()),
                Self::Copy2 => to.cast::<u16>().set(from.cast().get()),
                Self::Copy4 => to.cast::<u32>().set(from.cast().get()),
                Self::Copy8 => to.cast::<u64>().set(from.cast().get()),
                Self::Copy16 => to.store16::<[u32; 4]>(from.load16()),
                Self::Add32 => combine!(u32, u32::wrapping_add),
                Self::Add64 => combine!(u64, u64::wrapping_add),
                Self::AddF32 => combine!(f32, core::ops::Add::add),
                Self::AddF64 => combine!(f64, core::ops::Add::add),
            }
        }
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
    /// Transfers the value at `position` to `to`, unless that is null. A collective.
    #[inline(always)]
    pub(super) unsafe fn deliver(self, warp: impl Warp, position: u32, to: Ptr<u8>) {
        // SAFETY: the caller's position is in the batch if `to` is given.
        unsafe {
            if !self.data.is_null() {
                self.transfer.run(warp, self.transfer.nth(self.data, position), to);
            } else if !to.is_null() {
                to.cast().set(self.start + u64::from(position));
            }
        }
    }
}
