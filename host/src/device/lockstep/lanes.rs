//! Runs a block's threads as coroutines that meet at every collective.

use std::cell::{Cell, RefCell};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use warpstore_kernels::{Block, BlockKernel, Kernel, Local, Warp};

use super::JUNK;

/// What a lane is waiting for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Wait {
    Ballot,
    Shuffle,
    Sync,
    Barrier,
    Done,
}

struct Place {
    block: u32,
    blocks: u32,
    threads: u32,
    shared: Local<u32>,
    /// What each lane of the running warp brought to its latest collective.
    brought: [Cell<u32>; 32],
}

#[derive(Clone, Copy)]
struct Lane<'a> {
    thread: u32,
    place: &'a Place,
    yielder: &'a Yielder<(), (Wait, u32)>,
}

impl Warp for Lane<'_> {
    const LANES: u32 = 32;

    fn lane(self) -> u32 {
        self.thread % 32
    }
    fn index(self) -> u32 {
        (self.place.block * self.place.threads + self.thread) / 32
    }
    fn count(self) -> u32 {
        self.place.blocks * self.place.threads / 32
    }
    fn ballot(self, vote: bool) -> u32 {
        self.yielder.suspend((Wait::Ballot, u32::from(vote) << self.lane()));
        self.place.brought[0].get()
    }
    fn shuffle(self, value: u32, from: u32) -> u32 {
        self.yielder.suspend((Wait::Shuffle, value));
        self.place.brought[from as usize % 32].get()
    }
    fn sync(self) {
        self.yielder.suspend((Wait::Sync, 0));
    }
    fn scratch(self, words: u32) -> Local<u32> {
        self.place.shared.at(self.thread / 32 * words.next_multiple_of(4))
    }
}

impl Block for Lane<'_> {
    fn thread(self) -> u32 {
        self.thread
    }
    fn block(self) -> u32 {
        self.place.block
    }
    fn barrier(self) {
        self.yielder.suspend((Wait::Barrier, 0));
    }
    fn shared(self) -> Local<u32> {
        self.place.shared
    }
}

/// Runs a warp kernel on at most three warps, so that its strided loops go round.
///
/// # Safety
/// The kernel's contract must hold.
pub unsafe fn run<K: Kernel>(kernel: &K, threads: usize) {
    let blocks = threads.div_ceil(32).min(3) as u32;
    // Last block first, so that nothing comes to rely on earlier positions running earlier.
    for block in (0..blocks).rev() {
        // SAFETY: our caller vouches for the kernel's arguments, and `run_block` gives each lane
        // the shared memory that the kernel asks for.
        run_block(block, blocks, 32, kernel.scratch_words(32), &|lane| unsafe { kernel.run(lane) });
    }
}

/// Runs a block kernel, one block after another.
///
/// # Safety
/// The kernel's contract must hold.
pub unsafe fn run_blocks<K: BlockKernel>(kernel: &K, blocks: u32) {
    for block in 0..blocks {
        // SAFETY: our caller vouches for the kernel's arguments, and `run_block` gives each lane
        // the shared memory that the kernel asks for.
        run_block(block, blocks, K::THREADS, K::SHARED_WORDS, &|lane| unsafe { kernel.run(lane) });
    }
}

thread_local! {
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

type Thread = Coroutine<(), (Wait, u32), (), DefaultStack>;

fn run_block(block: u32, blocks: u32, threads: u32, shared_words: u32, body: &dyn Fn(Lane<'_>)) {
    let mut shared = vec![u128::from_ne_bytes([JUNK; 16]); shared_words.div_ceil(4) as usize];
    let shared = Local::new(shared.as_mut_ptr().expose_provenance());
    let place = &Place { block, blocks, threads, shared, brought: Default::default() };
    let start = |thread| {
        let stack = STACKS
            .with_borrow_mut(Vec::pop)
            .unwrap_or_else(|| DefaultStack::new(128 << 10).expect("memory for a stack"));
        // SAFETY: the coroutines are dropped before `place` and `body`, which they borrow.
        unsafe {
            Coroutine::with_stack_unchecked(stack, move |yielder, ()| {
                body(Lane { thread, place, yielder })
            })
        }
    };
    let mut lanes: Vec<Thread> = (0..threads).map(start).collect();
    loop {
        let waits: Vec<Wait> = lanes.chunks_mut(32).map(|warp| run_warp(warp, place)).collect();
        assert!(waits.iter().all(|&wait| wait == waits[0]), "a warp missed a barrier: {waits:?}");
        if waits[0] == Wait::Done {
            break;
        }
    }
    STACKS.with_borrow_mut(|stacks| stacks.extend(lanes.into_iter().map(Coroutine::into_stack)));
}

/// Runs a warp up to its next barrier, or to its end.
fn run_warp(lanes: &mut [Thread], place: &Place) -> Wait {
    loop {
        let mut arrivals = [(Wait::Done, 0); 32];
        for (lane, arrival) in lanes.iter_mut().zip(&mut arrivals).rev() {
            if let CoroutineResult::Yield(yielded) = lane.resume(()) {
                *arrival = yielded;
            }
        }
        let wait = arrivals[0].0;
        assert!(
            arrivals.iter().all(|arrival| arrival.0 == wait),
            "the lanes of a warp parted: {arrivals:?}"
        );
        match wait {
            Wait::Ballot => place.brought[0].set(arrivals.iter().map(|arrival| arrival.1).sum()),
            Wait::Shuffle => {
                place.brought.iter().zip(arrivals).for_each(|(cell, arrival)| cell.set(arrival.1))
            }
            Wait::Sync => {}
            Wait::Barrier | Wait::Done => return wait,
        }
    }
}
