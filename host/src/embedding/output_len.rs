//! The length of a pull's output, which is also that of its gradient.

use warpstore_kernels::embedding::batch::Mode;

use super::bags::Bags;
use super::config::TableConfig;
use super::request::Keys;
use crate::{Error, Result};

impl TableConfig {
    /// The elements that a [`pull`](super::TableOf::pull) or a lookup of these keys writes. It is also the
    /// length of the rows of a [`Distinct`](super::Distinct).
    pub fn output_len(&self, keys: Keys<'_>) -> Result<usize> {
        self.ensure_slots()?;
        Ok(keys.slots(&self.slots)?.map(|(space, len)| len * self.row_layout(space).values).sum())
    }

    /// Likewise for a [pooled](super::TableOf::pull_pooled) one. If only the device knows the lengths of
    /// sequences, it is enough for any.
    pub fn pooled_output_len(&self, keys: Keys<'_>, bags: Bags<'_>) -> Result<usize> {
        self.ensure_slots()?;
        let (slots, bagging) = bags.plan(keys, &self.slots, 0)?;
        let (mut len, mut widest_sequence) = (0, 0);
        for slot in slots {
            let width = self.row_layout(slot.space).values;
            len += width * if slot.mode.is_pooled() { bagging.samples } else { slot.len };
            if slot.mode == Mode::SEQUENCE {
                widest_sequence = width.max(widest_sequence);
            }
        }
        let open = bagging.bounds.filter(|bounds| bounds.is_open);
        Ok(len + open.map_or(0, |bounds| bounds.positions * widest_sequence))
    }

    /// The `[samples, sum of widths]` of a pooled call whose bags are laid out [as a matrix](Bags::as_matrix).
    /// A sequence has no place in one, and is an error.
    pub fn pooled_output_shape(&self, keys: Keys<'_>, bags: Bags<'_>) -> Result<[usize; 2]> {
        self.ensure_slots()?;
        let (slots, bagging) = bags.plan(keys, &self.slots, 0)?;
        if let Some(slot) = slots.iter().position(|slot| slot.mode == Mode::SEQUENCE) {
            let reason = format!("slot {slot} is a sequence, which is not one row for each sample");
            return Err(Error::invalid("poolings", reason));
        }
        let pooled = slots.iter().filter(|slot| slot.mode.is_pooled());
        Ok([bagging.samples, pooled.map(|slot| self.row_layout(slot.space).values).sum()])
    }
}
