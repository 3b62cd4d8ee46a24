//! Each allocation of a call fails in turn. The call must say so, leave no trace and then work.

use std::fmt::Debug;
use std::sync::Arc;

use warpstore::aggregate::{Aggregator, Reduction};
use warpstore::cluster::{Cluster, Links, ShardedGraph};
use warpstore::graph::{
    Excluded, FeatureTable, Hop, HostGraph, Method, NeighborLists, NodeFeature, Sampling,
    reindex_with_buffer,
};
use warpstore::{Buffer, Error, Result, Stream};

use super::model::{Batch, Random, read};

on_each_device!(
    sharded_graphs,
    a_reindex_buffer_stays_clean,
    a_dense_gather_writes_all_or_nothing,
    an_aggregator_works_after_a_failure
);

/// Refuses the first allocation of `call` on a new `subject`, then the second, and so on until none
/// is left. `inspect` sees the subject after each failure. Returns what every success answered.
#[track_caller]
fn refusing_each_allocation<Subject, Answer: PartialEq + Debug>(
    stream: &Stream,
    subject: impl Fn() -> Subject,
    call: impl Fn(&mut Subject) -> Result<Answer>,
    inspect: impl Fn(&Subject),
) -> Answer {
    let (device, expected) = (stream.device(), call(&mut subject()).unwrap());
    let held = device.allocated_bytes();
    for number in 0.. {
        let mut own = subject();
        let refused = device.allocations() + number;
        device.refuse_allocations(refused..refused + 1);
        let result = call(&mut own);
        device.refuse_allocations(0..0);
        if device.allocations() <= refused {
            assert!(number > 0, "the call allocates nothing");
            break;
        }
        assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{number}: {result:?}");
        inspect(&own);
        assert_eq!(call(&mut own).unwrap(), expected, "after allocation {number}");
    }
    assert_eq!(device.allocated_bytes(), held, "a failure leaks");
    expected
}

fn sharded_graphs(stream: &Stream) {
    let random = Random::new(1, 40, 300);
    let (graph, whole) = (Arc::new(HostGraph::new(&random.list).unwrap()), random.table(stream));
    let (nodes, sampling) = (random.batch(2, 5), Sampling::new(3));
    let (ends, others) = (&random.list.nodes[..30], &random.list.neighbors[..30]);
    let excluded = [Excluded { edge_type: 0, nodes: ends.into(), neighbors: others.into() }];
    let (hops, weighted) = ([Hop::new(3), Hop::new(2)], sampling.method(Method::Weighted));
    // The first shard reaches the third through the second, and the fourth through the host.
    let links = Links::new(4, |a, b| a.abs_diff(b) == 1 && a.max(b) < 3);
    let cluster =
        || Cluster::with_links(&vec![stream.device().clone(); 4], &links, &[0, 1, 2, 3]).unwrap();
    let sharded = || ShardedGraph::new(&cluster(), graph.clone()).unwrap();

    macro_rules! as_unsharded {
        (|$table:ident| $call:expr) => {{
            let on_shards = |$table: &mut ShardedGraph| $call;
            let (found, $table) =
                (refusing_each_allocation(stream, sharded, on_shards, |_| {}), &whole);
            assert_eq!(found, $call.unwrap());
        }};
    }
    as_unsharded!(|table| table
        .mini_batch_excluding(stream, &nodes, &hops, &excluded, weighted.with_edge_ids())
        .map(|batch| Batch::new(stream, Ok(batch))));
    as_unsharded!(|table| table
        .sample_neighbors(stream, 0, &nodes, 4, sampling)
        .map(|sample| read(stream, &sample.neighbors)));
    as_unsharded!(|table| table
        .random_walks(stream, &nodes, &[0], sampling)
        .map(|walks| read(stream, &walks.paths)));
    as_unsharded!(|table| table
        .sample_negatives(stream, 0, &nodes, 2, 3)
        .map(|sample| read(stream, &sample.neighbors)));

    let load = |cluster: &mut Cluster| Ok(ShardedGraph::new(cluster, graph.clone())?.bytes());
    assert_eq!(refusing_each_allocation(stream, cluster, load, |_| {}), sharded().bytes());
}

fn a_reindex_buffer_stays_clean(stream: &Stream) {
    let lists = [NeighborLists::new(&[7, 1, 7, 3], &[3, 1])];
    let nodes = refusing_each_allocation(
        stream,
        || Buffer::from_slice(stream, &[-1; 8]).unwrap(),
        |buffer| reindex_with_buffer(stream, &[4, 1], &lists, buffer)?.nodes.to_vec(stream),
        |buffer| assert_eq!(read(stream, buffer), [-1; 8]),
    );
    assert_eq!(nodes, [4, 1, 7, 3]);
}

fn a_dense_gather_writes_all_or_nothing(stream: &Stream) {
    let feature = NodeFeature { nodes: vec![7, 8], offsets: vec![0, 2, 3], values: vec![1, 2, 3] };
    let table = FeatureTable::new(stream, &feature).unwrap();
    let rows = refusing_each_allocation(
        stream,
        || [9; 4],
        |rows| table.gather_dense(stream, &[5, 7], 2, &mut *rows).map(|()| *rows),
        |rows| assert_eq!(*rows, [9; 4]),
    );
    assert_eq!(rows, [0, 0, 1, 2]);
}

fn an_aggregator_works_after_a_failure(stream: &Stream) {
    let new = || Aggregator::new(stream, (&[1, 0, 1], 2), (&[1, 0, 0], 2));
    refusing_each_allocation(stream, || (), |()| new().map(|edges| edges.src_nodes()), |()| ());
    let backward = |edges: &mut Aggregator| {
        let mut back = [0.0_f32; 2];
        edges.backward(stream, Reduction::Mean, 1, &[2.0, 4.0], &mut back).map(|()| back)
    };
    assert_eq!(refusing_each_allocation(stream, || new().unwrap(), backward, |_| ()), [1.0, 5.0]);
}
