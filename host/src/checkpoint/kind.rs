//! The kinds of save.

use crate::embedding::Serving;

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
    /// The `ctr` rows that are worth serving, in place of the folder's base and deltas. Their
    /// delta scores become zero, in the files too.
    Base(Serving),
    /// Those of them with a high enough delta score, and the keys that the table has lost, on top
    /// of the folder's base and deltas if it has any. The rows' delta scores then become zero.
    Delta(Serving),
}

impl Save {
    /// Which rows it takes, if it is a save for serving.
    pub(super) fn serving(self) -> Option<Serving> {
        match self {
            Self::Base(serving) => Some(Serving { min_delta_score: 0.0, ..serving }),
            Self::Delta(serving) => Some(serving),
            Self::Full | Self::Increment | Self::EndOfDay => None,
        }
    }
}
