//! Selects, times and reports benchmarks.
//!
//! A subject asks whether its rows are [wanted](Suite::wants), sets up, [times](Suite::time) a
//! call, and then checks the result once. Criterion paces the warm-up and the samples. The figure
//! that is reported is the median of the single runs.

mod peers;
mod report;
mod timer;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use criterion::{Criterion, SamplingMode};
use regex::Regex;
use warpstore::Stream;

pub use peers::FbgemmRow;
use report::Report;
pub use report::Row;
pub use timer::Timer;

/// The runs of a benchmark rotate through this many inputs, so that no cache holds them.
pub const BATCHES: usize = 8;
/// Criterion's samples for each row. Each is one run or more.
const SAMPLES: usize = 24;

/// Sets up, times and checks a group of rows.
pub type Subject = fn(&mut Suite) -> Result<()>;

/// How often a benchmark runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Often enough to report its time.
    Measure,
    /// Once, to check or profile it.
    Once,
}

/// One run of the benchmarks on one device.
pub struct Suite {
    stream: Stream,
    mode: Mode,
    filter: Regex,
    criterion: Criterion,
    report: Report,
    failed: Vec<String>,
}

impl Suite {
    /// A suite of the rows whose names contain a match of the regular expression `filter`.
    pub fn new(stream: Stream, mode: Mode, filter: &str) -> Result<Self> {
        let filter = Regex::new(filter).context("the filter is not a regular expression")?;
        let criterion = Criterion::default()
            .sample_size(SAMPLES)
            .warm_up_time(Duration::from_millis(20))
            .measurement_time(Duration::from_millis(80))
            .nresamples(1001);
        let report = Report::new(stream.device())?;
        println!("running on {}", stream.device().name());
        Ok(Self { stream, mode, filter, criterion, report, failed: Vec::new() })
    }

    /// The stream that timed calls must use.
    pub fn stream(&self) -> Stream {
        self.stream.clone()
    }

    /// Whether the device is a GPU.
    pub fn on_gpu(&self) -> bool {
        self.stream.device().is_cuda()
    }

    /// The workload's size on a GPU, or the smaller one that stands in for it on the CPU.
    pub fn size(&self, gpu: usize, cpu: usize) -> usize {
        if self.on_gpu() { gpu } else { cpu }
    }

    /// Whether the filter selects this row.
    pub fn wants(&self, name: &str) -> bool {
        self.filter.is_match(name)
    }

    /// Whether the filter selects any of the rows that share a set-up.
    pub fn wants_any(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        names.into_iter().any(|name| self.wants(name.as_ref()))
    }

    /// Times `call(batch)`, and returns the median in microseconds if it was measured. A row that
    /// is not wanted is not run.
    pub fn time(
        &mut self,
        row: Row,
        mut call: impl FnMut(usize) -> Result<()>,
    ) -> Result<Option<f64>> {
        self.time_part(row, |batch, timer| timer.time(|| call(batch)))
    }

    /// As [`time`](Suite::time), but only what `run` passes to [`Timer::time`] counts.
    pub fn time_part(
        &mut self,
        row: Row,
        run: impl FnMut(usize, &mut Timer) -> Result<()>,
    ) -> Result<Option<f64>> {
        self.time_on(&self.stream(), row, run)
    }

    /// As [`time_part`](Suite::time_part), for work on another stream or device.
    pub fn time_on(
        &mut self,
        stream: &Stream,
        row: Row,
        mut run: impl FnMut(usize, &mut Timer) -> Result<()>,
    ) -> Result<Option<f64>> {
        if !self.wants(&row.name) {
            return Ok(None);
        }
        let mut timer = Timer::new(stream)?;
        if self.mode == Mode::Once {
            run(0, &mut timer).with_context(|| row.name.clone())?;
            self.report.note(&row.name, "ran once");
            return Ok(None);
        }
        let mut batches = (0..BATCHES).cycle();
        let mut once = || run(batches.next().unwrap_or(0), &mut timer).map(|()| timer.take());
        // The first run allocates scratch, and would make criterion expect slow runs.
        once().with_context(|| row.name.clone())?;
        let times = self.sample(&row.name, once).with_context(|| row.name.clone())?;
        Ok(Some(self.report_median(row, times)))
    }

