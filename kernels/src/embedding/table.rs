//! A table's description in device memory.
//!
//! Whatever changes when the table grows or is configured anew lies here, at fixed addresses, and
//! not in kernel arguments, which a captured graph would keep.

use bytemuck::{Pod, Zeroable};

use super::index::Index;
use super::row::{Row, Shape};
use super::ways::Ways;
use crate::arch::math::sqrt_f64;
use crate::fault::Faults;
use crate::hash::Random;
use crate::{Kernel, Ptr, Warp, entry, field};

/// What a table has once.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The index.
    pub index: Index,
    /// The pushes so far.
    pub clock: Clock,
    /// The number of the next launch that adds keys.
    pub next_launch: u32,
    /// The number of the latest. The launch after it reads this copy, and so is free to advance
    /// the original.
    pub launch: u32,
    /// One more than the number of the latest launch that left positions to be resolved.
    pub unresolved: u32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

/// A count of pushes, and what follows from it. A table has one, and so has each of its key spaces.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Clock {
    /// Pushes so far.
    pub steps: u64,
    /// Adam's `beta1^steps` and `beta2^steps`.
    pub powers: [f64; 2],
    /// Adam's bias correction for this step.
    pub correction: f32,
    /// Keeps the struct free of padding.
    pub unused: u32,
}

impl Clock {
    /// The clock one push later. `betas` are Adam's decay rates, or zeros.
    #[inline(always)]
    pub fn after_push(self, betas: [f64; 2]) -> Self {
        let powers = [self.powers[0] * betas[0], self.powers[1] * betas[1]];
        let correction = (sqrt_f64(1.0 - powers[1]) / (1.0 - powers[0])) as f32;
        Self { steps: self.steps + 1, powers, correction, ..self }
    }
}

/// Where the rows of one shape are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Arrays {
    /// [`Shape::value_bytes`] for each row.
    pub values: Ptr<u8>,
    /// [`Shape::state_words`] for each row.
    pub state: Ptr<f32>,
    /// A stack of the `high_water - live` rows that were erased and not yet reused.
    pub free: Ptr<u32>,
}

impl Arrays {
    /// A row's values.
    #[inline(always)]
    pub fn values(self, shape: Shape, row: Row) -> Ptr<u8> {
        self.values.at(u64::from(row.0) * u64::from(shape.value_bytes()))
    }

    /// The row that a pool hands out while it has `ordinal` rows in use, no fewer than now. The rows
    /// before `first` are its [`Ways`].
    #[inline(always)]
    pub(super) unsafe fn spare_row(self, ordinal: u32, high_water: u32, first: u32) -> Row {
        Row(if ordinal < high_water {
            // SAFETY: the free stack holds the rows below the high water that are not in use.
            unsafe { self.free.read(high_water - 1 - ordinal) }
        } else {
            first + ordinal
        })
    }

    /// A row's state.
    #[inline(always)]
    pub fn state(self, shape: Shape, row: Row) -> Ptr<f32> {
        self.state.at(u64::from(row.0) * u64::from(shape.state_words))
    }
}

/// The rows of one shape.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Pool {
    /// Their memory.
    pub arrays: Arrays,
    /// Those that are on the device, if the others are on the host.
    pub ways: Ways,
    /// Positions that have asked for a row, whether or not they needed a new one.
    pub offered: u64,
    /// The most rows ever in use, as of the latest erase.
    pub high_water: u32,
    /// Every warp that creates rows adds to `live`, which would slow the reads of its cache line.
    before_live: [u32; 32],
    /// Rows in use.
    pub live: u32,
    after_live: [u32; 32],
}

/// A key space.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Space {
    /// Its rows' shape.
    pub shape: Shape,
    /// The key that stands for nothing, if `has_padding`.
    pub padding: u64,
    /// Zero or one.
    pub has_padding: u32,
    /// Its pool.
    pub pool: u32,
    /// New vectors are uniform in `(initial[0], initial[1]]`, or have that mean and standard deviation.
    pub initial: [f32; 2],
    /// Not zero if they are normal.
    pub is_normal: u32,
    /// Not zero if training neither creates nor changes its rows.
    pub is_frozen: u32,
    /// The learning rate of the vector.
    pub rate: f32,
    /// The learning rate of a scalar weight in the head.
    pub head_rate: f32,
    /// The table's factors, which are the same in every space.
    pub factors: Factors,
    /// The L2 penalty.
    pub weight_decay: f32,
    /// The share of a weight that a step at rate 1 takes away.
    pub decoupled_decay: f32,
    /// The largest size of a merged gradient's coordinates, or infinity.
    pub clip_value: f32,
    /// The largest norm of a merged gradient, or infinity.
    pub clip_norm: f32,
    /// The occurrences that earn a key a row.
    pub min_count: u32,
    /// The optimizer of `plain` rows, as [`Plain::to_words`](super::accessor::Plain::to_words) gives it.
    pub optimizer: [u32; 5],
    /// Adam's decay rates, or zeros.
    pub betas: [f64; 2],
}

