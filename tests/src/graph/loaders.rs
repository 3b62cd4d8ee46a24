//! Loaders. The oracle is the table's own call for the same seeds, which has tests of its own.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use warpstore::cluster::{Cluster, ShardedGraph};
use warpstore::graph::{
    DenseFeatures, Exclude, GraphTable, Hop, LinkLoader, LinkSeeds, Loaded, LoaderGraph, Method,
    Negatives, NodeLoader, Sampling, Seeds, TypedBatch,
};
use warpstore::{Buffer, Device, Error, Placement, Stream};

use super::model::{assert_error, read};
use super::typed::{hops, sampling};
use super::typed_model::{BUYS, Edge, Shop, Typed};
use crate::cluster::ranks::{on_ranks, run_on_ranks};
use crate::support::delay;

on_each_device!(
    node_batches_are_the_tables_with_their_rows,
    link_batches_are_the_tables,
    batches_depend_only_on_the_seed_and_the_epoch,
    a_batch_may_be_dropped_while_its_work_is_queued,
    an_error_ends_the_epoch,
    an_epoch_that_is_dropped_leaves_nothing,
);
on_ranks!(ranks_with_fewer_seeds_get_empty_batches: 3 or 2);

const USERS: usize = 20;

fn shop(stream: &Stream) -> (Shop, Arc<GraphTable>) {
    let shop = Shop::new(3, USERS);
    let table = GraphTable::new(stream, &shop.graph()).unwrap();
    (shop, Arc::new(table))
}

fn two_hops() -> Vec<Hop> {
    hops(&[[2, 0, 1, 0], [0, 1, 0, 1]])
}

/// A loader of the users `0..len`, round and round, in batches of four.
fn users(stream: &Stream, graph: &Arc<impl LoaderGraph>, len: usize) -> NodeLoader {
    let ids = Vec::from_iter((0..USERS as u64).cycle().take(len));
    let (seeds, sampling) = (Seeds::new(0, &ids), sampling(Method::Uniform));
    NodeLoader::new(stream, graph, seeds, &two_hops(), 4, sampling).unwrap()
}

/// Each node's row is its id.
fn own_ids(stream: &Stream) -> Arc<DenseFeatures<u64>> {
    let ids = Vec::from_iter(0..USERS as u64);
    Arc::new(DenseFeatures::new(stream, &ids, 1, Placement::Device).unwrap())
}

fn ids_of(stream: &Stream, batch: &TypedBatch, node_type: usize) -> Vec<u64> {
    batch.nodes_of(node_type).unwrap().to_vec(stream).unwrap()
}

fn on_host(stream: &Stream, loader: &NodeLoader, epoch: u64) -> Vec<(Vec<usize>, Typed)> {
    let batches = loader.epoch(epoch).map(Result::unwrap);
    batches.map(|batch| (batch.positions, Typed::new(stream, &batch.sample))).collect()
}

fn positions(loader: &NodeLoader, epoch: u64) -> Vec<Vec<usize>> {
    loader.epoch(epoch).map(|batch| batch.unwrap().positions).collect()
}

fn node_batches_are_the_tables_with_their_rows(stream: &Stream) {
    let ((_, table), labels) = (shop(stream), own_ids(stream));
    let halves = Vec::from_iter((0..2 * USERS).map(|at| at as f32 / 2.0));
    let inputs = Arc::new(DenseFeatures::new(stream, &halves, 2, Placement::Host).unwrap());
    let ids = [3, 0, 0, 99, 7, 1, 2, 0, 5, 4];
    let cutoffs = Vec::from_iter((0..10).map(|at| 15 * at - 40));
    let on_device = Buffer::from_slice(stream, &ids).unwrap();
    let (seeds, sampling) = (Seeds::new(0, &on_device).before(&cutoffs), sampling(Method::Uniform));
    let loader = NodeLoader::new(stream, &table, seeds, &two_hops(), 4, sampling).unwrap();
    let loader = loader.gather(0, &inputs).unwrap().gather(0, &labels).unwrap();
    let mut seen = Vec::new();
    for batch in loader.gather(1, &labels).unwrap().epoch(0).map(Result::unwrap) {
        let (ids, cutoffs): (Vec<_>, Vec<_>) =
            batch.positions.iter().map(|&at| (ids[at], cutoffs[at])).unzip();
        let seeds = [Seeds::new(0, &ids).before(&cutoffs)];
        let expected = table.typed_batch(stream, &seeds, &two_hops(), batch.sampling).unwrap();
        assert_eq!(Typed::new(stream, &batch.sample), Typed::new(stream, &expected));

        let users = ids_of(stream, &expected, 0);
        let rows = read::<f32>(stream, batch.rows(0, &inputs).unwrap());
        let row = |&id: &u64| if id == 99 { [0.0; 2] } else { [id as f32, id as f32 + 0.5] };
        assert_eq!(rows, Vec::from_iter(users.iter().flat_map(row)));
        assert_eq!(batch.rows(0, &labels).unwrap().len(), users.len());
        assert_eq!(read(stream, batch.rows(1, &labels).unwrap()), ids_of(stream, &expected, 1));
        assert_error(batch.rows(1, &inputs), "does not gather these for node type 1");
        seen.extend(batch.positions);
    }
    assert!(!seen.is_sorted());
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..10));
}

