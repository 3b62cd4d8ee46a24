//! The distributions of weighted, temporal and negative draws. The seeds are fixed, so these tests do
//! not fail by chance.

use std::collections::HashMap;

use warpstore::Stream;
use warpstore::graph::{
    Csc, EdgeList, EdgeSet, Exclusion, GraphTable, Hop, HostGraph, Method, Negatives, Sampling,
    Seeds,
};

use super::chi_square::{assert_even, assert_proportions};
use super::model::{neighbor_rows, read, table};

const DRAWS: usize = 30_000;

/// Samples for a hub whose leaf `i` has `weights[i]` and comes at time `2 * i`.
struct Star<'a> {
    weights: &'a [f32],
    /// The leaves from this one on are too late.
    early: usize,
    excluded: &'a [u64],
}

impl Star<'_> {
    fn draw(&self, stream: &Stream, fanout: u32, method: Method) -> Vec<Vec<u64>> {
        // Each hub is a row of its own, so that it can be a seed at the same cut-off as the others.
        let (leaves, hubs) = (self.weights.len(), Vec::from_iter(0..DRAWS as u64));
        let each_edge =
            || hubs.iter().flat_map(|&hub| (0..leaves).rev().map(move |leaf| (hub, leaf)));
        let list = EdgeList {
            weights: Some(each_edge().map(|(_, leaf)| self.weights[leaf]).collect()),
            ..EdgeList::from_pairs(each_edge().map(|(hub, leaf)| (hub, leaf as u64)))
        };
        let times = Vec::from_iter(each_edge().map(|(_, leaf)| 2 * leaf as i64));
        let graph = HostGraph::builder().nodes("hub", &[]).nodes("leaf", &[]);
        let graph =
            graph.edges(EdgeSet::new("has", "hub", "leaf", &list).times(&times)).build().unwrap();
        let pairs = hubs.iter().flat_map(|&hub| self.excluded.iter().map(move |&leaf| (hub, leaf)));
        let (nodes, neighbors): (Vec<_>, Vec<_>) = pairs.unzip();
        let cutoffs = vec![2 * self.early as i64; DRAWS];
        let (seeds, excluded) =
            ([Seeds::new(0, &hubs).before(&cutoffs)], [Exclusion::pairs(0, &nodes, &neighbors)]);
        let (table, sampling) =
            (GraphTable::new(stream, &graph).unwrap(), Sampling::new(1).method(method));
        let batch = table
            .typed_batch_excluding(stream, &seeds, &[Hop::new(fanout)], &excluded, sampling)
            .unwrap();
        let ids = batch.nodes_of(1).unwrap().to_vec(stream).unwrap();
        let found = read(stream, &batch.blocks[0].edges[0].src);
        assert_eq!(found.len(), DRAWS * fanout as usize);
        found
            .chunks(fanout as usize)
            .map(|row| row.iter().map(|&at| ids[at as usize]).collect())
            .collect()
    }

    /// The weight of each leaf that may be drawn.
    fn allowed(&self) -> Vec<(u64, f64)> {
        let early =
            (0..).zip(&self.weights[..self.early]).map(|(leaf, &weight)| (leaf, weight.into()));
        early.filter(|(leaf, weight)| *weight > 0.0 && !self.excluded.contains(leaf)).collect()
    }
}

fn sorted(mut row: Vec<u64>) -> Vec<u64> {
    row.sort_unstable();
    row
}

/// The chance of each subset of `count` leaves, when each next one is drawn in proportion to its weight.
fn subsets(leaves: &[(u64, f64)], count: u32) -> HashMap<Vec<u64>, f64> {
    (0..count).fold(HashMap::from([(Vec::new(), 1.0)]), |shorter, _| {
        let mut longer = HashMap::new();
        for (taken, chance) in shorter {
            let left = || leaves.iter().filter(|(leaf, _)| !taken.contains(leaf));
            let total: f64 = left().map(|(_, weight)| weight).sum();
            for &(leaf, weight) in left() {
                *longer.entry(sorted([&taken[..], &[leaf]].concat())).or_default() +=
                    chance * weight / total;
            }
        }
        longer
    })
}

fn weighted_subsets_have_their_exact_chances(stream: &Stream) {
    let cases = [
        Star { weights: &[5.0, 1.0, 0.0, 2.0, 3.0, 0.5, 1.5], early: 7, excluded: &[] },
        Star {
            weights: &[5.0, 1.0, 90.0, 2.0, 3.0, 0.5, 0.0, 1.5, 70.0],
            early: 8,
            excluded: &[2],
        },
        Star { weights: &[9e4, 1.0, 2.0, 5e4, 3.0, 4.0, 1.0, 7e4], early: 8, excluded: &[0, 3, 7] },
        // Once the first is taken, the others are too small for the running totals.
        Star { weights: &[1e30, 1e-10, 2e-10, 3e-10, 0.0, 4e-10], early: 6, excluded: &[] },
        // Likewise from the start, since the heavy edges are excluded or late.
        Star { weights: &[1.0, 1e20, 2.0, 3.0, 4.0, 1e25], early: 5, excluded: &[1] },
    ];
    for star in cases {
        let expected =
            subsets(&star.allowed(), 3).into_iter().filter(|(_, chance)| *chance > 1e-20);
        assert_proportions(
            star.draw(stream, 3, Method::Weighted).into_iter().map(sorted),
            expected,
        );
    }
}

