//! Saves that several ranks share.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::data::PaddleTable;
use warpstore::embedding::{Ctr, Keys, Optimizer, Push, Serving, TableConfig};
use warpstore::{Device, FaultKind, Result};

use super::spans::at_span;
use super::{load, parts, too_deep};
use crate::cluster::ranks::{on_ranks, run_on_ranks, wait_for};
use crate::support::assert_fault;
use crate::tables::{assert_error, keys_of};

on_ranks!(
    deltas_erase_and_leave_faults: 3 or 2,
    a_failed_commit_is_an_error_on_all: 2 or 2,
    a_timeout_before_the_commit_is_an_error_on_all: 2 or 2,
    a_timeout_after_the_commit_is_a_save_on_all: 2 or 2,
    the_next_writer_removes_what_a_late_rank_wrote: 2 or 2,
    paddle_tables_lose_no_rank_s_rows: 2 or 2,
);

/// One rank's view of a table with the keys from 1 to 20, and of its folder.
struct Rank {
    cluster: Cluster,
    table: ShardedTable,
    writer: Option<Writer>,
    folder: PathBuf,
}

impl Rank {
    fn join(device: &Device, folder: &Path, timeout: Duration) -> Self {
        let (cluster, folder) = (Cluster::mpi(device, timeout).unwrap(), folder.join("saved"));
        let mut table = ShardedTable::new(&cluster, TableConfig::ctr([0], Ctr::default())).unwrap();
        let keys = Vec::from_iter(1..=20);
        table.assign(&cluster.callers()[0], Keys::even(&keys), &[3.0; 60]).unwrap();
        let writer = (cluster.rank() == 0).then(|| Writer::open(&folder).unwrap());
        Self { cluster, table, writer, folder }
    }

    fn save(&mut self, save: Save) -> Result<()> {
        self.table.save(&self.cluster.callers()[0], self.writer.as_mut(), save)
    }

    /// The unseen days of a row on this rank.
    fn days(&self) -> u32 {
        let (stream, shard) = self.table.shards().next().unwrap();
        shard.export(stream).unwrap()[0].tags[1]
    }

    /// Saves, with rank `slow` waiting at the start of `span` until the other has returned.
    fn save_late(&mut self, save: Save, slow: usize, span: &'static str) -> Result<()> {
        let own = self.cluster.rank();
        let [returned, other] =
            [own, 1 - own].map(|rank| self.folder.with_file_name(format!("returned-{rank}")));
        let wait = move || wait_for(&other);
        let result = if own == slow {
            at_span(span, wait.clone(), || self.save(save))
        } else {
            self.save(save)
        };
        fs::write(returned, "").unwrap();
        wait();
        result
    }
}

fn short_timeout(device: &Device) -> Duration {
    Duration::from_secs(if device.is_cuda() { 15 } else { 4 })
}

fn deltas_erase_and_leave_faults(device: &Device, folder: &Path) {
    let (mut rank, rules) =
        (Rank::join(device, folder, Cluster::DEFAULT_TIMEOUT), Serving::default());
    let stream = &rank.cluster.callers()[0].clone();
    rank.save(Save::Base(rules)).unwrap();
    let gradients = [3.0, 3.0, if rank.cluster.rank() == 1 { f32::NAN } else { 0.5 }];
    let push = Push::new().keys(Keys::even(&[20]), &gradients).batch_size(1);
    rank.table.apply(stream, push).unwrap();
    for key in 1..=40 {
        rank.table.erase(stream, Keys::even(&[key % 10])).unwrap();
        rank.save(Save::Delta(rules)).unwrap();
    }
    assert_fault(rank.table.check(stream), FaultKind::NonFinite, 1, 0);
    assert_eq!(keys_of(stream, &load(stream, &rank.folder)), Vec::from_iter(10..=20));
}

fn paddle_tables_lose_no_rank_s_rows(device: &Device, folder: &Path) {
    let mut rank = Rank::join(device, folder, Cluster::DEFAULT_TIMEOUT);
    let (stream, own) = (&rank.cluster.callers()[0].clone(), rank.cluster.rank() as u64);
    let file = folder.join(format!("table-{own}"));
    let mut import = |first: u64| {
        let lines = (first..first + 10).map(|key| format!("{key} 0 0 1 0 0 0 1 0\n"));
        fs::write(&file, String::from_iter(lines)).unwrap();
        PaddleTable::open(&file, Ctr::default()).unwrap().load_into(stream, &mut rank.table, 0)
    };
    import(21).unwrap();
    assert_error(import(100 + own), "its Paddle table");
    assert_eq!(rank.table.len(stream).unwrap(), 30);
    let out = folder.join(format!("out-{own}"));
    assert_error(PaddleTable::write(stream, &rank.table, &out, 1), "several ranks");
    assert!(!out.exists());
}

fn a_failed_commit_is_an_error_on_all(device: &Device, folder: &Path) {
    let mut rank = Rank::join(device, folder, Cluster::DEFAULT_TIMEOUT);
    rank.writer.iter_mut().for_each(|writer| writer.set_metadata(too_deep()));
    assert_error(rank.save(Save::EndOfDay), "recursion limit");
    assert_eq!((rank.days(), parts(&rank.folder).len()), (0, 0));
    rank.writer.iter_mut().for_each(|writer| writer.set_metadata(1.into()));
    rank.save(Save::EndOfDay).unwrap();
    assert_eq!((rank.days(), parts(&rank.folder).len()), (1, 2));
}

fn a_timeout_before_the_commit_is_an_error_on_all(device: &Device, folder: &Path) {
    let mut rank = Rank::join(device, folder, short_timeout(device));
    // This table's share is so short that over TCP rank 0 gets all of it after rank 1 has given up.
    let config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    rank.table = ShardedTable::new(&rank.cluster, config).unwrap();
    assert!(rank.save_late(Save::Full, 0, "write_share").is_err());
    assert_error(Checkpoint::open(&rank.folder), "missing");
}

fn a_timeout_after_the_commit_is_a_save_on_all(device: &Device, folder: &Path) {
    let mut rank = Rank::join(device, folder, short_timeout(device));
    rank.save_late(Save::EndOfDay, 0, "tidy").unwrap();
    assert_eq!(rank.days(), 1);
    assert_eq!(Checkpoint::open(&rank.folder).unwrap().layers()[0].rows, 20);
    assert!(rank.cluster.any(true).is_err());
}

fn the_next_writer_removes_what_a_late_rank_wrote(device: &Device, folder: &Path) {
    let mut rank = Rank::join(device, folder, short_timeout(device));
    assert!(rank.save_late(Save::EndOfDay, 1, "write_share").is_err());
    assert_eq!(rank.days(), 0);
    if rank.writer.take().is_some() {
        assert_eq!(parts(&rank.folder).len(), 1);
        Writer::open(&rank.folder).unwrap();
        assert_eq!(parts(&rank.folder).len(), 0);
    }
}
