//! Predicting with a table that others use too.

use super::step::{Prediction, Step, ensure_suits};
use crate::data::Batch;
use crate::embedding::AsTable;
use crate::{Result, Stream};

/// Predicts as a [`FactorizationMachine`](super::FactorizationMachine) does, but only borrows the
/// table. So each thread of a server can have its own, and all share a table that follows a folder.
pub struct Predictor(Step);

impl Predictor {
    /// All its work is queued on `stream`.
    pub fn new(stream: &Stream) -> Result<Self> {
        Step::new(stream).map(Self)
    }

    /// Scores `batch` with one lookup, and so with one version of a serving table. Does not wait
    /// for the device.
    pub fn predict(&mut self, table: &impl AsTable, batch: &Batch) -> Result<Prediction<'_>> {
        let mut table = table.as_table();
        ensure_suits(table.config())?;
        self.0.predict(&mut table, batch)
    }
}
