//! Where the driver is to put a piece of mapped memory.

use std::mem::{MaybeUninit, offset_of};

use cust::sys;

use super::Gpu;
use super::driver::checked;
use crate::{Error, Result};

/// `CU_MEM_LOCATION_TYPE_HOST_NUMA`, which is newer than cust's declarations.
const HOST_NUMA: i32 = 3;
/// `CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID`, likewise. Both came with CUDA 12.2.
const HOST_NUMA_ID: i32 = 134;

/// A `CUmemAllocationProp`, whose location may be one that the Rust type cannot hold.
pub struct Properties(MaybeUninit<sys::CUmemAllocationProp>);

impl Properties {
    pub fn of_device(gpu: &Gpu) -> Self {
        Self::new([gpu.pool.location.type_ as i32, gpu.pool.location.id])
    }

    /// Page-locked memory on the host's node that is nearest to the GPU.
    pub fn of_host(gpu: &Gpu) -> Result<Self> {
        unsafe extern "C" {
            fn cuDeviceGetAttribute(value: *mut i32, attribute: i32, device: sys::CUdevice) -> u32;
        }
        let (mut device, mut node) = (0, 0);
        // SAFETY: the pointers outlive the calls.
        let asked = unsafe {
            driver!(cuDeviceGet(&mut device, gpu.pool.location.id))?;
            checked("cuDeviceGetAttribute", cuDeviceGetAttribute(&mut node, HOST_NUMA_ID, device))
        };
        asked.map_err(|_| Error::Unsupported {
            device: gpu.name.clone(),
            missing: "a driver for CUDA 12.2 (release 535), which `device_memory` needs".into(),
        })?;
        // A host without nodes reports -1, and takes 0.
        Ok(Self::new([HOST_NUMA, node.max(0)]))
    }

    fn new(location: [i32; 2]) -> Self {
        let mut properties = MaybeUninit::<sys::CUmemAllocationProp>::zeroed();
        let start = properties.as_mut_ptr();
        // SAFETY: both fields lie in the struct, and a location is a type and an id of 32 bits each.
        unsafe {
            (&raw mut (*start).type_)
                .write(sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
            start
                .byte_add(offset_of!(sys::CUmemAllocationProp, location))
                .cast::<[i32; 2]>()
                .write(location);
        }
        Self(properties)
    }

    /// What the size of a piece must be a multiple of.
    pub fn page(&self) -> Result<usize> {
        let (mut page, recommended) =
            (0, sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
        // SAFETY: the pointers outlive the call.
        unsafe { driver!(cuMemGetAllocationGranularity(&mut page, self.as_ptr(), recommended))? };
        Ok(page)
    }

    pub fn as_ptr(&self) -> *const sys::CUmemAllocationProp {
        self.0.as_ptr()
    }
}
