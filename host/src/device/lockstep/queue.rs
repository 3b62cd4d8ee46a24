//! A queue whose work runs as late as its order allows, so that a missing wait gives a wrong result.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::device::lock;

/// A longer queue runs its oldest item, as a GPU's blocks the host.
const MOST_WAITING: u64 = 1024;

/// Dropping it finishes its work.
#[derive(Default)]
pub struct Queue(Arc<Items>);

#[derive(Default)]
struct Items {
    /// Locked while an item runs.
    waiting: Mutex<VecDeque<Item>>,
    queued: AtomicU64,
    started: AtomicU64,
    done: AtomicU64,
}

/// The point where that many items of a queue are done.
#[derive(Clone)]
pub struct Position(Arc<Items>, u64);

enum Item {
    Work(Box<dyn FnOnce() + Send>),
    Wait(Position),
}

impl Queue {
    pub fn push(&self, work: impl FnOnce() + Send + 'static) {
        self.add(Item::Work(Box::new(work)));
    }

    /// The end of what is queued so far.
    pub fn end(&self) -> Position {
        Position(self.0.clone(), self.0.queued.load(SeqCst))
    }

    /// Makes later work here wait until another queue has come that far.
    pub fn wait_for(&self, position: Position) {
        self.add(Item::Wait(position));
    }

    pub fn synchronize(&self) {
        self.end().wait();
    }

    /// Runs one item, so that a host that polls sees progress.
    pub fn is_idle(&self) -> bool {
        let (done, queued) = (self.0.done.load(SeqCst), self.0.queued.load(SeqCst));
        self.0.run_until(queued.min(done + 1));
        done == queued
    }

    fn add(&self, item: Item) {
        let mut waiting = lock(&self.0.waiting);
        waiting.push_back(item);
        let queued = self.0.queued.fetch_add(1, SeqCst) + 1;
        drop(waiting);
        self.0.run_until(queued.saturating_sub(MOST_WAITING));
    }
}

impl Position {
    /// Runs nothing.
    pub fn is_reached(&self) -> bool {
        self.0.done.load(SeqCst) >= self.1
    }

    pub fn wait(&self) {
        self.0.run_until(self.1);
    }
}

impl Items {
    fn run_until(&self, count: u64) {
        while self.done.load(SeqCst) < count {
            let mut waiting = lock(&self.waiting);
            if let Some(Item::Wait(other)) = waiting.front()
                && !other.is_reached()
            {
                // Another thread may be running `other` and waiting for this queue.
                let other = other.clone();
                drop(waiting);
                other.wait();
                continue;
            }
            // An item that has panicked counts as done from here on.
            if self.started.load(SeqCst) < count
                && let Some(item) = waiting.pop_front()
            {
                self.started.fetch_add(1, SeqCst);
                if let Item::Work(work) = item {
                    work();
                }
            }
            self.done.store(self.started.load(SeqCst), SeqCst);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.synchronize();
        }
    }
}
