//! Moving the rows of a cached table ahead of their use.

use super::local::Scope;
use super::request::Keys;
use super::store::Trainable;
use super::table::TableOf;
use crate::ops::rows::{Intent, SlotMode};
use crate::{Result, Stream};

/// # Prefetching
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Starts bringing the rows of a later pull or lookup to the device, if the table keeps them in
    /// [host memory](super::TableConfig::device_memory). It changes no result, and creates no row.
    ///
    /// Call it just after a pull, with the keys of the next one. The rows then move beside your model's
    /// kernels and that pull's push. Among ranks, all must call it.
    ///
    /// ```
    /// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
    ///
    /// let stream = warpstore::Device::auto()?.stream()?;
    /// let mut config = TableConfig::plain([2], Optimizer::Sgd, 0.1);
    /// config.device_memory = Some(1 << 20);
    /// let mut table = Table::new(&stream, config)?;
    /// let pulled = table.pull(&stream, Keys::even(&[7, 8]), &mut [0.0_f32; 4])?;
    /// table.prefetch(&stream, Keys::even(&[8, 9]))?;
    /// table.push(&stream, pulled, &[1.0; 4])?;
    /// assert_eq!(table.len(&stream)?, 2);
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn prefetch(&mut self, stream: &Stream, keys: Keys<'_>) -> Result<()> {
        let _span = tracing::debug_span!("prefetch", keys = keys.values.len()).entered();
        self.call_mut(stream, Scope::Capturable, |store, call| {
            let slots = keys.slots(&store.config().slots)?;
            if store.config().device_memory.is_none() {
                return Ok(());
            }
            let mut batch =
                store.batches(stream)?.lease(slots, SlotMode::Positions, Intent::Read)?;
            store.prefetch(&call, &mut batch, call.input(keys.values)?)
        })
    }
}
