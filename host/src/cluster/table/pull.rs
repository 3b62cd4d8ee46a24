//! Reading rows from the shards.

use super::ShardedTable;
use super::trip::{Delivery, Errand, Load};
use crate::cluster::exchange::Router;
use crate::device::lock;
use crate::embedding::front::{Front, Parcel};
use crate::embedding::{Bags, Distinct, Element, Keys, Outputs, Pulled, Table};
use crate::{Output, Result, Stream};

/// # Pulls and lookups
///
/// Among ranks a lookup returns no faults; [`check`](ShardedTable::check) does.
impl ShardedTable {
    /// As [`Table::pull`].
    pub fn pull<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<Pulled> {
        self.pull_to(stream, keys, Outputs::positions(output))
    }

    /// As [`Table::pull_pooled`].
    pub fn pull_pooled<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        bags: Bags<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<Pulled> {
        self.pull_to(stream, keys, Outputs::pooled(bags, output))
    }

    /// As [`Table::pull_distinct`].
    pub fn pull_distinct<'a, T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        output: Distinct<'a, T>,
    ) -> Result<Pulled> {
        self.pull_to(stream, keys, Outputs::distinct(output))
    }

    /// As [`Table::lookup`].
    pub fn lookup<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.lookup_to(stream, keys, Outputs::positions(output), Errand::Lookup)
    }

    /// As [`Table::lookup_found`].
    pub fn lookup_found<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: impl Into<Output<'a, T>>,
        found: impl Into<Output<'a, u8>>,
    ) -> Result<()> {
        let mut outputs = Outputs::positions(output);
        outputs.found = Some(found.into());
        self.lookup_to(stream, keys, outputs, Errand::LookupFound)
    }

    /// As [`Table::lookup_pooled`].
    pub fn lookup_pooled<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        bags: Bags<'a>,
        output: impl Into<Output<'a, T>>,
    ) -> Result<()> {
        self.lookup_to(stream, keys, Outputs::pooled(bags, output), Errand::Lookup)
    }

    /// As [`Table::lookup_distinct`].
    pub fn lookup_distinct<'a, T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'a>,
        output: Distinct<'a, T>,
    ) -> Result<()> {
        self.lookup_to(stream, keys, Outputs::distinct(output), Errand::Lookup)
    }

    fn pull_to<T: Element>(
        &mut self,
        stream: &Stream,
        keys: Keys<'_>,
        outputs: Outputs<'_, T>,
    ) -> Result<Pulled> {
        if self.is_single() {
            return self.shards[0].pull_to(stream, keys, outputs);
        }
        let _span = tracing::debug_span!("sharded_pull").entered();
        let Self { cluster, shards, fronts, widths } = self;
        cluster.call(|router| {
            let place = cluster.caller(stream)?;
            let front = &mut lock(fronts)[place];
            pull(router, (shards, widths), (front, stream, place), keys, outputs)
        })
    }

    fn lookup_to<T: Element>(
        &self,
        stream: &Stream,
        keys: Keys<'_>,
        outputs: Outputs<'_, T>,
        errand: Errand,
    ) -> Result<()> {
        if self.is_single() {
            return self.shards[0].lookup_to(stream, keys, outputs);
        }
        let _span = tracing::debug_span!("sharded_lookup").entered();
        let (_, waited) = self.cluster.call(|router| {
            let place = self.cluster.caller(stream)?;
            lock(&self.fronts)[place].pull(stream, keys, outputs, |parcel| {
                let loads = [Load::of(stream, place, parcel)];
                // SAFETY: the front has just made the parcel, on this stream.
                unsafe {
                    errand.run(router, &self.widths, &loads, |got| look_up(&self.shards, got))
                }
            })
        })?;
        self.check_if(waited, stream)
    }
}

/// A training pull.
pub(super) fn pull<T: Element>(
    router: &mut Router,
    (shards, widths): (&mut [Table], &[usize]),
    (front, stream, place): (&mut Front, &Stream, usize),
    keys: Keys<'_>,
    outputs: Outputs<'_, T>,
) -> Result<Pulled> {
    let serve = |got: Delivery| shards[got.shard].pull(got.stream, got.keys, got.rows).map(drop);
    // SAFETY: the front has just made the parcel, on this stream.
    let fetch = |parcel: &Parcel| unsafe {
        Errand::Pull.run(router, widths, &[Load::of(stream, place, parcel)], serve)
    };
    Ok(front.pull(stream, keys, outputs, fetch)?.0)
}

pub(super) fn look_up(shards: &[Table], got: Delivery<'_>) -> Result<()> {
    let mut outputs = Outputs::positions(got.rows);
    outputs.found = (!got.found.is_empty()).then(|| got.found.into());
    shards[got.shard].lookup_to(got.stream, got.keys, outputs)
}

impl<'a> Load<'a> {
    pub fn of(stream: &'a Stream, place: usize, parcel: &'a Parcel) -> Self {
        let Parcel { counts, keys, rows, stored, .. } = parcel;
        Self { stream, place, counts, keys: *keys, rows: *rows, found: *stored }
    }
}
