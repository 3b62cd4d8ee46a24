//! The store whose parts are shards.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, MutexGuard};

use super::client::ShardClient;
use super::operation::{ReceivedKeys, ShardOperation};
use super::pins::Pins;
use super::serve;
use crate::cluster::exchange::Router;
use crate::cluster::message::{Request, Subject};
use crate::cluster::shards::{Cluster, owner};
use crate::device::{Call, Span, lock};
use crate::embedding::{
    BatchPool, Edit, EditRequest, Local, Parts, PartsMut, Reads, Scope, Step, Store, Table,
    TableConfig, Trainable, Writes,
};
use crate::ops::rows::{Batch, Direct, GivenBags, Intent, Stamp};
use crate::{Error, Fault, FaultKind, Input, Result, Stream};

/// The [`Store`] of a [`ShardedTable`](super::ShardedTable).
pub struct Sharded {
    cluster: Cluster,
    subject: Subject,
    /// The shards of this process.
    shards: Vec<Table>,
    /// One for each caller. A lone shard has none, and takes the calls itself.
    pub(super) clients: Vec<ShardClient>,
    /// Present once a shard may have erased keys: the shards' numberings before that.
    numberings_before: Option<Vec<Stamp>>,
    /// Whether a call has failed since the last refresh. Then other ranks may have got further in
    /// it, and have such numberings.
    has_failed: AtomicBool,
    /// The route of the latest training pull, while no key can have been created since. The shards
    /// still lack the keys that it was refused.
    latest_pull: Option<Stamp>,
    /// Empty unless the shards evict by themselves.
    pins: Pins,
}

impl Sharded {
    /// `make` is given the streams of this process's shards.
    pub(super) fn new(
        cluster: &Cluster,
        make: impl FnOnce(&[Stream]) -> Result<Vec<Table>>,
    ) -> Result<Self> {
        cluster.call(|router| {
            let (shards, count) = (make(cluster.owners())?, cluster.shard_count());
            let (config, callers) = (shards[0].config(), cluster.callers().iter().enumerate());
            let clients =
                callers.filter(|_| count > 1).map(|caller| ShardClient::new(caller, config, count));
            let clients = clients.collect::<Result<_>>()?;
            Ok(Self {
                cluster: cluster.clone(),
                subject: router.new_subject("its table's settings", &format!("{config:?}"))?,
                shards,
                clients,
                numberings_before: None,
                has_failed: AtomicBool::new(false),
                latest_pull: None,
                pins: Pins::default(),
            })
        })
    }

