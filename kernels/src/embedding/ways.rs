//! The rows that a cached table keeps on the device, and how a key finds its own.
//!
//! The first rows of such a table's pool lie in device memory, and the others on the host. Those first
//! rows are *ways*, in *sets* of [`WAYS`], and a key can only be in the set that its hash names.
//! The index always has the place where a row is now, so this is only a quicker way to find it.

use bytemuck::{Pod, Zeroable};

use super::index::fold;
use super::row::Row;
use crate::hash::{reduce, splitmix64};
use crate::{Ptr, field, unroll};

/// The ways in a set. Their marks fill one sector of memory.
pub const WAYS: u32 = 8;

/// The ways of one pool.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ways {
    /// A [`WayMark`] for each way, aligned to 16 bytes.
    pub marks: Ptr<u32>,
    /// For each way that is occupied, whose row it holds.
    pub occupants: Ptr<Occupant>,
    /// For each set, the latest round in which a pull left one of its keys on the host.
    pub held: Ptr<u32>,
    /// The number of sets, which is zero unless the table is cached.
    pub sets: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

/// The key whose row is in a way.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Occupant {
    /// A row on the host that holds nothing, and that the pool counts as this key's.
    pub spare: Row,
    /// The key space.
    pub space: u32,
    /// The key.
    pub key: u64,
}

/// Sixteen bits of the hash of a way's key, or zeros if it is vacant, above the round of its latest use.
#[derive(Clone, Copy)]
pub struct WayMark(pub u32);

impl WayMark {
    #[inline(always)]
    fn print(self) -> u32 {
        self.0 >> 16
    }

    /// Whether the way holds no row.
    #[inline(always)]
    pub fn is_vacant(self) -> bool {
        self.print() == 0
    }

    /// The rounds since its latest use. After 65,536 it starts again, which only costs a miss.
    #[inline(always)]
    fn age(self, round: u32) -> u32 {
        if self.is_vacant() { 1 << 16 } else { round.wrapping_sub(self.0) & 0xffff }
    }
}

/// Where a key can be.
#[derive(Clone, Copy)]
pub struct Set {
    ways: Ways,
    number: u32,
    print: u32,
    space: u32,
    key: u64,
}

impl Ways {
    /// The rows that are ways, which come before those that the pool hands out.
    #[inline(always)]
    pub fn rows(self) -> u32 {
        self.sets * WAYS
    }

    /// The set of a key.
    #[inline(always)]
    pub fn set_of(self, space: u32, key: u64) -> Set {
        // Shards and the index take the same key's hash, so this one is salted.
        let hash = splitmix64(fold(space, key) ^ 0x5851_f42d_4c95_7f2d);
        let (number, print) =
            (reduce(hash, self.sets.into()) as u32, (hash as u32 & 0xffff).max(1));
        Set { ways: self, number, print, space, key }
    }

    /// The row that the pool counts as a key's, given the row that the index names.
    #[inline(always)]
    pub unsafe fn counted(self, row: Row) -> Row {
        if row.0 < self.rows() {
            // SAFETY: a way that the index names is occupied.
            unsafe { field!(self.occupants.at(row.0), spare).get() }
        } else {
            row
        }
    }

    /// Likewise for a key that is being erased, whose way it vacates.
    #[inline(always)]
    pub unsafe fn release(self, row: Row) -> Row {
        // SAFETY: the way exists, and is only this lane's key's.
        unsafe {
            if row.0 < self.rows() {
                self.marks.write(row.0, 0);
            }
            self.counted(row)
        }
    }
}

impl Set {
    /// The key's way, or [`Row::MISSING`]. No lane may be taking ways.
    #[inline(always)]
    pub unsafe fn find(self) -> Row {
        // SAFETY: our caller has the same obligation.
        unsafe { self.find_for(None) }
    }

    /// Likewise, and notes that the way is used in a round if one is given.
    #[inline(always)]
    pub unsafe fn find_for(self, round: Option<u32>) -> Row {
        if self.ways.sets == 0 {
            return Row::MISSING;
        }
        // SAFETY: the set exists, and a way with a print is occupied.
        unsafe {
            let (marks, used) = (self.marks(), self.mark(round.unwrap_or(0)));
            let (mut alike, mut noted) = (0_u32, 0_u32);
            unroll!(way < 8 => {
                alike |= u32::from(marks[way].print() == self.print) << way;
                noted |= u32::from(marks[way].0 == used) << way;
            });
            while alike != 0 {
                let row = Row(self.number * WAYS + alike.trailing_zeros());
                let occupant: Occupant = self.ways.occupants.at(row.0).load16();
                if (occupant.key == self.key) & (occupant.space == self.space) {
                    // A hot way is written by few lanes, and all write the same.
                    if round.is_some() && noted >> alike.trailing_zeros() & 1 == 0 {
                        self.ways.marks.at(row.0).store(used);
                    }
                    return row;
                }
                alike &= alike - 1;
            }
        }
        Row::MISSING
    }

    /// Marks the way that has been unused for longest as the key's, unless all are in use in this
    /// round. Returns it with its former mark. The caller must then write its occupant.
    #[inline(always)]
    pub unsafe fn take(self, round: u32) -> Option<(Row, WayMark)> {
        // Each failure means that another lane has taken a way.
        for _ in 0..=WAYS {
            let (first, mut oldest) = (self.number * WAYS, (0, 0, WayMark(0)));
            // SAFETY: the set exists, and in this launch its marks are used only atomically.
            unsafe {
                unroll!(way < 8 => {
                    let mark = WayMark(self.ways.marks.at(first + way as u32).load());
                    if mark.age(round) > oldest.0 {
                        oldest = (mark.age(round), first + way as u32, mark);
                    }
                });
                let (age, way, mark) = oldest;
                if age == 0 {
                    break;
                }
                if self.ways.marks.at(way).compare_swap(mark.0, self.mark(round)) == mark.0 {
                    return Some((Row(way), mark));
                }
            }
        }
        None
    }

    /// The latest round in which a pull left one of the set's keys on the host.
    #[inline(always)]
    pub fn held(self) -> Ptr<u32> {
        self.ways.held.at(self.number)
    }

    #[inline(always)]
    fn mark(self, round: u32) -> u32 {
        self.print << 16 | round & 0xffff
    }

    #[inline(always)]
    unsafe fn marks(self) -> [WayMark; WAYS as usize] {
        let first = self.ways.marks.at(self.number * WAYS);
        // SAFETY: the caller's set exists.
        let [low, high] = unsafe { [first.load_changing(), first.at(4_u32).load_changing()] };
        [low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]].map(WayMark)
    }
}
