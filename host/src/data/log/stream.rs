//! One pass over a data set.
//!
//! One thread fills jobs with a batch's worth of rows and deals them to the parsing threads in turn.
//! The consumer collects them in the same turn, so they arrive in order, and hands each back to be
//! filled again. The number of jobs is fixed, which bounds memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use super::batch::{Batch, share_of};
use super::builder::Order;
use super::encode::{Encoder, Rules};
use super::file::Files;
use super::raw::RawRows;
use super::record::{self, Records};
use crate::cluster::Cluster;
use crate::data::error::{Cause, DataError};

/// The most rows times slots in a batch.
pub const MAX_BATCH_CELLS: usize = 1 << 28;

/// More parsers than this would only wait for the thread that reads.
const MAX_PARSERS: usize = 12;

/// The batches of one pass, in order. Dropping it stops the reading.
pub struct Batches {
    context: Context,
    /// Taken by the first call for a batch, which starts the threads.
    fill: Option<Fill>,
    parsers: usize,
    /// The ranks that must have the same rows.
    compared: Option<Cluster>,
    /// The ranks that each take a share of them.
    shared: Option<Cluster>,
    /// Whether the rows are only this rank's to begin with.
    is_share: bool,
    parsed: Vec<Receiver<Job>>,
    turn: usize,
    current: Option<Job>,
    recycle: Sender<Job>,
    threads: Vec<JoinHandle<()>>,
}

/// What turns rows into batches.
#[derive(Clone)]
pub(super) struct Context {
    pub files: Files,
    pub rules: Arc<Rules>,
}

/// Gives an empty job its rows and their place in the pass. Returns false at the end.
type Fill = Box<dyn FnMut(&mut Job) -> Result<bool, DataError> + Send>;

/// A batch's rows, raw or stored, and the batch that they become.
#[derive(Default)]
pub(super) struct Job {
    pub raw: RawRows,
    pub records: Records,
    pub batch: Batch,
    /// Whether the batch has only this rank's share of the rows.
    is_shared: bool,
    hash: Option<u64>,
    error: Option<DataError>,
}

impl Job {
    fn rows(&self) -> usize {
        self.raw.len() + self.records.iter().map(|(_, rows)| rows.len()).sum::<usize>()
    }

    fn parse(&mut self, files: &Files, rows: Range<usize>, encoder: &mut Encoder) {
        let is_table = self.records.is_empty() && !files.schema.shared_keys;
        encoder.start(rows.len(), if is_table { Order::Columns } else { Order::Rows });
        self.batch.first_row += rows.start as u64;
        if !self.records.is_empty() {
            record::read(&self.records, rows.clone(), &files.schema, &mut encoder.builder);
        }
        // A bad line comes before whatever stopped the reading, so its error takes precedence.
        match self.raw.parse(files, rows, encoder) {
            Ok(()) => encoder.finish(&mut self.batch),
            Err(error) => self.error = Some(error),
        }
    }
}

impl Batches {
    pub(super) fn new(
        context: Context,
        batch_size: usize,
        fill: impl FnMut(&mut Job) -> Result<bool, DataError> + Send + 'static,
    ) -> Result<Self, DataError> {
        let limit = MAX_BATCH_CELLS / context.rules.slots();
        if !(1..=limit).contains(&batch_size) {
            return Err(Cause::BatchSize { found: batch_size, limit }.into());
        }
        Ok(Self {
            context,
            fill: Some(Box::new(fill)),
            parsers: rayon::current_num_threads().min(MAX_PARSERS),
            compared: None,
            shared: None,
            is_share: false,
            parsed: Vec::new(),
            turn: 0,
            current: None,
            recycle: channel().0,
            threads: Vec::new(),
        })
    }

    pub(super) fn already_shared(self, is_share: bool) -> Self {
        Self { is_share, ..self }
    }

    /// For ranks that each read the same files: makes [`next_batch`](Self::next_batch) collective,
    /// and fail on all of them at the first batch in which their rows differ. No file is read
    /// again for this. In a single process it changes nothing.
    pub fn compared_among(self, cluster: &Cluster) -> Self {
        Self { compared: self.others(cluster), ..self }
    }

    /// For ranks that each read the same files: makes each batch this rank's [share](Batch::share)
    /// of it, and parses no other rows. [`next_batch`](Self::next_batch) is then collective, so that
    /// all fail at a bad row. In a single process it changes nothing.
    pub fn shared_among(self, cluster: &Cluster) -> Self {
        Self { shared: self.others(cluster), ..self }
    }

