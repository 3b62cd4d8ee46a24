//! Merging a checkpoint into a table that is in use.

use super::Checkpoint;
use super::id::SaveId;
use super::layers::Layers;
use super::position::{CatchUp, Position};
use super::survey::{Dropping, survey};
use super::transfer::{Totals, transfer};
use crate::embedding::{AsTableMut, Changes, Origin, Parts, PartsMut, RowStream, Scope, Writes};
use crate::{Error, Result, Stream};

/// How a table takes up a checkpoint.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    /// It is a copy of the layers before this one, and takes the rest.
    Continue(usize),
    /// It takes every layer, and loses its other keys.
    Replace,
    /// It takes every layer, and keeps its other keys.
    Add,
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
        let course = self.course(store, stream)?;
        let (first, dropping) = match course {
            Course::Continue(first) => (first, Dropping::Erased),
            Course::Replace => (0, Dropping::Others),
            Course::Add => (0, Dropping::Erased),
        };
        let layers = Layers::open(self, first)?;
        let changes = survey(&layers, store, stream, dropping)?;
        let parts = store.row_streams(stream).into_iter().zip(&changes);
        let after = Totals::gather(store, parts.map(|(part, changes)| part.size_after(changes)))?;
        if course != Course::Add {
            self.ensure_key_count(after.keys)?;
        }
        if let Some(limit) = store.config().memory_limit.filter(|&limit| after.fullest > limit) {
            return Err(Error::MemoryLimit { needed: after.fullest, limit });
        }
        if course == Course::Replace {
            warn_of_own_keys(store, stream, &changes);
        }
        let _span = tracing::debug_span!("apply_layers", first).entered();
        transfer(&layers, store, stream, changes)?;
        // A rank that could not read a file again must not be the only one to know.
        store.gather("end a merge", &[])?;
        self.note_origin(store, stream, course != Course::Add);
        Ok(())
    }

    /// The same for every process.
    fn course(&self, store: &(impl Parts + ?Sized), stream: &Stream) -> Result<Course> {
        let (parts, held) = (store.row_streams(stream), Totals::of(store, stream)?);
        let follows = held.keys + held.waiting_keys == 0
            || parts.iter().filter_map(RowStream::origin).any(|origin| self.follows(origin));
        let first_new = |part| match copy_of(part, store).map(|origin| self.catch_up(origin)) {
            Some(CatchUp::FromLayer(first)) => first,
            Some(CatchUp::StartAgain) | None => 0,
        };
        let first = parts.iter().map(first_new).min();
        let all = store.gather("plan a merge", &[follows.into(), first.unwrap_or(0) as u64])?;
        Ok(match all.iter().map(|theirs| theirs[1] as usize).min() {
            Some(first @ 1..) => Course::Continue(first),
            _ if all.iter().any(|theirs| theirs[0] == 1) => Course::Replace,
            _ => Course::Add,
        })
    }

    /// Whether this checkpoint is a later state of `origin`.
    fn follows(&self, origin: &Origin) -> bool {
        let [given, canonical] = &origin.folders;
        // Every checkpoint that started empty continues an empty one, so that proves nothing.
        let continues = origin.save.is_some() && self.catch_up(origin) != CatchUp::StartAgain;
        *given == self.folder
            || *canonical == self.canonical_folder
            || continues
            || origin.is_for_serving && self.is_for_serving()
    }

    fn catch_up(&self, origin: &Origin) -> CatchUp {
        self.manifest.catch_up(Position(origin.save.map(SaveId)))
    }
}

/// The checkpoint that a part of `store` still holds its exact share of.
fn copy_of<'a>(part: &RowStream<'a>, store: &(impl Parts + ?Sized)) -> Option<&'a Origin> {
    part.origin()
        .filter(|origin| origin.copied_to == Some(store.part_count()) && part.is_unchanged())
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
