//! Edges as columns, and the reverse edges that an undirected graph lacks.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use rayon::prelude::*;

use crate::graph::EdgeList;

/// The edges that one task copies.
const CHUNK: usize = 1 << 16;

#[derive(Clone)]
pub struct Columns {
    /// The node of each edge, and its neighbour.
    pub ends: [Vec<u64>; 2],
    pub weights: Option<Vec<f32>>,
    pub times: Option<Vec<i64>>,
}

impl Columns {
    pub fn append(&mut self, more: &Self) {
        self.ends.iter_mut().zip(&more.ends).for_each(|(own, more)| own.extend(more));
        self.weights.iter_mut().zip(&more.weights).for_each(|(own, more)| own.extend(more));
        self.times.iter_mut().zip(&more.times).for_each(|(own, more)| own.extend(more));
    }

    /// Keeps the edges whose node and neighbour pass `keeps`.
    pub fn retain(&mut self, keeps: impl Fn(u64, u64) -> bool) {
        fn retain<T>(values: &mut Vec<T>, kept: &[bool]) {
            let mut kept = kept.iter();
            values.retain(|_| kept.next() == Some(&true));
        }
        let [nodes, neighbors] = &self.ends;
        let kept = Vec::from_iter(nodes.iter().zip(neighbors).map(|(&a, &b)| keeps(a, b)));
        self.ends.iter_mut().for_each(|ids| retain(ids, &kept));
        self.weights.iter_mut().for_each(|weights| retain(weights, &kept));
        self.times.iter_mut().for_each(|times| retain(times, &kept));
    }

    pub fn into_list(self) -> (EdgeList, Option<Vec<i64>>) {
        let Self { ends: [nodes, neighbors], weights, times } = self;
        (EdgeList { nodes, neighbors, weights, edge_ids: None }, times)
    }

    /// Puts its reverse after each edge that has none, and keeps the edges whose node `is_own`.
    pub fn with_reverses(self, is_own: impl Fn(u64) -> bool + Sync) -> Self {
        let [nodes, neighbors] = &self.ends;
        let copies = (nodes, neighbors, self.paired())
            .into_par_iter()
            .map(|(&a, &b, paired)| [is_own(a), a != b && !paired.into_inner() && is_own(b)]);
        let copies: Vec<_> = copies.collect();
        Self {
            ends: [spread(&copies, [nodes, neighbors]), spread(&copies, [neighbors, nodes])],
            weights: self.weights.map(|weights| spread(&copies, [&weights, &weights])),
            times: self.times.map(|times| spread(&copies, [&times, &times])),
        }
    }

    /// Whether each edge has a reverse of its own, at the same time.
    fn paired(&self) -> Vec<AtomicBool> {
        let count = self.ends[0].len();
        // An item is a hash of the edge's key, a bit for its direction, and its index. Sorting such
        // words brings candidates together, and only those are looked up again.
        let back = (count as u64).next_power_of_two();
        let item = |at: usize| {
            let hash = FixedState::default().hash_one(self.key(at)) & !(2 * back - 1);
            hash | (u64::from(self.is_back(at)) * back) | at as u64
        };
        let mut items: Vec<_> = (0..count).into_par_iter().map(item).collect();
        items.par_sort_unstable();
        let paired: Vec<_> = (0..count).into_par_iter().map(|_| AtomicBool::new(false)).collect();
        let groups = items.par_chunk_by_mut(|a, b| a ^ b < 2 * back);
        groups.filter(|items| (items[0] ^ items[items.len() - 1]) & back != 0).for_each(|items| {
            items.iter_mut().for_each(|item| *item &= back - 1);
            // Among parallel edges, those of equal weight pair off first.
            if let Some(weights) = &self.weights {
                self.pair(items, |at| (self.key(at), weights[at].to_bits()), &paired);
            }
            self.pair(items, |at| self.key(at), &paired);
        });
        paired
    }

    /// Pairs off those of `edges` that are still single and have equal keys, the earliest first.
    fn pair<K: Ord>(&self, edges: &mut [u64], key: impl Fn(usize) -> K, paired: &[AtomicBool]) {
        edges.sort_unstable_by_key(|&at| (key(at as usize), at));
        for equal in edges.chunk_by(|&a, &b| key(a as usize) == key(b as usize)) {
            let single = |is_back: bool| {
                let edges = equal.iter().map(|&at| at as usize);
                edges.filter(move |&at| self.is_back(at) == is_back && !paired[at].load(Relaxed))
            };
            for (forth, back) in single(false).zip(single(true)) {
                paired[forth].store(true, Relaxed);
                paired[back].store(true, Relaxed);
            }
        }
    }

    /// What an edge and its reverse have in common.
    #[inline]
    fn key(&self, at: usize) -> (u64, u64, i64) {
        let (a, b) = (self.ends[0][at], self.ends[1][at]);
        (a.min(b), a.max(b), self.times.as_ref().map_or(0, |times| times[at]))
    }

    #[inline]
    fn is_back(&self, at: usize) -> bool {
        self.ends[0][at] > self.ends[1][at]
    }
}

/// For each edge in turn, its values in those of the two `columns` that `copies` marks.
fn spread<T: Copy + Default + Send + Sync>(copies: &[[bool; 2]], columns: [&[T]; 2]) -> Vec<T> {
    let count = |chunk: &[[bool; 2]]| chunk.as_flattened().iter().filter(|&&it| it).count();
    let counts: Vec<_> = copies.par_chunks(CHUNK).map(count).collect();
    let mut all = vec![T::default(); counts.iter().sum()];
    let mut rest = &mut all[..];
    let parts = Vec::from_iter(counts.iter().filter_map(|&count| rest.split_off_mut(..count)));
    let [own, other] = columns.map(|column| column.par_chunks(CHUNK));
    (parts, copies.par_chunks(CHUNK), own, other).into_par_iter().for_each(
        |(part, copies, own, other)| {
            let mut next = 0;
            for ((copies, &own), &other) in copies.iter().zip(own).zip(other) {
                for (value, _) in [own, other].into_iter().zip(copies).filter(|it| *it.1) {
                    part[next] = value;
                    next += 1;
                }
            }
        },
    );
    all
}
