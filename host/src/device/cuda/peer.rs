//! Direct access from one GPU to the memory of another.

use cust::sys;

use super::driver::checked;
use super::{Gpu, is_present};
use crate::Result;

/// The number of GPUs, which is 0 without a driver.
pub fn count() -> Result<u32> {
    let mut count = 0;
    if is_present() {
        // SAFETY: the pointer outlives the call.
        unsafe { driver!(cuDeviceGetCount(&mut count))? };
    }
    Ok(count as u32)
}

/// Whether the driver lets GPU `from` reach the memory of another GPU `to`. Opens neither.
pub fn can_reach(from: u32, to: u32) -> Result<bool> {
    let (mut device, mut peer, mut can) = (0, 0, 0);
    // SAFETY: the pointers outlive the calls.
    unsafe {
        driver!(cuDeviceGet(&mut device, from as i32))?;
        driver!(cuDeviceGet(&mut peer, to as i32))?;
        driver!(cuDeviceCanAccessPeer(&mut can, device, peer))?;
    }
    Ok(can != 0)
}

impl Gpu {
    /// Lets this GPU reach the buffers of `peer`, if the driver can. A table's rows stay private.
    pub fn reach(&self, peer: &Gpu) -> Result<bool> {
        const ENABLED: u32 = sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32;
        const TOO_MANY: u32 = sys::CUresult::CUDA_ERROR_TOO_MANY_PEERS as u32;
        if !can_reach(self.ordinal, peer.ordinal)? {
            return Ok(false);
        }
        let _context = self.enter()?;
        let access = sys::CUmemAccessDesc {
            location: self.pool.location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: both contexts and the pool live until the process ends.
        unsafe {
            match driver_code!(cuCtxEnablePeerAccess(peer.context, 0)) {
                TOO_MANY => return Ok(false),
                ENABLED => {}
                code => checked("cuCtxEnablePeerAccess", code)?,
            }
            // Memory from a pool does not follow the context's setting.
            driver!(cuMemPoolSetAccess(peer.pool.raw, &access, 1))?;
        }
        Ok(true)
    }
}
