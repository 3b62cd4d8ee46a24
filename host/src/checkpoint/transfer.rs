//! Putting a checkpoint's rows into the parts of a table. Loads and merges both end here.

use super::part::malformed;
use super::source::RowSource;
use super::{Checkpoint, Problem};
use crate::embedding::{Changes, Origin, Parts, PartsMut, RowLayout, RowSink, Rows, Size, Staging};
use crate::{Error, Result, Stream};

/// How a table's keys compare with those of the checkpoint that it has taken up.
#[derive(Clone, Copy, PartialEq)]
pub enum Holding {
    Exactly,
    /// It has kept keys of its own.
    More,
    /// Some were left out or converted, so no later save can continue what it has.
    Less,
}

impl Checkpoint {
    /// Fails unless the table's rows are like the saved ones, and all processes have this checkpoint.
    pub(super) fn ensure_suits(&self, store: &(impl Parts + ?Sized)) -> Result<()> {
        match self.table()?.config.difference(store.config()) {
            Some(reason) => Err(self.unsuitable(reason)),
            None => self.ensure_shared(store),
        }
    }

    /// The error for a table with other settings.
    pub(super) fn unsuitable(&self, reason: String) -> Error {
        self.error(Problem::Unsuitable(format!("its rows differ from the table's: {reason}")))
    }

    /// Fails unless all processes have this checkpoint.
    pub(super) fn ensure_shared(&self, store: &(impl Parts + ?Sized)) -> Result<()> {
        let saved = self.table()?;
        let identity = (saved.steps, saved.keys, self.manifest.position().0.map(String::from));
        store.ensure_same("its checkpoint", &format!("{identity:?}"))
    }

    /// Fails unless the checkpoint was saved with this many keys, or does not say.
    pub(super) fn ensure_key_count(&self, found: usize) -> Result<()> {
        let saved = self.table()?.keys;
        if found as u64 == saved || self.is_for_serving() {
            return Ok(());
        }
        Err(self.error(malformed(format!("its files hold {found} keys, but {saved} were saved"))))
    }

    /// Has the table remember this checkpoint.
    pub(super) fn note_origin(
        &self,
        store: &mut (impl PartsMut + ?Sized),
        stream: &Stream,
        holding: Holding,
    ) {
        let origin = Origin {
            folders: [self.folder.clone(), self.canonical_folder.clone()],
            save: self.manifest.position().0.filter(|_| holding != Holding::Less).map(|id| id.0),
            is_for_serving: self.is_for_serving(),
            copied_to: (holding == Holding::Exactly).then(|| store.part_count()),
        };
        store.row_sinks(stream).iter_mut().for_each(|part| part.set_origin(origin.clone()));
    }
}

/// Makes the changes to each part, and writes the rows of `source`. No row changes until every
/// process has the memory that its `changes` call for.
pub fn transfer(
    source: &impl RowSource,
    store: &mut (impl PartsMut + ?Sized),
    stream: &Stream,
    changes: Vec<Changes>,
) -> Result<()> {
    let mut stagings = prepare(store, stream, &changes)?;
    for ((mut part, staging), changes) in
        store.row_sinks(stream).into_iter().zip(&mut stagings).zip(changes)
    {
        part.begin(staging, &changes)?;
    }
    let (parts, layouts) = (stagings.len(), store.config().list_layouts());
    source.for_each_rows(|list, rows| {
        let shares = split((store, parts), (list, layouts[list]), rows);
        for ((mut part, staging), rows) in
            store.row_sinks(stream).into_iter().zip(&mut stagings).zip(shares)
        {
            if !rows.keys.is_empty() {
                part.write(staging, list, &rows)?;
            }
        }
        Ok(())
    })
}

fn prepare(
    store: &mut (impl PartsMut + ?Sized),
    stream: &Stream,
    changes: &[Changes],
) -> Result<Vec<Staging>> {
    let parts = store.row_sinks(stream).into_iter().zip(changes);
    let stagings = parts.map(|(mut part, changes)| part.prepare(changes)).collect::<Result<_>>();
    let agreed = stagings.and_then(|own| store.gather("prepare a load", &[]).map(|_| own));
    if agreed.is_err() {
        store.row_sinks(stream).iter_mut().try_for_each(RowSink::give_up)?;
    }
    agreed
}

/// The rows of a list that belong in each of the `parts` in this process.
fn split(
    (store, parts): (&(impl Parts + ?Sized), usize),
    (list, layout): (usize, RowLayout),
    rows: Rows,
) -> Vec<Rows> {
    let (space, mut shares) = (list % store.config().spaces.len(), vec![Rows::default(); parts]);
    let owners = || rows.keys.iter().map(|&key| store.part_of(space, key));
    // Nothing is copied for a single table, or for as many shards as were saved.
    if let Some(Some(first)) = owners().next()
        && owners().all(|owner| owner == Some(first))
    {
        shares[first] = rows;
        return shares;
    }
    for (at, owner) in owners().enumerate() {
        owner.inspect(|&part| shares[part].push(&rows, at, layout));
    }
    shares
}

/// What the parts of all processes hold.
pub struct Totals {
    pub keys: usize,
    pub waiting_keys: usize,
    /// What the keys count against memory limits: in all, and in the fullest part.
    pub bytes: usize,
    pub fullest: usize,
}

impl Totals {
    /// `sizes` are those of the parts in this process.
    pub fn gather(
        store: &(impl Parts + ?Sized),
        sizes: impl Iterator<Item = Result<Size>>,
    ) -> Result<Self> {
        let words = |size: Size| [size.keys, size.waiting_keys, size.bytes].map(|word| word as u64);
        let own = sizes.map(|size| size.map(words)).collect::<Result<Vec<_>>>()?;
        let all = store.gather("count keys", own.as_flattened())?.concat();
        let column = |at: usize| all.iter().skip(at).step_by(3).map(|&word| word as usize);
        let [keys, waiting_keys, bytes] = [0, 1, 2].map(|at| column(at).sum());
        Ok(Self { keys, waiting_keys, bytes, fullest: column(2).max().unwrap_or(0) })
    }

    /// What the parts hold now.
    pub fn of(store: &(impl Parts + ?Sized), stream: &Stream) -> Result<Self> {
        Self::gather(store, store.row_streams(stream).iter().map(|part| part.size()))
    }
}