    pub(super) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) fn shards(&self) -> &[Table] {
        &self.shards
    }

    pub(super) fn shards_mut(&mut self) -> (&[Stream], &mut [Table]) {
        self.latest_pull = None;
        if self.numberings_before.is_none() {
            self.numberings_before = Some(self.numberings());
        }
        (self.cluster.owners(), &mut self.shards)
    }

    fn router(&self) -> MutexGuard<'_, Router> {
        self.cluster.router_for(self.subject)
    }

    fn numberings(&self) -> Vec<Stamp> {
        self.shards.iter().map(|shard| shard.store.rows().pools().numbering()).collect()
    }

    /// The only shard, if there is no other in any process.
    fn lone(&self) -> Option<&Local> {
        self.clients.is_empty().then(|| &self.shards[0].store)
    }

    fn lone_mut(&mut self) -> Option<&mut Local> {
        self.clients.is_empty().then(|| &mut self.shards[0].store)
    }

    fn look_up(&self, operation: ShardOperation, requests: Vec<Request>) -> Result<()> {
        exchange(self.router(), operation, requests, |received, _| {
            serve::look_up(&self.shards, operation, received)
        })
    }

    /// Asks the shards which keys of every live handle they still have.
    fn refind_pending(&self) -> Result<()> {
        let refind = |client: &ShardClient, call: &Call, batch: &mut Batch| {
            let operation = (ShardOperation::Contains, Direct::default());
            let exchange = |request: Request| self.look_up(ShardOperation::Contains, vec![request]);
            client.fetch(call, (batch, None), operation, exchange)
        };
        self.clients.iter().zip(self.cluster.callers()).try_for_each(|(client, stream)| {
            let (call, mut none) = (&Call::new(stream), client.empty_batch()?);
            none.send(call).and_then(|()| none.keep_keys(call, std::iter::empty()))?;
            client.batches.with_pending(|mut pending| {
                // Ranks ask together, so one with fewer handles joins the others with no keys.
                let most =
                    self.gather("refresh", &[pending.len() as u64])?.concat().into_iter().max();
                (0..most.unwrap_or(0))
                    .try_for_each(|_| refind(client, call, pending.pop().unwrap_or(&mut none)))
            })
        })
    }

    /// Leaves the shards only the pending pulls, and in those only the keys that they still have.
    fn refresh_pins(&mut self) -> Result<()> {
        let mut pending = BTreeSet::new();
        for client in &self.clients {
            client
                .batches
                .with_pending(|all| pending.extend(all.iter().map(|it| it.layout_stamp())));
        }
        let numbers = self.gather("pending pulls", &self.pins.numbers(&pending))?;
        self.pins.retain(&numbers.into_iter().flatten().collect());
        let mut shards = self.cluster.owners().iter().zip(&mut self.shards);
        shards.try_for_each(|(stream, shard)| shard.store.refresh(&Call::new(stream)))
    }

    /// What the callers of all ranks need of a step: whether it creates rows, whether it reads them,
    /// and its batch size.
    fn agree_on(&self, steps: &[(usize, &mut Step)]) -> Result<(bool, bool, Option<usize>)> {
        let need =
            |(_, step): &(_, &mut Step)| (step.creates_rows, step.reads_rows(), step.batch_size);
        let mut router = self.router();
        let needs = router.gather("plan a push", &Vec::from_iter(steps.iter().map(need)))?.concat();
        let mut sizes = needs.iter().filter_map(|need| need.2);
        let batch_size = sizes.next();
        if let Some(other) = sizes.find(|&size| Some(size) != batch_size) {
            let first = batch_size.unwrap_or_default();
            let reason =
                format!("callers gave {first} and {other}, but it is that of all together");
            return router.agreed(Err(Error::invalid("batch size", reason)));
        }
        Ok((needs.iter().any(|need| need.0), needs.iter().any(|need| need.1), batch_size))
    }
}

fn exchange(
    mut router: MutexGuard<Router>,
    operation: ShardOperation,
    requests: Vec<Request>,
    serve: impl FnOnce(Vec<ReceivedKeys>, &mut dyn FnMut() -> Result<()>) -> Result<()>,
) -> Result<()> {
    router.exchange(operation.name(), requests, |received, ready| {
        serve(received.into_iter().map(ReceivedKeys::decode).collect(), ready)
    })
}

impl Store for Sharded {}
impl Trainable for Sharded {}

impl Parts for Sharded {
    fn config(&self) -> &TableConfig {
        self.shards[0].config()
    }

    fn parts(&self, _stream: &Stream) -> Vec<(Stream, &Local)> {
        self.cluster
            .owners()
            .iter()
            .cloned()
            .zip(self.shards.iter().map(|shard| &shard.store))
            .collect()
    }

    fn part_count(&self) -> usize {
        self.cluster.shard_count()
    }

    fn part_of(&self, space: usize, key: u64) -> Option<usize> {
        if self.lone().is_some() {
            return Some(0);
        }
        let (shard, own) = (owner(space, key, self.part_count()), self.cluster.own_shards());
        own.contains(&shard).then(|| shard - own.start)
    }

    fn process(&self) -> usize {
        self.cluster.rank()
    }

    fn is_one_process(&self) -> bool {
        self.cluster.ranks() == 1
    }

    fn fail(&self, error: &Error) {
        self.has_failed.store(true, Relaxed);
        self.router().tell_others(error);
    }

    fn gather_bytes(&self, operation: &'static str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.router().gather_bytes(operation, own)
    }

    fn ensure_same(&self, what: &'static str, text: &str) -> Result<()> {
        self.router().ensure_same(what, text)
    }
}

impl PartsMut for Sharded {
    fn parts_mut(&mut self, _stream: &Stream) -> Vec<(Stream, &mut Local)> {
        let (streams, shards) = self.shards_mut();
        streams.iter().cloned().zip(shards.iter_mut().map(|shard| &mut shard.store)).collect()
    }
}