/// Gives `work` these edges as links, with the options that `variant` stands for.
fn with_links<R>(edges: &[Edge], variant: usize, work: impl FnOnce(LinkSeeds) -> R) -> R {
    let column = |of: fn(&Edge) -> u64| Vec::from_iter(edges.iter().map(of));
    let [nodes, neighbors, ids] =
        [|e: &Edge| e.node, |e: &Edge| e.neighbor, |e: &Edge| e.id].map(column);
    let times = Vec::from_iter(edges.iter().flat_map(|edge| edge.time));
    let links = LinkSeeds::new(BUYS, &nodes, &neighbors);
    work(match variant {
        0 => links.edge_ids(&ids),
        1 => links.at(&times).negatives(Negatives::by_degree(2)),
        2 => links.exclude(Exclude::LinksAndReversesIn(&[])),
        _ => links.exclude(Exclude::Nothing).negatives(0),
    })
}

fn link_batches_are_the_tables(stream: &Stream) {
    let ((shop, table), items) = (shop(stream), own_ids(stream));
    let (edges, hops) = (&shop.edges[BUYS].1[..7], hops(&[[40, 40, 0, 0]]));
    for variant in 0..4 {
        let loader = with_links(edges, variant, |links| {
            LinkLoader::new(stream, &table, links, &hops, 4, sampling(Method::Uniform)).unwrap()
        });
        let batches = loader.gather(1, &items).unwrap().epoch(2).map(Result::unwrap);
        let check = |batch: Loaded<_>| {
            let own = Vec::from_iter(batch.positions.iter().map(|&at| edges[at]));
            let expected = with_links(&own, variant, |links| {
                table.link_batch(stream, links, &hops, batch.sampling).unwrap()
            });
            assert_eq!(Typed::of_links(stream, &batch.sample), Typed::of_links(stream, &expected));
            let rows = read(stream, batch.rows(1, &items).unwrap());
            assert_eq!(rows, ids_of(stream, &expected.batch, 1));
            own.len()
        };
        assert_eq!(Vec::from_iter(batches.map(check)), [4, 3]);
    }
}

fn batches_depend_only_on_the_seed_and_the_epoch(stream: &Stream) {
    let (cpu, (shop_data, table)) = (Device::cpu().stream().unwrap(), shop(stream));
    let expected = on_host(&cpu, &users(&cpu, &shop(&cpu).1, 14).without_prefetch(), 5);
    let cluster = Cluster::new(&vec![stream.device().clone(); 2]).unwrap();
    let sharded = Arc::new(ShardedGraph::new(&cluster, Arc::new(shop_data.graph())).unwrap());
    let loader = users(stream, &table, 14);
    assert_ne!(on_host(stream, &loader, 4), expected);
    for loader in
        [loader, users(stream, &table, 14).without_prefetch(), users(stream, &sharded, 14)]
    {
        assert_eq!(on_host(stream, &loader, 5), expected);
    }
}

fn a_batch_may_be_dropped_while_its_work_is_queued(stream: &Stream) {
    let ((_, table), ids) = (shop(stream), own_ids(stream));
    let copies = users(stream, &table, 30).gather(0, &ids).unwrap().epoch(0).map(|batch| {
        let batch = batch.unwrap();
        let mut copy = Buffer::zeroed(stream, batch.sample.node_counts[0]).unwrap();
        delay(stream);
        copy.copy_from(stream, batch.rows(0, &ids).unwrap()).unwrap();
        copy
    });
    let copies = Vec::from_iter(copies);
    let expected = users(stream, &table, 30).without_prefetch().epoch(0);
    let expected = Vec::from_iter(expected.map(|batch| ids_of(stream, &batch.unwrap().sample, 0)));
    assert_eq!(Vec::from_iter(copies.iter().map(|copy| read(stream, copy))), expected);
}

