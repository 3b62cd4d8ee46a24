//! The counts and faults of a call's numberings, which reach the host together.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use warpstore_kernels::Ptr;
use warpstore_kernels::fault::{FaultKind, Faults, Record};

use crate::device::{Call, FaultLog, SpanMut};
use crate::{Error, Fault, Result, Stream};

/// Where the kernels of one call record faults.
#[derive(Clone, Copy)]
pub struct Log<'a>(Faults, PhantomData<&'a ()>);

impl<'a> Log<'a> {
    /// The log for kernels on `stream`.
    pub fn of(faults: &'a FaultLog, stream: &Stream) -> Result<Self> {
        Ok(Self(faults.sink(stream)?, PhantomData))
    }

    pub(super) fn raw(self) -> Faults {
        self.0
    }
}

/// What one numbering has found.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Finding {
    records: [Record; FaultKind::ALL.len()],
    /// The number of distinct ids.
    count: u32,
    padding: u32,
}

/// A finding for each numbering of a call. One more, the first, has all ids that are out of range.
pub struct Findings<'a> {
    on_device: SpanMut<'a, Finding>,
    /// How many are in use.
    used: usize,
    /// Those that were in use at the last wait.
    on_host: Vec<Finding>,
}

/// The place of one numbering in the [`Findings`].
#[derive(Clone, Copy)]
pub(super) struct Slot {
    index: usize,
    pub count: Ptr<u32>,
}

impl<'a> Findings<'a> {
    /// Room for this many numberings.
    pub fn new(call: &'a Call, numberings: usize) -> Result<Self> {
        let words = call.zeros((numberings + 1) * size_of::<Finding>() / size_of::<u64>())?;
        Ok(Self { on_device: words.cast(), used: 1, on_host: Vec::new() })
    }

    /// The log for ids that are out of range.
    pub fn range_log(&mut self) -> Log<'a> {
        Log(Faults(self.on_device.ptr().cast()), PhantomData)
    }

    /// Waits for all that is queued, and fails if an id was out of range.
    pub fn wait(&mut self, call: &Call) -> Result<()> {
        self.download(call)?;
        self.on_host[0].check()
    }

    /// The next slot, and its log.
    ///
    /// # Panics
    /// If there is no room for it.
    pub(super) fn next(&mut self) -> (Slot, Log<'a>) {
        let index = self.used;
        let start = self.on_device.reborrow().slice(index..index + 1).ptr();
        let count = start.cast::<u8>().at(std::mem::offset_of!(Finding, count)).cast();
        let faults = Faults(start.cast());
        self.used += 1;
        (Slot { index, count }, Log(faults, PhantomData))
    }

    /// The count of a numbering that is all queued. Waits, unless an earlier wait has brought it.
    pub(super) fn count(&mut self, call: &Call, slot: Slot) -> Result<usize> {
        if slot.index >= self.on_host.len() {
            self.download(call)?;
        }
        Ok(self.on_host[slot.index].count as usize)
    }

    /// Fails with the faults of a numbering whose [count](Findings::count) is known.
    pub(super) fn check(&self, slot: Slot) -> Result<()> {
        self.on_host[slot.index].check()
    }

    fn download(&mut self, call: &Call) -> Result<()> {
        self.on_host = call.download(self.on_device.as_span().slice(0..self.used))?;
        Ok(())
    }
}

impl Finding {
    fn check(&self) -> Result<()> {
        let kinds = FaultKind::ALL.iter().zip(self.records).filter(|(_, record)| record.count > 0);
        let faults = kinds.map(|(&kind, Record { count, inverted_position })| Fault {
            kind,
            count,
            position: !inverted_position,
        });
        Error::unless_empty(faults.collect())
    }
}
