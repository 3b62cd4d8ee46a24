//! Saving tables.
//!
//! A save has three steps, so that several processes can share one: the writer makes a plan, each
//! process writes the rows of its parts, and the writer commits their shares.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::pieces::Pieces;
use super::share::describe;
use super::{LayerInfo, Save, Writer};
use crate::embedding::{AsTable, AsTableMut, Parts, PartsMut, Scope, Table, TableOf, Trainable};
use crate::{Error, Result, Stream};

const SCOPE: Scope = Scope::AllRows("a save");

/// # Saving tables
///
/// A save waits for the table's queued work, and streams its rows in bounded memory. If it returns
/// an error, it has changed neither the table nor the folder. It leaves the faults of earlier
/// calls for [`check`](TableOf::check).
///
/// These take any table that is in one process. Ranks call [`TableOf::save`].
impl Writer {
    /// A [full](Save::Full) save.
    pub fn save(&mut self, stream: &Stream, table: &(impl AsTable + ?Sized)) -> Result<LayerInfo> {
        table
            .as_table()
            .call(stream, SCOPE, |store, _| write(store, stream, Some(self), Save::Full))
            .map(own)
    }

    /// Any kind of save.
    pub fn save_as(
        &mut self,
        stream: &Stream,
        table: &mut (impl AsTableMut + ?Sized),
        save: Save,
    ) -> Result<LayerInfo> {
        table
            .as_table_mut()
            .call_mut(stream, SCOPE, |store, _| run(store, stream, Some(self), save))
            .map(own)
    }

    /// Saves several tables as one. They must have the same settings and number of pushes, and no
    /// key in common.
    pub fn save_shards(
        &mut self,
        shards: &mut [(&Stream, &mut Table)],
        save: Save,
    ) -> Result<LayerInfo> {
        let tables = shards.iter_mut().map(|(stream, table)| (*stream, &mut **table));
        let mut pieces = Pieces::new(tables.collect(), SCOPE, &|_, _| 0)?;
        let stream = pieces.stream();
        run(&mut pieces, stream, Some(self), save).map(own)
    }
}

/// # Saving
impl<S: Trainable + ?Sized> TableOf<S> {
    /// As [`Writer::save_as`], also among ranks, which must see the same folder. Rank 0, or the
    /// only process, has the writer, and the others pass `None`. Each rank writes its own rows, and
    /// the save takes effect only if all succeed.
    ///
    /// A rank that loses touch at the very end returns `Ok` if the folder has the save, and its
    /// next call fails.
    pub fn save(&mut self, stream: &Stream, writer: Option<&mut Writer>, save: Save) -> Result<()> {
        self.call_mut(stream, SCOPE, |store, _| run(store, stream, writer, save)).map(drop)
    }
}

fn own(layer: Option<LayerInfo>) -> LayerInfo {
    layer.expect("the process that has the writer gets the layer")
}

fn run(
    store: &mut (impl PartsMut + ?Sized),
    stream: &Stream,
    writer: Option<&mut Writer>,
    save: Save,
) -> Result<Option<LayerInfo>> {
    let layer = write(store, stream, writer, save)?;
    save.take_effect(&store.config().clone(), store.row_sinks(stream));
    Ok(layer)
}

/// Makes the save, and leaves the table as it is. Returns the new layer if there is a writer.
fn write(
    store: &(impl Parts + ?Sized),
    stream: &Stream,
    mut writer: Option<&mut Writer>,
    save: Save,
) -> Result<Option<LayerInfo>> {
    let folder = writer.as_ref().map(|writer| tracing::field::display(writer.folder.display()));
    let _span = tracing::info_span!("save", folder).entered();
    if writer.is_some() != (store.process() == 0) {
        return Err(Error::invalid("writer", "rank 0 must have one, and no other rank"));
    }
    if store.whole().is_some() {
        return Err(Error::invalid("table", "a serving table lacks the state that a save needs"));
    }
    save.validate(store.config())?;
    store.ensure_same("its kind of save", &format!("{save:?}"))?;
    let table = describe(store, stream)?;
    let plan = writer.as_mut().map(|writer| writer.plan(store.config(), save)).transpose()?;
    let written = gather(store, "plan a save", plan.clone()).and_then(|mut plans| {
        let plan = plans.swap_remove(0).expect("rank 0 has the writer");
        let shares = gather(store, "save", plan.write(store, stream, table, save)?)?;
        // A rank may have sent its share and then given up waiting for the others.
        store.gather("confirm a save", &[]).map(|_| (plan, shares))
    });
    // The writer clears up after a failure, which must wait until no rank is writing.
    let written = written.inspect_err(|error| store.fail(error));
    if let Some((writer, plan)) = writer.zip(plan) {
        let layer = writer.commit_shares(plan, written.map(|(_, shares)| shares))?;
        // The save is made whether or not the others hear of it.
        _ = store.gather("commit", &[]);
        return Ok(Some(layer));
    }
    let (plan, _) = written?;
    match store.gather("commit", &[]) {
        Err(error) if !plan.is_committed() => Err(error),
        _ => Ok(None),
    }
}

/// The value of every process.
fn gather<T: Serialize + DeserializeOwned>(
    store: &(impl Parts + ?Sized),
    operation: &'static str,
    own: T,
) -> Result<Vec<T>> {
    // JSON cannot hold every path, and one process has no need for it.
    if store.is_one_process() {
        return Ok(vec![own]);
    }
    let garbled = |error: serde_json::Error| Error::invalid("message", error.to_string());
    let all = store.gather_bytes(operation, &serde_json::to_vec(&own).map_err(garbled)?)?;
    all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)).collect()
}
