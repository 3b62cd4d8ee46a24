//! The lanes that run a kernel together: warps, teams within a warp, and blocks.

use crate::{Local, Ptr};

/// Lanes in lock step: 32 on the GPU, one on the CPU.
///
/// Every lane of the warp must reach each [`ballot`](Warp::ballot), [`shuffle`](Warp::shuffle) and
/// [`sync`](Warp::sync), and everything built on them, together. A lane without work takes part
/// with a dummy value. The lock-step test back end panics when this is broken.
pub trait Warp: Copy {
    /// Lanes in the warp.
    const LANES: u32;

    /// This lane, in `0..LANES`.
    fn lane(self) -> u32;
    /// This warp among those of the launch.
    fn index(self) -> u32;
    /// Warps in the launch.
    fn count(self) -> u32;
    /// One bit for each lane whose `vote` is true.
    fn ballot(self, vote: bool) -> u32;
    /// The `value` of lane `from % LANES`.
    fn shuffle(self, value: u32, from: u32) -> u32;
    /// Makes the lanes' earlier writes visible to each other.
    fn sync(self);
    /// This warp's 16-byte aligned scratch; `words` is the kernel's `scratch_words`.
    fn scratch(self, words: u32) -> Local<u32>;

    /// This warp's share of `0..n`, the same for all its lanes.
    #[inline(always)]
    fn tasks(self, n: u32) -> Steps {
        if Self::LANES > 1 {
            return Steps::new(self.index(), n, self.count());
        }
        // A CPU core wants consecutive addresses.
        let cut = |at: u32| (u64::from(n) * u64::from(at) / u64::from(self.count().max(1))) as u32;
        Steps::new(cut(self.index()), cut(self.index() + 1), 1)
    }

    /// The first item of each tile of `LANES` items in this warp's share of `0..n`, `n <= 2^31`.
    #[inline(always)]
    fn tiles(self, n: u32) -> Steps {
        if Self::LANES == 1 {
            return self.tasks(n);
        }
        Steps::new(self.index() * Self::LANES, n, self.count() * Self::LANES)
    }

    /// This lane's share of `0..n`. Lanes finish apart, so the loop cannot hold a collective.
    #[inline(always)]
    fn items(self, n: u32) -> Steps {
        let tiles = self.tiles(n);
        Steps { next: tiles.next + self.lane(), ..tiles }
    }

    /// As [`items`](Warp::items), for any `u64` count.
    #[inline(always)]
    fn for_each_long(self, n: u64, mut body: impl FnMut(u64)) {
        let (index, count) = (u64::from(self.index()), u64::from(self.count().max(1)));
        let lanes = u64::from(Self::LANES);
        let (mut at, end, step) = if Self::LANES == 1 {
            let share = n.div_ceil(count);
            (index * share, n.min((index + 1) * share), 1)
        } else {
            (index * lanes + u64::from(self.lane()), n, count * lanes)
        };
        while at < end {
            body(at);
            at += step;
        }
    }

    /// True for exactly one lane of the launch.
    #[inline(always)]
    fn is_first(self) -> bool {
        self.index() == 0 && self.lane() == 0
    }

    /// Whether any lane votes true.
    #[inline(always)]
    fn any(self, vote: bool) -> bool {
        self.ballot(vote) != 0
    }

    /// How many bits of `ballot` belong to lanes before this one.
    #[inline(always)]
    fn rank(self, ballot: u32) -> u32 {
        (ballot & ((1 << self.lane()) - 1)).count_ones()
    }

    /// The `value` of lane `lane() ^ distance`.
    #[doc(hidden)]
    #[inline(always)]
    fn exchange(self, value: u32, distance: u32) -> u32 {
        self.shuffle(value, self.lane() ^ distance)
    }

    /// [`shuffle`](Warp::shuffle) for 64 bits.
    #[inline(always)]
    fn shuffle64(self, value: u64, from: u32) -> u64 {
        let low = self.shuffle(value as u32, from);
        u64::from(self.shuffle((value >> 32) as u32, from)) << 32 | u64::from(low)
    }

    /// The sum of `value` over the lanes before this one, and over all lanes.
    #[inline(always)]
    fn prefix_sum(self, value: u32) -> (u32, u32) {
        let (mut sum, mut distance) = (value, 1);
        while distance < Self::LANES {
            let before = self.shuffle(sum, self.lane().wrapping_sub(distance));
            sum = sum.wrapping_add(if self.lane() >= distance { before } else { 0 });
            distance *= 2;
        }
        (sum.wrapping_sub(value), self.shuffle(sum, Self::LANES - 1))
    }

    /// Gives each lane, in their order, the next `amount` of a running total that all of them hold.
    /// Returns where this lane's starts.
    #[doc(hidden)]
    #[inline(always)]
    fn allot(self, total: &mut u64, amount: u64) -> u64 {
        let (mut sum, mut distance) = (amount, 1);
        while distance < Self::LANES {
            let before = self.shuffle64(sum, self.lane().wrapping_sub(distance));
            sum += if self.lane() >= distance { before } else { 0 };
            distance *= 2;
        }
        let start = *total + sum - amount;
        *total += self.shuffle64(sum, Self::LANES - 1);
        start
    }

