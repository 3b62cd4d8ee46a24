//! Recording a step once and replaying it.

use std::sync::Arc;

use super::Table;
use super::batch::Spares;
use crate::device::Recording;
use crate::{Error, Result, Stream};

/// A table's state while a step is being recorded.
pub(super) struct Capture {
    pub stream: Stream,
    /// For each pool, the positions that ask for a row in one replay.
    pub offered: Vec<usize>,
}

/// A recorded step: on a GPU, a CUDA graph. See [`Table::capture`].
pub struct CapturedStep {
    recording: Recording,
    offered: Vec<usize>,
    /// Identifies the table.
    home: Arc<Spares>,
}

impl Table {
    /// Records, without running them, the calls that `step` makes with the table and the stream
    /// that it is given, and any other kernels that it queues on that stream.
    ///
    /// Pulls, lookups, pushes and assignments with device buffers can be recorded, and a pull
    /// must be pushed within the same step. A replay reads and writes the same buffers, which the
    /// recording keeps alive: refill them between replays.
    ///
    /// ```
    /// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
    /// use warpstore::{Buffer, Device};
    ///
    /// let stream = Device::auto()?.stream()?;
    /// let mut table = Table::new(&stream, TableConfig::plain([8], Optimizer::adam(), 0.01))?;
    /// let mut keys = Buffer::<u64>::zeroed(&stream, 2)?;
    /// let mut rows = Buffer::<f32>::zeroed(&stream, 2 * 8)?;
    /// let step = table.capture(&stream, |table, stream| {
    ///     let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
    ///     table.push(stream, pulled, &rows) // the gradient of half the squared norm
    /// })?;
    /// for batch in [[1, 2], [2, 3]] {
    ///     keys.copy_from(&stream, &batch)?;
    ///     table.replay(&stream, &step)?;
    /// }
    /// assert_eq!(table.len(&stream)?, 3);
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn capture(
        &mut self,
        stream: &Stream,
        step: impl FnOnce(&mut Table, &Stream) -> Result<()>,
    ) -> Result<CapturedStep> {
        self.enter_uncaptured(stream, "a capture")?;
        // Replays overwrite the workspaces that they recorded, so no other batch may get those.
        let home = std::mem::take(&mut self.spares);
        let own_spares = self.spares.clone();
        let recording = stream.capture(|stream| {
            self.capture = Some(Capture {
                stream: stream.clone(),
                offered: vec![0; self.storage.pools.len()],
            });
            step(self, stream)
        });
        if !Arc::ptr_eq(&self.spares, &own_spares) {
            return Err(Error::NotCapturable { operation: "replacing the table" });
        }
        self.spares = home.clone();
        let offered = self.capture.take().map_or_else(Vec::new, |capture| capture.offered);
        Ok(CapturedStep { recording: recording?, offered, home })
    }

    /// Queues a recorded step with one launch.
    ///
    /// A replay cannot grow the table as it runs, so this first makes room as if every key of the
    /// step were new, and fails if the memory limit does not allow that.
    pub fn replay(&mut self, stream: &Stream, step: &CapturedStep) -> Result<()> {
        let _span = tracing::debug_span!("replay").entered();
        self.enter_uncaptured(stream, "a replay")?;
        if !Arc::ptr_eq(&step.home, &self.spares) {
            return Err(Error::invalid("captured step", "it belongs to another table"));
        }
        self.admit_replay(stream, &step.offered)?;
        self.storage.write(stream)?;
        // SAFETY: there is room for every key, and the kernels find the index and the pools
        // through the header.
        unsafe { step.recording.replay(stream)? };
        for (pool, &positions) in self.storage.pools.iter_mut().zip(&step.offered) {
            pool.offered += positions as u64;
        }
        Ok(())
    }
}
