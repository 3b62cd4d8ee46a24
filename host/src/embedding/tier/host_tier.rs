//! The whole table on the host, and the passes that fill a table on the device from it.

use std::sync::Arc;

use super::pass_keys::PassKeys;
use crate::device::Call;
use crate::embedding::config::{TableConfig, row_cost};
use crate::embedding::local::{Pass, RateLog, Scope};
use crate::embedding::request::{Keys, Push};
use crate::embedding::single::Table;
use crate::ops::rows::{Direct, Intent, Loan, Located, Stamp};
use crate::ops::unique::DistinctSlice;
use crate::{Buffer, Error, Fault, FaultKind, Input, Result, Stream};

/// A whole table in host memory, of which one pass's keys at a time are on a device.
///
/// Training in passes gives the same bits as training with every row on that device.
///
/// ```
/// use warpstore::Device;
/// use warpstore::embedding::{HostTier, Keys, Optimizer, Table, TableConfig};
///
/// let config = TableConfig::plain([2], Optimizer::adam(), 0.01);
/// let whole = Table::new(&Device::cpu().stream()?, config)?;
/// let stream = Device::auto()?.stream()?;
/// let (mut tier, mut table) = HostTier::new(&stream, whole, 1 << 20)?;
/// for batch in [[1, 2], [2, 3]] {
///     let mut keys = tier.pass_keys();
///     assert!(keys.add(&batch, &[2])?);
///     tier.begin_pass(&stream, &mut table, &keys)?;
///     let pulled = table.pull(&stream, Keys::even(&batch), &mut [0.0_f32; 4])?;
///     table.push(&stream, pulled, &[1.0; 4])?;
///     tier.end_pass(&stream, &mut table)?;
/// }
/// tier.check(&stream, &table)?;
/// let (cpu, whole) = tier.whole()?;
/// assert_eq!(whole.len(cpu)?, 3);
/// # Ok::<(), warpstore::Error>(())
/// ```
pub struct HostTier {
    whole: Table,
    cpu: Stream,
    /// Identifies the device's table.
    token: Stamp,
    /// The learning rates that have been set on it.
    rates: Arc<RateLog>,
    device_memory: usize,
    loan: Loan,
    /// The whole table's numbering in the latest pass, which an erase ends.
    numbering: Stamp,
    is_open: bool,
}

impl HostTier {
    /// Takes over `whole`, a table on the CPU. Returns the tier, and the table on the stream's
    /// device that its passes fill.
    ///
    /// `device_memory` bounds that table as a [memory limit](TableConfig::memory_limit) does.
    /// `whole` cannot have a limit. A key space with a minimum count needs a padding key,
    /// and training batches go through [`admit`](HostTier::admit).
    pub fn new(stream: &Stream, whole: Table, device_memory: usize) -> Result<(Self, Table)> {
        ensure_tierable(&whole)?;
        let pools = whole.store.rows().pools();
        let needed = (0..pools.count()).map(|pool| row_cost(pools.shape(pool))).max().unwrap_or(0);
        if needed > device_memory {
            return Err(Error::MemoryLimit { needed, limit: device_memory });
        }
        let mut tier = Self {
            cpu: whole.device().stream()?,
            token: Stamp::default(),
            rates: Arc::default(),
            device_memory,
            loan: Loan::new(stream.device())?,
            numbering: pools.numbering(),
            is_open: false,
            whole,
        };
        let table = tier.device_table(stream)?;
        Ok((tier, table))
    }

    /// The whole table and a stream for it, for saving or reading. Fails while a pass is open.
    ///
    /// A save has the latest learning rates of either table. Its `config` shows those of the device's
    /// table once a pass has begun or ended, or after [`whole_mut`](HostTier::whole_mut).
    pub fn whole(&self) -> Result<(&Stream, &Table)> {
        self.ensure_closed()?;
        Ok((&self.cpu, &self.whole))
    }

    /// Likewise, for ageing, loading or changing the settings. Of the rates that are set on
    /// either table, the latest holds.
    pub fn whole_mut(&mut self) -> Result<(&Stream, &mut Table)> {
        self.ensure_closed()?;
        self.follow_rates()?;
        Ok((&self.cpu, &mut self.whole))
    }