fn an_error_ends_the_epoch(stream: &Stream) {
    let (_, table) = shop(stream);
    let (seeds, hops) = (Seeds::new(0, &[1, 2, 3]), [Hop::per_type([1, 1])]);
    let loader = || NodeLoader::new(stream, &table, seeds, &hops, 1, Sampling::new(0)).unwrap();
    for mut epoch in [loader().epoch(0), loader().without_prefetch().epoch(0)] {
        assert!(matches!(epoch.next(), Some(Err(Error::Length { expected: 4, found: 2, .. }))));
        assert!(epoch.next().is_none());
    }
}

fn an_epoch_that_is_dropped_leaves_nothing(stream: &Stream) {
    let ((_, table), ids) = (shop(stream), own_ids(stream));
    let loader = users(stream, &table, 400).gather(0, &ids).unwrap();
    let held = || stream.device().allocated_bytes() - table.bytes();
    let before = held();
    for taken in [0, 1, 4] {
        assert_eq!(loader.epoch(0).take(taken).map(Result::unwrap).count(), taken);
        assert_eq!((Arc::strong_count(&table), Arc::strong_count(&ids), held()), (2, 2, before));
    }
}

/// The lock-step device runs only what is waited for, and `is_idle` runs one item of it.
#[test]
fn the_loader_waits_for_training_only_to_bound_its_memory() {
    let stream = &Device::lockstep().stream().unwrap();
    let ((shop, table), ids) = (shop(stream), own_ids(stream));
    let edges = &shop.edges[BUYS].1[..4];
    let loader = with_links(edges, 1, |links| {
        LinkLoader::new(stream, &table, links, &two_hops(), 2, sampling(Method::Latest)).unwrap()
    });
    let (short, long) = (loader.gather(1, &ids).unwrap(), users(stream, &table, 12));
    let batch = short.epoch(0).last().unwrap().unwrap();
    // It reads every buffer of the batch.
    Typed::of_links(stream, &batch.sample);
    read(stream, batch.rows(1, &ids).unwrap());
    assert_eq!(long.epoch(0).count(), 3);

    let mut weights = Buffer::<u8>::zeroed(stream, 1).unwrap();
    let mut steps_left_after = |work: &mut dyn FnMut()| {
        (0..500).for_each(|_| weights.copy_from(stream, &[1]).unwrap());
        work();
        (0..500).take_while(|_| !stream.is_idle().unwrap()).count()
    };
    // The other loader has had the table's scratch, but neither touches the caller's stream.
    let mut batch = Some(batch);
    let mut free_and_go_on = || {
        drop(batch.take());
        assert_eq!(short.epoch(1).count(), 2);
    };
    assert_eq!(steps_left_after(&mut free_and_go_on), 500);
    assert!(steps_left_after(&mut || assert_eq!(long.epoch(1).count(), 3)) < 500);
}

#[test]
fn the_settings_choose_the_batches() {
    let stream = &Device::cpu().stream().unwrap();
    let (_, table) = shop(stream);
    let loader = |len| users(stream, &table, len);
    assert_eq!(positions(&loader(6).in_order(), 3), [vec![0, 1, 2, 3], vec![4, 5]]);
    assert_eq!(positions(&loader(6).in_order().drop_last(), 3), [[0, 1, 2, 3]]);
    for (len, kept, full) in [(0, 0, 0), (3, 1, 0), (8, 2, 2), (9, 3, 2)] {
        for (loader, count) in [(loader(len), kept), (loader(len).drop_last(), full)] {
            assert_eq!((loader.batch_count(), loader.epoch(0).count()), (count, count));
        }
    }
    // No seed is the one that is dropped in every epoch.
    let seen = (0..10).flat_map(|epoch| positions(&loader(5).drop_last(), epoch).concat());
    assert_eq!(HashSet::<usize>::from_iter(seen).len(), 5);
}

#[test]
fn every_order_is_equally_likely_and_every_batch_draws_anew() {
    let stream = &Device::cpu().stream().unwrap();
    let (_, table) = shop(stream);
    let (mut orders, mut samplings) = (HashMap::<_, usize>::new(), HashSet::new());
    for seed in 0..30 {
        let (seeds, sampling) = (Seeds::new(0, &[1, 2, 3]), Sampling::new(seed));
        let loader = NodeLoader::new(stream, &table, seeds, &[], 2, sampling).unwrap();
        for epoch in 0..20 {
            *orders.entry(positions(&loader, epoch)).or_default() += 1;
            let batches = loader.epoch(epoch).map(Result::unwrap);
            samplings.extend(batches.map(|batch| format!("{:?}", batch.sampling)));
        }
    }
    assert_eq!((orders.len(), samplings.len()), (6, 1200));
    // Four standard deviations.
    assert!(orders.values().all(|count| count.abs_diff(100) < 37), "{orders:?}");
}