    /// The next batch, or `None` after the last. An error is the first in file order, and ends
    /// the pass.
    pub fn next_batch(&mut self) -> Result<Option<&Batch>, DataError> {
        self.advance();
        let checked = self.check();
        if checked.is_err() || self.current.is_none() {
            self.parsed.clear();
            (self.compared, self.shared) = (None, None);
        }
        checked.map(|()| self.current.as_ref().map(|job| &job.batch))
    }

    fn others(&self, cluster: &Cluster) -> Option<Cluster> {
        (cluster.ranks() > 1 && !self.is_share).then(|| cluster.clone())
    }

    fn start(&mut self, fill: Fill) {
        let share = self.shared.as_ref().map(|cluster| (cluster.rank(), cluster.ranks()));
        let (mut parsers, hashes) = (Vec::new(), self.compared.is_some());
        for _ in 0..self.parsers {
            let ((to_parser, jobs), (done, from_parser)) = (channel(), channel());
            let context = self.context.clone();
            self.threads.push(thread::spawn(move || parse(context, share, hashes, &jobs, &done)));
            parsers.push(to_parser);
            self.parsed.push(from_parser);
        }
        let recycled;
        (self.recycle, recycled) = channel();
        self.threads.push(thread::spawn(move || deal(fill, &recycled, &parsers)));
    }

    /// Replaces the current job by the next, if there is one.
    fn advance(&mut self) {
        if let Some(fill) = self.fill.take() {
            self.start(fill);
        }
        if let Some(job) = self.current.take() {
            // This fails only when the last job has been dealt, and no more are needed.
            let _ = self.recycle.send(job);
        }
        let Some(parser) = self.parsed.get(self.turn) else { return };
        self.current = parser.recv().ok();
        self.turn = (self.turn + 1) % self.parsed.len();
        if self.current.is_none() {
            self.stop().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    }

    /// Returns the job's error. Ranks agree on it, and on the end of the data, so that none goes on
    /// after another has stopped.
    fn check(&mut self) -> Result<(), DataError> {
        let Self { context: Context { files, rules }, current, compared, shared, .. } = self;
        let failed = |job: &Option<Job>, error| {
            let cause = Cause::Ranks(Box::new(error));
            job.as_ref().map_or(&RawRows::default(), |job| &job.raw).at_start(files, cause)
        };
        let mut differs = Ok(());
        if let Some(cluster) = compared {
            let hash = |job: &Job| job.hash.unwrap_or_else(|| job.raw.hash(files));
            let hash = current.as_ref().map(|job| (hash(job), job.batch.held_out));
            let what = "the contents of its data files (a hash of the next batch)";
            differs = cluster.ensure_same(what, &hash).map_err(|error| failed(current, error));
        }
        if let (Some(cluster), Ok(())) = (shared.as_ref().or(compared.as_ref()), &differs) {
            let has_failed = current.as_ref().is_some_and(|job| job.error.is_some());
            if cluster.any(has_failed).map_err(|error| failed(current, error))? {
                differs = Err(Cause::OtherRank.into());
                let encoder = &mut Encoder::new(rules);
                current.iter_mut().for_each(|job| job.parse(files, 0..job.rows(), encoder));
            }
        }
        let Some(job) = current else { return differs };
        job.error.take().map_or(differs, Err)?;
        if let Some(cluster) = shared.as_ref().filter(|_| !job.is_shared) {
            job.batch = job.batch.share(cluster.rank(), cluster.ranks());
        }
        Ok(())
    }

    /// Hangs up on the threads and waits for them, so that a panic cannot pass for the end.
    fn stop(&mut self) -> thread::Result<()> {
        self.parsed.clear();
        self.recycle = channel().0;
        self.threads.drain(..).try_for_each(JoinHandle::join)
    }
}

fn deal(mut fill: Fill, recycled: &Receiver<Job>, parsers: &[Sender<Job>]) {
    let fresh = std::iter::repeat_with(Job::default).take(parsers.len() + 4);
    for (mut job, parser) in fresh.chain(recycled).zip(parsers.iter().cycle()) {
        job.raw.clear();
        job.records.clear();
        match fill(&mut job) {
            Ok(true) => {}
            Ok(false) => return,
            Err(error) => job.error = Some(error),
        }
        if job.error.is_some() | parser.send(job).is_err() {
            return;
        }
    }
}

fn parse(
    Context { files, rules }: Context,
    share: Option<(usize, usize)>,
    hashes: bool,
    jobs: &Receiver<Job>,
    done: &Sender<Job>,
) {
    let (mut encoder, (rank, ranks)) = (Encoder::new(&rules), share.unwrap_or((0, 1)));
    for mut job in jobs {
        job.parse(&files, share_of(job.rows(), rank, ranks), &mut encoder);
        (job.is_shared, job.hash) = (share.is_some(), hashes.then(|| job.raw.hash(&files)));
        if done.send(job).is_err() {
            return;
        }
    }
}
