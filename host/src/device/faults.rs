//! The host's side of the faults that kernels record.

use std::sync::Mutex;

use warpstore_kernels::fault::{FaultKind, Faults, Record};

use super::{Buffer, Stream, lock};
use crate::{Error, Fault, Result};

/// The faults recorded since they were last reported.
pub(crate) struct FaultLog(Mutex<Buffer<Record>>);

impl FaultLog {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self(Mutex::new(Buffer::zeroed(stream, FaultKind::ALL.len())?)))
    }

    /// Where kernels on `stream` record faults.
    pub fn sink(&self, stream: &Stream) -> Result<Faults> {
        Ok(Faults(lock(&self.0).read(stream)?))
    }

    /// Waits for every kernel that may record a fault, then reports and forgets the faults.
    pub fn check(&self, stream: &Stream) -> Result<()> {
        let mut records = lock(&self.0);
        let on_device = records.write(stream)?;
        let faults: Vec<Fault> = (FaultKind::ALL.iter().zip(records.to_vec(stream)?))
            .filter(|(_, record)| record.count > 0)
            .map(|(&kind, record)| Fault {
                kind,
                count: record.count,
                position: !record.inverted_position,
            })
            .collect();
        if faults.is_empty() {
            return Ok(());
        }
        // SAFETY: the buffer has a record for each kind.
        unsafe { stream.fill(on_device, FaultKind::ALL.len(), 0)? };
        Err(Error::Faults(faults))
    }
}
