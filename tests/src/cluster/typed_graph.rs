//! Sharded graphs with node types and times, and graphs of which each rank has only its part.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use warpstore::cluster::{Cluster, ShardedGraph, owner};
use warpstore::graph::{GraphTable, LinkSeeds, Method, Negatives, Sampling};
use warpstore::{Device, Stream};

use super::clusters;
use super::ranks::{on_ranks, run_on_ranks};
use crate::graph::model::{assert_error, read};
use crate::graph::typed::{Lists, METHODS, hops, sampling};
use crate::graph::typed_model::{BOUGHT_BY, BUYS, Shop, Typed};

on_each_device!(shards_give_the_unsharded_typed_batches);
on_ranks!(each_rank_passes_only_its_part: 3 or 2);

/// Batches by each of `methods`, from `len` seeds and links. Negatives come only `with_negatives`.
macro_rules! batches {
    ($table:expr, $stream:expr, $shop:expr, $len:expr, $methods:expr, $with_negatives:expr) => {{
        let (hops, links) = (hops(&[[3, 2, 1, 0], [0, 1, 0, 2]]), &$shop.edges[BUYS].1[..$len]);
        let ((users, items), (ids, times)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) = links
            .iter()
            .map(|edge| ((edge.node, edge.neighbor), (edge.id, edge.time.unwrap())))
            .unzip();
        let (links, count) = (LinkSeeds::new(BUYS, &users, &items), 2 * u32::from($with_negatives));
        let (lists, mut seen) = (Lists::new(&$shop, $len, true), Vec::new());
        for &method in $methods {
            let batch = $table.typed_batch($stream, &lists.seeds(), &hops, sampling(method));
            seen.push(Typed::new($stream, &batch.unwrap()));
            let once = sampling(method).expand_once();
            let batch = $table.typed_batch($stream, &lists.seeds(), &hops, once);
            seen.push(Typed::new($stream, &batch.unwrap()));
            for links in [
                links.edge_ids(&ids).negatives(count),
                links.at(&times).negatives(Negatives::by_degree(count)),
            ] {
                let batch = $table.link_batch($stream, links, &hops, sampling(method));
                seen.push(Typed::of_links($stream, &batch.unwrap()));
            }
        }
        let walks = $table.random_walks(
            $stream,
            &users,
            &[BUYS, BOUGHT_BY],
            Sampling::new(4).method($methods[0]),
        );
        (seen, read($stream, &walks.unwrap().paths))
    }};
}

fn shards_give_the_unsharded_typed_batches(stream: &Stream) {
    let shop = Shop::new(6, 30);
    let graph = Arc::new(shop.graph());
    let whole = GraphTable::new(stream, &graph).unwrap();
    for (cluster, methods) in clusters(stream).into_iter().zip(METHODS.chunks(2).rev().cycle()) {
        let (table, own) =
            (ShardedGraph::limited(&cluster, graph.clone(), 3000).unwrap(), &cluster.callers()[0]);
        assert!(
            batches!(table, own, shop, 7, methods, true)
                == batches!(whole, stream, shop, 7, methods, true)
        );
    }
}

fn each_rank_passes_only_its_part(device: &Device, _folder: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    let (rank, stream, shop) = (cluster.rank(), &cluster.callers()[0], Shop::new(7, 50));
    let whole = GraphTable::new(stream, &shop.graph()).unwrap();
    let part = shop.only(|_, edge| owner(0, edge.node, cluster.ranks()) == rank);
    // Where the nodes are declared they keep their order, on which negatives depend.
    for (declared, with_negatives) in [(shop.sizes, true), ([0; 3], false)] {
        let own = Arc::new(part.graph_declaring(declared));
        let table = ShardedGraph::from_parts(&cluster, own.clone()).unwrap();
        assert_eq!(Arc::strong_count(&own), 1);
        let (len, methods) = (6 * rank, &[Method::Weighted, Method::Latest]);
        let expected = batches!(whole, stream, shop, len, methods, with_negatives);
        assert!(batches!(table, stream, shop, len, methods, with_negatives) == expected);
    }
    let too_much = if rank == 1 { &shop } else { &part };
    assert_error(
        ShardedGraph::from_parts(&cluster, Arc::new(too_much.graph())),
        "edges on rank 1, but rank",
    );
}
