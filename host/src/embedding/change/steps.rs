//! Reading and setting the counts of pushes, for rows that are imported with their state.

use crate::device::Call;
use crate::embedding::accessor::Optimizer;
use crate::embedding::clocks::{Clocks, clock_after};
use crate::embedding::config::TableConfig;
use crate::embedding::local::Scope;
use crate::embedding::store::Trainable;
use crate::embedding::table::TableOf;
use crate::error::ensure_at_most;
use crate::{Error, Result, Stream};

/// # Step counts
///
/// These wait for the device.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// The steps that Adam has counted in a key space, on which its bias correction depends. They are
    /// the pushes while the space has had Adam and not been frozen.
    pub fn adam_steps(&self, stream: &Stream, space: usize) -> Result<u64> {
        self.call(stream, Scope::Uncaptured("reading a step count"), |store, _| {
            adam_betas(store.config(), space)?;
            let (stream, part) = store.parts(stream).swap_remove(0);
            Ok(part.clocks(&Call::new(&stream))?.spaces[space].steps)
        })
    }

    /// Sets that count, for rows that are [imported](TableOf::import) with Adam's state.
    pub fn set_adam_steps(&mut self, stream: &Stream, space: usize, steps: u64) -> Result<()> {
        self.change_clocks(stream, (Some(space), steps), |config, mut clocks| {
            clocks.spaces[space] = clock_after(steps, adam_betas(config, space)?);
            Ok(clocks)
        })
    }

    /// Sets the table's [number of pushes](crate::embedding::Stats::steps), and Adam's count in every key
    /// space. With these counts, a table that imports the export of another goes on to the same bits.
    ///
    /// A table that tracks usage cannot go back, since its rows' latest uses would lie ahead.
    pub fn set_steps(&mut self, stream: &Stream, steps: u64) -> Result<()> {
        self.change_clocks(stream, (None, steps), |config, Clocks { table, .. }| {
            if config.track_usage && steps < table.steps {
                let reason = format!("the table tracks usage, and has had {} pushes", table.steps);
                return Err(Error::invalid("number of steps", reason));
            }
            Ok(Clocks::after(steps, config))
        })
    }

    fn change_clocks(
        &mut self,
        stream: &Stream,
        (space, steps): (Option<usize>, u64),
        change: impl FnOnce(&TableConfig, Clocks) -> Result<Clocks>,
    ) -> Result<()> {
        self.call_mut(stream, Scope::AllRows("setting a step count"), |store, _| {
            ensure_at_most("the number of steps", steps as usize, 1 << 62)?;
            let (first_stream, first) = store.parts(stream).swap_remove(0);
            let clocks = change(store.config(), first.clocks(&Call::new(&first_stream))?)?;
            store.ensure_same("its step count", &format!("{:?}", (space, steps)))?;
            let mut parts = store.parts_mut(stream).into_iter();
            parts.try_for_each(|(stream, part)| part.set_clocks(&Call::new(&stream), &clocks))
        })
    }
}

fn adam_betas(config: &TableConfig, space: usize) -> Result<[f64; 2]> {
    config.ensure_space(space)?;
    if let Some(Optimizer::Adam { betas, .. }) = config.optimizer(space) {
        return Ok(betas);
    }
    let reason = format!("`{}` does not have the `plain` accessor's Adam", config.name_of(space));
    Err(Error::invalid("key space", reason))
}
