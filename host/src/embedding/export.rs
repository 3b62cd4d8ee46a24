//! Reading every row.

use super::local::Scope;
use super::rows::Rows;
use super::store::Store;
use super::table::TableOf;
use crate::{Result, Stream};

/// The size of the rows that a stream gives at a time.
const CHUNK_BYTES: usize = 32 << 20;

/// What an [export](TableOf::export_each) takes. What it leaves out is not read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Export {
    space: Option<usize>,
    omits_state: bool,
}

impl Export {
    /// The whole rows of every key space.
    pub fn all() -> Self {
        Self::default()
    }

    /// Takes only this key space.
    pub fn space(self, space: usize) -> Self {
        Self { space: Some(space), ..self }
    }

    /// Takes only keys and values, and leaves [`Rows::state`] and [`Rows::tags`] empty.
    pub fn without_state(self) -> Self {
        Self { omits_state: true, ..self }
    }
}

/// # Reading every row
///
/// Among ranks, each gets the rows of its own shard.
impl<S: Store + ?Sized> TableOf<S> {
    /// Copies every row to the host: one [`Rows`] for each key space, in ascending order of key.
    /// Waits and [checks](TableOf::check).
    pub fn export(&self, stream: &Stream) -> Result<Vec<Rows>> {
        self.export_with(stream, Export::all())
    }

    /// As [`export`](TableOf::export), for some of the table. A key space that is left out has no rows.
    pub fn export_with(&self, stream: &Stream, export: Export) -> Result<Vec<Rows>> {
        let mut spaces = vec![Rows::default(); self.config().spaces.len()];
        self.export_chunks(stream, (export, usize::MAX), |space, rows| {
            spaces[space] = std::mem::take(rows);
            Ok(())
        })?;
        Ok(spaces)
    }

    /// Gives `each` rows with their key space, some tens of megabytes at a time, in ascending order
    /// of space and key. For that order the host holds 16 bytes for each key that is exported.
    /// Waits and [checks](TableOf::check).
    ///
    /// ```
    /// use warpstore::Device;
    /// use warpstore::embedding::{Export, Keys, Optimizer, Table, TableConfig};
    ///
    /// let stream = Device::auto()?.stream()?;
    /// let mut table = Table::new(&stream, TableConfig::plain([1, 1], Optimizer::adam(), 0.1))?;
    /// table.assign(&stream, Keys::new(&[5, 9, 7], &[1, 2]), &[0.5, 0.9, 0.7])?;
    /// table.export_each(&stream, Export::all().space(1).without_state(), |_, rows| {
    ///     assert_eq!((&rows.keys[..], &rows.values[..]), (&[7, 9][..], &[0.7, 0.9][..]));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn export_each(
        &self,
        stream: &Stream,
        export: Export,
        mut each: impl FnMut(usize, &Rows) -> Result<()>,
    ) -> Result<()> {
        self.export_chunks(stream, (export, CHUNK_BYTES), |space, rows| each(space, rows))
    }

    /// Gives `each` every row with its key space, some tens of megabytes at a time and in no fixed
    /// order. The host holds nothing for the other keys. It does not check.
    pub fn for_each_rows(
        &self,
        stream: &Stream,
        mut each: impl FnMut(usize, Rows) -> Result<()>,
    ) -> Result<()> {
        drop(self.store.begin(stream, Scope::AllRows("reading every row"))?);
        if let Some(whole) = self.store.whole() {
            return whole.for_each_rows(stream, CHUNK_BYTES, &mut each);
        }
        self.store.row_streams(stream).into_iter().try_for_each(|mut part| {
            part.leave_out_waiting_keys();
            part.for_each(CHUNK_BYTES, false, |space, rows, _| each(space, rows))
        })
    }

    /// Gives `each` up to `bytes` of rows at a time, in order. It may keep them.
    fn export_chunks(
        &self,
        stream: &Stream,
        (export, bytes): (Export, usize),
        mut each: impl FnMut(usize, &mut Rows) -> Result<()>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("export").entered();
        self.check(stream)?;
        export.space.map_or(Ok(()), |space| self.config().ensure_space(space))?;
        if let Some(whole) = self.store.whole() {
            return whole.for_each_sorted(stream, (export.space, bytes), &mut each);
        }
        let streams = self.store.row_streams(stream);
        let parts = streams.iter().map(|part| part.sorted(export.space));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        let (mut rows, mut shares) = (Rows::default(), vec![Rows::default(); parts.len()]);
        while let Some((space, _)) = parts.iter().filter_map(|part| part.peek(0)).min() {
            let whole = self.config().row_layout(space);
            let layout = if export.omits_state { whole.without_state() } else { whole };
            // The chunk ends where the first part has given its share.
            let share = (bytes / layout.bytes() / parts.len()).max(1);
            let ends = parts.iter().filter_map(|part| part.peek(share - 1));
            let last = ends.fold((space, u64::MAX), Ord::min);
            if let [only] = &mut parts[..] {
                only.read(last, layout, &mut rows)?;
            } else {
                let mut pairs = parts.iter_mut().zip(&mut shares);
                pairs.try_for_each(|(part, share)| part.read(last, layout, share))?;
                rows.interleave(&shares, layout);
            }
            each(space, &mut rows)?;
        }
        Ok(())
    }
}
