//! One pass over a data set.
//!
//! One thread cuts the files into jobs of a batch's worth of lines and deals them to the parsing
//! threads in turn. The consumer collects them in the same turn, so they arrive in order, and hands
//! each back to be filled again. The number of jobs is fixed, which bounds memory.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use xxhash_rust::xxh3::Xxh3;

use super::batch::{Batch, Rows};
use super::error::{Cause, DataError};
use super::files::Sources;
use super::holdout::{Holdout, RowCount};
use super::schema::Role;
use super::text::lines::Lines;
use super::text::split::{Splitter, Syntax};
use super::{delimited, multislot};
use crate::cluster::Cluster;

/// The most rows times slots in a batch.
pub const MAX_BATCH_CELLS: usize = 1 << 28;
/// The most text in a batch. With [`MAX_BATCH_CELLS`], it keeps offsets within 32 bits.
pub const MAX_BATCH_BYTES: usize = 1 << 30;

/// More parsers than this would only wait for the thread that reads.
const MAX_PARSERS: usize = 12;

/// The batches of one pass, in the order of the files. Dropping it stops the reading.
pub struct Batches {
    sources: Arc<Sources>,
    /// The ranks that must have the same batches.
    ranks: Option<Cluster>,
    parsed: Vec<Receiver<Job>>,
    turn: usize,
    current: Option<Job>,
    recycle: Sender<Job>,
    threads: Vec<JoinHandle<()>>,
}

/// A batch's lines, and the batch that they become.
#[derive(Default)]
struct Job {
    text: Vec<u8>,
    lines: Vec<JobLine>,
    batch: Batch,
    error: Option<DataError>,
}

struct JobLine {
    file: usize,
    number: u64,
    /// Where the line ends in the job's text.
    end: usize,
}

impl Job {
    /// A hash of the lines, and of what their files' headers say about them.
    fn hash(&self, sources: &Sources) -> u64 {
        let mut hasher = Xxh3::new();
        hasher.update(&self.text);
        for lines in self.lines.chunk_by(|line, next| line.file == next.file) {
            sources.files[lines[0].file].roles.hash(&mut hasher);
            lines.iter().for_each(|line| hasher.write_usize(line.end));
        }
        self.batch.held_out.hash(&mut hasher);
        hasher.finish()
    }
}

impl Batches {
    pub(super) fn start(
        sources: Arc<Sources>,
        batch_size: usize,
        split: Option<(Holdout, Arc<RowCount>)>,
    ) -> Result<Self, DataError> {
        let limit = MAX_BATCH_CELLS / sources.schema.slots.len();
        if !(1..=limit).contains(&batch_size) {
            return Err(Cause::BatchSize { found: batch_size, limit }.into());
        }
        let (mut parsers, mut parsed, mut threads) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..rayon::current_num_threads().min(MAX_PARSERS) {
            let ((to_parser, jobs), (done, from_parser)) = (channel(), channel());
            let sources = Arc::clone(&sources);
            threads.push(thread::spawn(move || parse_jobs(&sources, &jobs, &done)));
            parsers.push(to_parser);
            parsed.push(from_parser);
        }
        let (recycle, recycled) = channel();
        let cutter = Cutter {
            sources: Arc::clone(&sources),
            batch_size,
            split,
            file: 0,
            lines: None,
            row: 0,
        };
        threads.push(thread::spawn(move || cutter.deal(&recycled, &parsers)));
        Ok(Self { sources, ranks: None, parsed, turn: 0, current: None, recycle, threads })
    }

    /// For ranks that each read the same files: makes [`next_batch`](Self::next_batch) collective,
    /// and fail on all of them at the first batch in which their text differs. No file is read
    /// again for this. In a single process it changes nothing.
    pub fn compared_among(self, cluster: &Cluster) -> Self {
        Self { ranks: (cluster.ranks() > 1).then(|| cluster.clone()), ..self }
    }

    /// The next batch, or `None` after the last. An error is the first in file order, and ends
    /// the pass.
    pub fn next_batch(&mut self) -> Result<Option<&Batch>, DataError> {
        let advanced = self.advance().and_then(|()| self.compare());
        if advanced.is_err() || self.current.is_none() {
            self.parsed.clear();
            self.ranks = None;
        }
        advanced.map(|()| self.current.as_ref().map(|job| &job.batch))
    }

    /// Replaces the current job by the next, if there is one.
    fn advance(&mut self) -> Result<(), DataError> {
        if let Some(job) = self.current.take() {
            // This fails only when the last job has been dealt, and no more are needed.
            let _ = self.recycle.send(job);
        }
        let Some(parser) = self.parsed.get(self.turn) else { return Ok(()) };
        let Ok(mut job) = parser.recv() else {
            self.stop().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            return Ok(());
        };
        if let Some(error) = job.error.take() {
            return Err(error);
        }
        self.turn = (self.turn + 1) % self.parsed.len();
        self.current = Some(job);
        Ok(())
    }

