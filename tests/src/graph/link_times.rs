//! Times that would show a link, or the future, are refused.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use warpstore::cluster::{Cluster, ShardedGraph};
use warpstore::graph::{
    EdgeList, EdgeSet, Exclude, GraphTable, Hop, HostGraph, LinkLoader, LinkSeeds, Sampling, Seeds,
};
use warpstore::{Buffer, Device, Stream};

use super::model::assert_error;
use crate::cluster::ranks::{on_ranks, run_on_ranks};
use crate::support::Rng;

on_each_device!(
    a_link_is_refused_if_all_its_edges_are_earlier,
    a_loader_names_the_link_that_it_would_show,
    a_reply_may_see_its_request,
    a_reverse_without_times_is_not_sampled_under_cut_offs,
    more_edges_than_are_read_at_once_are_all_checked,
);
on_ranks!(a_link_that_one_rank_would_show_fails_on_all: 3 or 2);

/// A node, its neighbour and the time.
type Edge = (u64, u64, i64);

fn columns(edges: &[Edge]) -> (Vec<u64>, Vec<u64>, Vec<i64>) {
    edges.iter().copied().collect()
}

/// The types are called `a` and `b`. The first `timed` of them have their times.
fn graph(types: &[&[Edge]], timed: usize) -> HostGraph {
    let lists = Vec::from_iter(types.iter().map(|edges| {
        (EdgeList::from_pairs(edges.iter().map(|edge| (edge.0, edge.1))), columns(edges).2)
    }));
    let mut builder = HostGraph::builder().nodes("node", &[]);
    for (number, (edges, times)) in lists.iter().enumerate() {
        let set = EdgeSet::new(["a", "b"][number], "node", "node", edges);
        builder = builder.edges(if number < timed { set.times(times) } else { set });
    }
    builder.build().unwrap()
}

fn with_links<R>(links: &[Edge], work: impl FnOnce(LinkSeeds) -> R) -> R {
    let (nodes, neighbors, times) = columns(links);
    work(LinkSeeds::new(0, &nodes, &neighbors).at(&times))
}

fn a_link_is_refused_if_all_its_edges_are_earlier(stream: &Stream) {
    let (mut rng, mut refused) = (Rng::new(1), 0);
    let mut random = |len| {
        let edge = |_| (rng.below(8) as u64, rng.below(8) as u64, rng.below(9) as i64 - 4);
        Vec::from_iter((0..len).map(edge))
    };
    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    for len in [0, 5, 40, 90] {
        let edges = random(len);
        let graph = Arc::new(graph(&[&edges], 1));
        let whole = GraphTable::new(stream, &graph).unwrap();
        let on_host = GraphTable::limited(stream, &graph, 0).unwrap();
        let sharded = ShardedGraph::new(&cluster, graph).unwrap();
        for links in (0..20).map(|round| random(round % 5)) {
            let is_shown = |link: &Edge| {
                let own = edges.iter().filter(|edge| (edge.0, edge.1) == (link.0, link.1));
                own.map(|edge| edge.2).max().is_some_and(|last| last < link.2)
            };
            let results = with_links(&links, |links| {
                let tables = [&whole, &on_host].map(|table| table.check_links(stream, links));
                (tables.map(|result| result.is_err()), sharded.check_links(stream, links).is_err())
            });
            let expected = links.iter().any(is_shown);
            assert_eq!(results, ([expected; 2], expected), "{links:?} in {edges:?}");
            refused += usize::from(expected);
        }
    }
    assert!((10..70).contains(&refused), "{refused}");
}

fn a_loader_names_the_link_that_it_would_show(stream: &Stream) {
    let edges = [(1, 2, -5), (1, 2, 7), (u64::MAX, 1, i64::MIN), (3, 4, i64::MAX)];
    let table = Arc::new(GraphTable::new(stream, &graph(&[&edges], 1)).unwrap());
    let load = |links| LinkLoader::new(stream, &table, links, &[Hop::new(5)], 9, Sampling::new(0));
    let (nodes, neighbors, times) = columns(&edges);
    let later = Buffer::from_slice(stream, &[7, 7, i64::MIN + 1, i64::MAX]).unwrap();
    let links = LinkSeeds::new(0, &nodes, &neighbors);
    for fine in [links.at(&times), links.at(&later).exclude(Exclude::Nothing)] {
        assert_eq!(load(fine).unwrap().batch_count(), 1);
    }
    let (node, time, last) = (u64::MAX, i64::MIN + 1, i64::MIN);
    let text = format!(
        "link 2 has time {time}, but the last edge of `a` between {node} and 1 has time {last}"
    );
    assert_error(load(links.at(&later)), &text);
}

fn a_reply_may_see_its_request(stream: &Stream) {
    let (reply, request) = (&[(1, 2, 5)][..], &[(2, 1, 4)][..]);
    for types in [&[reply, request][..], &[&[reply, request].concat()]] {
        let table = GraphTable::new(stream, &graph(types, 2)).unwrap();
        with_links(reply, |links| table.check_links(stream, links)).unwrap();
        assert_error(with_links(&[(1, 2, 6)], |links| table.check_links(stream, links)), "time 5");
    }
}

fn a_reverse_without_times_is_not_sampled_under_cut_offs(stream: &Stream) {
    let sample = |types: &[&[Edge]], seeds, hop| {
        let table = GraphTable::new(stream, &graph(types, 1)).unwrap();
        table.typed_batch(stream, &[seeds], &[hop], Sampling::new(0)).map(|batch| batch.nodes.len())
    };
    let (mirrored, seeds) = (&[&[(1, 2, 5)][..], &[(2, 1, 0)]], Seeds::new(0, &[2]));
    let timed = seeds.before(&[3]);
    assert_error(sample(mirrored, timed, Hop::new(1)), "`b` has the edges of `a`, turned round");
    assert_eq!(sample(mirrored, timed, Hop::per_type([1, 0])).unwrap(), 1);
    assert_eq!(sample(mirrored, seeds, Hop::new(1)).unwrap(), 2);
    assert_eq!(sample(&[&[(1, 2, 5)], &[(2, 3, 0)]], timed, Hop::new(1)).unwrap(), 2);
    assert_eq!(sample(&[&[], &[]], timed, Hop::new(1)).unwrap(), 1);
}

fn more_edges_than_are_read_at_once_are_all_checked(stream: &Stream) {
    let edges = Vec::from_iter((0..4_300_000).map(|at| (at / 4300, 1000 + at % 4300, at as i64)));
    let table = GraphTable::new(stream, &graph(&[&edges], 1)).unwrap();
    let mut links = Vec::from_iter(edges.into_iter().step_by(4301));
    links[999].2 += 1;
    assert_error(with_links(&links, |links| table.check_links(stream, links)), "link 999 has");
}

fn a_link_that_one_rank_would_show_fails_on_all(device: &Device, _folder: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    let (rank, stream) = (cluster.rank(), &cluster.callers()[0]);
    let edges = Vec::from_iter((0..20).map(|node| (node, node + 1, 5)));
    let table = Arc::new(ShardedGraph::new(&cluster, Arc::new(graph(&[&edges], 1))).unwrap());
    let load = |links: &[Edge]| {
        with_links(links, |links| LinkLoader::new(stream, &table, links, &[], 9, Sampling::new(0)))
    };
    assert_eq!(load(&edges[..9 * rank]).unwrap().batch_count(), rank);
    assert_error(load(&[(3, 4, 5 + i64::from(rank == 1))]), "link 0 has time 6");
}
