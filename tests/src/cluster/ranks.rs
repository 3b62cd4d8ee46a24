//! Real ranks. Each test starts copies of itself under `mpirun`, which talk through shared memory,
//! or for NCCL over loopback.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::{Cluster, Launch, NcclId, ShardedGraph, ShardedTable};
use warpstore::embedding::{Ctr, Keys, Optimizer, Push, Table, TableConfig};
use warpstore::graph::Sampling;
use warpstore::{Device, Error, FaultKind, Result};

use super::graph::{assert_unsharded_samples, graph};
use super::table::Batch;
use crate::command::mpirun;
use crate::support::{Rng, assert_fault};

const FOLDER: &str = "WARPSTORE_TEST_FOLDER";
const PATIENT: Duration = Duration::from_secs(60);

/// Turns each `fn NAME(device: &Device, folder: &Path)` into the tests `NAME::cpu` and
/// `NAME::cuda`, which run it on that many ranks.
macro_rules! on_ranks {
    ($($name:ident: $cpus:literal or $gpus:literal),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[cfg_attr(not(mpirun), ignore = "needs Open MPI")]
            fn cpu() {
                super::run_on_ranks($cpus, || Ok(warpstore::Device::cpu()), super::$name);
            }

            #[test]
            #[cfg_attr(not(all(mpirun, feature = "cuda")), ignore = "needs Open MPI and a GPU")]
            fn cuda() {
                super::run_on_ranks($gpus, || warpstore::Device::cuda(0), super::$name);
            }
        }
    )+};
}
pub(crate) use on_ranks;

on_ranks!(
    uneven_ranks_train_sample_and_save: 3 or 2,
    a_mistake_on_one_rank_is_an_error_on_all: 2 or 2,
    a_silent_rank_is_a_timeout: 2 or 2,
);

/// Starts the current test on `ranks` ranks, or is one of them. A rank leaves a file if it passes,
/// since `mpirun` may call it a failure that ranks which lost touch do not finalize.
pub fn run_on_ranks(ranks: usize, device: fn() -> Result<Device>, body: fn(&Device, &Path)) {
    if let (Some(launch), Some(folder)) = (Launch::detect(), env::var_os(FOLDER)) {
        let passed = |rank: usize| Path::new(&folder).join(format!("passed-{rank}"));
        body(&device().unwrap(), folder.as_ref());
        fs::write(passed(launch.local_rank), "").unwrap();
        return (0..ranks).for_each(|rank| wait_for(&passed(rank)));
    }
    let folder = tempfile::tempdir().unwrap();
    let output = mpirun(ranks, &this_test()).env(FOLDER, folder.path()).output().unwrap();
    let log = [output.stdout, output.stderr].concat();
    let passed = (0..ranks).all(|rank| folder.path().join(format!("passed-{rank}")).exists());
    assert!(passed, "{}", String::from_utf8_lossy(&log));
}

fn this_test() -> Command {
    let mut test = Command::new(env::current_exe().unwrap());
    test.args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    test
}

pub fn wait_for(path: &Path) {
    let appears = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        path.exists()
    });
    assert!(appears, "{} did not appear", path.display());
}

fn uneven_ranks_train_sample_and_save(device: &Device, folder: &Path) {
    let cluster = Cluster::mpi(device, PATIENT).unwrap();
    let (stream, rank, rng) = (&cluster.callers()[0], cluster.rank(), &mut Rng::new(1));
    // So many slots that their lengths do not fit an envelope.
    let mut config = TableConfig::ctr([4, 2, 4], Ctr::default());
    config.slots = (0..70).map(|slot| slot % 3).collect();
    let mut table = ShardedTable::new(&cluster, config.clone()).unwrap();
    let mut whole = Table::new(stream, config.clone()).unwrap();

    // Rank `r` has `2 * r + 1` batches, and every rank can work out those of the others.
    let mut step = 0;
    while cluster.any(step <= 2 * rank).unwrap() {
        let most = |rank: usize| if step <= 2 * rank { 50 } else { 0 };
        let batches =
            Vec::from_iter((0..cluster.ranks()).map(|r| Batch::new(rng, &config, most(r))));
        let gradients = Vec::from_iter(batches.iter().map(|batch| batch.exact_gradients(rng)));
        let (mut rows, mut expected) = (gradients[rank].clone(), gradients[rank].clone());
        let pulled = table.pull(stream, batches[rank].keys(), &mut rows).unwrap();
        drop(whole.pull(stream, batches[rank].keys(), &mut expected).unwrap());
        assert_eq!(rows, expected);
        let push = match rank {
            0 if most(0) == 0 => Push::new(),
            1 => Push::new().keys(batches[rank].keys(), &gradients[rank]),
            _ => Push::new().pulled(pulled, &gradients[rank]),
        };
        table.apply(stream, push.batch_size(8)).unwrap();
        let parts = batches.iter().zip(&gradients);
        let together = parts.fold(Push::new(), |push, (batch, sent)| push.keys(batch.keys(), sent));
        whole.apply(stream, together.batch_size(8)).unwrap();
        step += 1;
    }
    assert_eq!(step, 2 * cluster.ranks() - 1);
    let digest = whole.digest(stream).unwrap();
    assert_eq!(table.digest(stream).unwrap(), digest);

    let mut writer = (rank == 0).then(|| Writer::open(folder.join("saved")).unwrap());
    table.save(stream, writer.as_mut(), Save::Full).unwrap();
    let checkpoint = Checkpoint::open(folder.join("saved")).unwrap();
    assert_eq!(checkpoint.load_table(stream).unwrap().digest(stream).unwrap(), digest);
    assert_eq!(ShardedTable::load(&cluster, &checkpoint).unwrap().digest(stream).unwrap(), digest);

    let mut dense = [[1e30_f32, -1e30, 1.0][rank], rank as f32];
    cluster.sum(&mut dense).unwrap();
    assert_eq!(dense, if cluster.ranks() == 3 { [1.0, 3.0] } else { [0.0, 1.0] });

    let graph = graph(700);
    let sharded = ShardedGraph::new(&cluster, graph.clone()).unwrap();
    assert_unsharded_samples(&sharded, &graph, 25 * rank);
}

