//! Launches that the GPU sets up while the kernel before them ends.
//!
//! CUDA calls this programmatic dependent launch. It saves about a microsecond for each kernel. Ours
//! wait for all earlier work before they touch memory, so the order of a stream stays the same.

use std::ffi::c_void;
use std::ptr::null_mut;

use cust::sys;

use crate::device::requirements::Offer;

/// The first driver that can capture such launches.
const OLDEST_DRIVER: i32 = 12_030;
/// How `cargo xtask build-ptx` starts a module, and what `griddepcontrol` needs instead.
const HEADERS: (&str, &str) = (".version 6.3\n.target sm_75\n", ".version 7.8\n.target sm_90\n");

/// `CUlaunchAttribute`, which cust lacks.
#[repr(C)]
struct Attribute {
    id: u32,
    padding: u32,
    value: [u64; 8],
}

/// `CUlaunchConfig`, likewise.
#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: sys::CUstream,
    attributes: *const Attribute,
    attribute_count: u32,
}

type LaunchKernelEx =
    unsafe extern "C" fn(*const Config, sys::CUfunction, *mut *mut c_void, *mut *mut c_void) -> u32;

/// The driver's function for such launches.
#[derive(Clone, Copy)]
pub struct EarlyLaunch(LaunchKernelEx);

impl EarlyLaunch {
    /// `None` if the GPU or its driver is too old.
    pub fn find(offer: &Offer) -> Option<Self> {
        if offer.driver < OLDEST_DRIVER || offer.capability < (9, 0) {
            return None;
        }
        let (name, mut address) = (c"cuLaunchKernelEx".as_ptr(), null_mut());
        // SAFETY: the pointers outlive the call, which gives null or a function of this signature.
        unsafe {
            driver!(cuGetProcAddress(name, &mut address, OLDEST_DRIVER, 0)).ok()?;
            std::mem::transmute::<*mut c_void, Option<LaunchKernelEx>>(address).map(Self)
        }
    }

    /// Queues a kernel, and gives the driver's code.
    ///
    /// # Safety
    /// As for `cuLaunchKernel`, and the function must come from [`waiting_first`].
    pub unsafe fn launch(
        self,
        function: sys::CUfunction,
        [blocks, threads, shared_bytes]: [u32; 3],
        stream: sys::CUstream,
        arguments: *mut *mut c_void,
    ) -> u32 {
        const PROGRAMMATIC_STREAM_SERIALIZATION: Attribute =
            Attribute { id: 6, padding: 0, value: [1, 0, 0, 0, 0, 0, 0, 0] };
        let config = Config {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared_bytes,
            stream,
            attributes: &PROGRAMMATIC_STREAM_SERIALIZATION,
            attribute_count: 1,
        };
        // SAFETY: our caller vouches for the launch, and the pointers outlive the call.
        unsafe { self.0(&config, function, arguments, null_mut()) }
    }
}

/// The same module, whose entry points start by waiting for earlier work. `None` if it does not look as
/// `cargo xtask build-ptx` makes them.
pub fn waiting_first(ptx: &str) -> Option<String> {
    let (before, after) = ptx.split_once(HEADERS.0)?;
    let mut parts = after.split(".entry ");
    let mut changed = [before, HEADERS.1, parts.next()?].concat();
    for entry in parts {
        let (head, body) = entry.split_once('{')?;
        changed.extend([".entry ", head, "{\n\tgriddepcontrol.wait;", body]);
    }
    Some(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_waits_first() {
        use warpstore_kernels::Entry;
        let ptx = <warpstore_kernels::embedding::index::Rehash>::MODULE.ptx;
        let changed = waiting_first(ptx).unwrap();
        assert!(changed.contains(HEADERS.1) && ptx.matches(".entry ").count() > 1);
        assert_eq!(
            changed.matches("\n{\n\tgriddepcontrol.wait;\n").count(),
            ptx.matches(".entry ").count()
        );
    }

    #[test]
    fn other_ptx_is_left_alone() {
        assert_eq!(waiting_first(".version 8.0\n.target sm_80\n.entry k() { ret; }"), None);
    }
}