    /// Writes a value that all lanes hold to scratch, after their earlier uses of that place and
    /// before their later ones.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn share<T: Copy>(self, to: Local<T>, value: T) {
        self.sync();
        if self.lane() == 0 {
            // SAFETY: the caller's place lies in this warp's scratch.
            unsafe { to.set(value) };
        }
        self.sync();
    }

    /// Copies a value of whole words to scratch, with a word for each lane. It does not [sync](Warp::sync).
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn fetch<T: Copy>(self, to: Local<T>, from: Ptr<T>) {
        let words = (size_of::<T>() / 4) as u32;
        for base in Steps::new(0, words, Self::LANES) {
            let word = base + self.lane();
            if word < words {
                // SAFETY: the caller's value is live, and its place lies in this warp's scratch.
                unsafe { to.cast::<u32>().write(word, from.cast().read(word)) };
            }
        }
    }

    /// Those of the lanes in `among` whose `value` has the same bit `bit` as this lane's.
    #[inline(always)]
    fn agree(self, among: u32, value: u32, bit: u32) -> u32 {
        let is_set = value >> bit & 1 != 0;
        let ballot = self.ballot(is_set);
        among & if is_set { ballot } else { !ballot }
    }

    /// How many of `0..len` come before the first for which `before` is false. The lanes search
    /// together, which takes one round of loads for every five bits of `len`.
    #[inline(always)]
    fn partition_point(self, mut len: u32, before: impl Fn(u32) -> bool) -> u32 {
        let mut low = 0;
        while len > 0 {
            let step = len.div_ceil(Self::LANES.max(2));
            let last = (self.lane() + 1) * step - 1;
            let passed = self.ballot(last < len && before(low + last)).count_ones();
            low += passed * step;
            len -= passed * step;
            if passed < Self::LANES {
                len = len.min(step - 1);
            }
        }
        low
    }

    /// Gives each lane that `wants` one the next value of `counter`, with one atomic for the warp.
    #[inline(always)]
    unsafe fn take(self, counter: Ptr<u32>, wants: bool) -> u32 {
        let ballot = self.ballot(wants);
        if ballot == 0 {
            return 0;
        }
        let mut first = 0;
        if self.lane() == 0 {
            // SAFETY: the caller's counter is live.
            first = unsafe { counter.fetch_add(ballot.count_ones()) };
        }
        self.shuffle(first, 0) + self.rank(ballot)
    }

    /// Splits the warp into teams of `2^shift` lanes, or fewer if the warp is narrower.
    #[inline(always)]
    fn team(self, shift: u32) -> Team<Self> {
        Team { warp: self, shift: shift.min(Self::LANES.ilog2()) }
    }
}

/// Adjacent lanes of a warp that work on one row. The teams of a warp stay in lock step.
#[derive(Clone, Copy)]
pub struct Team<W> {
    /// The whole warp.
    pub warp: W,
    shift: u32,
}

impl<W: Warp> Team<W> {
    /// Lanes in a team.
    #[inline(always)]
    pub fn size(self) -> u32 {
        1 << self.shift
    }

    /// This lane within its team.
    #[inline(always)]
    pub fn lane(self) -> u32 {
        self.warp.lane() & (self.size() - 1)
    }

    /// This team within its warp.
    #[inline(always)]
    pub fn index(self) -> u32 {
        self.warp.lane() >> self.shift
    }

    /// Teams in a warp.
    #[inline(always)]
    pub fn count(self) -> u32 {
        W::LANES >> self.shift
    }

    /// The lanes whose items this team takes, one after another, when the warp has an item in each.
    #[doc(hidden)]
    #[inline(always)]
    pub fn turns(self) -> impl Iterator<Item = u32> {
        // Counting from zero shows the compiler that all teams go round equally often.
        Steps::new(0, W::LANES, self.count()).map(move |first| first + self.index())
    }

    /// The `value` of the team's first lane.
    #[inline(always)]
    pub fn broadcast(self, value: u32) -> u32 {
        self.warp.shuffle(value, self.index() << self.shift)
    }

    /// Whether any lane of the team votes true.
    #[inline(always)]
    pub fn any(self, vote: bool) -> bool {
        let members = u32::MAX >> (32 - self.size());
        self.warp.ballot(vote) >> (self.index() << self.shift) & members != 0
    }

    /// The sum over the team in a fixed order. Every lane gets the same bits.
    #[inline(always)]
    pub fn sum(self, mut value: f32) -> f32 {
        crate::unroll!(step < 5 => {
            if 16 >> step < W::LANES {
                let other = f32::from_bits(self.warp.exchange(value.to_bits(), 16 >> step));
                value = if 16 >> step < self.size() { value + other } else { value };
            }
        });
        value
    }
}

/// A block of 32-lane warps with shared memory.
pub trait Block: Warp {
    /// This thread within the block.
    fn thread(self) -> u32;
    /// This block within the launch.
    fn block(self) -> u32;
    /// Waits for every thread of the block, and makes their earlier writes visible.
    fn barrier(self);
    /// The block's shared memory: 16-byte aligned and uninitialised.
    fn shared(self) -> Local<u32>;
}

/// `start, start + step, ...` below an end. Unlike `step_by` it cannot panic.
#[derive(Clone, Copy)]
pub struct Steps {
    next: u32,
    end: u32,
    step: u32,
}

impl Steps {
    /// `end + step` must fit in 32 bits.
    #[inline(always)]
    pub fn new(start: u32, end: u32, step: u32) -> Self {
        Self { next: start, end, step }
    }
}

impl Iterator for Steps {
    type Item = u32;

    #[inline(always)]
    fn next(&mut self) -> Option<u32> {
        let at = self.next;
        self.next = at.wrapping_add(self.step);
        (at < self.end).then_some(at)
    }
}
