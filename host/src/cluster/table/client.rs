//! One caller's side of a sharded table.

use std::sync::{Arc, Mutex, MutexGuard};

use super::operation::{KeyRequest, ShardOperation};
use crate::cluster::message::Request;
use crate::cluster::shards::owner;
use crate::device::{Call, Span, SpanMut, lock};
use crate::embedding::{BatchPool, Edit, EditRequest, Lease, Step, TableConfig};
use crate::ops::concat::concat;
use crate::ops::route::{RoutedKeys, RoutedRows, Routing};
use crate::ops::rows::{Batch, Direct, Intent, Layout, SlotMode, Stamp};
use crate::{Input, Result, Stream};

pub struct ShardClient {
    /// Which of this process's callers it is.
    caller: usize,
    shards: usize,
    /// The key space of each of the table's slots.
    spaces: Vec<usize>,
    pub batches: Arc<BatchPool>,
    /// Threads that look up at once take turns. It is locked before the router.
    pub rows: Mutex<RoutedRows>,
}

impl ShardClient {
    pub fn new(
        (caller, stream): (usize, &Stream),
        config: &TableConfig,
        shards: usize,
    ) -> Result<Self> {
        let routing = Routing {
            shards,
            slots: config.slots.clone(),
            counts_repeats: config.counts_occurrences(),
        };
        let format = (config.row_format(), &config.dims()[..]);
        let rows = RoutedRows::new(&Call::new(stream), format, config.kernel_spaces(), routing)?;
        let (spaces, batches) = (config.slots.clone(), BatchPool::new(rows.pools().widths()));
        Ok(Self { caller, shards, spaces, batches, rows: Mutex::new(rows) })
    }

    /// Lists the distinct keys of a batch, has `exchange` fetch what the operation returns, and
    /// gives each position its row. Nothing is allocated after the exchange for a batch that keeps rows.
    pub fn fetch(
        &self,
        call: &Call,
        (batch, keys): (&mut Batch, Option<Span<u64>>),
        (operation, direct): (ShardOperation, Direct),
        exchange: impl FnOnce(Request) -> Result<()>,
    ) -> Result<()> {
        let mut rows = lock(&self.rows);
        rows.route(call, batch, keys)?;
        exchange(self.request(call, &mut rows, batch, operation)?)?;
        if operation.returns_rows() {
            rows.repack(call, false)?;
        }
        rows.restore(call, batch, operation.returns_flags(), direct)
    }