    /// An empty set of keys for a pass.
    pub fn pass_keys(&self) -> PassKeys {
        PassKeys::new(self.whole.config(), self.device_memory)
    }

    /// Does for a training batch what its pull would do under a
    /// [minimum count](TableConfig::min_count): counts its keys, and gives a row to those that have
    /// occurred often enough. Each key that must still wait is replaced by its padding key.
    ///
    /// Admit each batch once, in the order of training and before its pass begins, and then train
    /// on the keys that this leaves. Without a minimum count it changes no key.
    pub fn admit(&mut self, keys: &mut [u64], lengths: &[usize]) -> Result<()> {
        let _span = tracing::debug_span!("admit", keys = keys.len()).entered();
        self.ensure_closed()?;
        ensure_tierable(&self.whole)?;
        let slots = Vec::from_iter(Keys::new(&*keys, lengths).slots(&self.whole.config().slots)?);
        let found = self.pull_found(keys, slots.iter().copied())?;
        let mut positions = keys.iter_mut().zip(found);
        for (space, len) in slots {
            let config = self.whole.config();
            let padding = config.padding_key(space).filter(|_| !config.spaces[space].frozen);
            for (key, _) in positions.by_ref().take(len).filter(|&(_, found)| found == 0) {
                *key = padding.unwrap_or(*key);
            }
        }
        Ok(())
    }

    /// Copies the rows of `keys` to `table`, first creating those that are missing. Until the
    /// pass ends, a training pull of any other key gives zeros and is reported as
    /// [`OutsidePass`](FaultKind::OutsidePass). So is each key of an earlier pass's handle
    /// that this pass lacks when the handle is pushed.
    ///
    /// Under a minimum count only [`admit`](HostTier::admit) creates rows, and the pass lacks the
    /// keys that have none. In a frozen key space, a key that the pass lacks gives zeros and no fault.
    pub fn begin_pass(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        keys: &PassKeys,
    ) -> Result<()> {
        self.ensure_ready(stream, table)?;
        self.begin(stream, table, keys.lists_for(self.whole.config())?, !self.keys_wait())
    }

    /// As [`begin_pass`](HostTier::begin_pass) for lookups: missing keys are left out.
    pub fn begin_inference_pass(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        keys: &PassKeys,
    ) -> Result<()> {
        self.ensure_ready(stream, table)?;
        self.begin(stream, table, keys.lists_for(self.whole.config())?, false)
    }

    /// Copies the rows back and empties `table`. Its faults stay for a [`check`](HostTier::check).
    pub fn end_pass(&mut self, stream: &Stream, table: &mut Table) -> Result<()> {
        let _span = tracing::info_span!("end_pass").entered();
        if !self.is_open {
            return Err(Error::invalid("pass", "none is open"));
        }
        self.ensure_own(stream, table)?;
        self.follow_rates()?;
        let (host, call) = (&Call::new(&self.cpu), &Call::new(stream));
        let (whole, pass) = (&mut self.whole.store, &mut table.store);
        let clocks = pass.clocks(call)?;
        // Only a push changes the rows of a pass.
        if clocks.table.steps != whole.rows().pools().clock(host)?.steps {
            self.loan.take_back((host, whole.rows_mut()), (call, pass.rows_mut()))?;
            whole.set_clocks(host, &clocks)?;
        }
        pass.copy_rates(call, whole)?;
        self.is_open = false;
        pass.rows_mut().clear(call)
    }

    /// As [`Table::check`], for the faults of both `table` and the whole table. A pass may be open.
    pub fn check(&self, stream: &Stream, table: &Table) -> Result<()> {
        self.ensure_own(stream, table)?;
        let mut all = Vec::<Fault>::new();
        for (stream, table) in [(stream, table), (&self.cpu, &self.whole)] {
            match table.check(stream) {
                Err(Error::Faults(faults)) => all.extend(faults),
                other => other?,
            }
        }
        let total = |&kind: &FaultKind| {
            let faults = || all.iter().filter(|fault| fault.kind == kind);
            let position = faults().map(|fault| fault.position).min()?;
            Some(Fault { kind, count: faults().map(|fault| fault.count).sum(), position })
        };
        Error::unless_empty(FaultKind::ALL.iter().filter_map(total).collect())
    }

