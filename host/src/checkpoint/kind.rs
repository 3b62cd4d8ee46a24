//! The kinds of save.

use warpstore_kernels::embedding::sweep::Thresholds;

use crate::Result;
use crate::embedding::{RowSink, Serving, TableConfig};

/// What a save writes, and what it then does to the table. A save that fails does nothing to it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Save {
    /// Everything, in place of the folder's checkpoint.
    #[default]
    Full,
    /// The rows and erased keys by which the table differs from the folder's checkpoint, on top
    /// of it. A full save if the folder has none with such rows, or if many large increments
    /// have come to take more room than the full save under them.
    Increment,
    /// A full save, and then [`Table::end_day`](crate::embedding::Table::end_day).
    EndOfDay,
    /// The rows that are worth serving, in place of the folder's base and deltas.
    ///
    /// Of a `ctr` table, those that meet the thresholds. Their delta scores become zero, in the files
    /// too. Of a `plain` table, every row without its optimizer state: it has no scores to compare.
    Base(Serving),
    /// Those of them that have changed, and the keys that the table has lost, on top of the folder's
    /// base and deltas if it has any.
    ///
    /// A `ctr` row needs a high enough delta score, which then becomes zero. A `plain` row needs other
    /// values than the folder has for it. For `plain` this is a base if the folder is empty,
    /// or if many large deltas have come to take more room than the base under them.
    Delta(Serving),
}

impl Save {
    pub(super) fn is_for_serving(self) -> bool {
        matches!(self, Self::Base(_) | Self::Delta(_))
    }

    /// Refuses all that [`take_effect`](Save::take_effect) would, while nothing is saved yet.
    pub(super) fn validate(self, config: &TableConfig) -> Result<()> {
        self.thresholds(config)?;
        if self == Self::EndOfDay { config.ensure_ctr() } else { Ok(()) }
    }

    /// Which rows it takes, if it is a `ctr` table's save for serving.
    pub(super) fn thresholds(self, config: &TableConfig) -> Result<Option<Thresholds>> {
        match self {
            _ if config.ensure_ctr().is_err() => Ok(None),
            Self::Base(serving) => {
                Serving { min_delta_score: 0.0, ..serving }.thresholds().map(Some)
            }
            Self::Delta(serving) => serving.thresholds().map(Some),
            Self::Full | Self::Increment | Self::EndOfDay => Ok(None),
        }
    }

    /// Changes the parts of a table whose save has been committed.
    ///
    /// This allocates nothing, so it fails only with the device, which the table's next call
    /// reports. An error here would have the caller repeat a save that has been made.
    pub(super) fn take_effect(self, config: &TableConfig, parts: Vec<RowSink<'_>>) {
        for mut part in parts {
            let result = self.thresholds(config).and_then(|thresholds| match thresholds {
                Some(thresholds) => part.clear_delta_scores(thresholds),
                None if self == Self::EndOfDay => part.end_day(),
                None => Ok(()),
            });
            if let Err(error) = result {
                tracing::error!(%error, save = ?self, "the table was saved, but then not updated");
            }
        }
    }
}
