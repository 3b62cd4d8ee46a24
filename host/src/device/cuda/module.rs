//! Loads PTX modules, warpstore's or a user's, when their kernels are first launched.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Mutex, RwLock};

use cust::sys;
use foldhash::HashMap;
use warpstore_kernels::Module;

use super::driver::checked;
use super::early::{EarlyLaunch, waiting_first};
use crate::device::lock;
use crate::{Error, Result};

/// The loaded modules of one GPU. They stay until the process ends.
pub struct Modules {
    multiprocessors: u32,
    early: Option<EarlyLaunch>,
    /// By the address of their text. It is locked while one compiles, which can take a second.
    loaded: Mutex<HashMap<usize, Loaded>>,
    functions: RwLock<HashMap<(usize, &'static str, BlockSize), Function>>,
}

/// A module, and the way to launch its kernels early if they allow it.
type Loaded = (sys::CUmodule, Option<EarlyLaunch>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BlockSize {
    pub threads: u32,
    pub shared_bytes: u32,
}

#[derive(Clone, Copy)]
pub struct Function {
    pub raw: sys::CUfunction,
    /// How many of its blocks the whole GPU runs at once.
    pub resident_blocks: u32,
    pub early: Option<EarlyLaunch>,
}

impl Modules {
    pub fn new(multiprocessors: u32, early: Option<EarlyLaunch>) -> Self {
        Self { multiprocessors, early, loaded: Mutex::default(), functions: RwLock::default() }
    }

    /// An entry point. The GPU's context must be current.
    pub fn function(
        &self,
        module: &'static Module,
        name: &'static str,
        block: BlockSize,
    ) -> Result<Function> {
        let key = (module.ptx.as_ptr().addr(), name, block);
        if let Some(function) = self.functions.read().ok().and_then(|all| all.get(&key).copied()) {
            return Ok(function);
        }
        let ((module, early), symbol, mut raw, mut each) =
            (self.load(module)?, text(name)?, null_mut(), 0);
        let (threads, shared) = (block.threads as i32, block.shared_bytes as usize);
        // SAFETY: the module is loaded for good, and the pointers outlive the calls.
        unsafe {
            checked(name, driver_code!(cuModuleGetFunction(&mut raw, module, symbol.as_ptr())))?;
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut each, raw, threads, shared))?;
        }
        let function =
            Function { raw, resident_blocks: each.max(1) as u32 * self.multiprocessors, early };
        if let Ok(mut functions) = self.functions.write() {
            functions.insert(key, function);
        }
        Ok(function)
    }

    fn load(&self, module: &'static Module) -> Result<Loaded> {
        let (mut loaded, key) = (lock(&self.loaded), module.ptx.as_ptr().addr());
        if let Some(&found) = loaded.get(&key) {
            return Ok(found);
        }
        let _span = tracing::info_span!("load_module", name = module.name).entered();
        let waiting = self.early.and_then(|_| waiting_first(module.ptx));
        let (ptx, mut raw) = (text(waiting.as_deref().unwrap_or(module.ptx))?, null_mut());
        // SAFETY: the text ends in a zero, and the pointers outlive the call.
        unsafe { driver!(cuModuleLoadData(&mut raw, ptx.as_ptr().cast()))? };
        Ok(*loaded.entry(key).or_insert((raw, waiting.and(self.early))))
    }
}

fn text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("PTX", "it contains a zero byte"))
}
