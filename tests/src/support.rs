//! What the tests share: the devices, seeded random numbers and the golden cases.

use std::path::PathBuf;

use serde::de::DeserializeOwned;
use warpstore::{Error, Fault, FaultKind, Stream};
use warpstore_kernels::hash::splitmix64;

/// Turns each `fn NAME(stream: &Stream)` into the tests `NAME::cpu`, `NAME::lockstep` and
/// `NAME::cuda`. The last is ignored without the `cuda` feature.
macro_rules! on_each_device {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            on_device!($name, cpu, warpstore::Device::cpu());
            on_device!($name, lockstep, warpstore::Device::lockstep());
            on_device!($name, cuda);
        }
    )+};
}

/// As `on_each_device!`, for inputs that are too large for the lock-step device.
macro_rules! on_cpu_and_gpu {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            on_device!($name, cpu, warpstore::Device::cpu());
            on_device!($name, cuda);
        }
    )+};
}

/// As `on_each_device!`, for what only a GPU can show.
macro_rules! on_gpu {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            on_device!($name, cuda);
        }
    )+};
}

macro_rules! on_device {
    ($name:ident, cuda) => {
        #[test]
        #[cfg_attr(not(feature = "cuda"), ignore = "needs a GPU")]
        fn cuda() {
            super::$name(&warpstore::Device::cuda(0).unwrap().stream().unwrap());
        }
    };
    ($name:ident, $test:ident, $device:expr) => {
        #[test]
        fn $test() {
            super::$name(&$device.stream().unwrap());
        }
    };
}

/// Seeded random numbers.
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(splitmix64(seed))
    }

    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(1);
        splitmix64(self.0)
    }

    /// A number in `0..n`.
    pub fn below(&mut self, n: usize) -> usize {
        (self.next() % n as u64) as usize
    }

    /// `len` numbers in `-1.0..1.0`.
    pub fn floats(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| (self.next() >> 40) as f32 / (1 << 23) as f32 - 1.0).collect()
    }
}

/// The cases of a golden file, from the folder in `WARPSTORE_GOLDEN` or else `tests/golden`.
pub fn golden<Case: DeserializeOwned>(name: &str) -> Vec<Case> {
    #[derive(serde::Deserialize)]
    struct File<Case> {
        cases: Vec<Case>,
    }
    let own = || PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/golden"));
    let path = std::env::var_os("WARPSTORE_GOLDEN")
        .map_or_else(own, PathBuf::from)
        .join(format!("{name}.json"));
    let text = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let file: File<Case> = serde_json::from_slice(&text).unwrap();
    assert!(!file.cases.is_empty(), "{} has no cases", path.display());
    file.cases
}

/// Asserts that `result` reports exactly this fault.
#[track_caller]
pub fn assert_fault<T>(result: warpstore::Result<T>, kind: FaultKind, count: u64, position: u64) {
    match result.map(drop) {
        Err(Error::Faults(faults)) => assert_eq!(faults, [Fault { kind, count, position }]),
        other => panic!("expected a fault, got {other:?}"),
    }
}

/// Keeps a GPU stream busy for some milliseconds, so that what is queued next runs late, as it
/// always does on the lock-step device.
pub fn delay(stream: &Stream) {
    if stream.device().is_cuda() {
        let from = warpstore::Buffer::<u8>::zeroed(stream, 256 << 20).unwrap();
        let mut to = warpstore::Buffer::zeroed(stream, from.len()).unwrap();
        (0..100).for_each(|_| to.copy_from(stream, &from).unwrap());
    }
}