    /// One optimizer step on a batch that has too many keys for one pass, made of as many passes
    /// as it takes. It equals a [push by keys](Push::keys) with this [batch size](Push::batch_size).
    /// Pull such a batch from the [whole table](HostTier::whole_mut).
    ///
    /// Under a minimum count it fails unless the batch has been [admitted](HostTier::admit).
    pub fn push_in_passes(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        (keys, lengths): (&[u64], &[usize]),
        gradients: Input<'_, f32>,
        batch_size: usize,
    ) -> Result<()> {
        self.ensure_ready(stream, table)?;
        let mut all = self.pass_keys();
        all.add_unbounded(keys, lengths)?;
        let passes = all.split()?;
        let (keys, mut staged) =
            (Buffer::from_slice(stream, keys)?, Buffer::zeroed(stream, gradients.len())?);
        staged.copy_from(stream, gradients)?;
        let push = |table: &mut Table, token| {
            table.store.set_pass(Pass { token, is_strict: false });
            let pushed = table.apply(
                stream,
                Push::new().keys(Keys::new(&keys, lengths), &staged).batch_size(batch_size),
            );
            table.store.set_pass(Pass { token, is_strict: true });
            pushed
        };

        // Once a pass has been pushed, the others must not fail. No pass is larger than the first,
        // and a push to the empty table checks the arguments and allocates all that theirs need.
        self.make_room(stream, table, &Vec::from_iter(passes[0].iter().map(|keys| keys.len())))?;
        self.loan.reserve(&Call::new(stream), passes[0].iter().map(|keys| keys.len()).sum())?;
        push(table, self.token)?;
        let mut located = self.locate(all.lists_for(self.whole.config())?)?;
        self.create_missing(&mut located)?;

        let cpu = self.cpu.clone();
        let clocks = self.whole.store.clocks(&Call::new(&cpu))?;
        for lists in passes {
            self.whole.store.set_clocks(&Call::new(&cpu), &clocks)?;
            self.begin(stream, table, lists, false)?;
            let pushed = push(table, self.token);
            self.end_pass(stream, table).and(pushed)?;
        }
        Ok(())
    }

    fn begin(
        &mut self,
        stream: &Stream,
        table: &mut Table,
        lists: Vec<DistinctSlice>,
        creates: bool,
    ) -> Result<()> {
        let mut lengths: Vec<usize> = lists.iter().map(|keys| keys.len()).collect();
        let _span =
            tracing::info_span!("begin_pass", keys = lengths.iter().sum::<usize>()).entered();
        let mut located = self.locate(lists)?;
        if !creates {
            lengths
                .iter_mut()
                .zip(located.missing())
                .for_each(|(len, missing)| *len -= missing.len());
        }
        self.make_room(stream, table, &lengths)?;
        if creates {
            self.create_missing(&mut located)?;
        }
        self.follow_rates()?;
        let (host, call) = (&Call::new(&self.cpu), &Call::new(stream));
        let (whole, pass) = (&mut self.whole.store, &mut table.store);
        if std::mem::replace(&mut self.numbering, whole.rows().pools().numbering())
            != self.numbering
        {
            // A key of theirs may have been erased, and be back with another row.
            pass.disown_pending();
        }
        pass.copy_rates(call, whole)?;
        pass.set_clocks(call, &whole.clocks(host)?)?;
        let lent = self.loan.lend((host, whole.rows()), (call, pass.rows_mut()), located);
        self.is_open = lent.is_ok();
        lent.or_else(|error| pass.rows_mut().clear(call).and(Err(error)))
    }