fn subsets_of_a_callers_own_arrays_have_them_too(stream: &Stream) {
    let star = Star { weights: &[5.0, 1.0, 0.0, 2.0, 3.0, 0.5, 1.5], early: 7, excluded: &[] };
    let graph = Csc::new(&[0_u64, 7], &[0, 1, 2, 3, 4, 5, 6]).weights(star.weights);
    let found = graph.sample_neighbors(
        stream,
        &vec![0; DRAWS],
        3,
        Sampling::new(1).method(Method::Weighted),
    );
    assert_proportions(
        neighbor_rows(stream, found).into_iter().map(sorted),
        subsets(&star.allowed(), 3),
    );
}

fn weighted_draws_with_replacement_are_independent(stream: &Stream) {
    let star = Star { weights: &[5.0, 1.0, 90.0, 2.0, 0.0, 3.0, 70.0], early: 6, excluded: &[2] };
    let leaves = star.allowed();
    let pairs =
        || leaves.iter().flat_map(|a| leaves.iter().map(move |b| (vec![a.0, b.0], a.1 * b.1)));
    assert_proportions(star.draw(stream, 2, Method::WeightedWithReplacement), pairs());
    // A caller's own arrays have no running totals.
    let graph = Csc::new(&[0_u64, 5], &[0, 1, 3, 4, 5]).weights(&[5.0, 1.0, 2.0, 0.0, 3.0]);
    let sampling = Sampling::new(2).method(Method::WeightedWithReplacement);
    assert_proportions(
        neighbor_rows(stream, graph.sample_neighbors(stream, &vec![0; DRAWS], 2, sampling)),
        pairs(),
    );
}

fn skewed_weights_of_a_hub_are_followed(stream: &Stream) {
    let weight = |leaf: u64| if leaf % 1000 < 500 { 0.0 } else { (leaf as f32 / 20_000.0).exp() };
    let weights = Some((0..100_000).map(weight).collect());
    let table = table(
        stream,
        &EdgeList { weights, ..EdgeList::from_pairs((0..100_000).map(|leaf| (0, leaf))) },
    );
    let classes = || {
        (0..200).map(|class| {
            (class, (500 * class..500 * (class + 1)).map(|leaf| f64::from(weight(leaf))).sum())
        })
    };
    let sampling = Sampling::new(1).method(Method::Weighted);
    let drawn =
        neighbor_rows(stream, table.sample_neighbors(stream, 0, &vec![0; DRAWS], 1, sampling));
    assert_proportions(drawn.iter().map(|row| row[0] / 500), classes());
    let walks = table.random_walks(stream, &vec![0; DRAWS], &[0], sampling.seed(2)).unwrap();
    assert_proportions(read(stream, &walks.paths).chunks(2).map(|path| path[1] / 500), classes());
}

fn earlier_edges_that_are_kept_are_equally_likely(stream: &Stream) {
    let star = Star { weights: &[1.0; 40], early: 36, excluded: &[0, 31, 32, 38] };
    let pairs = subsets(&star.allowed(), 2);
    assert_proportions(star.draw(stream, 2, Method::Uniform).into_iter().map(sorted), pairs);
    assert_even(star.draw(stream, 2, Method::WithReplacement), 33 * 33);
}

fn negatives_follow_the_degrees_of_the_nodes_that_are_not_joined(stream: &Stream) {
    // Node `i` has `i % 7` edges that lead to it, from nodes of their own.
    let degrees = (0..60).flat_map(|node| (0..node % 7).map(move |at| (100 + at, node)));
    // Node 5 is joined to nearly all that weight, so that nearly all its draws are rejected.
    for (joined, repeats) in [(20, 1), (50, 400)] {
        let own = (0..joined).filter(|&node| node != 5).flat_map(|node| vec![(5, node); repeats]);
        let table = table(stream, &EdgeList::from_pairs(degrees.clone().chain(own)));
        let found = table.sample_negatives(stream, 0, &vec![5; DRAWS], Negatives::by_degree(2), 1);
        let expected = (joined..60).map(|node| (node, (node % 7) as f64));
        assert_proportions(neighbor_rows(stream, found).into_iter().flatten(), expected);
    }
}

fn the_few_negatives_of_a_hub_are_equally_likely(stream: &Stream) {
    let (free, hub) = ([0, 1, 1999, 2001, 3998], 2000);
    let own = (0..4000).filter(|node| !free.contains(node) && *node != hub).map(|node| (hub, node));
    let table = table(
        stream,
        &EdgeList::from_pairs(
            (0..4000).map(|node| (node, node)).filter(|edge| edge.0 != hub).chain(own),
        ),
    );
    let found = neighbor_rows(stream, table.sample_negatives(stream, 0, &vec![hub; 5000], 2, 1));
    assert_proportions(found.into_iter().flatten(), free.map(|node| (node, 1.0)));
}

on_cpu_and_gpu!(
    weighted_subsets_have_their_exact_chances,
    subsets_of_a_callers_own_arrays_have_them_too,
    weighted_draws_with_replacement_are_independent,
    skewed_weights_of_a_hub_are_followed,
    earlier_edges_that_are_kept_are_equally_likely,
    negatives_follow_the_degrees_of_the_nodes_that_are_not_joined,
    the_few_negatives_of_a_hub_are_equally_likely,
);