impl Reads for Sharded {
    fn begin<'a>(&self, stream: &'a Stream, scope: Scope) -> Result<Call<'a>> {
        if let Some(lone) = self.lone() {
            return lone.begin(stream, scope);
        }
        if !self.is_one_process() {
            self.router().begin();
        }
        self.cluster.caller(stream).map(|_| Call::new(stream))
    }

    fn batches(&self, stream: &Stream) -> Result<Arc<BatchPool>> {
        match self.lone() {
            Some(lone) => Ok(lone.batches().clone()),
            None => Ok(self.clients[self.cluster.caller(stream)?].batches.clone()),
        }
    }

    fn check_bags(&self, call: &Call, batch: &mut Batch, bags: GivenBags) -> Result<()> {
        if let Some(lone) = self.lone() {
            return lone.check_bags(call, batch, bags);
        }
        let client = &self.clients[self.cluster.caller(call.stream())?];
        batch.check_bags(call, lock(&client.rows).pools(), bags)?;
        // The host sizes the messages to the shards.
        batch.close_layout(call)
    }

    fn find(&self, call: &Call, batch: &mut Batch, keys: Span<u64>, direct: Direct) -> Result<()> {
        if let Some(lone) = self.lone() {
            return lone.find(call, batch, keys, direct);
        }
        let operation = if direct.found.is_some() {
            ShardOperation::LookupFound
        } else {
            ShardOperation::Lookup
        };
        let client = &self.clients[self.cluster.caller(call.stream())?];
        client.fetch(call, (batch, Some(keys)), (operation, direct), |request| {
            self.look_up(operation, vec![request])
        })
    }

    fn take_faults(&self, call: &Call) -> Result<Vec<Fault>> {
        // For each kind: the count and lowest position at the callers, then those at the shards.
        let mut seen = vec![[(0, u64::MAX); 2]; FaultKind::ALL.len()];
        let callers = self.clients.iter().zip(self.cluster.callers());
        let callers =
            callers.map(|(client, stream)| (0, lock(&client.rows).pools().faults().take(stream)));
        let shards = self.parts(call.stream()).into_iter();
        for (end, faults) in
            callers.chain(shards.map(|(stream, shard)| (1, shard.take_faults(&Call::new(&stream)))))
        {
            for fault in faults? {
                let (count, position) = &mut seen[fault.kind as usize][end];
                (*count, *position) = (*count + fault.count, fault.position.min(*position));
            }
        }
        let all = self.router().gather("check", &seen)?;
        let fault = |&kind: &FaultKind| {
            let [callers, shards] = [0, 1].map(|end| {
                let each = all.iter().map(|seen| seen[kind as usize][end]);
                each.fold((0, u64::MAX), |sum, next| (sum.0 + next.0, sum.1.min(next.1)))
            });
            // Both ends see a gradient that is not finite: the shard once, the caller in its place.
            let count = if shards.0 > 0 { shards.0 } else { callers.0 };
            let position = if callers.0 > 0 { callers.1 } else { shards.1 };
            (count > 0).then_some(Fault { kind, count, position })
        };
        Ok(FaultKind::ALL.iter().filter_map(fault).collect())
    }
}

impl Writes for Sharded {
    fn refresh(&mut self, call: &Call) -> Result<()> {
        if let Some(lone) = self.lone_mut() {
            return lone.refresh(call);
        }
        if self.config().eviction.is_some() {
            self.refresh_pins()?;
        }
        if self.numberings_before.is_none() && !*self.has_failed.get_mut() {
            return Ok(());
        }
        let has_erased = self.numberings_before.as_ref().is_some_and(|it| *it != self.numberings());
        if self.sum("refresh", has_erased.into())? > 0 {
            self.refind_pending()?;
        }
        (self.numberings_before, *self.has_failed.get_mut()) = (None, false);
        Ok(())
    }

