//! Parallel loops on the host, which are safe to run while a lock is held.
//!
//! A thread that waits in one of rayon's own loops either runs the pool's other work, which may want
//! its lock, or needs a free worker, and all may be waiting for that lock. Here the calling thread
//! works through the items itself, and waits only for the helpers that have started on some.

use std::collections::VecDeque;
use std::iter::from_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::yield_now;

use super::lock;

/// A loop's work, while the loop lasts. Helpers hold the read lock as they run it.
type Offer = Arc<RwLock<Option<&'static (dyn Fn() + Sync)>>>;

/// The most requests for help that a thread leaves unanswered. In a busy pool they would pile up.
const MAX_REQUESTS: usize = 64;

/// How often a thread yields to its helpers before it sleeps.
const PATIENCE: usize = 256;

/// The most items of a sort that are not worth dividing.
const SORTED_ALONE: usize = 1 << 14;

thread_local! {
    /// Each request of this thread holds a clone until a worker takes it up.
    static REQUESTS: Arc<()> = Arc::default();
}

/// Runs `work` on each item, on this thread and on the idle workers of the current rayon pool.
pub fn for_each_task<T: Send>(
    mut items: impl ExactSizeIterator<Item = T>,
    work: impl Fn(T) + Sync,
) {
    let len = items.len();
    let threads = if len > 1 { len.min(rayon::current_num_threads()) } else { 1 };
    if threads == 1 {
        return items.for_each(work);
    }
    // Each thread starts on neighbouring items, whose data it may still have in its cache.
    let share_of = |len: usize| Mutex::new(VecDeque::from_iter(items.by_ref().take(len)));
    let shares = Vec::from_iter((0..threads).map(|at| (len + at) / threads).map(share_of));
    let (arrivals, panic) = (AtomicUsize::new(0), Mutex::new(None));
    let drain = || {
        let own = arrivals.fetch_add(1, Relaxed) % threads;
        let run = || {
            from_fn(|| lock(&shares[own]).pop_front()).for_each(&work);
            for other in shares[own..].iter().chain(&shares[..own]) {
                from_fn(|| lock(other).pop_back()).for_each(&work);
            }
        };
        if let Err(payload) = catch_unwind(AssertUnwindSafe(run)) {
            lock(&panic).get_or_insert(payload);
        }
    };
    with_helpers(threads - 1, &drain, drain);
    if let Some(payload) = lock(&panic).take() {
        resume_unwind(payload);
    }
}

/// As [`for_each_task`], and returns the results in the order of the items.
pub fn map_tasks<T: Send, R: Send>(
    items: impl ExactSizeIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut results = Vec::from_iter((0..items.len()).map(|_| None));
    for_each_task(items.zip(&mut results), |(item, result)| *result = Some(work(item)));
    results.into_iter().flatten().collect()
}

/// An unstable sort, as [`for_each_task`] would make it.
pub fn sort_in_tasks<T: Send, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K + Sync) {
    let mut pieces = vec![items];
    while pieces.len() < 2 * rayon::current_num_threads() && pieces[0].len() > SORTED_ALONE {
        let halves = map_tasks(pieces.into_iter(), |piece| {
            let (low, _, high) = piece.select_nth_unstable_by_key(piece.len() / 2, &key);
            [low, high]
        });
        pieces = halves.into_flattened();
    }
    for_each_task(pieces.into_iter(), |piece| piece.sort_unstable_by_key(&key));
}

/// Runs `own` here, and `work` on as many as `helpers` workers if they come before that has ended.
/// `work` must not panic.
pub fn with_helpers<R>(helpers: usize, work: &(dyn Fn() + Sync), own: impl FnOnce() -> R) -> R {
    struct Withdraw(Offer);

    impl Drop for Withdraw {
        fn drop(&mut self) {
            // Helpers are on their last items, which is often less time than it takes to wake up.
            (0..PATIENCE).take_while(|_| self.0.try_write().is_err()).for_each(|_| yield_now());
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }

    // SAFETY: helpers use the reference only under the read lock, and the guard takes it away under
    // the write lock before this function returns or unwinds.
    let lasting =
        unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let guard = Withdraw(Arc::new(RwLock::new(Some(lasting))));
    recruit(&guard.0, helpers);
    own()
}

/// Asks two workers for help, each of which asks for half of the other helpers.
fn recruit(offer: &Offer, helpers: usize) {
    for half in [helpers.div_ceil(2), helpers / 2].into_iter().filter(|&half| half > 0) {
        let Some(request) = new_request() else { return };
        let offer = offer.clone();
        rayon::spawn(move || {
            drop(request);
            if let Ok(Some(work)) = offer.try_read().as_deref() {
                recruit(&offer, half - 1);
                work();
            }
        });
    }
}

fn new_request() -> Option<Arc<()>> {
    let unless_full = |own: &Arc<()>| (Arc::strong_count(own) <= MAX_REQUESTS).then(|| own.clone());
    // A thread that is ending may have lost its count already.
    REQUESTS.try_with(unless_full).ok().flatten()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn pool(threads: usize) -> rayon::ThreadPool {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
    }

    #[test]
    fn every_idle_worker_helps() {
        let (all, mut workers) = (Barrier::new(6), [None; 6]);
        pool(6).install(|| {
            for_each_task(workers.iter_mut(), |worker| {
                all.wait();
                *worker = rayon::current_thread_index();
            })
        });
        workers.sort();
        assert_eq!(workers, [0, 1, 2, 3, 4, 5].map(Some));
    }

    #[test]
    fn a_sort_in_tasks_is_a_sort() {
        for len in [0, 1, SORTED_ALONE + 1, 9 * SORTED_ALONE + 3] {
            let mut items = Vec::from_iter((0..len).map(|at| at * 7919 % 1009));
            let mut expected = items.clone();
            expected.sort();
            pool(3).install(|| sort_in_tasks(&mut items, |&item| item));
            assert!(items == expected);
        }
    }

    #[test]
    fn requests_to_a_busy_pool_do_not_pile_up() {
        let (pool, both) = (pool(2), Barrier::new(2));
        let unanswered = pool.broadcast(|_| {
            both.wait();
            (0..10 * MAX_REQUESTS).for_each(|_| for_each_task(0..2, drop));
            let unanswered = REQUESTS.with(Arc::strong_count) - 1;
            both.wait();
            unanswered
        });
        assert_eq!(unanswered, [MAX_REQUESTS; 2]);
        // Once it is idle, it helps again.
        pool.install(|| {
            while REQUESTS.with(Arc::strong_count) > 1 {
                yield_now();
            }
            for_each_task(0..2, |_| _ = both.wait());
        });
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller() {
        let both = Barrier::new(2);
        let caught = pool(2).install(|| {
            let caller = rayon::current_thread_index();
            let work = |_| {
                both.wait();
                assert_eq!(rayon::current_thread_index(), caller);
            };
            catch_unwind(AssertUnwindSafe(|| for_each_task(0..2, work)))
        });
        assert!(caught.is_err());
    }
}
