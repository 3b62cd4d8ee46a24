//! Several click-log files read as one sequence of rows.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::cutter::Cutter;
use super::encode::{LateDecimals, Rules};
use super::fields::NameIndex;
use super::file::{Files, LogFile};
use super::holdout::Holdout;
use super::layout::{Request, Syntax};
use super::profile::{Profile, Summary};
use super::raw::RawRows;
use super::schema::{Columns, Schema};
use super::shuffle::Shuffled;
use super::stream::{Batches, Context, Job};
use super::survey::Survey;
use crate::cluster::Cluster;
use crate::data::error::{Cause, DataError};
use crate::data::source::input::Input;
use crate::data::source::paths;

/// Click-log files with the same columns, each in any supported format.
///
/// A path may be a file, a folder of files, a pipe, or `-` for standard input. A pipe is copied to
/// a temporary file, since data is read more than once.
pub struct Dataset {
    context: Context,
    survey: OnceLock<Survey>,
}

/// How one file of a [`Dataset`] is read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileInfo<'a> {
    /// Its path.
    pub path: &'a Path,
    /// Its size.
    pub bytes: u64,
    /// Its format, in words.
    pub format: String,
    /// The name of its label column, if that is read.
    pub label: Option<&'a str>,
    /// The columns that are not read because the caller or the format says so.
    pub ignored: Vec<&'a str>,
    /// The columns that are not read because the schema lacks them.
    pub unknown: Vec<&'a str>,
}

impl Dataset {
    /// As [`open_for_training`](Self::open_for_training), with no row held out.
    pub fn open(paths: &[impl AsRef<Path>], columns: &Columns) -> Result<Self, DataError> {
        Self::open_for_training(paths, columns, Holdout::NONE)
    }

    /// Works out a schema. The first file decides the slots and their order, and the others must
    /// have the same columns, in any order.
    ///
    /// It counts the rows and parses a sample of them, which decides the kind of each column.
    /// Numbers are bucketed by the quantiles of those that `holdout` leaves for training.
    pub fn open_for_training(
        paths: &[impl AsRef<Path>],
        columns: &Columns,
        holdout: Holdout,
    ) -> Result<Self, DataError> {
        let inputs = paths::inputs(paths)?;
        let schema = first_schema(&inputs[0], columns)?;
        let mut dataset = Self::bind(inputs, schema, true)?;
        dataset.ensure_all_columns_known()?;
        let (Survey { rows, sample, .. }, files) = (dataset.survey()?, &dataset.context.files);
        let mut schema = files.schema.clone();
        Profile::of(files, sample, *rows, holdout)
            .settle(&mut schema, holdout.training_rows(*rows))
            .map_err(|cause| files.files[0].input.failed(cause))?;
        dataset.context.rules = Arc::new(Rules::new(&schema, LateDecimals::Refused));
        dataset.context.files.schema = schema;
        Ok(dataset)
    }

    /// Opens files to be read into the slots of an earlier data set. Other columns are left out.
    pub fn with_schema(paths: &[impl AsRef<Path>], schema: &Schema) -> Result<Self, DataError> {
        Self::bind(paths::inputs(paths)?, schema.clone(), true)
    }

    /// As [`with_schema`](Dataset::with_schema), for predicting. Except in Paddle's formats the
    /// files need no labels, and all rows get the label 0. A row of empty cells counts as a row.
    pub fn unlabelled(paths: &[impl AsRef<Path>], schema: &Schema) -> Result<Self, DataError> {
        Self::bind(paths::inputs(paths)?, schema.clone(), false)
    }

    /// The columns that are read.
    pub fn schema(&self) -> &Schema {
        &self.context.files.schema
    }

