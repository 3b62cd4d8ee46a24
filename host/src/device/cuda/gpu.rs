//! Opening a GPU, and making its context current for the length of a call.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cust::sys::{self, CUdevice_attribute::*};

use super::driver::warn_on_drop;
use super::early::EarlyLaunch;
use super::module::Modules;
use super::pool::Pool;
use crate::Result;
use crate::device::lock;
use crate::device::requirements::Offer;

/// An open GPU. It stays open until the process ends, as its primary context does.
pub struct Gpu {
    pub ordinal: u32,
    pub name: String,
    /// Whether it reads pageable host memory directly, so that the driver need not stage it.
    pub reads_pageable_memory: bool,
    pub(super) context: sys::CUcontext,
    pub(super) modules: Modules,
    pub(super) pool: Pool,
}

// SAFETY: driver handles may be used from any thread on which their context is current, and
// every use starts with `enter`.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`; the driver API is thread-safe.
unsafe impl Sync for Gpu {}

/// While it lives, a context is current on this thread. Then the one before it is again.
pub struct Entered {
    is_pushed: bool,
    _on_this_thread: PhantomData<*const ()>,
}

/// Whether there is a driver with at least one GPU.
pub fn is_present() -> bool {
    const STUB_LIBRARY: u32 = sys::CUresult::CUDA_ERROR_STUB_LIBRARY as u32;
    const NO_DEVICE: u32 = sys::CUresult::CUDA_ERROR_NO_DEVICE as u32;
    // SAFETY: has no precondition.
    !matches!(unsafe { driver_code!(cuInit(0)) }, STUB_LIBRARY | NO_DEVICE)
}

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu.clone());
        }
        let _span = tracing::info_span!("open_gpu", ordinal).entered();
        let (mut device, mut driver, mut memory, mut name) = (0, 0, 0, [0_u8; 256]);
        // SAFETY: the pointers outlive the calls, and the name has more room than is stated.
        unsafe {
            driver!(cuInit(0))?;
            driver!(cuDriverGetVersion(&mut driver))?;
            driver!(cuDeviceGet(&mut device, ordinal.try_into().unwrap_or(i32::MAX)))?;
            driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
            driver!(cuDeviceTotalMem_v2(&mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        // A driver that does not know an attribute lacks the feature.
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer outlives the call.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, which, device)) }
                .map_or(0, |()| value)
        };
        let offer = Offer {
            driver,
            capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            ),
            unified_addressing: attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING) != 0,
            memory_pools: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0,
            virtual_memory: attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)
                != 0,
        };
        offer.ensure_sufficient(&name)?;

        let mut context = null_mut();
        // SAFETY: the pointer outlives the call.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut context, device))? };
        let _context = Entered::new(context)?;
        let gpu = Arc::new(Self {
            ordinal,
            name: name.into_owned(),
            reads_pageable_memory: 0
                != attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES),
            context,
            modules: Modules::new(
                attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) as u32,
                EarlyLaunch::find(&offer),
            ),
            pool: Pool::new(ordinal, memory)?,
        });
        open.push(gpu.clone());
        Ok(gpu)
    }

    pub fn enter(&self) -> Result<Entered> {
        Entered::new(self.context)
    }
}

impl Entered {
    fn new(context: sys::CUcontext) -> Result<Self> {
        let mut current = null_mut();
        // SAFETY: the pointer outlives the call, and the context is retained for good.
        unsafe {
            driver!(cuCtxGetCurrent(&mut current))?;
            if current != context {
                driver!(cuCtxPushCurrent_v2(context))?;
            }
        }
        Ok(Self { is_pushed: current != context, _on_this_thread: PhantomData })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.is_pushed {
            // SAFETY: this value pushed the context, on this thread.
            warn_on_drop(|| unsafe { driver!(cuCtxPopCurrent_v2(&mut null_mut())) });
        }
    }
}
