//! A thread that makes batches on its own stream, a little ahead of the caller's.

use std::io;
use std::panic::resume_unwind;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use crate::device::{Handover, Mark, OwnsBuffers};
use crate::{Result, Stream};

/// The batches that may be made beside the one in use. With one, each hand-over would leave the
/// device idle for as long as a thread takes to wake.
const AHEAD: usize = 2;

/// Dropping it ends the thread, once that has finished the batch that it is at.
pub(super) struct Prefetch<T> {
    /// The fields are dropped in this order, so the thread finds its channels closed.
    permits: Sender<Mark>,
    batches: Receiver<Result<Handover<T>>>,
    thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl<T: OwnsBuffers + Send + 'static> Prefetch<T> {
    /// Runs `make` with `own` for each number below `count`, until one fails.
    pub fn start(
        own: Stream,
        count: usize,
        make: impl Fn(&Stream, usize) -> Result<T> + Send + 'static,
    ) -> io::Result<Self> {
        let ((permits, permitted), (made, batches)) = (channel(), channel());
        let work = move || {
            let permits = [const { Mark::Reached }; AHEAD].into_iter().chain(permitted);
            for (number, permit) in (0..count).zip(permits) {
                let batch = permit.wait().and_then(|()| Handover::new(&own, make(&own, number)?));
                let has_failed = batch.is_err();
                if made.send(batch).is_err() || has_failed {
                    break;
                }
            }
        };
        let thread = thread::Builder::new().name("warpstore-loader".into()).spawn(work)?;
        Ok(Self { permits, batches, thread: Joined(Some(thread)) })
    }

    /// The next batch, ready in the order of `caller`. None must be asked for after the last, or after
    /// an error.
    ///
    /// It permits one more batch, once the device has done what `caller` has queued so far. Only then is
    /// the memory of earlier batches really free, however far the host has run ahead.
    pub fn next(&mut self, caller: &Stream) -> Result<T> {
        caller.refuse_capture("a graph operation")?;
        // This fails only when the thread needs no more.
        let _ = self.permits.send(caller.mark()?);
        let Ok(batch) = self.batches.recv() else {
            let ended = self.thread.0.take().expect("it panics once").join();
            resume_unwind(ended.expect_err("only a panic leaves a batch unsent"))
        };
        batch?.receive(caller)
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // A panic here is that of a batch which nobody has asked for.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::{Buffer, Device};

    #[test]
    fn a_panic_reaches_the_caller_after_the_earlier_batches() {
        let stream = Device::cpu().stream().unwrap();
        let make = |own: &Stream, number| match number {
            0 => Buffer::from_slice(own, &[7_u8]),
            _ => panic!("no second batch"),
        };
        let mut prefetch = Prefetch::start(stream.clone(), 5, make).unwrap();
        assert_eq!(prefetch.next(&stream).unwrap().to_vec(&stream).unwrap(), [7]);
        let panic = catch_unwind(AssertUnwindSafe(|| prefetch.next(&stream))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"no second batch"));
    }

    #[test]
    fn the_thread_stops_a_few_batches_ahead() {
        let (stream, (started, numbers)) = (Device::cpu().stream().unwrap(), channel());
        let make = move |own: &Stream, number| {
            started.send(number).unwrap();
            Buffer::<u8>::zeroed(own, 1)
        };
        let mut prefetch = Prefetch::start(stream.clone(), 100, make).unwrap();
        prefetch.next(&stream).unwrap();
        // It can still deliver, and so makes all that it is permitted.
        drop(prefetch.permits);
        assert_eq!(Vec::from_iter(numbers), [0, 1, 2]);
    }
}