    /// The files, in the order that they are read.
    pub fn files(&self) -> impl ExactSizeIterator<Item = FileInfo<'_>> {
        self.context.files.files.iter().map(|file| {
            let (fields, mut is_feature) = (file.fields(), vec![false; file.roles.len()]);
            fields.features(&self.schema().requested).for_each(|field| is_feature[field] = true);
            let label = NameIndex::new(&fields.names).find(self.schema().requested.label());
            let unread = |features| {
                let is_unread = |&field: &usize| {
                    let is_read = file.uses(self.schema()).is_read(field);
                    !is_read && Some(field) != label && is_feature[field] == features
                };
                (0..is_feature.len()).filter(is_unread).map(|it| &*fields.names[it]).collect()
            };
            FileInfo {
                path: &file.input.name,
                bytes: file.input.bytes,
                format: file.format(),
                label: fields.label.map(|field| &*fields.names[field]),
                ignored: unread(false),
                unknown: unread(true),
            }
        })
    }

    /// Starts a pass over every row, in batches of `batch_size`: first the training rows, then
    /// the held-out ones. The last batch of each kind may be shorter, and any of a kind that is
    /// scattered thinly. To hold rows out, it first counts them if that has not been done.
    ///
    /// Rows are parsed on as many threads as the current rayon pool has, and the batches do not
    /// depend on that number.
    pub fn batches(&self, batch_size: usize, holdout: Holdout) -> Result<Batches, DataError> {
        let survey =
            if holdout == Holdout::NONE { self.survey.get() } else { Some(self.survey()?) };
        let (mut cutter, mut row) = (Cutter::new(self.context.files.clone(), holdout, survey), 0);
        Batches::new(self.context.clone(), batch_size, move |job: &mut Job| {
            job.batch.first_row = row;
            job.batch.held_out = cutter.cut(batch_size, &mut job.raw)?;
            row += job.raw.len() as u64;
            Ok(job.raw.len() > 0)
        })
    }

    /// Reads all rows into a temporary file, from which each epoch takes the training rows in a new
    /// order. Among the ranks of a `cluster` it is collective, and each keeps only its share.
    pub fn shuffled(
        &self,
        holdout: Holdout,
        seed: u64,
        cluster: Option<&Cluster>,
    ) -> Result<Shuffled, DataError> {
        const BATCH_KEYS: f64 = (1 << 18) as f64;
        let rows = if holdout == Holdout::NONE { 0 } else { self.survey()?.rows };
        let batch_size = ((BATCH_KEYS / self.keys_in_first_rows()?) as usize).clamp(1, 8192);
        let (mut batches, cluster) =
            (self.batches(batch_size, Holdout::NONE)?, cluster.filter(|it| it.ranks() > 1));
        if let Some(cluster) = cluster {
            batches = batches.compared_among(cluster).shared_among(cluster);
        }
        Shuffled::new(
            self.context.clone(),
            batches,
            |row| holdout.run_from(row, rows),
            seed,
            cluster,
        )
    }

    /// What a sample of the rows shows. It first counts them if that has not been done.
    pub fn summary(&self, holdout: Holdout) -> Result<Summary, DataError> {
        let Survey { rows, sample, .. } = self.survey()?;
        let profile = Profile::of(&self.context.files, sample, *rows, holdout);
        Ok(profile.summary(self.schema(), *rows, holdout))
    }

    /// The mean number of keys in a row, as in the [`summary`](Self::summary).
    pub fn keys_per_row(&self) -> Result<f64, DataError> {
        Ok(self.summary(Holdout::NONE)?.keys_per_row)
    }

    /// The number of rows, if they have been counted.
    pub fn known_rows(&self) -> Option<u64> {
        self.survey.get().map(|survey| survey.rows)
    }

    fn bind(inputs: Vec<Input>, schema: Schema, is_labelled: bool) -> Result<Self, DataError> {
        if let Some(found) = schema.requested.threshold.filter(|it| !it.is_finite()) {
            return Err(Cause::Threshold { found }.into());
        } else if schema.slots.is_empty() {
            return Err(inputs[0].failed(Cause::NoFeatures));
        }
        let request = Request { columns: &schema.requested, schema: Some(&schema), is_labelled };
        let open = |input| LogFile::open(input, request)?.bind(&schema);
        let files = inputs.into_iter().map(open).collect::<Result<_, _>>()?;
        let rules = Arc::new(Rules::new(&schema, LateDecimals::Unseen));
        Ok(Self {
            context: Context { files: Files { schema, files }, rules },
            survey: OnceLock::new(),
        })
    }

    /// Fails if a file has a column that the first lacks, or no file has one that the caller names.
    fn ensure_all_columns_known(&self) -> Result<(), DataError> {
        let (Columns { ignore, numeric, categorical, .. }, files) =
            (&self.schema().requested, &self.context.files.files);
        let mut unseen: Vec<_> = ignore.iter().chain(numeric).chain(categorical).collect();
        for (file, info) in files.iter().zip(self.files()) {
            if let Some(&name) = info.unknown.first() {
                return Err(file.input.failed(Cause::ExtraColumn { name: name.to_owned() }));
            }
            let index = NameIndex::new(&file.fields().names);
            unseen.retain(|name| index.find(name).is_none());
        }
        unseen
            .first()
            .map_or(Ok(()), |name| Err(files[0].input.failed(files[0].fields().lacks(name))))
    }

    fn survey(&self) -> Result<&Survey, DataError> {
        if let Some(survey) = self.survey.get() {
            return Ok(survey);
        }
        let survey = Survey::of(&self.context.files, self.keys_in_first_rows()?)?;
        Ok(self.survey.get_or_init(|| survey))
    }

    fn keys_in_first_rows(&self) -> Result<f64, DataError> {
        const ROWS: usize = 16;
        let (files, mut raw) = (&self.context.files, RawRows::default());
        Cutter::new(files.clone(), Holdout::NONE, None).cut(ROWS, &mut raw)?;
        let rows = raw.len() as u64;
        let profile = Profile::of(files, &[(0, raw)], rows, Holdout::NONE);
        Ok(profile.summary(&files.schema, rows, Holdout::NONE).keys_per_row)
    }
}

/// The schema that reads every feature of a file, before any row has been seen.
fn first_schema(input: &Input, columns: &Columns) -> Result<Schema, DataError> {
    let file = LogFile::open(input.clone(), Request { columns, schema: None, is_labelled: true })?;
    let (fields, syntax) = (file.fields(), file.layout.syntax);
    let is_numbered = columns.no_header && matches!(syntax, Syntax::Delimited(..));
    Ok(Schema {
        requested: columns.clone(),
        slots: fields.columns(columns).map_err(|cause| input.failed(cause))?,
        shared_keys: syntax.has_shared_keys(),
        has_values: syntax == Syntax::Libsvm,
        scales: None,
        width: is_numbered.then_some(fields.names.len()),
    })
}
