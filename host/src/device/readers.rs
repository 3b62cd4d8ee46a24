//! Copies that read page-locked memory in place, and waiting for them.

use std::collections::VecDeque;
use std::sync::Mutex;

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::mark::Mark;
use super::{Device, Stream, lock};
use crate::Result;

/// The queued copies that read one block of page-locked memory.
pub(super) struct Readers {
    /// The device that the memory was locked for.
    pub device: Device,
    /// Oldest first.
    ends: Mutex<VecDeque<Mark>>,
}

impl Readers {
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), ends: Mutex::default() }
    }

    /// Queues a copy. To another device, the memory is an ordinary slice.
    ///
    /// # Safety
    /// `from` must stay as it is until [`wait`](Readers::wait) has returned. `to` must address as
    /// many elements that `stream` may write.
    pub unsafe fn upload<T: Pod>(&self, stream: &Stream, from: &[T], to: Ptr<T>) -> Result<()> {
        if stream.device().ordinal() != self.device.ordinal() {
            // SAFETY: our caller vouches for the target.
            return unsafe { stream.upload(from, to) };
        }
        stream.refuse_capture("a copy from the host")?;
        // SAFETY: our caller vouches for the target, and for the source until the mark below.
        unsafe { stream.copy(Ptr::from_raw(from.as_ptr().cast_mut()), to, from.len())? };
        let (end, mut ends) = (stream.mark()?, lock(&self.ends));
        while ends.pop_front_if(|end| end.is_reached()).is_some() {}
        ends.push_back(end);
        Ok(())
    }

    /// Waits for the copies, and for nothing that was queued after them.
    pub fn wait(&mut self) -> Result<()> {
        let mut ends = lock(&self.ends);
        ends.iter().try_for_each(Mark::wait).map(|()| ends.clear())
    }
}
