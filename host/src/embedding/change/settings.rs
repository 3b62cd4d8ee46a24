//! Freezing key spaces, and giving a live table other settings.

use crate::device::Call;
use crate::embedding::config::TableConfig;
use crate::embedding::conversion::Conversion;
use crate::embedding::local::{Local, Scope};
use crate::embedding::store::Trainable;
use crate::embedding::table::TableOf;
use crate::{Error, Result, Stream};

/// # Changing the settings
///
/// Among ranks, all must make the same change.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// [Freezes](crate::embedding::SpaceConfig::frozen) a key space, or lets it train again. This holds
    /// for every later pull and push, also for live handles and captured steps.
    pub fn set_frozen(&mut self, stream: &Stream, space: usize, frozen: bool) -> Result<()> {
        self.call_mut(stream, Scope::AllRows("freezing a key space"), |store, _| {
            store.config().ensure_space(space)?;
            store.ensure_same("its frozen key space", &format!("{:?}", (space, frozen)))?;
            for (stream, part) in store.parts_mut(stream) {
                part.set_frozen(&Call::new(&stream), space, frozen)?;
            }
            store.follow_frozen()
        })
    }

    /// Gives the table other settings, and keeps its rows. Start from a clone of its
    /// [`config`](TableOf::config).
    ///
    /// Key spaces keep their numbers and dims, and new ones go after them. All else but the accessor
    /// may change, as in a [load](crate::checkpoint::Checkpoint::load_table_as).
    ///
    /// The rows are copied to a new table, so for a moment the device needs room for both. Afterwards
    /// earlier handles and captured steps are refused. If it fails, the table is as it was.
    ///
    /// ```
    /// use warpstore::embedding::{Keys, Optimizer, SpaceConfig, Table, TableConfig};
    ///
    /// let stream = warpstore::Device::auto()?.stream()?;
    /// let mut table = Table::new(&stream, TableConfig::plain([2], Optimizer::Sgd, 0.1))?;
    /// table.assign(&stream, Keys::even(&[7]), &[1.0, 2.0])?;
    ///
    /// let mut config = table.config().clone();
    /// let slot = config.add_space(SpaceConfig::named("country", 4));
    /// table.reconfigure(&stream, config)?;
    /// let pulled = table.pull(&stream, Keys::slot(slot, &[44]), &mut [0.0_f32; 4])?;
    /// table.push(&stream, pulled, &[0.5; 4])?;
    /// assert_eq!(table.len(&stream)?, 2);
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn reconfigure(&mut self, stream: &Stream, config: TableConfig) -> Result<()> {
        let _span = tracing::info_span!("reconfigure").entered();
        self.call_mut(stream, Scope::AllRows("a change of settings"), |store, call| {
            store.ensure_same("its new settings", &format!("{config:?}"))?;
            let convert = |(stream, old): (Stream, &Local)| {
                let mut new = Local::new(&Call::new(&stream), config.clone())?;
                let conversion = Conversion::by_number(old.config(), new.config())
                    .map_err(|reason| Error::invalid("settings", reason))?;
                new.fill_from(&stream, old, &conversion).map(|()| new)
            };
            let parts = store.parts(stream).into_iter().map(convert).collect::<Result<_>>()?;
            store.gather("change the settings", &[])?;
            let faults = store.take_faults(&call)?;
            let replaced = store.replace_parts(parts);
            // Every process has the faults of all.
            if store.process() == 0 {
                let (stream, first) = store.parts(stream).swap_remove(0);
                first.rows().pools().faults().put_back(&stream, &faults)?;
            }
            replaced
        })
    }
}