    /// As [`time`](Suite::time), for calls that cannot be repeated: one for each of these batches.
    pub fn time_each(
        &mut self,
        row: Row,
        batches: std::ops::Range<usize>,
        mut call: impl FnMut(usize) -> Result<()>,
    ) -> Result<f64> {
        let mut timer = Timer::new(&self.stream())?;
        let times = batches.map(|batch| timer.time(|| call(batch)).map(|()| timer.take()));
        let times = times.collect::<Result<_>>().with_context(|| row.name.clone())?;
        Ok(self.report_median(row, times))
    }

    fn report_median(&mut self, row: Row, mut times: Vec<Duration>) -> f64 {
        times.sort_unstable();
        let median = times[times.len() / 2].as_secs_f64() * 1e6;
        self.report.time(row, median);
        median
    }

    /// The names of the rows that have been measured.
    pub fn timed(&self) -> impl Iterator<Item = &str> {
        self.report.timed()
    }

    /// Reports FBGEMM's times on one of those rows.
    pub fn record_fbgemm(&mut self, found: FbgemmRow) {
        for (setting, failure) in &found.failures {
            self.fail(&format!("fbgemm/{}/{setting}", found.row), failure);
        }
        self.report.fbgemm(found.row.clone(), Ok(found));
    }

    /// Reports that FBGEMM cannot run one of those rows here.
    pub fn skip_fbgemm(&mut self, row: &str, reason: &str) {
        self.report.fbgemm(row.into(), Err(reason.into()));
    }

    /// Reports a quantity that is not a time.
    pub fn figure(&mut self, name: &str, value: f64, unit: &str) {
        self.report.figure(name, value, unit);
    }

    /// Reports that a row cannot run here, if it is wanted.
    pub fn skip(&mut self, name: &str, reason: &str) {
        if self.wants(name) {
            self.report.note(name, &format!("skipped: {reason}"));
        }
    }

    /// Runs a subject, or a part of one. If it fails, its times are dropped and the others still run.
    pub fn run(&mut self, name: &str, subject: impl FnOnce(&mut Self) -> Result<()>) {
        let before = self.report.clone();
        if let Err(error) = subject(self) {
            self.report = before;
            self.fail(name, &format!("{error:#}"));
        }
    }

    /// Reports a failure, which makes [`finish`](Suite::finish) fail too.
    pub fn fail(&mut self, name: &str, reason: &str) {
        self.report.note(name, &format!("FAILED: {reason}"));
        self.failed.push(name.into());
    }

    /// After measuring, writes the results so far to `bench.json` in the current folder.
    pub fn save(&self) -> Result<()> {
        if self.mode == Mode::Measure && !self.report.is_empty() {
            let json = format!("{:#}\n", self.report.to_json());
            std::fs::write("bench.json", json).context("writing bench.json")?;
        }
        Ok(())
    }

    /// Prints the report and [saves](Suite::save) it.
    pub fn finish(self) -> Result<()> {
        ensure!(!self.report.is_empty(), "no benchmark matches `{}`", self.filter);
        print!("\n{}", self.report);
        self.save()?;
        ensure!(self.failed.is_empty(), "failed: {}", self.failed.join(", "));
        Ok(())
    }

    /// The times of the runs in criterion's samples, without those of its warm-up.
    fn sample(
        &mut self,
        name: &str,
        mut once: impl FnMut() -> Result<Duration>,
    ) -> Result<Vec<Duration>> {
        let (mut samples, mut failure) = (Vec::new(), None);
        let (subject, case) = name.split_once('/').unwrap_or((name, "all"));
        let mut group = self.criterion.benchmark_group(subject);
        group.sampling_mode(SamplingMode::Flat).bench_function(case, |bencher| {
            bencher.iter_custom(|runs| {
                // Criterion cannot be stopped, so after a failure it is left to idle.
                if failure.is_some() {
                    std::thread::sleep(Duration::from_millis(1));
                    return Duration::from_millis(1);
                }
                let times: Result<Vec<_>> = (0..runs).map(|_| once()).collect();
                let times = times.map_err(|error| failure = Some(error)).unwrap_or_default();
                let total = times.iter().sum::<Duration>().max(Duration::from_nanos(1));
                samples.push(times);
                total
            });
        });
        group.finish();
        failure.map_or_else(|| Ok(samples[samples.len() - SAMPLES..].concat()), Err)
    }
}