/// What a training loop may change before every step.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Factors {
    /// It multiplies the learning rates.
    pub rate: f32,
    /// It multiplies merged gradients.
    pub gradient: f32,
}

impl Space {
    /// Whether `key` stands for nothing.
    #[inline(always)]
    pub fn is_padding(&self, key: u64) -> bool {
        self.has_padding != 0 && key == self.padding
    }
}

/// A table, as kernels see it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TableView {
    /// The header.
    pub header: Ptr<Header>,
    /// Every key space.
    pub spaces: Ptr<Space>,
    /// For each key space, the pushes that Adam counts.
    pub clocks: Ptr<Clock>,
    /// `pool_count` pools.
    pub pools: Ptr<Pool>,
    /// For each pool, host memory to which `offered - live` is reported.
    pub reports: Ptr<u64>,
    /// Where faults go.
    pub faults: Faults,
    /// The root of the table's random numbers.
    pub random: Random,
    /// The number of pools.
    pub pool_count: u32,
}

impl TableView {
    /// The index.
    #[inline(always)]
    pub unsafe fn index(&self) -> Index {
        // SAFETY: the header is live.
        unsafe { field!(self.header, index).get() }
    }

    /// The memory of a pool.
    #[inline(always)]
    pub unsafe fn arrays(&self, pool: u32) -> Arrays {
        // SAFETY: the caller's pool exists.
        unsafe { field!(self.pools.at(pool), arrays).get() }
    }

    /// The ways of a pool.
    #[inline(always)]
    pub unsafe fn ways(&self, pool: u32) -> Ways {
        // SAFETY: the caller's pool exists.
        unsafe { field!(self.pools.at(pool), ways).get() }
    }

    /// The row of a key of a key space that is in `pool`, or [`Row::MISSING`].
    #[inline(always)]
    pub unsafe fn row_of(&self, (space, pool): (u32, u32), key: u64) -> Row {
        // SAFETY: the caller's pool exists, and no lane is adding, erasing or moving keys.
        unsafe {
            let way = self.ways(pool).set_of(space, key).find();
            if way.exists() { way } else { self.index().find(space, key).1 }
        }
    }

    /// The random numbers of one key.
    #[inline(always)]
    pub fn random_for(&self, space: u32, key: u64) -> Random {
        self.random.branch(space.into()).branch(key)
    }

    /// Whether the latest launch that added keys left positions to be resolved.
    #[inline(always)]
    pub unsafe fn has_unresolved(&self) -> bool {
        // SAFETY: the header is live.
        unsafe {
            field!(self.header, unresolved).get()
                == field!(self.header, launch).get().wrapping_add(1)
        }
    }

    /// Tells the host how much of the room that it set aside in a pool went unused.
    #[inline(always)]
    pub unsafe fn report(&self, pool: u32) {
        let of = self.pools.at(pool);
        // SAFETY: the caller's pool exists, and no lane is changing its counts.
        unsafe {
            self.reports
                .at(pool)
                .store(field!(of, offered).get() - u64::from(field!(of, live).get()))
        }
    }
}

/// Gives every key space the same factors.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SetFactors {
    /// `len` key spaces.
    pub spaces: Ptr<Space>,
    /// The factors.
    pub factors: Factors,
    /// The number of key spaces.
    pub len: u32,
}

impl Kernel for SetFactors {
    #[inline(always)]
    unsafe fn run<W: Warp>(&self, warp: W) {
        for space in warp.items(self.len) {
            // SAFETY: the space exists, and one lane writes it.
            unsafe { field!(self.spaces.at(space), factors).set(self.factors) }
        }
    }
}

entry!(memory: embedding_set_factors => SetFactors);
