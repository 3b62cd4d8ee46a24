//! Passing buffers from the stream that wrote them to the stream that will use and free them.

use std::sync::Arc;

use super::mark::Mark;
use super::memory::{Access, Memory};
use super::{Buffer, Stream};
use crate::Result;

/// A value that owns buffers.
pub trait OwnsBuffers {
    /// Adds them to `list`. One that is left out is ordered as any other buffer is.
    fn list_buffers(&mut self, list: &mut BufferList);
}

/// The memory of a value's buffers.
pub struct BufferList(Vec<Arc<Memory>>);

impl<T> OwnsBuffers for Buffer<T> {
    fn list_buffers(&mut self, list: &mut BufferList) {
        list.0.push(self.memory.clone());
    }
}

/// A value whose buffers are on their way to another stream. Nothing can use them meanwhile.
///
/// Without it, the receiver's first use would wait for all that the sender has queued by then, and
/// freeing a buffer would make the sender wait for all that the receiver has queued.
pub struct Handover<T> {
    value: T,
    list: BufferList,
    /// Follows every use of the buffers.
    end: Mark,
}

impl<T: OwnsBuffers> Handover<T> {
    pub fn new(sender: &Stream, mut value: T) -> Result<Self> {
        sender.refuse_capture("handing over a buffer")?;
        let mut list = BufferList(Vec::new());
        value.list_buffers(&mut list);
        list.0.iter().try_for_each(|memory| memory.acquire(sender, Access::Write))?;
        Ok(Self { value, list, end: sender.mark()? })
    }

    /// Orders `receiver` after the uses so far, and after nothing else of the sender's.
    pub fn receive(self, receiver: &Stream) -> Result<T> {
        receiver.refuse_capture("handing over a buffer")?;
        self.list.0.iter().try_for_each(|memory| memory.device().ensure_same(receiver.device()))?;
        receiver.follow_mark(&self.end)?;
        for memory in &self.list.0 {
            // SAFETY: the receiver follows `end`, and `self` has owned the buffers since that mark.
            unsafe { memory.forget_users_but(receiver) };
        }
        Ok(self.value)
    }
}

#[cfg(all(test, feature = "lockstep"))]
mod tests {
    use super::*;
    use crate::Device;

    /// The lock-step device runs only what is waited for, and `is_idle` runs one item.
    #[test]
    fn neither_stream_waits_for_the_others_later_work() -> Result<()> {
        let device = Device::lockstep();
        let (sender, receiver) = (device.stream()?, device.stream()?);
        let sent = Handover::new(&sender, Buffer::from_slice(&sender, &[7_u32, 8])?)?;
        sender.run_on_host(|| ());
        let buffer = sent.receive(&receiver)?;
        assert_eq!(buffer.to_vec(&receiver)?, [7, 8]);
        assert!(!sender.is_idle()?);

        let copy = Buffer::joined(&receiver, &[(&buffer).into()])?;
        drop(buffer);
        sender.synchronize()?;
        assert!(!receiver.is_idle()?);
        assert_eq!(copy.to_vec(&receiver)?, [7, 8]);
        Ok(())
    }
}
