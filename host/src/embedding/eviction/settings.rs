//! What a table needs in order to evict by itself.

use crate::embedding::accessor::Accessor;
use crate::embedding::config::TableConfig;
use crate::{Error, Result};

impl TableConfig {
    /// Checks the settings, and turns on what they imply.
    pub(crate) fn settled(self) -> Result<Self> {
        if self.device_memory == Some(0) {
            return Err(Error::invalid("device_memory", "a cache cannot have 0 bytes"));
        }
        let reason = match (self.eviction, &self.accessor, self.memory_limit) {
            (None, ..) => return self.validate().map(|()| self),
            (_, Accessor::Ctr(_), _) => "`ctr` rows age by `shrink` instead",
            (.., None) => "it needs a `memory_limit`",
            _ => return self.validate().map(|()| Self { track_usage: true, ..self }),
        };
        Err(Error::invalid("eviction", reason))
    }
}
