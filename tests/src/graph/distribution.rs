//! The samplers' distributions. The seeds are fixed, so these tests do not fail by chance.

use warpstore::Stream;
use warpstore::graph::{EdgeList, GraphTable, Method, Sampling};

use super::chi_square::assert_even;
use super::model::{neighbor_rows, read, table};

const DRAWS: usize = 60_000;
const HUB: u64 = u64::MAX;

fn star(stream: &Stream, degree: u64, weights: Option<Vec<f32>>) -> GraphTable {
    table(
        stream,
        &EdgeList { weights, ..EdgeList::from_pairs((0..degree).map(|leaf| (HUB, leaf))) },
    )
}

fn draw(
    stream: &Stream,
    table: &GraphTable,
    draws: usize,
    fanout: u32,
    method: Method,
) -> Vec<Vec<u64>> {
    neighbor_rows(
        stream,
        table.sample_neighbors(
            stream,
            0,
            &vec![HUB; draws],
            fanout,
            Sampling::new(1).method(method),
        ),
    )
}

fn subset(mut row: Vec<u64>) -> Vec<u64> {
    row.sort_unstable();
    assert!(row.windows(2).all(|pair| pair[0] < pair[1]), "a repeat in {row:?}");
    row
}

fn every_subset_is_equally_likely(stream: &Stream) {
    // The last three take all but one or two: by the lane-wise sampler and by the edge-wise one.
    for (degree, fanout, subsets) in [
        (4, 2, 6),
        (31, 2, 465),
        (32, 2, 496),
        (33, 2, 528),
        (33, 32, 33),
        (35, 33, 595),
        (41, 40, 41),
    ] {
        let table = star(stream, degree, Some(vec![0.3; degree as usize]));
        for method in [Method::Uniform, Method::Weighted] {
            let draws = if fanout == 2 { DRAWS } else { DRAWS / 4 };
            assert_even(
                draw(stream, &table, draws, fanout, method).into_iter().map(subset),
                subsets,
            );
        }
    }
}

fn a_hub_is_sampled_evenly(stream: &Stream) {
    let table = star(stream, 100_000, None);
    let pairs = draw(stream, &table, DRAWS, 2, Method::Uniform).into_iter().map(subset);
    let pairs: Vec<_> = pairs.collect();
    assert_even(pairs.iter().map(|pair| (pair[0] % 20, pair[1] % 20)), 400);
    assert_even(pairs.iter().flatten().map(|leaf| leaf / 100), 1000);
    assert_even(
        draw(stream, &table, 40, 60_000, Method::Uniform).into_iter().flat_map(subset),
        100_000,
    );
}

fn with_replacement_every_ordered_pair_is_equally_likely(stream: &Stream) {
    for degree in [4, 31, 32, 33] {
        assert_even(
            draw(stream, &star(stream, degree, None), DRAWS, 2, Method::WithReplacement),
            degree * degree,
        );
    }
    let pairs = draw(stream, &star(stream, 100_000, None), DRAWS, 2, Method::WithReplacement);
    assert_even(pairs.iter().map(|pair| (pair[0] / 5000, pair[1] / 5000)), 400);
}

#[track_caller]
fn assert_shares(rows: &[Vec<u64>], class: impl Fn(u64) -> usize, expected: &[f64]) {
    for (index, expected) in expected.iter().enumerate() {
        let hits = rows.iter().flatten().filter(|&&leaf| class(leaf) == index).count();
        let (share, error) = (
            hits as f64 / rows.len() as f64,
            (expected * (1.0 - expected) / rows.len() as f64).sqrt(),
        );
        assert!((share - expected).abs() <= 4.0 * error, "class {index}: {share}, not {expected}");
    }
}

fn weights_give_the_known_inclusion_rates(stream: &Stream) {
    // Only ratios matter, even for subnormal weights and the largest ones.
    for scale in [1.0, 1e-40, 3e38] {
        let table =
            star(stream, 4, Some([0.7, 0.2, 0.1, 0.0].map(|weight| weight * scale).to_vec()));
        let rows = draw(stream, &table, DRAWS, 2, Method::Weighted);
        assert_shares(&rows, |leaf| leaf as usize, &[0.9528, 0.6889, 0.3583, 0.0]);
    }
    let table = star(stream, 1000, Some((0..1000).map(|leaf| (leaf % 4) as f32).collect()));
    let rows = draw(stream, &table, DRAWS / 10, 1, Method::Weighted);
    assert_shares(&rows, |leaf| leaf as usize % 4, &[0.0, 1.0 / 6.0, 2.0 / 6.0, 0.5]);
}

fn node_samples_are_even(stream: &Stream) {
    let table = star(stream, 4, None);
    assert_even(
        (0..1000).map(|seed| subset(read(stream, &table.sample_nodes(stream, 2, seed).unwrap()))),
        10,
    );
}

fn the_steps_of_a_walk_are_independent(stream: &Stream) {
    let table = table(stream, &EdgeList::from_pairs((0..16).map(|edge| (edge / 4, edge % 4))));
    let walks = table.random_walks(stream, &vec![0; DRAWS], &[0; 3], Sampling::new(1)).unwrap();
    assert_even(read(stream, &walks.paths).chunks(4), 64);
}

fn negatives_are_even_over_the_nodes_that_are_not_joined(stream: &Stream) {
    let pairs = (1..70).map(|leaf| (0, leaf)).chain((0..80).map(|leaf| (79, leaf)));
    let table = table(stream, &EdgeList::from_pairs(pairs));
    let found = neighbor_rows(stream, table.sample_negatives(stream, 0, &vec![0; 5000], 2, 1));
    assert!(found.iter().flatten().all(|node| (70..80).contains(node)));
    assert_even(found, 100);
    let joined_to_all = table.sample_negatives(stream, 0, &[79], 2, 1).unwrap();
    assert_eq!(
        (read(stream, &joined_to_all.counts), read(stream, &joined_to_all.neighbors)),
        (vec![0], vec![0, 0])
    );
}

on_cpu_and_gpu!(
    every_subset_is_equally_likely,
    a_hub_is_sampled_evenly,
    with_replacement_every_ordered_pair_is_equally_likely,
    weights_give_the_known_inclusion_rates,
    node_samples_are_even,
    the_steps_of_a_walk_are_independent,
    negatives_are_even_over_the_nodes_that_are_not_joined,
);