#[track_caller]
fn assert_says<T>(result: Result<T>, text: &str) {
    let message = result.map(drop).unwrap_err().to_string();
    assert!(message.contains(text), "expected `{text}` in: {message}");
}

fn a_mistake_on_one_rank_is_an_error_on_all(device: &Device, folder: &Path) {
    let cluster = Cluster::mpi(device, PATIENT).unwrap();
    let (stream, rank) = (&cluster.callers()[0], cluster.rank());
    let config = |dim: usize| TableConfig::plain([dim], Optimizer::Sgd, 1.0);
    assert_says(ShardedTable::new(&cluster, config(2 + rank)), "dim: 3");
    assert_says(ShardedGraph::new(&cluster, graph(100 + rank)), "differs from rank 0 in its graph");

    let graphs = [100, 700].map(|edges| ShardedGraph::new(&cluster, graph(edges)).unwrap());
    let sample = |of: usize, nodes: &[u64]| {
        graphs[of].sample_neighbors(stream, 0, nodes, 2, Sampling::new(1))
    };
    let other = format!("rank {} cannot take part: it is using another table or graph", 1 - rank);
    assert_says(sample(rank, &[0]), &other);
    // A rank without nodes only serves the other.
    assert_says(sample(rank, &[0][rank..]), &other);
    assert_eq!(sample(1, &[0]).unwrap().neighbors.len(), 2);

    let mut tables = [1, 1].map(|dim| ShardedTable::new(&cluster, config(dim)).unwrap());
    let (keys, mut rows) = (Keys::even(&[1, 2]), [0.0_f32; 3]);
    assert_says(tables[rank].lookup(stream, keys, &mut rows[1..]), &other);
    assert_says(tables[rank].apply(stream, Push::new().keys(keys, &[1.0; 2])), &other);
    assert_says(tables[rank].digest(stream), &other);

    let [mut table, _] = tables;
    assert_says(table.pull(stream, keys, &mut rows[rank..]), "the output has length 3");
    let mixed = if rank == 0 { table.check(stream) } else { table.apply(stream, Push::new()) };
    assert_says(mixed, "while this rank is in");
    assert_eq!(table.len(stream).unwrap(), 0);
    // One rank gets further in this call than the other, and they still go on together.
    assert_says(table.erase(stream, Keys::new(&[1, 2], &[2 + rank])), "3");
    let gradients = [[1.0, 1.0], [1.0, f32::INFINITY]][rank];
    table.apply(stream, Push::new().keys(keys, &gradients)).unwrap();
    assert_fault(table.check(stream), FaultKind::NonFinite, 1, 1);

    let mut writer = (rank == 0).then(|| Writer::open(folder.join("saved")).unwrap());
    table.save(stream, writer.as_mut(), Save::Full).unwrap();
    let digest = table.digest(stream).unwrap();
    table.apply(stream, Push::new().keys(keys, &[1.0; 2])).unwrap();
    if rank == 1 {
        return;
    }
    assert_says(
        table.save(stream, writer.as_mut(), Save::Full),
        "rank 1 cannot take part: it has left",
    );
    assert_says(table.check(stream), "lost touch");
    let saved = Checkpoint::open(folder.join("saved")).unwrap().load_table(stream).unwrap();
    assert_eq!(saved.digest(stream).unwrap(), digest);
}

/// On GPUs the ranks find each other by an id in a file, without MPI.
fn a_silent_rank_is_a_timeout(device: &Device, folder: &Path) {
    let (rank, path) = (Launch::detect().unwrap().local_rank, folder.join("id"));
    let cluster = if device.is_cuda() {
        if rank == 0 {
            fs::write(folder.join("draft"), NcclId::new().unwrap().0).unwrap();
            fs::rename(folder.join("draft"), &path).unwrap();
        }
        wait_for(&path);
        let id = NcclId(fs::read(path).unwrap().try_into().unwrap());
        Cluster::nccl(device, &id, (rank, 2), Duration::from_secs(15))
    } else {
        Cluster::mpi(device, Duration::from_secs(4))
    };
    let cluster = cluster.unwrap();
    assert!(cluster.any(rank == 1).unwrap());
    if rank == 1 {
        wait_for(&folder.join("passed-0"));
        return std::mem::forget(cluster);
    }
    assert!(matches!(cluster.any(true), Err(Error::Timeout { .. })));
    assert_says(cluster.any(true), "lost touch");
    // The device is not left waiting either.
    cluster.callers()[0].synchronize().unwrap();
}

#[test]
fn a_missing_library_is_named() {
    let variables = ["WARPSTORE_NCCL_LIBRARY", "WARPSTORE_MPI_LIBRARY"];
    if env::var(variables[0]).is_ok_and(|path| path == "/missing.so") {
        assert_says(NcclId::new(), "NCCL failed: it cannot be loaded");
        return assert_says(Cluster::mpi(&Device::cpu(), PATIENT), "set WARPSTORE_MPI_LIBRARY");
    }
    let output = this_test().envs(variables.map(|name| (name, "/missing.so"))).output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout);
    assert!(log.contains("1 passed"), "{log}{}", String::from_utf8_lossy(&output.stderr));
}
