//! The library's errors.

use std::fmt;

pub use warpstore_kernels::fault::FaultKind;

/// The result of a warpstore call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// A call that returns an error has changed nothing, also when memory has run out. The exception is
/// a device or a rank that fails, after which its tables are of no more use.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A GPU was asked of a build without the `cuda` feature.
    #[error(
        "this build has no GPU support: rebuild with `--features cuda`, which needs the NVIDIA driver"
    )]
    CudaNotBuilt,

    /// The NVIDIA driver refused a call. The cause may be an earlier launch.
    #[error("CUDA failed in {operation}: {name} ({code})")]
    Cuda {
        /// The driver call or kernel.
        operation: &'static str,
        /// The driver's name for the error.
        name: String,
        /// The driver's code.
        code: u32,
    },

    /// A GPU or its driver lacks something that warpstore needs.
    #[error("{device} cannot be used: it lacks {missing}")]
    Unsupported {
        /// The GPU's name.
        device: String,
        /// All that it lacks.
        missing: String,
    },

    /// The device has no memory left.
    #[error("the device is out of memory: {bytes} more bytes were needed")]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },

    /// Room was asked for beyond the configured memory limit.
    #[error("{needed} bytes are needed, but the memory limit is {limit}")]
    MemoryLimit {
        /// The bytes that the request would bring the total to.
        needed: usize,
        /// The limit.
        limit: usize,
    },

    /// A buffer or stream belongs to another device.
    #[error("a buffer or stream of {found} was used on {expected}")]
    WrongDevice {
        /// The device of the call.
        expected: String,
        /// The device of the argument.
        found: String,
    },

    /// An argument has the wrong number of elements.
    #[error("{what} has length {found}, but {expected} is required")]
    Length {
        /// The argument.
        what: &'static str,
        /// The length that the other arguments imply.
        expected: usize,
        /// Its length.
        found: usize,
    },

    /// A size is past a documented limit.
    #[error("{what} is {found}, but the limit is {limit}")]
    TooLarge {
        /// The size.
        what: &'static str,
        /// The largest allowed value.
        limit: usize,
        /// Its value.
        found: usize,
    },

    /// A setting or argument has a value that makes no sense.
    #[error("invalid {what}: {reason}")]
    Invalid {
        /// The setting or argument.
        what: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// The operation cannot be part of a captured step.
    #[error("{operation} cannot be captured")]
    NotCapturable {
        /// The operation.
        operation: &'static str,
    },

    /// A replay and another call use one buffer at once, and waiting for a turn did not help. Only
    /// a rayon thread gives up, since it may be waiting for itself.
    #[error("a buffer of a captured step is in use by another task of this rayon pool")]
    BufferInUse,

    /// A checkpoint could not be read or written.
    #[error("{}: {problem}", path.display())]
    Checkpoint {
        /// The file or folder at fault.
        path: std::path::PathBuf,
        /// What is wrong with it.
        problem: Problem,
    },

    /// Several processes were asked of a build without the cargo feature for them.
    #[error("this build cannot join other ranks: rebuild with `--features {feature}`")]
    FeatureNotBuilt {
        /// `mpi` or `nccl`.
        feature: &'static str,
    },

    /// The library that connects the ranks is missing, or has failed.
    #[error("{library} failed: {reason}")]
    Transport {
        /// `MPI` or `NCCL`.
        library: &'static str,
        /// The cause.
        reason: String,
    },

    /// Another rank has failed, has left, or disagrees with this one.
    #[error("rank {rank} cannot take part: {reason}")]
    Rank {
        /// That rank.
        rank: usize,
        /// Its own error, or the disagreement.
        reason: String,
    },

    /// Another rank did not answer in time. The cluster cannot be used again.
    #[error("another rank did not answer within {waited:?}: it has died, or is stuck")]
    Timeout {
        /// The cluster's timeout.
        waited: std::time::Duration,
    },

    /// The device skipped elements of this call or of earlier ones, and did the rest of their work.
    /// Only calls that change nothing return it.
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("; "))]
    Faults(Vec<Fault>),
}

/// What is wrong with a checkpoint's file or folder.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message documents it and its fields")]
pub enum Problem {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("the file is missing")]
    Missing,
    #[error("the file has {found} bytes, but {expected} were saved")]
    Size { expected: u64, found: u64 },
    #[error("the file is damaged: its checksum differs from the saved one")]
    Checksum,
    #[error("the file is damaged, or is not warpstore's: {0}")]
    Malformed(String),
    #[error("it has format version {found}, and this warpstore reads up to {newest}; upgrade it")]
    Version { found: u64, newest: u64 },
    #[error("another writer is saving to this folder")]
    Locked,
    #[error(
        "its file system has no file locks, which saving needs; save elsewhere, or mount it with locks ({0})"
    )]
    NoLocks(std::io::Error),
    #[error("{0}")]
    Unsuitable(String),
}

impl Problem {
    pub(crate) fn at(self, path: &std::path::Path) -> Error {
        Error::Checkpoint { path: path.to_owned(), problem: self }
    }
}

/// The elements that the device skipped for one reason since the last report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The reason.
    pub kind: FaultKind,
    /// How many were skipped.
    pub count: u64,
    /// The lowest position that one of them had in its call.
    pub position: u64,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} skipped, the first at position {})", self.kind, self.count, self.position)
    }
}

impl Error {
    /// The faults as an error, if there are any.
    pub(crate) fn unless_empty(faults: Vec<Fault>) -> Result<()> {
        if faults.is_empty() { Ok(()) } else { Err(Self::Faults(faults)) }
    }

    pub(crate) fn invalid(what: &'static str, reason: impl Into<String>) -> Self {
        Self::Invalid { what, reason: reason.into() }
    }
}

pub(crate) fn ensure_len(what: &'static str, found: usize, expected: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::Length { what, expected, found }) }
}

pub(crate) fn ensure_at_most(what: &'static str, found: usize, limit: usize) -> Result<()> {
    if found <= limit { Ok(()) } else { Err(Error::TooLarge { what, limit, found }) }
}

pub(crate) fn ensure_non_negative(what: &'static str, value: f32) -> Result<()> {
    ensure_number(what, value, value >= 0.0, "zero or more")
}

/// Fails unless `value` is finite and `holds`, which `rule` puts in words.
pub(crate) fn ensure_number(what: &'static str, value: f32, holds: bool, rule: &str) -> Result<()> {
    if value.is_finite() && holds {
        Ok(())
    } else {
        Err(Error::invalid(what, format!("{value} is not a finite number of {rule}")))
    }
}

pub(crate) fn ensure_positive(what: &'static str, value: f32) -> Result<()> {
    ensure_number(what, value, value > 0.0, "more than zero")
}

pub(crate) fn ensure_decay_rate(what: &'static str, value: f32) -> Result<()> {
    ensure_number(what, value, (0.0..1.0).contains(&value), "zero or more and below one")
}
