//! Threads that share a graph or a buffer.

use std::sync::Arc;
use std::thread;

use warpstore::cluster::{Cluster, ShardedGraph};
use warpstore::embedding::{Optimizer, Table, TableConfig};
use warpstore::graph::{Csc, GraphTable, Hop, HostGraph, Sampling, relabel};
use warpstore::{Buffer, FaultKind, Stream};

use super::model::{Batch, Random, read};
use crate::support::assert_fault;

on_each_device!(each_thread_gets_its_own_samples_and_faults);
on_cpu_and_gpu!(a_replay_never_changes_ids_during_a_call);

fn each_thread_gets_its_own_samples_and_faults(stream: &Stream) {
    let random = Random::new(1, 200, 2000);
    let (graph, hops) =
        (Arc::new(HostGraph::new(&random.list).unwrap()), [Hop::new(4), Hop::new(3)]);
    let partial = GraphTable::partial(stream, graph.clone(), &graph.nodes()[..100]).unwrap();
    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    let (whole, sharded) = (random.table(stream), ShardedGraph::new(&cluster, graph).unwrap());
    let csc = Csc::new(&[0_i32, 1], &[0]);

    let work = |thread: usize| {
        let own = &stream.device().stream().unwrap();
        let (nodes, sampling) = (random.batch(thread as u64, 10 << thread), Sampling::new(7));
        let expected = Batch::new(own, random.table(own).mini_batch(own, &nodes, &hops, sampling));
        for _ in 0..5 {
            assert_eq!(Batch::new(own, whole.mini_batch(own, &nodes, &hops, sampling)), expected);
            assert_eq!(Batch::new(own, partial.mini_batch(own, &nodes, &hops, sampling)), expected);
            assert_eq!(Batch::new(own, sharded.mini_batch(own, &nodes, &hops, sampling)), expected);
            let unknown = csc.sample_neighbors(own, &vec![5; thread + 1], 1, sampling);
            assert_fault(unknown, FaultKind::IdOutOfRange, thread as u64 + 1, 0);
        }
    };
    thread::scope(|scope| (0..3).for_each(|thread| _ = scope.spawn(move || work(thread))));
}

fn a_replay_never_changes_ids_during_a_call(stream: &Stream) {
    let lists = [7, 5000].map(|distinct| Vec::from_iter((0..20_000_u64).map(|at| at % distinct)));
    let sources = lists.each_ref().map(|list| Buffer::from_slice(stream, list).unwrap());
    let mut ids = Buffer::from_slice(stream, &lists[0]).unwrap();
    let mut table = Table::new(stream, TableConfig::plain([1], Optimizer::Sgd, 1.0)).unwrap();
    let steps = sources
        .each_ref()
        .map(|source| table.capture(stream, |_, stream| ids.copy_from(stream, source)).unwrap());

    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let own = &stream.device().stream().unwrap();
            for _ in 0..100 {
                // In both lists each id is its own number.
                let index = read(own, relabel(own, &ids).unwrap().index());
                assert!(lists.contains(&index), "the ids were a mixture");
            }
        });
        for step in steps.iter().cycle().take_while(|_| !reader.is_finished()) {
            table.replay(stream, step).unwrap();
            stream.synchronize().unwrap();
        }
    });
}
