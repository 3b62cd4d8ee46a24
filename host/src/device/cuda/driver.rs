//! Calls into the driver.
//!
//! cust declares their results as an enum that lacks the codes of newer drivers. Receiving such a
//! code in it would be undefined behaviour, so every call here receives a plain integer instead.

use std::ffi::{CStr, c_char};

use cust::sys::CUresult;

use crate::{Error, Result};

/// Calls the driver, and gives its code.
macro_rules! driver_code {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let declared: unsafe extern "C" fn($(driver_code!(@any $argument)),*) -> _ =
            cust::sys::$function;
        $crate::device::cuda::driver::Declared::returning_code(declared)($($argument),*)
    }};
}

/// Calls the driver, and names the call in the error.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::device::cuda::driver::checked(
            stringify!($function),
            driver_code!($function($($argument),*)),
        )
    };
}

/// A driver function as cust declares it.
pub trait Declared {
    type ReturningCode;
    fn returning_code(self) -> Self::ReturningCode;
}

macro_rules! declared {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Declared for unsafe extern "C" fn($first, $($rest),*) -> CUresult {
            type ReturningCode = unsafe extern "C" fn($first, $($rest),*) -> u32;

            fn returning_code(self) -> Self::ReturningCode {
                const { assert!(size_of::<CUresult>() == size_of::<u32>()) };
                // SAFETY: the function is written in C, where its result is a 32-bit integer.
                unsafe { std::mem::transmute::<Self, Self::ReturningCode>(self) }
            }
        }
        declared!($($rest)*);
    };
}
declared!(A B C D E F G H I J K);

pub fn checked(operation: &'static str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Cuda { operation, name: name_of(code), code }) }
}

/// The answer to a query for progress.
pub fn is_ready(operation: &'static str, code: u32) -> Result<bool> {
    const NOT_READY: u32 = CUresult::CUDA_ERROR_NOT_READY as u32;
    if code == NOT_READY { Ok(false) } else { checked(operation, code).map(|()| true) }
}

fn name_of(code: u32) -> String {
    // cust's declaration takes the enum too.
    unsafe extern "C" {
        fn cuGetErrorName(code: u32, name: *mut *const c_char) -> u32;
    }
    let mut name = std::ptr::null();
    // SAFETY: on success the driver points `name` at a static string.
    unsafe {
        match cuGetErrorName(code, &mut name) {
            0 => CStr::from_ptr(name).to_string_lossy().into_owned(),
            _ => "no working NVIDIA driver".to_owned(),
        }
    }
}

/// A destructor cannot return an error.
pub fn warn_on_drop(release: impl FnOnce() -> Result<()>) {
    if let Err(error) = release() {
        tracing::warn!(%error, "a CUDA resource could not be released");
    }
}