    fn find_or_create(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        keys: Span<u64>,
        direct: Direct,
    ) -> Result<()> {
        let Self { cluster, subject, shards, clients, latest_pull, pins, .. } = self;
        *latest_pull = None;
        let Some(client) = clients.get(cluster.caller(call.stream())?) else {
            return shards[0].store.find_or_create(call, batch, keys, direct);
        };
        // The caller must know of a key that is refused, whose gradient it then leaves out.
        let config = shards[0].config();
        let may_refuse = config.may_refuse_keys();
        let operation = if may_refuse { ShardOperation::PullFound } else { ShardOperation::Pull };
        let (evicts, layout) = (config.eviction.is_some(), batch.layout_stamp());
        let intent = if evicts { Intent::Push } else { Intent::Edit };
        client.fetch(call, (batch, Some(keys)), (operation, direct), |request| {
            exchange(cluster.router_for(*subject), operation, vec![request], |received, ready| {
                let batches = serve::pull(shards, (operation, intent), received, ready)?;
                if evicts {
                    pins.pin(layout, batches);
                }
                Ok(())
            })
        })?;
        *latest_pull = Some(batch.route_stamp());
        Ok(())
    }

    fn prefetch(&mut self, call: &Call, batch: &mut Batch, keys: Span<u64>) -> Result<()> {
        let Self { cluster, subject, shards, clients, .. } = self;
        let Some(client) = clients.get(cluster.caller(call.stream())?) else {
            return Writes::prefetch(&mut shards[0].store, call, batch, keys);
        };
        let (operation, mut rows) = (ShardOperation::Prefetch, lock(&client.rows));
        batch.send(call)?;
        rows.route(call, batch, Some(keys))?;
        let request = client.request(call, &mut rows, batch, operation)?;
        exchange(cluster.router_for(*subject), operation, vec![request], |received, ready| {
            serve::prefetch(shards, received, ready)
        })
    }

    fn apply(&mut self, steps: &mut [Step]) -> Result<()> {
        if let Some(lone) = self.lone_mut() {
            return lone.apply(steps);
        }
        let callers =
            steps.iter_mut().map(|step| Ok((self.cluster.caller(step.call.stream())?, step)));
        let mut callers = callers.collect::<Result<Vec<_>>>()?;
        callers.sort_by_key(|&(caller, _)| caller);
        if callers.is_empty() || callers.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::invalid(
                "step",
                "it needs one push or more, each of another caller",
            ));
        }
        let (creates_rows, reads_rows, batch_size) = self.agree_on(&callers)?;
        let latest_pull = self.latest_pull.take().filter(|_| !creates_rows);
        let mut outgoing = Vec::new();
        for (caller, step) in callers {
            outgoing.push(self.clients[caller].route_push(step, latest_pull)?);
        }
        if reads_rows {
            let requests = outgoing.iter_mut().map(|own| own.request(ShardOperation::Lookup));
            self.look_up(ShardOperation::Lookup, requests.collect::<Result<_>>()?)?;
        }
        outgoing.iter_mut().try_for_each(|own| own.merge(batch_size))?;
        let requests = outgoing.iter_mut().map(|own| own.request(ShardOperation::Push));
        let requests = requests.collect::<Result<_>>()?;
        let router = self.cluster.router_for(self.subject);
        exchange(router, ShardOperation::Push, requests, |received, ready| {
            serve::push(&mut self.shards, (creates_rows, batch_size), received, ready)
        })
    }

    fn edit(
        &mut self,
        call: &Call,
        batch: &mut Batch,
        keys: Input<u64>,
        edit: EditRequest,
    ) -> Result<()> {
        if let Some(lone) = self.lone_mut() {
            return Writes::edit(lone, call, batch, keys, edit);
        }
        self.latest_pull = None;
        match edit {
            Edit::Erase => _ = self.shards_mut(),
            // The shards take the state of one dim at a time.
            Edit::Assign { state: Some(_), .. } => {
                self.ensure_same("its key space", &batch.layout().slots()[0].space.to_string())?
            }
            Edit::Assign { .. } => {}
        }
        let Self { cluster, subject, shards, clients, .. } = self;
        clients[cluster.caller(call.stream())?].send_edit(
            call,
            (batch.layout(), keys),
            edit,
            |operation, request| {
                exchange(
                    cluster.router_for(*subject),
                    operation,
                    vec![request],
                    |received, ready| serve::edit(shards, operation, received, ready),
                )
            },
        )
    }
}
