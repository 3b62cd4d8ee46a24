//! The CUDA driver's functions, each of which forwards to `libcuda.so.1` if the machine has it.
//!
//! So the extension loads without a driver. A function that the host crate starts to call must be
//! added here, or the import fails with its name.

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};
use std::sync::LazyLock;

use cust::sys::{self, *};
use libloading::Library;

/// What the toolkit's stub of the driver answers, and warpstore takes to mean that there is no GPU.
const NO_DRIVER: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;
const NO_FUNCTION: u32 = CUresult::CUDA_ERROR_NOT_FOUND as u32;

// SAFETY: the driver is made to be loaded into any program.
static DRIVER: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.ok());

/// The driver's function, or the code to answer in its place.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn find<F: Copy>(name: &str) -> Result<F, u32> {
    let driver = DRIVER.as_ref().ok_or(NO_DRIVER)?;
    // SAFETY: our caller has named the type, and the library is never unloaded.
    unsafe { driver.get::<F>(name.as_bytes()) }.map(|found| *found).map_err(|_| NO_FUNCTION)
}

macro_rules! forward {
    ($name:ident($($argument:ident: $type:ty),*)) => {
        // Other libraries, such as torch, must reach the real driver and not these.
        #[cfg(target_os = "linux")]
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            static FOUND: LazyLock<Result<Function, u32>> = LazyLock::new(|| {
                // SAFETY: this is the function's signature in `cuda.h`.
                unsafe { find(stringify!($name)) }
            });
            match *FOUND {
                // SAFETY: our caller meets the function's requirements.
                Ok(function) => unsafe { function($($argument),*) },
                Err(code) => code,
            }
        }
    };
}

/// Forwards functions, and checks their arguments against cust's declarations.
macro_rules! forward_declared {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {$(
        const _: unsafe extern "C" fn($($type),*) -> CUresult = sys::$name;
        forward!($name($($argument: $type),*));
    )+};
}

// cust declares the code as an enum that lacks the codes of newer drivers.
forward!(cuGetErrorName(code: u32, name: *mut *const c_char));

forward_declared! {
    cuCtxEnablePeerAccess(peer_context: CUcontext, flags: c_uint);
    cuCtxGetCurrent(pctx: *mut CUcontext);
    cuCtxPopCurrent_v2(pctx: *mut CUcontext);
    cuCtxPushCurrent_v2(ctx: CUcontext);
    cuDeviceCanAccessPeer(can_access_peer: *mut c_int, dev: CUdevice, peer_dev: CUdevice);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(pi: *mut c_int, attrib: CUdevice_attribute, dev: CUdevice);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, dev: CUdevice);
    cuDevicePrimaryCtxRetain(pctx: *mut CUcontext, dev: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, dev: CUdevice);
    cuDriverGetVersion(driver_version: *mut c_int);
    cuEventCreate(ph_event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventQuery(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuGetProcAddress(
        symbol: *const c_char, pfn: *mut *mut c_void, cuda_version: c_int, flags: cuuint64_t
    );
    cuGraphDestroy(graph: CUgraph);
    cuGraphExecDestroy(graph_exec: CUgraphExec);
    cuGraphInstantiateWithFlags(
        ph_graph_exec: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong
    );
    cuGraphLaunch(graph_exec: CUgraphExec, stream: CUstream);
    cuInit(flags: c_uint);
    cuLaunchKernel(
        f: CUfunction, grid_dim_x: c_uint, grid_dim_y: c_uint, grid_dim_z: c_uint,
        block_dim_x: c_uint, block_dim_y: c_uint, block_dim_z: c_uint, shared_mem_bytes: c_uint,
        stream: CUstream, kernel_params: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuMemAddressFree(ptr: CUdeviceptr, size: usize);
    cuMemAddressReserve(
        ptr: *mut CUdeviceptr, size: usize, alignment: usize, addr: CUdeviceptr, flags: c_ulonglong
    );
    cuMemAllocFromPoolAsync(
        dptr: *mut CUdeviceptr, bytesize: usize, pool: CUmemoryPool, stream: CUstream
    );
    cuMemCreate(
        handle: *mut CUmemGenericAllocationHandle, size: usize, prop: *const CUmemAllocationProp,
        flags: c_ulonglong
    );
    cuMemFreeAsync(dptr: CUdeviceptr, stream: CUstream);
    cuMemFreeHost(p: *mut c_void);
    cuMemGetAllocationGranularity(
        granularity: *mut usize, prop: *const CUmemAllocationProp,
        option: CUmemAllocationGranularity_flags
    );
    cuMemHostAlloc(pp: *mut *mut c_void, bytesize: usize, flags: c_uint);
    cuMemMap(
        ptr: CUdeviceptr, size: usize, offset: usize, handle: CUmemGenericAllocationHandle,
        flags: c_ulonglong
    );
    cuMemPoolCreate(pool: *mut CUmemoryPool, pool_props: *const CUmemPoolProps);
    cuMemPoolSetAccess(pool: CUmemoryPool, map: *const CUmemAccessDesc, count: usize);
    cuMemPoolSetAttribute(pool: CUmemoryPool, attr: CUmemPool_attribute, value: *mut c_void);
    cuMemPoolTrimTo(pool: CUmemoryPool, min_bytes_to_keep: usize);
    cuMemRelease(handle: CUmemGenericAllocationHandle);
    cuMemSetAccess(ptr: CUdeviceptr, size: usize, desc: *const CUmemAccessDesc, count: usize);
    cuMemUnmap(ptr: CUdeviceptr, size: usize);
    cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, byte_count: usize, stream: CUstream);
    cuMemsetD8Async(dst_device: CUdeviceptr, uc: c_uchar, n: usize, stream: CUstream);
    cuModuleGetFunction(hfunc: *mut CUfunction, hmod: CUmodule, name: *const c_char);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(
        num_blocks: *mut c_int, func: CUfunction, block_size: c_int, dynamic_smem_size: usize
    );
    cuPointerGetAttributes(
        num_attributes: c_uint, attributes: *mut CUpointer_attribute, data: *mut *mut c_void,
        ptr: CUdeviceptr
    );
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
    cuStreamCreateWithPriority(ph_stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamEndCapture(stream: CUstream, ph_graph: *mut CUgraph);
    cuStreamIsCapturing(stream: CUstream, capture_status: *mut CUstreamCaptureStatus);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
}