    /// The message for the keys of a batch that has been routed.
    pub fn request<'a>(
        &'a self,
        call: &'a Call,
        rows: &'a mut RoutedRows,
        batch: &'a Batch,
        operation: ShardOperation,
    ) -> Result<Request<'a>> {
        let (widths, keys) = (rows.pools().widths().clone(), rows.keys(call, batch)?);
        let is_counted = matches!(operation, ShardOperation::PullFound | ShardOperation::Push);
        let words_each = usize::from(is_counted && !keys.repeats.is_empty());
        let request = KeyRequest {
            stream: call.stream(),
            caller: self.caller,
            spaces: &self.spaces,
            keys,
            words_each,
        };
        Ok(request.encode(operation, &widths))
    }

    /// Lists the keys of a push by shard. The shards are known to lack the keys that the route
    /// `latest_pull` has no row for.
    pub fn route_push<'s, 'c, 'a>(
        &'s self,
        step: &'s mut Step<'c, 'a>,
        latest_pull: Option<Stamp>,
    ) -> Result<Outgoing<'s, 'c, 'a>> {
        let (call, mut rows) = (step.call, lock(&self.rows));
        let given = Vec::from_iter(step.parts.iter().map(|part| part.keys));
        let joined = match &mut step.parts[..] {
            [only]
                if only.keys.is_none() && rows.reuse_route(call, &only.batch, latest_pull)? =>
            {
                None
            }
            _ => {
                let mut joined = self.empty_batch()?;
                rows.route_together(call, &mut step.gradients(), &given, &mut joined)?;
                Some(joined)
            }
        };
        Ok(Outgoing { client: self, rows, step, joined })
    }

    /// The table's slots without a key.
    pub fn empty_batch(&self) -> Result<Lease> {
        self.batches.lease(
            self.spaces.iter().map(|&space| (space, 0)),
            SlotMode::Positions,
            Intent::Push,
        )
    }

    /// Has `exchange` deliver an edit. Edits are seldom, so the host sorts their keys by shard. Their
    /// rows stay on the device.
    pub fn send_edit(
        &self,
        call: &Call,
        (layout, keys): (&Layout, Input<u64>),
        edit: EditRequest,
        exchange: impl FnOnce(ShardOperation, Request) -> Result<()>,
    ) -> Result<()> {
        let (stream, slots) = (call.stream(), layout.slots());
        let given = keys.to_vec(stream)?;
        // For each slot of each shard, which of that slot's keys it gets.
        let mut runs = vec![Vec::new(); self.shards * slots.len()];
        for (index, slot) in slots.iter().enumerate() {
            for at in 0..slot.len {
                let key = given[(slot.start + at) as usize];
                runs[owner(slot.space as usize, key, self.shards) * slots.len() + index].push(at);
            }
        }
        let order = || {
            let runs = runs.iter().zip(slots.iter().cycle());
            runs.flat_map(|(run, slot)| run.iter().map(move |&at| (slot, at)))
        };
        let positions = || order().map(|(slot, at)| (slot.start + at) as usize);
        let (operation, values, state) = match edit {
            Edit::Erase => (ShardOperation::Erase, None, None),
            Edit::Assign { values, state: None, .. } => {
                (ShardOperation::Assign, Some(values), None)
            }
            Edit::Assign { values, state, .. } => (ShardOperation::Import, Some(values), state),
        };
        let words_each = state.map_or(0, |state| state.len() / given.len().max(1));
        let value_ranges =
            order().map(|(slot, at)| slot.offset_of(at) as usize..slot.offset_of(at + 1) as usize);
        let state_ranges = positions().map(|at| at * words_each..(at + 1) * words_each);
        let rows = values.map(|all| concat(call, call.input(all)?, value_ranges)).transpose()?;
        let words = state.map(|all| concat(call, call.input(all)?, state_ranges)).transpose()?;
        let keys = Vec::from_iter(positions().map(|position| given[position]));
        let keys = RoutedKeys {
            counts: runs.iter().map(Vec::len).collect(),
            keys: call.input(&keys)?,
            repeats: words.unwrap_or_default().into_span(),
            rows: rows.unwrap_or_default(),
            stored: SpanMut::default(),
        };
        let spaces = &Vec::from_iter(layout.lengths().map(|(space, _)| space));
        let request = KeyRequest { stream, caller: self.caller, spaces, keys, words_each };
        exchange(operation, request.encode(operation, layout.widths()))
    }
}

/// One caller's push, whose keys are listed by shard.
pub struct Outgoing<'s, 'c, 'a> {
    client: &'s ShardClient,
    rows: MutexGuard<'s, RoutedRows>,
    pub step: &'s mut Step<'c, 'a>,
    /// Holds the route, unless the only part does.
    joined: Option<Lease>,
}

impl Outgoing<'_, '_, '_> {
    pub fn request(&mut self, operation: ShardOperation) -> Result<Request<'_>> {
        let batch = self.joined.as_ref().unwrap_or_else(|| &self.step.parts[0].batch);
        self.client.request(self.step.call, &mut self.rows, batch, operation)
    }

    /// Merges each key's gradients. If weights need gradients, the rows have been looked up.
    pub fn merge(&mut self, batch_size: Option<usize>) -> Result<()> {
        let (call, method) = (self.step.call, self.step.merge);
        if self.step.reads_rows() {
            self.rows.repack(call, false)?;
        }
        self.rows.merge(call, &mut self.step.gradients(), method, batch_size.unwrap_or(1) as f32)
    }
}
