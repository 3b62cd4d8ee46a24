//! Loads a C library, and keeps its calls from waiting for ever.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::{Error, Result};

/// A library that stays loaded until the process ends.
pub struct Loaded {
    name: &'static str,
    library: &'static Library,
}

impl Loaded {
    /// Loads the file that `WARPSTORE_<name>_LIBRARY` names, or else `file`.
    pub fn open(name: &'static str, file: &str) -> Result<Self> {
        let variable = format!("WARPSTORE_{name}_LIBRARY");
        let file = env::var_os(&variable).unwrap_or_else(|| file.into());
        // SAFETY: MPI and NCCL are made to be loaded into any program. Open MPI's plug-ins need
        // its symbols to be global.
        match unsafe { Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL) } {
            Ok(library) => Ok(Self { name, library: Box::leak(Box::new(library)) }),
            Err(error) => Err(Error::Transport {
                library: name,
                reason: format!("it cannot be loaded ({error}); install it, or set {variable}"),
            }),
        }
    }

    /// # Safety
    /// `T` must be the function's type, or a pointer for a variable.
    pub unsafe fn get<T: Copy>(&self, symbol: &str) -> Result<T> {
        // SAFETY: the caller has named the symbol's type, and the library is never unloaded.
        let found = unsafe { self.library.get::<T>(symbol.as_bytes()) };
        found.map(|found| *found).map_err(|error| Error::Transport {
            library: self.name,
            reason: format!("this version is not supported ({error})"),
        })
    }
}

/// Calls `is_done` until it is, for at most `timeout`.
pub fn poll(timeout: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !is_done()? {
        match started.elapsed() {
            waited if waited > timeout => return Err(Error::Timeout { waited: timeout }),
            waited if waited > Duration::from_millis(20) => {
                thread::sleep(Duration::from_micros(200))
            }
            _ => thread::yield_now(),
        }
    }
    Ok(())
}

/// Runs a call that may block on a thread of its own, which is left behind after `timeout`.
#[cfg_attr(not(feature = "nccl"), expect(dead_code))]
pub fn within<R: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> Result<R> + Send + 'static,
) -> Result<R> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(call()).is_ok());
    receiver.recv_timeout(timeout).unwrap_or(Err(Error::Timeout { waited: timeout }))
}
