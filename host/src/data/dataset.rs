//! Several click-log files read as one sequence of rows.

use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::{fs, thread};

use super::batch::Batch;
use super::error::{Cause, DataError, listing};
use super::files::{Source, Sources};
use super::holdout::{Holdout, RowCount};
use super::layout::Layout;
use super::multislot::{self, FieldsByName};
use super::schema::{Columns, Fields, NameIndex, Role, Schema};
use super::stream::Batches;
use super::text::split::Syntax;

/// Click-log files with the same columns, each in any supported layout.
pub struct Dataset {
    sources: Arc<Sources>,
    count: OnceLock<Arc<RowCount>>,
}

impl Dataset {
    /// Reads the start of each file. The first one decides the slots and their order, and the
    /// others must have the same columns, in any order.
    pub fn open(paths: &[impl AsRef<Path>], columns: &Columns) -> Result<Self, DataError> {
        let first = paths.first().ok_or(Cause::NoFiles)?.as_ref();
        let layout = Layout::detect(regular(first)?, columns)?;
        let schema = Schema::of(&layout.fields, columns, has_shared_keys(&layout))
            .map_err(|cause| cause.in_file(first))?;
        let mut unseen: Vec<_> = columns.ignore.iter().chain(&columns.numeric).collect();
        let dataset = Self::bind(paths, schema, labelled, |fields, roles| {
            let index = NameIndex::new(&fields.names);
            unseen.retain(|name| index.find(name).is_none());
            match fields.unread(columns, roles) {
                Some(name) => Err(Cause::ExtraColumn { name: name.clone() }),
                None => Ok(()),
            }
        })?;
        match unseen.first() {
            Some(&name) => {
                let found = listing(&layout.fields.names);
                Err(Cause::NoSuchColumn { name: name.clone(), found }.in_file(first))
            }
            None => Ok(dataset),
        }
    }

    /// Opens files to be read into the slots of an earlier data set. Other columns are left out.
    pub fn with_schema(paths: &[impl AsRef<Path>], schema: &Schema) -> Result<Self, DataError> {
        Self::bind(paths, schema.clone(), labelled, |_, _| Ok(()))
    }

    /// As [`with_schema`](Dataset::with_schema), for predicting: delimited text need not have a
    /// label column, and its rows all get the label 0.
    pub fn unlabelled(paths: &[impl AsRef<Path>], schema: &Schema) -> Result<Self, DataError> {
        Self::bind(paths, schema.clone(), Layout::detect_unlabelled, |_, _| Ok(()))
    }

    fn bind(
        paths: &[impl AsRef<Path>],
        schema: Schema,
        detect: fn(&Path, &Schema) -> Result<Layout, DataError>,
        mut check: impl FnMut(&Fields, &[Role]) -> Result<(), Cause>,
    ) -> Result<Self, DataError> {
        match (paths, &schema.slots[..]) {
            ([], _) => return Err(Cause::NoFiles.into()),
            (_, []) => return Err(Cause::NoFeatures.into()),
            _ => {}
        }
        let mut files = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let mut layout = detect(regular(path)?, &schema)?;
            if has_shared_keys(&layout) != schema.shared_keys {
                return Err(Cause::MixedKeys.in_file(path));
            }
            let mut fields_by_name = FieldsByName::new();
            if layout.syntax == Syntax::Pairs {
                add_absent_slots(&mut layout.fields, &schema);
                fields_by_name = multislot::by_name(&layout.fields.names);
            }
            let roles = schema.roles(&layout.fields).map_err(|cause| cause.in_file(path))?;
            check(&layout.fields, &roles).map_err(|cause| cause.in_file(path))?;
            let Layout { syntax, preamble, .. } = layout;
            files.push(Source { path: path.to_owned(), syntax, roles, fields_by_name, preamble });
        }
        Ok(Self { sources: Arc::new(Sources { schema, files }), count: OnceLock::new() })
    }

    /// The columns that are read.
    pub fn schema(&self) -> &Schema {
        &self.sources.schema
    }

    /// Starts a pass over every row, in batches of `batch_size`: first the training rows, then
    /// the held-out ones. The last batch of each kind may be shorter.
    ///
    /// Rows are parsed on as many threads as the current rayon pool has, and the batches do not
    /// depend on that number.
    pub fn batches(&self, batch_size: usize, holdout: Holdout) -> Result<Batches, DataError> {
        let split = (holdout != Holdout::NONE).then(|| (holdout, self.start_counting()));
        Batches::start(Arc::clone(&self.sources), batch_size, split)
    }

    /// The mean number of keys in a row: the number of slots or, where bags may hold several keys,
    /// the mean of the first 1,024 rows.
    pub fn keys_per_row(&self) -> Result<f64, DataError> {
        let slots = self.schema().slots.len() as f64;
        if !self.schema().shared_keys {
            return Ok(slots);
        }
        let mean = |batch: &Batch| batch.keys().len() as f64 / batch.rows() as f64;
        Ok(self.batches(1024, Holdout::NONE)?.next_batch()?.map_or(slots, mean))
    }

    /// The number of rows, if it is known yet. A pass with held-out rows counts them in the
    /// background.
    pub fn known_rows(&self) -> Option<u64> {
        self.count.get()?.total()
    }

    fn start_counting(&self) -> Arc<RowCount> {
        Arc::clone(self.count.get_or_init(|| {
            let count = Arc::new(RowCount::default());
            let (sources, reader) = (Arc::clone(&self.sources), Arc::downgrade(&count));
            thread::spawn(move || count_rows(&sources, &reader));
            count
        }))
    }
}

/// Counts rows for as long as anyone holds `count`.
fn count_rows(sources: &Sources, count: &Weak<RowCount>) {
    const REPORT_EVERY: u64 = 8192;
    let report = |rows, complete| count.upgrade().map(|count| count.report(rows, complete));
    let mut rows = 0;
    // A fault only ends the count: the pass will meet it too, and reports faults in file order.
    let _ = sources.files.iter().try_for_each(|file| {
        let mut lines = file.open().ok()?;
        while lines.next_line().ok()?.is_some() {
            rows += 1;
            if rows % REPORT_EVERY == 0 {
                report(rows, false)?;
            }
        }
        Some(())
    });
    report(rows, true);
}

fn labelled(path: &Path, schema: &Schema) -> Result<Layout, DataError> {
    Layout::detect(path, &schema.requested)
}

fn regular(path: &Path) -> Result<&Path, DataError> {
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(path),
        Ok(_) => Err(Cause::NotAFile.in_file(path)),
        Err(error) => Err(Cause::Io(error).in_file(path)),
    }
}

fn has_shared_keys(layout: &Layout) -> bool {
    !matches!(layout.syntax, Syntax::Delimited(_))
}

/// A row of pairs leaves out its empty slots, so the first rows of a file need not show them all.
fn add_absent_slots(fields: &mut Fields, schema: &Schema) {
    let index = NameIndex::new(&fields.names);
    for column in schema.slots.iter().filter(|column| index.find(&column.name).is_none()) {
        fields.names.push(column.name.clone());
        fields.numeric.push(column.numeric);
    }
}
