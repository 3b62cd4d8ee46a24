//! The settings that matter to a server.

use super::encoding::Encoding;
use crate::embedding::config::TableConfig;
use crate::embedding::conversion::Conversion;

impl TableConfig {
    /// These settings, without those that decide which rows a trainer keeps and where.
    pub(super) fn for_serving(&self, encoding: Encoding) -> Self {
        let mut config = Self {
            precision: encoding.precision(),
            memory_limit: None,
            track_usage: false,
            min_count: 1,
            eviction: None,
            device_memory: None,
            ..self.clone()
        };
        config.spaces.iter_mut().for_each(|space| space.min_count = None);
        config
    }

    /// The first setting by which a delta under `new` cannot go on top of a base under these. The rows of
    /// a `ctr` table are saved with their state.
    pub(crate) fn delta_difference(&self, new: &Self) -> Option<String> {
        self.row_difference(new).or_else(|| {
            self.ensure_ctr().ok()?;
            let [old, mut new] = [self, new].map(|own| own.for_serving(Encoding::F32));
            new.spaces.truncate(old.spaces.len());
            old.difference(&new)
        })
    }

    /// The first setting by which a lookup that suits these settings would mean something else under
    /// `new`. That may have more key spaces and slots.
    pub(crate) fn served_difference(&self, new: &Self) -> Option<String> {
        let padding = || {
            let differs = |&space: &usize| self.padding_key(space) != new.padding_key(space);
            let name = self.name_of((0..self.spaces.len()).find(differs)?);
            Some(format!("the padding key of key space `{name}` would change"))
        };
        let slots = || {
            let differs = |&slot: &usize| new.slots.get(slot) != Some(&self.slots[slot]);
            let slot = (0..self.slots.len()).find(differs)?;
            Some(format!(
                "slot {slot} would no longer be of key space `{}`",
                self.name_of(self.slots[slot])
            ))
        };
        self.row_difference(new).or_else(padding).or_else(slots)
    }

    /// The first setting by which these key spaces are not the first ones of `new`, with values alike.
    fn row_difference(&self, new: &Self) -> Option<String> {
        Conversion::by_number(self, new).err().or_else(|| {
            let names = self.spaces.iter().zip(&new.spaces);
            let mut names = names.filter_map(|(old, new)| old.name.as_ref().zip(new.name.as_ref()));
            let (old, new) = names.find(|(old, new)| old != new)?;
            Some(format!("key space `{old}` would be named `{new}`"))
        })
    }
}
