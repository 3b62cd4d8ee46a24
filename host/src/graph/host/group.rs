//! Groups edges by vertex with all threads, and keeps the order of each vertex's edges.
//!
//! The edges are first dealt to a few hundred *ranges* of vertices, and then sorted within each
//! range. So neither step writes to more places at a time than the caches hold.

use std::ops::Range;

use bytemuck::Pod;
use rayon::prelude::*;

use crate::device::{for_each_task, map_tasks, zeroed_vec};
use crate::ops::ragged::{cut, offsets_of};
use crate::ops::sequence::{BLOCK, Sequence, converted, generated, stored};

/// The edges that a range should have, unless that makes more than [`MAX_RANGES`].
const RANGE_EDGES: usize = 1 << 16;
const MAX_RANGES: usize = 1 << 10;
/// The fewest values that are worth a task of their own.
const MIN_CHUNK: usize = 1 << 18;

/// The way from the edges' given order to their order by vertex.
pub struct Grouping<'a, V> {
    vertices: &'a V,
    /// A range has 2 to this power of vertices.
    bits: u32,
    by_range: CountingSort,
    /// Each edge's vertex, counted from the start of its range, once the edges have been dealt.
    in_range: Vec<u16>,
    by_vertex: Vec<CountingSort>,
}

impl<'a, V: Sequence<u32>> Grouping<'a, V> {
    /// `vertices` has the vertex of each edge, which is below `rows`. It is read again for each
    /// array.
    pub fn new(vertices: &'a V, rows: usize) -> Self {
        let wanted = (vertices.len() / RANGE_EDGES).clamp(1, MAX_RANGES);
        let bits = rows.div_ceil(wanted).next_power_of_two().ilog2().min(u16::BITS);
        let by_range = CountingSort::new(vertices, bits, rows.div_ceil(1 << bits));
        let mut in_range = zeroed_vec(vertices.len());
        let low_bits = |vertex: u32, ()| (vertex & ((1 << bits) - 1)) as u16;
        by_range.sort(vertices, &generated(vertices.len(), |_| ()), low_bits, &mut in_range);
        let ranges = Vec::from_iter(by_range.places());
        let by_vertex = map_tasks(ranges.into_iter().enumerate(), |(range, edges)| {
            let rows = (rows - (range << bits)).min(1 << bits);
            CountingSort::new(&widened(&stored(&in_range[edges])), 0, rows)
        });
        Self { vertices, bits, by_range, in_range, by_vertex }
    }

    /// Where each vertex's edges start, and where the last end.
    pub fn offsets(&self) -> Vec<u64> {
        offsets_of(self.by_vertex.iter().flat_map(CountingSort::totals).map(|len| len as u64))
    }

    /// Puts a value for each edge in the order by vertex.
    pub fn arrange<T: Pod + Send + Sync>(&self, values: &impl Sequence<T>) -> Vec<T> {
        let mut grouped = zeroed_vec(values.len());
        self.by_range.sort(self.vertices, values, |_, value| value, &mut grouped);
        if self.bits == 0 {
            return grouped;
        }
        let mut rest = &mut grouped[..];
        let ranges = self.by_range.places().map(|edges| (cut(&mut rest, edges.len()), edges));
        let ranges = Vec::from_iter(ranges.zip(&self.by_vertex));
        for_each_task(ranges.into_iter(), |((values, edges), by_vertex)| {
            let dealt = Vec::from_par_iter(values.par_iter().with_min_len(MIN_CHUNK).copied());
            let vertices = stored(&self.in_range[edges]);
            by_vertex.sort(&widened(&vertices), &stored(&dealt), |_, value| value, values);
        });
        grouped
    }
}

/// A stable sort by the high bits of keys, in which each task takes a chunk of the input.
struct CountingSort {
    /// The low bits, which do not count.
    shift: u32,
    chunks: Vec<Range<usize>>,
    /// For each chunk, how many of its keys fall in each bucket.
    counts: Vec<Vec<usize>>,
}

impl CountingSort {
    fn new(keys: &impl Sequence<u32>, shift: u32, buckets: usize) -> Self {
        // A chunk is much longer than its list of counts.
        let most = keys.len() / MIN_CHUNK.max(64 * buckets);
        let tasks = most.clamp(1, 4 * rayon::current_num_threads());
        let start = |task: usize| keys.len() * task / tasks;
        let chunks = Vec::from_iter((0..tasks).map(|task| start(task)..start(task + 1)));
        let counts = map_tasks(chunks.iter().cloned(), |chunk| {
            let mut counts = vec![0; buckets];
            keys.for_each_block(chunk, |_, keys| {
                keys.iter().for_each(|key| counts[(key >> shift) as usize] += 1);
            });
            counts
        });
        Self { shift, chunks, counts }
    }

    /// The size of each bucket.
    fn totals(&self) -> impl Iterator<Item = usize> {
        (0..self.counts[0].len()).map(|bucket| self.counts.iter().map(|own| own[bucket]).sum())
    }

    /// Where each bucket lies in the output.
    fn places(&self) -> impl Iterator<Item = Range<usize>> {
        self.totals().scan(0, |end, len| {
            *end += len;
            Some(*end - len..*end)
        })
    }

    /// Fills `to` with what `entry` makes of each key and its value. The keys are those counted.
    fn sort<T: Pod + Send, U: Send>(
        &self,
        keys: &impl Sequence<u32>,
        values: &impl Sequence<T>,
        entry: impl Fn(u32, T) -> U + Sync,
        mut to: &mut [U],
    ) {
        let buckets = self.counts[0].len();
        let mut free = Vec::from_iter(self.chunks.iter().map(|_| Vec::with_capacity(buckets)));
        for bucket in 0..buckets {
            for (free, counts) in free.iter_mut().zip(&self.counts) {
                free.push(cut(&mut to, counts[bucket]).iter_mut());
            }
        }
        for_each_task(self.chunks.iter().cloned().zip(free), |(chunk, mut free)| {
            let (mut block, shift) = ([T::zeroed(); BLOCK], self.shift);
            keys.for_each_block(chunk, |start, keys| {
                values.read(start, &mut block[..keys.len()]);
                for (&key, &value) in keys.iter().zip(&block) {
                    let place = free[(key >> shift) as usize].next();
                    *place.expect("the key was counted") = entry(key, value);
                }
            });
        });
    }
}

fn widened(keys: &impl Sequence<u16>) -> impl Sequence<u32> {
    converted(keys, |keys, wide: &mut [u32]| {
        wide.iter_mut().zip(keys).for_each(|(wide, &key)| *wide = key.into());
    })
}
