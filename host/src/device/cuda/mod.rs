//! The CUDA back end, on `cust` and the driver API that it exposes.

mod graph;
mod mapping;
pub mod peer;
mod queue;

use std::collections::HashMap;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use cust::context::Context;
use cust::device::DeviceAttribute;
use cust::module::Module;
use cust::sys;

pub use graph::{Capture, Graph};
pub use mapping::{Mapping, Pinned};
pub use queue::Queue;

use super::lock;
use crate::{Error, Result};

const PTX: &str = include_str!("../../../ptx/kernels.ptx");

/// Freed memory that the pool keeps for reuse, rather than return to the driver at the next wait.
const POOL_KEEPS: u64 = 1 << 30;

/// Calls the driver, and names the call in the error.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::checked(stringify!($function), cust::sys::$function($($argument),*) as u32)
    };
}
use driver;

/// An open GPU. It stays open until the process ends, as its primary context does.
pub struct Gpu {
    pub ordinal: u32,
    pub name: String,
    memory: usize,
    multiprocessors: u32,
    context: Context,
    module: Module,
    pool: sys::CUmemoryPool,
    functions: Mutex<HashMap<(&'static str, u32, u32), Function>>,
}

// SAFETY: driver handles may be used from any thread on which their context is current, and
// every use starts with `enter`.
unsafe impl Send for Gpu {}
// SAFETY: as for `Send`; the driver API is thread-safe.
unsafe impl Sync for Gpu {}

#[derive(Clone, Copy)]
struct Function {
    raw: sys::CUfunction,
    /// How many of its blocks the whole GPU runs at once.
    resident_blocks: u32,
}

/// Whether there is a driver with at least one GPU.
pub fn is_present() -> bool {
    const STUB_LIBRARY: u32 = sys::CUresult::CUDA_ERROR_STUB_LIBRARY as u32;
    const NO_DEVICE: u32 = sys::CUresult::CUDA_ERROR_NO_DEVICE as u32;
    // SAFETY: has no precondition.
    !matches!(unsafe { sys::cuInit(0) } as u32, STUB_LIBRARY | NO_DEVICE)
}

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Gpu>>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu.clone());
        }
        let _span = tracing::info_span!("open_gpu", ordinal).entered();
        // SAFETY: has no precondition.
        unsafe { driver!(cuInit(0))? };
        let device = cust::device::Device::get_device(ordinal).map_err(during("cuDeviceGet"))?;
        let context = Context::new(device).map_err(during("cuDevicePrimaryCtxRetain"))?;
        let multiprocessors = device.get_attribute(DeviceAttribute::MultiprocessorCount);
        let gpu = Arc::new(Self {
            ordinal,
            name: device.name().map_err(during("cuDeviceGetName"))?,
            memory: device.total_memory().map_err(during("cuDeviceTotalMem"))?,
            multiprocessors: multiprocessors.map_err(during("cuDeviceGetAttribute"))? as u32,
            module: Module::from_ptx(PTX, &[]).map_err(during("loading the kernels"))?,
            pool: create_pool(ordinal)?,
            context,
            functions: Mutex::default(),
        });
        open.push(gpu.clone());
        Ok(gpu)
    }

    /// Makes the GPU's context current on this thread.
    fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained for the life of the process.
        unsafe { driver!(cuCtxSetCurrent(self.context.as_raw())) }
    }

    fn function(&self, name: &'static str, threads: u32, shared_bytes: u32) -> Result<Function> {
        let mut functions = lock(&self.functions);
        if let Some(&function) = functions.get(&(name, threads, shared_bytes)) {
            return Ok(function);
        }
        let found = self.module.get_function(name).map_err(during(name))?;
        let each = found
            .max_active_blocks_per_multiprocessor(threads.into(), shared_bytes as usize)
            .map_err(during(name))?;
        let function =
            Function { raw: found.to_raw(), resident_blocks: each.max(1) * self.multiprocessors };
        functions.insert((name, threads, shared_bytes), function);
        Ok(function)
    }

    /// Runs an allocation. If memory is short, empties the pool and tries once more.
    fn allocating(&self, bytes: usize, mut allocate: impl FnMut() -> Result<()>) -> Result<()> {
        let is_short = |result: &Result<()>| matches!(result, Err(Error::Cuda { code, .. }) if *code == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32);
        if bytes > self.memory {
            return Err(Error::OutOfMemory { bytes });
        }
        let mut result = allocate();
        if is_short(&result) {
            // SAFETY: the pool is live, and only unused memory is released.
            unsafe {
                driver!(cuCtxSynchronize())?;
                driver!(cuMemPoolTrimTo(self.pool, 0))?;
            }
            result = allocate();
        }
        if is_short(&result) { Err(Error::OutOfMemory { bytes }) } else { result }
    }
}

fn location(ordinal: u32) -> sys::CUmemLocation {
    sys::CUmemLocation {
        type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        id: ordinal as i32,
    }
}

/// A pool of our own, so that the settings of the process's default pool stay as they are.
fn create_pool(ordinal: u32) -> Result<sys::CUmemoryPool> {
    let (mut pool, mut keeps) = (std::ptr::null_mut(), POOL_KEEPS);
    // SAFETY: zero is a valid value of every field, and the pointers outlive the calls.
    unsafe {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: location(ordinal),
            ..MaybeUninit::zeroed().assume_init()
        };
        driver!(cuMemPoolCreate(&mut pool, &properties))?;
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        driver!(cuMemPoolSetAttribute(pool, threshold, (&raw mut keeps).cast()))?;
    }
    Ok(pool)
}

fn checked(operation: &'static str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(failure(operation, code)) }
}

fn during(operation: &'static str) -> impl Fn(cust::error::CudaError) -> Error {
    move |error| failure(operation, error as u32)
}

fn failure(operation: &'static str, code: u32) -> Error {
    // cust's declaration takes an enum, which lacks the codes of newer drivers.
    unsafe extern "C" {
        fn cuGetErrorName(code: u32, name: *mut *const std::ffi::c_char) -> u32;
    }
    let mut name = std::ptr::null();
    // SAFETY: on success the driver points `name` at a static string.
    let name = unsafe {
        match cuGetErrorName(code, &mut name) {
            0 => CStr::from_ptr(name).to_string_lossy().into_owned(),
            _ => "no working NVIDIA driver".to_owned(),
        }
    };
    Error::Cuda { operation, name, code }
}

/// A destructor cannot return an error.
fn warn_on_drop(result: Result<()>) {
    if let Err(error) = result {
        tracing::warn!(%error, "a CUDA resource could not be released");
    }
}
