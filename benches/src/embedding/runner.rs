//! Sets up, checks and times one training row after another.

use anyhow::Result;
use warpstore::Stream;
use warpstore::embedding::{Element, Table};

use super::check;
use super::training::Training;
use super::workload::Workload;
use crate::harness::{Row, Suite};

/// Consecutive rows with the same table share it where they can, which saves filling it again. A row
/// that fails does not affect the others.
pub struct Runner<'a> {
    suite: &'a mut Suite,
    last: Option<(Workload, Table)>,
}

impl<'a> Runner<'a> {
    pub fn new(suite: &'a mut Suite) -> Self {
        Self { suite, last: None }
    }

    /// Times a pull and its push.
    pub fn step(&mut self, name: &str, workload: Workload) {
        self.step_as::<f32>(name, workload);
    }

    /// Likewise, with rows pulled as `T`.
    pub fn step_as<T: Element + Into<f32>>(&mut self, name: &str, workload: Workload) {
        self.run::<T>(name, workload, |suite, training, table| {
            let (stream, row) = (suite.stream(), Row::new(name).bytes(training.bytes()));
            suite.time(row, |batch| Ok(training.step(table, &stream, batch)?)).map(drop)
        });
    }

    /// Times a training pull alone.
    pub fn pull(&mut self, name: &str, workload: Workload) {
        self.run::<f32>(name, workload, |suite, training, table| {
            let stream = suite.stream();
            let pull = |batch| Ok(training.pull(table, &stream, batch).map(drop)?);
            suite.time(Row::new(name), pull).map(drop)
        });
    }

    /// If the row is wanted, checks a step of the workload and then calls `time`.
    pub fn run<T: Element + Into<f32>>(
        &mut self,
        name: &str,
        workload: Workload,
        time: impl FnOnce(&mut Suite, &mut Training<T>, &mut Table) -> Result<()>,
    ) {
        if !self.suite.wants(name) {
            return;
        }
        self.suite.run(name, |suite| {
            let (stream, workload) = (&suite.stream(), workload.sized_for(suite));
            let mut table = table_for(stream, &workload, self.last.take())?;
            let mut training = Training::new(stream, workload)?;
            check::first_step(&mut training, &mut table, stream, |training, table| {
                training.step(table, stream, 0)
            })?;
            time(suite, &mut training, &mut table)?;
            table.check(stream)?;
            self.last =
                check::can_restart(&training.workload).then_some((training.workload, table));
            Ok(())
        });
    }
}

/// The last table if it suits the workload. Otherwise that is freed before another is made.
fn table_for(
    stream: &Stream,
    workload: &Workload,
    last: Option<(Workload, Table)>,
) -> Result<Table> {
    let suitable = last.filter(|(last, _)| {
        check::can_restart(workload)
            && (&last.config, &last.counts) == (&workload.config, &workload.counts)
            && std::ptr::fn_addr_eq(last.key, workload.key)
    });
    suitable.map_or_else(|| workload.table(stream), |(_, table)| Ok(table))
}
