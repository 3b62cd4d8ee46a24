//! Pushing merged gradients to the shards.

use super::ShardedTable;
use super::pull::{look_up, pull};
use super::trip::{Delivery, Errand, Load};
use crate::cluster::exchange::Router;
use crate::device::lock;
use crate::embedding::{Keys, Merge, Outgoing, Outputs, Pulled, Push};
use crate::{Error, Input, Result, Stream};

/// A caller's place, its stream and its part of a step.
type Part<'s, T> = (usize, &'s Stream, T);

/// # Pushes
///
/// Each caller merges its own gradients. A shard then adds up what the callers sent for a key, in
/// their order, and runs the optimizer once. [`Push::batch_size`] is that of all callers together.
impl ShardedTable {
    /// As [`Table::push`](crate::embedding::Table::push).
    pub fn push<'a>(
        &mut self,
        stream: &Stream,
        pulled: Pulled,
        gradients: impl Into<Input<'a, f32>>,
    ) -> Result<()> {
        self.apply(stream, Push::new().pulled(pulled, gradients))
    }

    /// As [`Table::apply`](crate::embedding::Table::apply). Among ranks, the pushes of all make
    /// one step.
    pub fn apply(&mut self, stream: &Stream, push: Push<'_>) -> Result<()> {
        self.apply_all([(stream, push)])
    }

    /// Makes one step of the pushes of several different [callers](crate::cluster::Cluster::callers).
    pub fn apply_all<'s, 'a>(
        &mut self,
        pushes: impl IntoIterator<Item = (&'s Stream, Push<'a>)>,
    ) -> Result<()> {
        let mut pushes = pushes.into_iter();
        if self.is_single() {
            return match (pushes.next(), pushes.next()) {
                (Some((stream, push)), None) => self.shards[0].apply(stream, push),
                _ => Err(not_one_each()),
            };
        }
        let _span = tracing::debug_span!("sharded_push").entered();
        let cluster = self.cluster.clone();
        let waited = cluster.call(|router| {
            let parts = pushes.map(|(stream, push)| Ok((cluster.caller(stream)?, stream, push)));
            let mut parts: Vec<Part<Push>> = parts.collect::<Result<_>>()?;
            parts.sort_by_key(|part| part.0);
            if parts.is_empty() || parts.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                return Err(not_one_each());
            }
            self.step(router, parts)
        })?;
        self.check_if(waited, &cluster.callers()[0])
    }

    /// Returns whether some output was for the host.
    fn step(&mut self, router: &mut Router, mut parts: Vec<Part<Push>>) -> Result<bool> {
        let Self { shards, fronts, widths, .. } = self;
        let (mut fronts, mut needs) = (lock(fronts), Vec::new());
        for (place, stream, push) in &parts {
            fronts[*place].check_push(stream, push)?;
            needs.push((push.unpulled().len(), push.reads_rows(), push.samples()));
        }
        let needs = router.gather("plan a push", &needs)?.concat();
        let mut sizes = needs.iter().filter_map(|need| need.2);
        let batch_size = sizes.next();
        if let Some(other) = sizes.find(|&size| Some(size) != batch_size) {
            let first = batch_size.unwrap_or_default();
            let reason =
                format!("callers gave {first} and {other}, but it is that of all together");
            return router.agreed(Err(Error::invalid("batch size", reason)));
        }

        // Ranks pull together, so one that has fewer parts without a pull joins with no keys.
        let pulls = needs.iter().map(|need| need.0).max().unwrap_or(0);
        for (place, stream, push) in &mut parts {
            let unpulled = push.unpulled();
            for at in 0..pulls {
                let keys = unpulled.get(at).copied().unwrap_or(Keys::even(&[]));
                let caller = (&mut fronts[*place], *stream, *place);
                push.attach(pull(router, (shards, widths), caller, keys, Outputs::<f32>::NONE)?);
            }
        }
        let address = |(place, stream, push): Part<'_, _>| fronts[place].address(stream, push);
        let callers: Vec<_> = parts.iter().map(|&(place, stream, _)| (place, stream)).collect();
        let mut outgoing: Vec<Outgoing> = parts.into_iter().map(address).collect::<Result<_>>()?;

        if needs.iter().any(|need| need.1) {
            let loads = loads(&callers, &outgoing);
            // SAFETY: each front has just made its parcel, on its caller's stream.
            unsafe { Errand::Lookup.run(router, widths, &loads, |got| look_up(shards, got))? };
        }
        let mut waited = false;
        for (&(place, stream), outgoing) in callers.iter().zip(&mut outgoing) {
            waited |= fronts[place].merge(stream, outgoing)?;
        }
        let serve = |Delivery { shard, stream, keys, rows, senders, .. }: Delivery| {
            let merge = if senders > 1 { Merge::Deterministic } else { Merge::AlreadyMerged };
            let push = Push::new().pulled(shards[shard].locate(stream, keys)?, &*rows).merge(merge);
            shards[shard].apply(stream, push.batch_size(batch_size.unwrap_or(1)))
        };
        // SAFETY: as above.
        unsafe { Errand::Push.run(router, widths, &loads(&callers, &outgoing), serve)? };
        Ok(waited)
    }
}

fn loads<'a>(callers: &[(usize, &'a Stream)], outgoing: &'a [Outgoing<'_>]) -> Vec<Load<'a>> {
    let parts = callers.iter().zip(outgoing);
    parts.map(|(&(place, stream), outgoing)| Load::of(stream, place, &outgoing.parcel)).collect()
}

fn not_one_each() -> Error {
    Error::invalid("step", "it needs one push or more, each of another caller")
}