    /// The end of the data is compared too, so that no rank goes on after another has stopped.
    fn compare(&self) -> Result<(), DataError> {
        let Some(cluster) = &self.ranks else { return Ok(()) };
        let hash = self.current.as_ref().map(|job| job.hash(&self.sources));
        cluster
            .ensure_same("the contents of its data files (a hash of the next batch)", &hash)
            .map_err(|error| {
                let cause = Cause::Ranks(Box::new(error));
                match self.current.as_ref().and_then(|job| job.lines.first()) {
                    Some(line) => cause.at(&self.sources.files[line.file].path, line.number),
                    None => cause.into(),
                }
            })
    }

    /// Hangs up on the threads and waits for them, so that a panic cannot pass for the end.
    fn stop(&mut self) -> thread::Result<()> {
        self.parsed.clear();
        self.recycle = channel().0;
        self.threads.drain(..).try_for_each(JoinHandle::join)
    }
}

/// Cuts the files into jobs.
struct Cutter {
    sources: Arc<Sources>,
    batch_size: usize,
    split: Option<(Holdout, Arc<RowCount>)>,
    file: usize,
    lines: Option<Lines>,
    row: u64,
}

impl Cutter {
    fn deal(mut self, recycled: &Receiver<Job>, parsers: &[Sender<Job>]) {
        let fresh = std::iter::repeat_with(Job::default).take(parsers.len() + 4);
        for (mut job, parser) in fresh.chain(recycled).zip(parsers.iter().cycle()) {
            job.error = self.fill(&mut job).err();
            let failed = job.error.is_some();
            let dealt = (failed || !job.lines.is_empty()) && parser.send(job).is_ok();
            if failed || !dealt {
                return;
            }
        }
    }

    fn fill(&mut self, job: &mut Job) -> Result<(), DataError> {
        job.text.clear();
        job.lines.clear();
        let full = self.row + self.batch_size as u64;
        let training = match &self.split {
            Some((holdout, count)) => count.training_rows_among(full, *holdout),
            None => full,
        };
        job.batch.first_row = self.row;
        job.batch.held_out = training <= self.row;
        let end = if job.batch.held_out { full } else { training };
        while self.row < end {
            let Some(source) = self.sources.files.get(self.file) else { return self.check_count() };
            let lines = match &mut self.lines {
                Some(lines) => lines,
                None => self.lines.insert(source.open()?),
            };
            let Some(line) = lines.next_line()? else {
                (self.file, self.lines) = (self.file + 1, None);
                continue;
            };
            if job.text.len() + line.text.len() > MAX_BATCH_BYTES {
                let cause = Cause::BatchTooLarge { limit: MAX_BATCH_BYTES };
                return Err(cause.at(&source.path, line.number));
            }
            job.text.extend_from_slice(line.text);
            job.lines.push(JobLine { file: self.file, number: line.number, end: job.text.len() });
            self.row += 1;
        }
        Ok(())
    }

    fn check_count(&self) -> Result<(), DataError> {
        match self.split.as_ref().and_then(|(_, count)| count.total()) {
            Some(before) if before != self.row => {
                Err(Cause::Changed { before, after: self.row }.into())
            }
            _ => Ok(()),
        }
    }
}

fn parse_jobs(sources: &Sources, jobs: &Receiver<Job>, done: &Sender<Job>) {
    let mut rows = Rows::default();
    for mut job in jobs {
        // A bad line comes before whatever stopped the reading, so its error takes precedence.
        match parse_lines(sources, &job, &mut rows) {
            Ok(()) => job.batch.fill(&mut rows, sources.schema.slots.len()),
            Err(error) => job.error = Some(error),
        }
        if done.send(job).is_err() {
            return;
        }
    }
}

fn parse_lines(sources: &Sources, job: &Job, rows: &mut Rows) -> Result<(), DataError> {
    rows.clear();
    let mut start = 0;
    for lines in job.lines.chunk_by(|line, next| line.file == next.file) {
        let (source, schema) = (&sources.files[lines[0].file], &sources.schema);
        let (roles, mut splitter) = (&source.roles, None);
        let has_label = roles.contains(&Role::Label);
        for line in lines {
            let text = &job.text[start..line.end];
            start = line.end;
            let parsed = match source.syntax {
                Syntax::Delimited(delimiter) => {
                    let splitter = splitter.get_or_insert_with(|| Splitter::new(delimiter));
                    delimited::parse_row(splitter, text, roles, schema, rows)
                }
                Syntax::Counted => multislot::parse_counted(text, roles, schema, rows),
                Syntax::Pairs => {
                    multislot::parse_pairs(text, &source.fields_by_name, roles, schema, rows)
                }
            };
            parsed.map_err(|cause| cause.at(&source.path, line.number))?;
            if !has_label {
                rows.labels.push(0.0);
            }
        }
    }
    Ok(())
}