#[test]
fn bad_settings_are_named() {
    let stream = &Device::cpu().stream().unwrap();
    let ((_, table), sampling) = (shop(stream), Sampling::new(0));
    let nodes = |seeds, size| NodeLoader::new(stream, &table, seeds, &[], size, sampling);
    let (seeds, links) = (Seeds::new(0, &[1, 2]), LinkSeeds::new(BUYS, &[1, 2], &[3, 4]));
    assert_error(nodes(seeds, 0), "batch size");
    assert_error(nodes(Seeds::new(3, &[1]), 1), "node type: it is 3");
    assert_error(nodes(seeds.before(&[5]), 1), "cut-offs has length 1");
    assert_error(nodes(seeds, 1).unwrap().gather(3, &own_ids(stream)), "node type: it is 3");
    assert_eq!(nodes(seeds, usize::MAX).unwrap().epoch(0).count(), 1);
    for (links, text) in [
        (LinkSeeds::new(4, &[1], &[1]), "edge type: it is 4"),
        (LinkSeeds::new(BUYS, &[1], &[1, 2]), "neighbours has length 2"),
        (links.at(&[5]), "times has length 1"),
        (links.edge_ids(&[5]), "edge ids has length 1"),
    ] {
        assert_error(LinkLoader::new(stream, &table, links, &[], 1, sampling), text);
    }
}

/// A loader's thread would ask the global pool for help, of which no worker is free.
#[test]
fn every_rayon_worker_may_wait_for_a_loader() {
    let stream = &Device::cpu().stream().unwrap();
    let shop = Shop::new(3, 3000);
    let (graph, cluster) = (shop.graph(), Cluster::new(&vec![Device::cpu(); 2]).unwrap());
    let (table, sampling) = (GraphTable::new(stream, &graph).unwrap(), sampling(Method::Weighted));
    let (table, sharded) = (Arc::new(table), ShardedGraph::new(&cluster, Arc::new(graph)).unwrap());
    let loaders = with_links(&shop.edges[BUYS].1[..9000], 1, |links| {
        [
            LinkLoader::new(stream, &table, links, &two_hops(), 5000, sampling).unwrap(),
            LinkLoader::new(stream, &Arc::new(sharded), links, &two_hops(), 5000, sampling)
                .unwrap(),
        ]
    });
    let all = Barrier::new(rayon::current_num_threads());
    let counts = rayon::broadcast(|_| {
        all.wait();
        let count = loaders.iter().flat_map(|loader| loader.epoch(0)).flatten().count();
        all.wait();
        count
    });
    assert!(counts.iter().all(|&count| count == 4));
}

fn ranks_with_fewer_seeds_get_empty_batches(device: &Device, _folder: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    let (rank, stream) = (cluster.rank(), &cluster.callers()[0]);
    let ((shop, whole), ids) = (shop(stream), own_ids(stream));
    let sharded = Arc::new(ShardedGraph::new(&cluster, Arc::new(shop.graph())).unwrap());
    let most = 5 * (cluster.ranks() - 1);

    let mut totals = Vec::new();
    for batch in users(stream, &sharded, 5 * rank).gather(0, &ids).unwrap().epoch(0) {
        let batch = batch.unwrap();
        let own = Vec::from_iter(batch.positions.iter().map(|&at| at as u64));
        let seeds = [Seeds::new(0, &own)];
        let expected = whole.typed_batch(stream, &seeds, &two_hops(), batch.sampling).unwrap();
        assert_eq!(Typed::new(stream, &batch.sample), Typed::new(stream, &expected));
        assert_eq!(read(stream, batch.rows(0, &ids).unwrap()), ids_of(stream, &expected, 0));
        // The caller's own collective calls come in between.
        assert_error(cluster.ensure_same("draws", &batch.sampling), "draws");
        let mut total = [own.len()];
        cluster.sum(&mut total).unwrap();
        totals.extend(total);
    }
    assert_eq!(totals.len(), most.div_ceil(4));
    assert_eq!(totals.iter().sum::<usize>(), most * cluster.ranks() / 2);

    let loader = with_links(&shop.edges[BUYS].1[..5 * rank], 1, |links| {
        LinkLoader::new(stream, &sharded, links, &two_hops(), 4, Sampling::new(0)).unwrap()
    });
    let links = loader.epoch(0).map(|batch| batch.unwrap().sample.positives.nodes.len());
    let links = Vec::from_iter(links);
    assert_eq!((links.len(), links.iter().sum()), (totals.len(), 5 * rank));
}
