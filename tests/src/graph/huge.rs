//! A table with more edges than 31 bits count. It takes 9 GB on the device and 18 GB on the host.

use warpstore::Stream;
use warpstore::graph::{Csr, Excluded, Fanout, GraphTable, Hop, HostGraph, MAX_DEGREE, Sampling};

use super::model::{Batch, neighbor_rows, read};

fn edges_past_two_to_the_31_are_sampled(stream: &Stream) {
    // Two hubs lead only to node 0. The third's edges straddle 2^31, and those of nodes 3 and 4 follow.
    let hubs = 2 * MAX_DEGREE as u64;
    let offsets = vec![0, hubs / 2, hubs, hubs + 1000, hubs + 1003, hubs + 1004];
    let mut neighbors = vec![0; offsets[5] as usize];
    neighbors[hubs as usize..].copy_from_slice(&[&[3; 1000][..], &[4, 2, 1, 3]].concat());
    let graph = HostGraph::new(&Csr { offsets, neighbors, ..Csr::default() }).unwrap();
    assert!(graph.edge_count() > 1 << 31);

    for limit in [usize::MAX, 0] {
        let (table, sampling) =
            (GraphTable::limited(stream, &graph, limit).unwrap(), Sampling::new(1));
        let degrees = read(stream, &table.degrees(stream, 0, &[1, 2, 3, 4]).unwrap());
        assert_eq!(degrees, [MAX_DEGREE as u32, 1000, 3, 1]);
        for fanout in [3, 40] {
            let rows = neighbor_rows(
                stream,
                table.sample_neighbors(stream, 0, &[1, 2, 3], fanout, sampling),
            );
            assert_eq!(rows, [vec![0; fanout as usize], vec![3; fanout as usize], vec![4, 2, 1]]);
        }
        let excluded = [Excluded { edge_type: 0, nodes: (&[3]).into(), neighbors: (&[2]).into() }];
        let hops = [Hop::new(Fanout::All), Hop::new(2), Hop::new(2)];
        let batch = Batch::new(
            stream,
            table.mini_batch_excluding(stream, &[4], &hops, &excluded, sampling),
        );
        assert_eq!(batch.nodes, [4, 3, 1, 0]);
        let walks = table.random_walks(stream, &[2, 4, 1], &[0], sampling).unwrap();
        assert_eq!(read(stream, &walks.paths), [2, 3, 4, 3, 1, 0]);
    }
}

on_gpu!(edges_past_two_to_the_31_are_sampled);
