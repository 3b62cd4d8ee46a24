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

enum Item {
    Work(Box<dyn FnOnce() + Send>),
    /// Until that many items of another queue are done.
    Wait(Arc<Items>, u64),
}

impl Queue {
    pub fn push(&self, work: impl FnOnce() + Send + 'static) {
        self.add(Item::Work(Box::new(work)));
    }

    /// Makes later work here wait for what is queued on `other`.
    pub fn wait_for(&self, other: &Queue) {
        self.add(Item::Wait(other.0.clone(), other.0.queued.load(SeqCst)));
    }

    pub fn synchronize(&self) {
        self.0.run_until(self.0.queued.load(SeqCst));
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

impl Items {
    fn run_until(&self, count: u64) {
        while self.done.load(SeqCst) < count {
            let mut waiting = lock(&self.waiting);
            if let Some(Item::Wait(other, needed)) = waiting.front()
                && other.done.load(SeqCst) < *needed
            {
                // Another thread may be running `other` and waiting for this queue.
                let (other, needed) = (other.clone(), *needed);
                drop(waiting);
                other.run_until(needed);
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
