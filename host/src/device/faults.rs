//! The host's side of the faults that kernels record.

use std::sync::{Arc, Mutex};

use warpstore_kernels::fault::{FaultKind, Faults, Record, TakeFaults};

use super::{Buffer, Call, PerStream, Stream, lock};
use crate::{Error, Fault, Result};

const KINDS: usize = FaultKind::ALL.len();

/// The faults recorded since they were last reported.
///
/// Threads may record and take faults at once. Each is then reported exactly once, by this take or
/// the next.
pub struct FaultLog {
    /// A record for each kind, and as many again into which they are taken.
    records: Buffer<Record>,
    /// The position last reported for each kind. Whoever takes faults holds the lock.
    reported: Mutex<[u64; KINDS]>,
    /// If present, each stream records and takes the faults of a log of its own.
    by_stream: Option<PerStream<FaultLog>>,
}

impl FaultLog {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            records: Buffer::zeroed(stream, 2 * KINDS)?,
            reported: Mutex::new([0; KINDS]),
            by_stream: None,
        })
    }

    /// From now on a stream hears only of its own faults, and waits for no other.
    pub fn keep_streams_apart(&mut self) {
        self.by_stream = Some(PerStream::default());
    }

    fn of_stream(&self, stream: &Stream) -> Result<Option<Arc<Self>>> {
        let own = |all: &PerStream<Self>| all.get(stream, || Self::new(stream).map(Arc::new));
        self.by_stream.as_ref().map(own).transpose()
    }

    /// Where kernels on `stream` record faults.
    pub fn sink(&self, stream: &Stream) -> Result<Faults> {
        Ok(Faults(self.of_stream(stream)?.as_deref().unwrap_or(self).records.as_ptr(stream)?))
    }

    /// Waits for every queued kernel that may record a fault, then returns and forgets the faults.
    pub fn take(&self, stream: &Stream) -> Result<Vec<Fault>> {
        let call = Call::uncaptured(stream, "collecting faults")?;
        if let Some(own) = self.of_stream(stream)? {
            return own.take(stream);
        }
        let mut reported = lock(&self.reported);
        self.records.memory.follow_readers(stream)?;
        let records = self.records.span(&call)?;
        let (live, taken) = (records.slice(0..KINDS), records.slice(KINDS..2 * KINDS));
        // A GPU may copy words that a kernel is changing, which spares most calls a launch.
        if call.device().is_cuda() && call.download(live)?.iter().all(|record| record.count == 0) {
            return Ok(Vec::new());
        }
        // SAFETY: each half has a record for each kind. The first is only ever used atomically, and
        // the second only here, under the lock and followed by a wait.
        unsafe {
            stream.launch(TakeFaults { faults: Faults(live.ptr()), taken: taken.ptr() }, KINDS)?
        };
        let kinds = FaultKind::ALL.iter().zip(call.download(taken)?).zip(reported.iter_mut());
        let faults =
            kinds.filter(|((_, record), _)| record.count > 0).map(|((&kind, record), last)| {
                // A fault that was being recorded during the last take gave that one its position.
                if record.inverted_position != 0 {
                    *last = !record.inverted_position;
                }
                Fault { kind, count: record.count, position: *last }
            });
        Ok(faults.collect())
    }

    /// Gives a log that is empty, and in which no queued kernel records, the faults of a [`take`](FaultLog::take).
    pub fn put_back(&self, stream: &Stream, faults: &[Fault]) -> Result<()> {
        let (_turn, records) = (lock(&self.reported), self.sink(stream)?.0);
        faults.iter().try_for_each(|&Fault { kind, count, position }| {
            let record = Record { count, inverted_position: !position };
            // SAFETY: there is a record for each kind, and any words are a valid one.
            unsafe { stream.write_small(&[record], records.at(kind as u32)) }
        })?;
        // Kernels on other streams may record next.
        stream.synchronize()
    }

    /// As [`take`](FaultLog::take), with the faults as an error.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        Error::unless_empty(self.take(stream)?)
    }

    /// Logs the faults that nobody has collected from an `owner` that is being dropped.
    pub fn warn_of_unreported(&self, owner: &'static str) {
        if let Some(by_stream) = &self.by_stream {
            return by_stream.all().iter().for_each(|own| own.warn_of_unreported(owner));
        }
        if let Err(error) = self.check(&self.records.writer()) {
            tracing::warn!(%error, "a {owner} was dropped with faults that no `check` had returned");
        }
    }
}
