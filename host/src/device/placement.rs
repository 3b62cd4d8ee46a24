//! Arrays that kernels only read, in the device's memory or in the host's.

use bytemuck::Pod;
use warpstore_kernels::Ptr;

use super::memory::Memory;
use super::{Buffer, Call, Stream, for_each_task};
use crate::Result;

/// What a thread copies at a time.
const PIECE_BYTES: usize = 2 << 20;

/// Where a large array lies that a device only reads. The results are the same in both places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// In the device's own memory, which is the fastest.
    #[default]
    Device,
    /// In page-locked host memory, of which a GPU reads what it needs over the bus. It takes none
    /// of the GPU's memory. Dropping it waits for the work that reads it.
    Host,
}

impl<T: Pod> Buffer<T> {
    /// A copy of `values` in the given place.
    pub(crate) fn placed(stream: &Stream, values: &[T], placement: Placement) -> Result<Self> {
        if placement == Placement::Device {
            return Self::from_slice(stream, values);
        }
        stream.refuse_capture("a copy from the host")?;
        let bytes = bytemuck::cast_slice::<T, u8>(values);
        let memory = Memory::allocate_on_host(stream, bytes.len())?;
        let start = Ptr::<u8>::new(memory.address);
        for_each_task(bytes.chunks(PIECE_BYTES).enumerate(), |(number, piece)| {
            let place = start.at(number * PIECE_BYTES).raw();
            // SAFETY: the memory is the host's, is new and has room for all pieces, each of which
            // has a place of its own.
            unsafe { place.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) }
        });
        Ok(Self::from_memory(memory, values.len()))
    }

    /// `len` elements of zero bytes in the given place.
    pub(crate) fn placed_zeros(stream: &Stream, len: usize, placement: Placement) -> Result<Self> {
        if placement == Placement::Device {
            return Self::zeroed(stream, len);
        }
        let (call, mut buffer) = (Call::new(stream), Self::uninit_on_host(stream, len)?);
        call.fill(buffer.span_mut(&call)?, 0).map(|()| buffer)
    }

    /// As [`uninit`](Buffer::uninit), in [host memory](Placement::Host).
    pub(crate) fn uninit_on_host(stream: &Stream, len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        Ok(Self::from_memory(Memory::allocate_on_host(stream, bytes)?, len))
    }

    /// What the buffer takes of the device's memory.
    pub(crate) fn device_bytes(&self) -> usize {
        self.memory.device_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;

    #[test]
    fn a_placed_buffer_may_be_dropped_while_another_stream_reads_it() -> Result<()> {
        let values = Vec::from_iter(0..PIECE_BYTES as u32 / 2 + 5);
        let devices = [
            Device::auto()?,
            #[cfg(feature = "lockstep")]
            Device::lockstep(),
        ];
        for device in devices {
            let (maker, reader) = (device.stream()?, device.stream()?);
            for (placement, bytes) in [(Placement::Device, 4 * values.len()), (Placement::Host, 0)]
            {
                let placed = Buffer::placed(&maker, &values, placement)?;
                assert_eq!((placed.device_bytes(), device.allocated_bytes()), (bytes, bytes));
                let copy = Buffer::joined(&reader, &[(&placed).into()])?;
                drop(placed);
                maker.synchronize()?;
                assert!(copy.to_vec(&reader)? == values);
                assert!(Buffer::<u32>::placed(&maker, &[], placement)?.is_empty());
            }
        }
        Ok(())
    }
}
