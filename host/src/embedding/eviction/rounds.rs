//! Erasing rows from all parts of a table, chosen on their devices.
//!
//! To bound the scratch, a *round* takes at most a share of each part. Only the first allocates.

use warpstore_kernels::embedding::evict::{BEYOND, Order, Rank};

use crate::device::Call;
use crate::embedding::config::Eviction;
use crate::embedding::store::Trainable;
use crate::ops::rows::evict::{Histogram, Shortlist, search};
use crate::ops::rows::{RowTest, Selection};
use crate::{Result, Stream};

/// Which rows go.
#[derive(Clone, Copy)]
pub enum Choice {
    /// The first in this order, until `keep` are left.
    Lowest { eviction: Eviction, keep: usize },
    /// The `ctr` rows that pass a test.
    Passing(RowTest),
}

/// Returns the number of rows that were erased, in all processes.
pub fn erase_rows(
    store: &mut (impl Trainable + ?Sized),
    stream: &Stream,
    choice: Choice,
) -> Result<usize> {
    let lengths = store.parts(stream).into_iter().map(|(own, part)| part.len(&Call::new(&own)));
    let lengths = lengths.collect::<Result<Vec<_>>>()?;
    let len = store.sum("erase rows", lengths.iter().sum::<usize>() as u64)? as usize;
    let most =
        if let Choice::Lowest { keep, .. } = choice { len.saturating_sub(keep) } else { len };
    if most == 0 {
        return Ok(0);
    }
    let mut lists = Vec::new();
    for ((stream, part), len) in store.parts_mut(stream).into_iter().zip(lengths) {
        // How many rows will pass a test is not known, and is usually a small share.
        let share = if let Choice::Passing(_) = choice { len / 4 } else { len };
        let (call, count) = (&Call::new(&stream), Shortlist::modest_count(stream.device(), share));
        part.grow_free_stacks(call)?;
        let list = Shortlist::new(call, part.rows(), len, count.min(most))?;
        lists.push(PartList { stream: stream.clone(), list, selection: Selection::default() });
    }
    let mut erased = 0;
    loop {
        let complete = fill(store, stream, &mut lists, choice)?;
        let last = match choice {
            Choice::Lowest { .. } => nth_rank(store, &mut lists, most - erased)?.min(complete),
            Choice::Passing(_) => complete,
        };
        let mut own = 0;
        for ((stream, part), PartList { list, .. }) in store.parts(stream).iter().zip(&mut lists) {
            own += list.count_up_to(&Call::new(stream), part.rows(), last)?.iter().sum::<usize>();
        }
        erased += store.sum("erase rows", own as u64)? as usize;
        for ((stream, part), own) in store.parts_mut(stream).into_iter().zip(&mut lists) {
            part.erase_listed(&Call::new(&stream), &mut own.list, last)?;
        }
        if erased == most || complete == BEYOND {
            return Ok(erased);
        }
    }
}

/// The rows of one part that may go in a round.
struct PartList {
    stream: Stream,
    list: Shortlist,
    selection: Selection,
}

/// Returns the rank up to which the lists of all processes have every row that may go.
fn fill(
    store: &(impl Trainable + ?Sized),
    stream: &Stream,
    lists: &mut [PartList],
    choice: Choice,
) -> Result<Rank> {
    for ((stream, part), PartList { list, selection, .. }) in
        store.parts(stream).iter().zip(&mut *lists)
    {
        let order = match choice {
            Choice::Lowest { eviction, .. } => eviction.order(),
            Choice::Passing(test) => {
                selection.select(stream, part.rows(), test).map(|()| Order::Key)?
            }
        };
        list.fill(&Call::new(stream), (part.rows(), selection), order, None)?;
    }
    let own = Vec::from_iter(lists.iter().flat_map(|own| own.list.last()));
    let all = store.gather("list rows", &own)?.concat();
    Ok(all.as_chunks().0.iter().copied().fold(BEYOND, Rank::min))
}

/// The `count`th lowest rank in the lists of all processes, or one that has them all up to it.
fn nth_rank(
    store: &(impl Trainable + ?Sized),
    lists: &mut [PartList],
    count: usize,
) -> Result<Rank> {
    let found = search(count as u64, |cut| {
        let own = lists.iter_mut().map(|own| own.list.tally(&Call::new(&own.stream), cut, None));
        let own = Histogram::join(own.collect::<Result<Vec<_>>>()?);
        Ok(Histogram::join(store.gather("rank rows", &own.0)?.into_iter().map(Histogram)))
    });
    Ok(found?.unwrap_or(BEYOND))
}
