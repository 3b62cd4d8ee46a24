//! Finds the NVIDIA driver, and lets cust link against it without a CUDA toolkit.

use std::ffi::{c_int, c_uint};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// An installed driver that sees a GPU.
pub struct Driver {
    library: PathBuf,
}

impl Driver {
    /// Looks for a driver, and says whether the GPU or the CPU will be used.
    pub fn find_and_announce() -> Option<Self> {
        let found = Self::find();
        match &found {
            Ok(driver) => eprintln!("Using the GPU (driver: {}).", driver.library.display()),
            Err(reason) => eprintln!("Using the CPU: {reason}."),
        }
        found.ok()
    }

    /// Loads the driver as the product would, and asks it for a GPU.
    pub fn find() -> Result<Self> {
        // SAFETY: the driver's initialisers ask nothing of the process that loads it.
        let library = unsafe { libloading::Library::new("libcuda.so.1") }
            .context("no NVIDIA driver is installed")?;
        // SAFETY: this is `cuInit`'s signature in the driver API, 0 is its only valid argument,
        // and `library` outlives the call.
        let status = unsafe { library.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit")?(0) };
        let maps = fs::read_to_string("/proc/self/maps");
        // The driver has started threads, which must not lose their code.
        std::mem::forget(library);
        anyhow::ensure!(status == 0, "the NVIDIA driver has no usable GPU (CUDA error {status})");
        let maps = maps.context("the NVIDIA driver could not be located")?;
        let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let path = paths.find(|path| path.contains("/libcuda.so"));
        Ok(Self { library: path.context("the NVIDIA driver could not be located")?.into() })
    }

    /// A value for `CUDA_LIBRARY_PATH`: a folder whose `lib64/libcuda.so` links to the driver.
    pub fn link_folder(&self) -> Result<PathBuf> {
        let folder = crate::cargo::target_dir().join("cuda-driver");
        let link = folder.join("lib64/libcuda.so");
        if fs::read_link(&link).ok().as_ref() != Some(&self.library) {
            crate::fresh_folder(&folder.join("lib64"))?;
            crate::link(&self.library, &link)?;
        }
        Ok(folder)
    }
}
