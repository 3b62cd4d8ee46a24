//! Devices by their names in torch, and the streams on them.

use std::collections::BTreeMap;
use std::sync::Once;

use parking_lot::Mutex;
use pyo3::prelude::*;
use warpstore::Stream;

use crate::array::Torch;
use crate::error::{Result, invalid};

/// The CPU, or the GPU with an ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Device {
    Cpu,
    Cuda(u32),
}

/// Each device's own stream, under `None`, and the streams of torch's that have been used.
type Streams = BTreeMap<(Device, Option<usize>), Stream>;
static STREAMS: Mutex<Streams> = Mutex::new(BTreeMap::new());

impl Device {
    /// The device that prints as `cpu`, `cuda` or `cuda:N`, so a `torch.device` will do. Without one,
    /// `cuda` if there is a GPU, and otherwise the CPU. `cuda` is torch's current GPU, or else the first.
    pub fn named(name: Option<&Bound<'_, PyAny>>) -> Result<Self> {
        let Some(name) = name else {
            let is_cuda = warpstore::Device::auto()?.is_cuda();
            return if is_cuda { Python::attach(Self::current_gpu) } else { Ok(Self::Cpu) };
        };
        let name = name.str()?;
        match name.to_str()? {
            "cpu" | "cpu:0" => Ok(Self::Cpu),
            "cuda" => Self::current_gpu(name.py()),
            other => (other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()))
                .map(Self::Cuda)
                .ok_or_else(|| invalid(format!("the device is {other}, not cpu, cuda or cuda:N"))),
        }
    }

    fn current_gpu(py: Python<'_>) -> Result<Self> {
        let Some(cuda) = Torch::cuda_in_use(py)? else { return Ok(Self::Cuda(0)) };
        Ok(Self::Cuda(cuda.call_method0("current_device")?.extract()?))
    }

    /// Runs `call` without the GIL. If the GPU is full, torch frees the memory that it keeps for
    /// reuse, and `call` runs once more.
    pub fn run<R: Send>(
        self,
        py: Python<'_>,
        mut call: impl FnMut() -> Result<R> + Send,
    ) -> Result<R> {
        let result = py.detach(&mut call);
        if self != Self::Cpu
            && result.as_ref().is_err_and(|error| error.is_lack_of_memory(py))
            && let Some(cuda) = Torch::cuda_in_use(py)?
        {
            cuda.call_method0("empty_cache")?;
            return py.detach(call);
        }
        result
    }

    /// For a call that cannot run twice: torch frees the memory that it keeps for reuse, unless the
    /// GPU has `bytes` to spare.
    pub fn make_room(self, py: Python<'_>, bytes: usize) -> Result<()> {
        if let Self::Cuda(ordinal) = self
            && let Some(cuda) = Torch::cuda_in_use(py)?
        {
            let (free, _total): (usize, usize) =
                cuda.call_method1("mem_get_info", (ordinal,))?.extract()?;
            if free < bytes {
                cuda.call_method0("empty_cache")?;
            }
        }
        Ok(())
    }

    /// The stream for calls that torch has no part in.
    pub fn stream(self) -> Result<Stream> {
        if let Some(stream) = STREAMS.lock().get(&(self, None)) {
            return Ok(stream.clone());
        }
        show_warnings();
        let device = match self {
            Self::Cpu => warpstore::Device::cpu(),
            Self::Cuda(ordinal) => warpstore::Device::cuda(ordinal)?,
        };
        let stream = device.stream()?;
        Ok(STREAMS.lock().entry((self, None)).or_insert(stream).clone())
    }

    /// The `CUstream` at `address`.
    ///
    /// # Safety
    /// It must be a stream of this GPU's primary context that is never destroyed, and must not be
    /// capturing while the result is used.
    pub unsafe fn borrow_stream(self, address: usize) -> Result<Stream> {
        let key = (self, Some(address));
        if let Some(stream) = STREAMS.lock().get(&key) {
            return Ok(stream.clone());
        }
        let raw = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: our caller vouches for the stream.
        let stream = unsafe { Stream::from_raw(self.stream()?.device(), raw) }?;
        Ok(STREAMS.lock().entry(key).or_insert(stream).clone())
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// Sends the library's warnings to standard error. Some come from threads and destructors that must
/// not wait for the GIL, so Python's `logging` is not used.
fn show_warnings() {
    static SHOWN: Once = Once::new();
    SHOWN.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().log_internal_errors(false);
        let level = tracing_subscriber::filter::LevelFilter::WARN;
        _ = format.with_max_level(level).with_writer(std::io::stderr).try_init();
    });
}
