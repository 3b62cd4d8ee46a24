//! Making room at the memory limit, by evicting rows.
//!
//! It happens only when the exact number of a batch's new keys passes the limit, and it chooses by
//! usage and key. So timing and row numbers play no part.

use warpstore_kernels::embedding::evict::{Order, Rank};

use super::growth::Growth;
use crate::device::Call;
use crate::embedding::batch::BatchPool;
use crate::embedding::config::Eviction;
use crate::ops::rows::evict::{InUse, Shortlist, discount, search, spare};
use crate::ops::rows::{KeyedRows, Selection};
use crate::{Error, Result};

/// An eviction frees one part in this many of what frozen rows leave of the limit, so that its pass over
/// the table is shared by many batches.
const FREED_SHARE: usize = 16;

/// The rows that will go, and all the memory that it takes.
pub struct Victims {
    pub list: Shortlist,
    /// The highest rank among them.
    pub last: Rank,
    order: Order,
    /// Each pool's length without them, and with the batch's new keys.
    after: Vec<usize>,
}

impl Victims {
    /// Chooses rows if the latest batch has passed the limit, and makes room for what comes in their
    /// place. It spares the batches that are `in_use` and those that are pending.
    pub fn choose<'a>(
        call: &Call,
        (rows, growth): (&mut KeyedRows, &mut Growth),
        eviction: Option<Eviction>,
        (in_use, batches): (impl Iterator<Item = InUse<'a>>, &BatchPool),
    ) -> Result<Option<Self>> {
        let (Some(eviction), Some(wanted)) = (eviction, growth.overflow()) else { return Ok(None) };
        let _span = tracing::debug_span!("choose_victims").entered();
        let mut selection = Selection::default();
        let mut keep = |batch: InUse| spare(call, rows, &mut selection, batch);
        in_use.into_iter().try_for_each(&mut keep)?;
        batches.with_pending(|all| all.iter().try_for_each(|batch| keep(InUse::Pulled(batch))))?;

        let (pools, order) = (rows.pools(), eviction.order());
        let to_free = |frozen: usize| {
            growth.cost(wanted) - growth.limit()
                + growth.limit().saturating_sub(frozen) / FREED_SHARE
        };
        let cost = |space| growth.key_cost(pools.pool_of(space)) as u32;
        let costs = Vec::from_iter((0..pools.widths().len()).map(cost));
        let most = to_free(0).div_ceil(costs.iter().min().map_or(1, |&cost| cost as usize));
        let mut list = Shortlist::new(call, rows, rows.lengths(call)?.iter().sum(), most)?;
        let costs = call.input(&costs)?;
        let bytes = to_free(list.fill(call, (rows, &selection), order, Some(costs))? as usize);
        let Some(last) = search(bytes as u64, |cut| list.tally(call, cut, Some(costs)))? else {
            return Err(Error::MemoryLimit { needed: growth.cost(wanted), limit: growth.limit() });
        };

        let going = list.count_up_to(call, rows, last)?;
        let after = Vec::from_iter(wanted.iter().zip(going).map(|(len, going)| len - going));
        growth.prepare(call, rows, &after, 0)?;
        Ok(Some(Self { list, last, order, after }))
    }

    /// Follows their erasure. The batch must then be prepared again, which allocates nothing.
    pub fn settle(self, call: &Call, rows: &mut KeyedRows, growth: &Growth) -> Result<()> {
        // Otherwise keys that were frequent long ago would fill the table, and no new one could stay.
        let [occurrences, ..] = self.last;
        if self.order == Order::Count && occurrences > 0 {
            discount(call, rows, occurrences)?;
        }
        growth.trim(call, rows, &self.after)
    }
}

impl Eviction {
    pub(in crate::embedding) fn order(self) -> Order {
        match self {
            Self::LeastRecent => Order::Recency,
            Self::LeastFrequent => Order::Count,
        }
    }
}
