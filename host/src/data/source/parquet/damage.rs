//! Turns whatever a damaged file causes in the `parquet` crate into an error.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::{fmt, io, thread};

use parquet::errors::{ParquetError, Result};

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(::parquet::errors::ParquetError::General(format!($($message)+)));
        }
    };
}
pub(super) use ensure;

thread_local! {
    static CONTAINING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `read`, and names `subject` if it fails or panics.
pub fn contain<T>(subject: fmt::Arguments, read: impl FnOnce() -> Result<T>) -> io::Result<T> {
    silence_contained_panics();
    let outer = CONTAINING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(read));
    CONTAINING.set(outer);
    let mut kind = io::ErrorKind::InvalidData;
    let reason = match result {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ParquetError::General(reason))) => reason,
        Ok(Err(ParquetError::External(error))) => {
            let system = error.downcast_ref::<io::Error>().filter(|it| it.raw_os_error().is_some());
            kind = system.map_or(kind, io::Error::kind);
            error.to_string()
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".into(),
    };
    Err(io::Error::new(kind, format!("cannot read {subject}: {reason}")))
}

/// The hook runs before a panic is caught, and would print what looks like a crash. All other
/// panics still reach it.
fn silence_contained_panics() {
    static HOOK: Once = Once::new();
    if cfg!(panic = "unwind") && !thread::panicking() {
        HOOK.call_once(|| {
            let hook = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                if !CONTAINING.get() {
                    hook(panic);
                }
            }));
        });
    }
}
