//! Sets a table's rows from files of any format, so that a failure changes nothing.

use std::cell::OnceCell;

use foldhash::HashSet;

use super::error::{DataError, ImportError};
use crate::checkpoint::{KeyBlock, RowSource, add_rows};
use crate::embedding::{Rows, Scope, TableConfig, TableOf, Trainable};
use crate::{Error, Stream};

/// Files that give the same rows each time that they are read.
pub trait RowFiles {
    /// What a message about ranks that differ calls them.
    const NAME: &str;

    /// A text by which ranks know that they have the same files.
    fn identity(&self) -> Result<String, DataError>;

    /// Fails if a table with these settings cannot take the rows.
    fn ensure_suits(&self, config: &TableConfig) -> Result<(), Error>;

    /// Checks the files, and gives `each` the keys of every block of rows.
    fn check(&self, each: impl FnMut(KeyBlock) -> Result<(), Error>) -> Result<(), ImportError>;

    /// Gives `each` the blocks of rows with their key space.
    fn read(&self, each: impl FnMut(usize, Rows) -> Result<(), Error>) -> Result<(), ImportError>;
}

/// The table keeps its other keys.
pub fn import<F: RowFiles>(
    files: &F,
    stream: &Stream,
    table: &mut TableOf<impl Trainable + ?Sized>,
) -> Result<(), ImportError> {
    let reading = Reading { files, failure: OnceCell::new() };
    let loaded = table.call_mut(stream, Scope::AllRows("import"), |store, call| {
        files.ensure_suits(store.config())?;
        if !store.is_one_process() {
            let identity = files.identity().map_err(|error| reading.note(error.into()))?;
            store.ensure_same(F::NAME, &identity)?;
        }
        store.refresh(&call)?;
        add_rows(&reading, store, stream)
    });
    loaded.map_err(|error| reading.failure.into_inner().map_or(error.into(), ImportError::Data))
}

struct Reading<'a, F> {
    files: &'a F,
    /// What was wrong with a file, which an [`Error`] can hold only as text.
    failure: OnceCell<DataError>,
}

impl<F> Reading<'_, F> {
    fn note(&self, error: ImportError) -> Error {
        match error {
            ImportError::Data(error) => {
                Error::invalid("import", self.failure.get_or_init(|| error).to_string())
            }
            ImportError::Table(error) => error,
        }
    }
}

impl<F: RowFiles> RowSource for Reading<'_, F> {
    fn erased(&self, _list: usize) -> HashSet<u64> {
        HashSet::default()
    }

    fn verify(&self, each: impl FnMut(KeyBlock) -> Result<(), Error>) -> Result<(), Error> {
        self.files.check(each).map_err(|error| self.note(error))
    }

    fn for_each_rows(
        &self,
        each: impl FnMut(usize, Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.files.read(each).map_err(|error| self.note(error))
    }
}
