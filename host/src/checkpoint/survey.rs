//! A merge's first reading of the files, which finds damage and works out what will change.

use foldhash::HashSet;

use super::source::{DistinctKeys, RowSource};
use crate::embedding::{Changes, Parts};
use crate::{Result, Stream};

/// Which keys of a table a merge drops.
#[derive(Clone, Copy, PartialEq)]
pub enum Dropping {
    /// Those that the files erase for good.
    Erased,
    /// All that the files have no row for.
    Others,
    /// The waiting keys that get a row, from files that neither erase keys nor count any.
    Admitted,
}

/// The changes to each part in this process.
pub fn survey(
    source: &impl RowSource,
    store: &(impl Parts + ?Sized),
    stream: &Stream,
    dropping: Dropping,
) -> Result<Vec<Changes>> {
    let (lists, mut parts) = (store.config().list_layouts().len(), store.row_streams(stream));
    let (mut changes, mut distinct) =
        (vec![Changes::none(lists); parts.len()], DistinctKeys::new(lists));
    let mut erased = Vec::new();
    match dropping {
        Dropping::Erased => erased.extend((0..lists).map(|list| source.erased(list))),
        Dropping::Others => parts.iter_mut().try_for_each(|part| part.select_none())?,
        Dropping::Admitted => erased.resize(lists, HashSet::default()),
    }

    source.verify(|block| {
        let list = block.list;
        if let Some(erased) = erased.get_mut(list).filter(|keys| !keys.is_empty()) {
            block.keys.iter().for_each(|key| _ = erased.remove(key));
        }
        let waiting = list + store.config().spaces.len();
        if dropping == Dropping::Admitted && waiting < lists {
            erased[waiting].extend(&block.keys);
        }
        let shares = split((store, parts.len()), list, block.keys.iter().copied());
        for ((part, changes), keys) in parts.iter_mut().zip(&mut changes).zip(shares) {
            let found = match dropping {
                Dropping::Erased | Dropping::Admitted => part.contains(list, &keys)?,
                // This selects the keys, so that the others can be told from them.
                Dropping::Others => part.compare(list, &keys, None)?,
            };
            let change = &mut changes.lists[list];
            change.largest_write = change.largest_write.max(keys.len());
            change.added += distinct.count(&block, flagged(keys, found, 0));
        }
        Ok(())
    })?;

    for (list, erased) in erased.into_iter().enumerate().filter(|(_, keys)| !keys.is_empty()) {
        let shares = split((store, parts.len()), list, erased.into_iter());
        for ((part, changes), keys) in parts.iter().zip(&mut changes).zip(shares) {
            let found = part.contains(list, &keys)?;
            changes.lists[list].dropped = flagged(keys, found, 1).collect();
        }
    }
    if dropping == Dropping::Others {
        parts
            .into_iter()
            .zip(&mut changes)
            .try_for_each(|(part, own)| part.drop_unselected(own))?;
    }
    Ok(changes)
}

/// The keys of a list that belong in each of the `parts` in this process.
fn split(
    (store, parts): (&(impl Parts + ?Sized), usize),
    list: usize,
    keys: impl Iterator<Item = u64>,
) -> Vec<Vec<u64>> {
    let (space, mut shares) = (list % store.config().spaces.len(), vec![Vec::new(); parts]);
    keys.for_each(|key| _ = store.part_of(space, key).inspect(|&part| shares[part].push(key)));
    shares
}

fn flagged(keys: Vec<u64>, flags: Vec<u8>, wanted: u8) -> impl Iterator<Item = u64> {
    keys.into_iter().zip(flags).filter(move |&(_, flag)| flag == wanted).map(|(key, _)| key)
}
