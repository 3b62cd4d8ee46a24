//! Merging a checkpoint into a table that is in use.

use super::Checkpoint;
use super::id::SaveId;
use super::layers::Layers;
use super::position::{CatchUp, Position};
use super::source::RowSource;
use super::survey::{Dropping, survey};
use super::transfer::{Holding, Totals, transfer};
use crate::embedding::{AsTableMut, Changes, Origin, Parts, PartsMut, RowStream, Scope, Writes};
use crate::{Error, Result, Stream};

/// How a table takes up a checkpoint.
#[derive(Clone, Copy)]
struct Course {
    /// The table has the layers before this one already.
    first: usize,
    /// Whether it ends up as a fresh load does. Otherwise it keeps its other keys.
    follows: bool,
}

/// # Merging
impl Checkpoint {
    /// Brings the checkpoint's rows and erasures into `table`, which keeps its settings and its
    /// number of pushes. This is how a server takes up a delta or a new base.
    ///
    /// The table *follows* this checkpoint if the one that it last loaded or merged came from the
    /// same folder, or is continued by this one, or if both are for serving. It then ends up with
    /// exactly the keys and rows of a fresh load, and reads only the new layers unless another call
    /// has changed it meanwhile. Any other table keeps its other keys.
    ///
    /// Deltas that were saved to a folder without a base add to the table, unless it was a copy
    /// of their earlier ones.
    ///
    /// Nothing changes if a file is damaged, if memory runs out, or if the result would not fit
    /// the table's [memory limit](Error::MemoryLimit). For that the files are read twice. Faults of
    /// earlier calls are left for [`check`](crate::embedding::TableOf::check).
    ///
    /// ```
    /// use warpstore::Device;
    /// use warpstore::checkpoint::{Checkpoint, Save, Writer};
    /// use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// let (stream, mut writer) = (Device::auto()?.stream()?, Writer::open(&folder)?);
    /// let config = TableConfig::plain([1], Optimizer::Sgd, 0.1);
    /// let mut trainer = Table::new(&stream, config.clone())?;
    /// let mut server = Table::new(&stream, config)?;
    /// for key in [1, 2, 3] {
    ///     trainer.assign(&stream, Keys::even(&[key]), &[0.5])?;
    ///     trainer.erase(&stream, Keys::even(&[key - 1]))?;
    ///     writer.save_as(&stream, &mut trainer, Save::Increment)?;
    ///     Checkpoint::open(&folder)?.merge_into(&stream, &mut server)?;
    ///     assert_eq!(server.export(&stream)?[0].keys, [key]);
    /// }
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn merge_into(
        &self,
        stream: &Stream,
        table: &mut (impl AsTableMut + ?Sized),
    ) -> Result<()> {
        let _span = tracing::info_span!("merge", folder = %self.folder.display()).entered();
        table.as_table_mut().call_mut(stream, Scope::AllRows("a load"), |store, call| {
            self.ensure_suits(store)?;
            store.refresh(&call)?;
            self.merge(store, stream)
        })
    }

    fn merge(&self, store: &mut (impl PartsMut + ?Sized), stream: &Stream) -> Result<()> {
        let Course { first, follows } = self.course(store, stream)?;
        let dropping = if follows && first == 0 { Dropping::Others } else { Dropping::Erased };
        let layers = Layers::open(self, first)?;
        let changes = survey(&layers, store, stream, dropping)?;
        let keys = keys_after(store, stream, &changes)?;
        if follows {
            self.ensure_key_count(keys)?;
        }
        if dropping == Dropping::Others {
            warn_of_own_keys(store, stream, &changes);
        }
        let _span = tracing::debug_span!("apply_layers", first).entered();
        apply(&layers, store, stream, changes)?;
        self.note_origin(store, stream, if follows { Holding::Exactly } else { Holding::More });
        Ok(())
    }