    fn locate<'k>(&mut self, lists: Vec<DistinctSlice<'k>>) -> Result<Located<'k>> {
        self.loan.locate((&Call::new(&self.cpu), self.whole.store.rows()), lists)
    }

    /// Allocates all that a pass with this many keys in each key space needs on the device.
    fn make_room(&mut self, stream: &Stream, table: &mut Table, lengths: &[usize]) -> Result<()> {
        if table.config().without_rates() != self.device_config().without_rates() {
            let new = self.device_table(stream)?;
            let old = std::mem::replace(table, new);
            let faults = old.store.rows().pools().faults().take(stream)?;
            table.store.rows().pools().faults().put_back(stream, &faults)?;
        }
        table.reserve(stream, lengths)?;
        self.loan.reserve(&Call::new(stream), lengths.iter().copied().max().unwrap_or(0))
    }

    /// Gives the located keys that lack a row one, in a single batch: all of them or none.
    fn create_missing(&mut self, located: &mut Located) -> Result<()> {
        let mut missing = located.missing();
        let spaces = missing.iter_mut().zip(&self.whole.config().spaces);
        spaces.filter(|(_, space)| space.frozen).for_each(|(keys, _)| keys.clear());
        let keys = missing.concat();
        if keys.is_empty() {
            return Ok(());
        }
        if self.keys_wait() {
            let reason = "some have no row, which under a minimum count only `admit` gives";
            return Err(Error::invalid("keys", reason));
        }
        self.pull_found(&keys, missing.iter().map(Vec::len).enumerate())?;
        self.loan.locate_missing((&Call::new(&self.cpu), self.whole.store.rows()), located)
    }

    /// A training pull from the whole table, with slots given as (key space, length). Returns only
    /// a flag for each position: whether its key now has a row.
    fn pull_found(
        &mut self,
        keys: &[u64],
        slots: impl Iterator<Item = (usize, usize)>,
    ) -> Result<Vec<u8>> {
        let mut found = vec![0; keys.len()];
        let (call, whole) = (Call::new(&self.cpu), &mut self.whole.store);
        whole.refresh_pending(&call)?;
        let mut batch = whole.batch(&call, slots, Intent::Edit)?;
        let prepared = whole.prepare_pull(&call, &batch, Some(call.input(keys)?))?;
        let direct = Direct { rows: None, found: Some(call.output((&mut found).into())?) };
        whole.pull(&call, &mut batch, prepared, direct)?;
        call.finish()?;
        Ok(found)
    }

    fn keys_wait(&self) -> bool {
        self.whole.config().keys_wait()
    }

    fn device_config(&self) -> TableConfig {
        TableConfig { memory_limit: Some(self.device_memory), ..self.whole.config().clone() }
    }

    fn follow_rates(&mut self) -> Result<()> {
        // A table that the user has taken out of the tier follows the old pointer, and so stops.
        self.rates = Arc::new(RateLog::clone(&self.rates));
        self.whole.store.follow_rates(&Call::new(&self.cpu), &self.rates)
    }

    /// A new table for passes. The tier accepts no earlier one.
    fn device_table(&mut self, stream: &Stream) -> Result<Table> {
        self.follow_rates()?;
        let mut table = Table::new(stream, self.device_config())?;
        (self.token, self.rates) = (Stamp::default(), Arc::new(table.store.rate_log()));
        self.follow_rates()?;
        table.store.set_pass(Pass { token: self.token, is_strict: true });
        Ok(table)
    }

    fn ensure_closed(&self) -> Result<()> {
        if self.is_open { Err(Error::invalid("pass", "one is open; end it first")) } else { Ok(()) }
    }

    fn ensure_own(&self, stream: &Stream, table: &Table) -> Result<()> {
        table.store.admits(stream, Scope::Uncaptured("a pass"))?;
        match table.store.pass() {
            Some(pass) if pass.token == self.token => Ok(()),
            _ => Err(Error::invalid("table", "it is not the one that came with this host tier")),
        }
    }

    /// `whole_mut` lets the whole table be replaced, so it is checked before each pass.
    fn ensure_ready(&self, stream: &Stream, table: &Table) -> Result<()> {
        self.ensure_closed()?;
        self.ensure_own(stream, table)?;
        ensure_tierable(&self.whole)
    }
}

fn ensure_tierable(whole: &Table) -> Result<()> {
    let config = whole.config();
    let lacks_padding = (0..config.spaces.len())
        .any(|space| config.min_count_of(space) > 1 && config.padding_key(space).is_none());
    let reason = match () {
        () if whole.device().is_cuda() => "the whole table must be on the CPU",
        () if whole.store.pass().is_some() => "the table of a pass cannot be a whole table",
        () if config.memory_limit.is_some() => "the whole table cannot have a memory limit",
        () if config.device_memory.is_some() => "the whole table cannot have `device_memory`",
        () if lacks_padding => "under a minimum count, each key space needs a padding key",
        () => return Ok(()),
    };
    Err(Error::invalid("host tier", reason))
}

impl std::fmt::Debug for HostTier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HostTier").field("whole", &self.whole).finish_non_exhaustive()
    }
}