    /// The same for every process.
    fn course(&self, store: &(impl Parts + ?Sized), stream: &Stream) -> Result<Course> {
        let (parts, held) = (store.row_streams(stream), Totals::of(store, stream)?);
        let follows = held.keys + held.waiting_keys == 0
            || parts.iter().filter_map(RowStream::origin).any(|origin| self.follows(origin));
        let any = store.gather("plan a merge", &[follows.into()])?;
        let follows = any.iter().any(|theirs| theirs[0] == 1);
        let first_new = |part| {
            let origin = if follows { copy_of(part, store) } else { extended_copy_of(part) };
            match origin.map(|origin| self.catch_up(origin)) {
                Some(CatchUp::FromLayer(first)) => first as u64,
                Some(CatchUp::StartAgain) | None => 0,
            }
        };
        let all = store.gather("find new layers", &Vec::from_iter(parts.iter().map(first_new)))?;
        Ok(Course { first: all.into_iter().flatten().min().unwrap_or(0) as usize, follows })
    }

    /// Whether this checkpoint is a later state of all that a table took up with `origin`.
    fn follows(&self, origin: &Origin) -> bool {
        let [given, canonical] = &origin.folders;
        // Every checkpoint that started empty continues an empty one, so that proves nothing.
        let continues = origin.save.is_some() && self.catch_up(origin) != CatchUp::StartAgain;
        if self.manifest.lacks_base() {
            return continues && origin.copied_to.is_some();
        }
        *given == self.folder
            || *canonical == self.canonical_folder
            || continues
            || origin.is_for_serving && self.is_for_serving()
    }

    fn catch_up(&self, origin: &Origin) -> CatchUp {
        self.manifest.catch_up(Position(origin.save.map(SaveId)))
    }
}

/// Sets the rows of `source`, which has nothing else, in a table that keeps its other keys. It fails as
/// a merge does.
pub fn add_rows(
    source: &impl RowSource,
    store: &mut (impl PartsMut + ?Sized),
    stream: &Stream,
) -> Result<()> {
    let changes = survey(source, store, stream, Dropping::Admitted)?;
    keys_after(store, stream, &changes)?;
    apply(source, store, stream, changes)
}

/// The number of keys that the changes leave in all processes. Fails if they pass the memory limit.
fn keys_after(
    store: &(impl Parts + ?Sized),
    stream: &Stream,
    changes: &[Changes],
) -> Result<usize> {
    let parts = store.row_streams(stream).into_iter().zip(changes);
    let after = Totals::gather(store, parts.map(|(part, changes)| part.size_after(changes)))?;
    match store.config().memory_limit {
        Some(limit) if after.fullest > limit => {
            Err(Error::MemoryLimit { needed: after.fullest, limit })
        }
        _ => Ok(after.keys),
    }
}

fn apply(
    source: &impl RowSource,
    store: &mut (impl PartsMut + ?Sized),
    stream: &Stream,
    changes: Vec<Changes>,
) -> Result<()> {
    transfer(source, store, stream, changes)?;
    // A rank that could not read a file again must not be the only one to know.
    store.gather("end a merge", &[]).map(drop)
}

/// The checkpoint that a part of `store` still holds its exact share of.
fn copy_of<'a>(part: &RowStream<'a>, store: &(impl Parts + ?Sized)) -> Option<&'a Origin> {
    part.origin()
        .filter(|origin| origin.copied_to == Some(store.part_count()) && part.is_unchanged())
}

/// The checkpoint whose rows a part still holds, beside keys of its own.
fn extended_copy_of<'a>(part: &RowStream<'a>) -> Option<&'a Origin> {
    part.origin().filter(|origin| origin.copied_to.is_none() && part.is_unchanged())
}

/// A follower that is no mere copy may be losing keys that no checkpoint ever had.
fn warn_of_own_keys(store: &(impl Parts + ?Sized), stream: &Stream, changes: &[Changes]) {
    let parts = store.row_streams(stream).into_iter().zip(changes);
    let lists =
        parts.filter(|(part, _)| copy_of(part, store).is_none()).flat_map(|(_, own)| &own.lists);
    let keys: usize = lists.map(|list| list.dropped.len()).sum();
    if keys > 0 {
        tracing::warn!(keys, "the table follows this checkpoint, and loses its other keys");
    }
}
