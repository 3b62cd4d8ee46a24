//! A stable, segmented radix sort.

use std::slice;

use rayon::prelude::*;
use warpstore_kernels::Ptr;
use warpstore_kernels::sort::{
    BINS, DIGIT_BITS, Histogram, Pairs, Scatter, Segment, Segments, SortTiles, TILE,
};

use crate::device::{CachedUpload, Scratch};
use crate::{Result, Stream};

/// The scratch of a sort, which also holds its result.
#[derive(Default)]
pub(crate) struct Sorter {
    list: Vec<Segment>,
    segments: CachedUpload<Segment>,
    pairs: Scratch<u32>,
    counters: Scratch<u32>,
}

/// The result of a sort, valid until the next one.
#[derive(Clone, Copy)]
pub(crate) struct Sorted {
    pub pairs: Pairs,
    pub segments: Segments,
    /// The tiles of all segments.
    pub tiles: u32,
}

impl Sorter {
    /// Sorts consecutive segments of `keys`, with the given lengths, by their low `bits` bits or
    /// more. There is at least one segment, and at most [`MAX_BATCH`](crate::MAX_BATCH) keys.
    ///
    /// # Safety
    /// `keys` must address that many words and have been obtained on `stream`.
    pub unsafe fn sort(
        &mut self,
        stream: &Stream,
        keys: Ptr<u32>,
        lengths: impl Iterator<Item = u32>,
        bits: u32,
    ) -> Result<Sorted> {
        let (mut total, mut tiles) = (0, 0);
        self.list.clear();
        for len in lengths {
            self.list.push(Segment { start: total, len, first_tile: tiles });
            total += len;
            tiles += len.div_ceil(TILE);
        }
        let segments =
            Segments { list: self.segments.set(stream, &self.list)?, len: self.list.len() as u32 };
        let stride = (total as usize).next_multiple_of(32);
        let words = self.pairs.get(stream, 4 * stride)?;
        let [pairs, spare] = [0, 2]
            .map(|at| Pairs { keys: words.at(at * stride), origins: words.at((at + 1) * stride) });
        let passes = bits.div_ceil(DIGIT_BITS).max(1);

        // SAFETY: the caller's contract; the scratch has the lengths that the kernels ask for.
        unsafe {
            if !stream.device().has_blocks() {
                stream.run_on_host(move || sort_on_host(segments, keys, [pairs, spare], passes));
            } else if self.list.iter().all(|segment| segment.len <= TILE) {
                stream.launch_blocks(SortTiles { segments, keys, to: pairs, passes }, tiles)?;
            } else {
                let (counts_len, status_len) =
                    ((segments.len * BINS) as usize, (tiles * BINS) as usize + 32);
                let len = passes as usize * (counts_len + status_len);
                let counts = self.counters.get(stream, len)?;
                stream.fill(counts, len, 0)?;
                stream.launch_blocks(Histogram { segments, keys, counts, passes }, tiles)?;
                let mut from = Pairs { keys, origins: Ptr::NULL };
                for pass in 0..passes {
                    let to = [pairs, spare][(passes - 1 - pass) as usize % 2];
                    let next_tile =
                        counts.at(passes as usize * counts_len + pass as usize * status_len);
                    let (counts, status) =
                        (counts.at(pass as usize * counts_len), next_tile.at(32_u32));
                    stream.launch_blocks(
                        Scatter { segments, from, to, counts, status, next_tile, pass },
                        tiles,
                    )?;
                    from = to;
                }
            }
        }
        Ok(Sorted { pairs, segments, tiles })
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.pairs.bytes() + self.counters.bytes()
    }
}

/// The same passes on the CPU, in parallel over segments and over the chunks of a long one. The
/// result is in `buffers[0]`.
unsafe fn sort_on_host(segments: Segments, keys: Ptr<u32>, buffers: [Pairs; 2], passes: u32) {
    const CHUNK: usize = 1 << 16;
    // SAFETY: the list has `len` segments.
    let segments = unsafe { slice::from_raw_parts(segments.list.raw(), segments.len as usize) };
    segments.par_iter().filter(|segment| segment.len > 0).for_each(|segment| {
        let mut from = Pairs { keys, origins: Ptr::NULL };
        for pass in 0..passes {
            let to = buffers[(passes - 1 - pass) as usize % 2];
            let digit = |key: u32| ((key >> (pass * DIGIT_BITS)) % BINS) as usize;
            // SAFETY: the segment lies within the keys, and this pass writes the other buffer.
            let keys = unsafe {
                slice::from_raw_parts(from.keys.at(segment.start).raw(), segment.len as usize)
            };
            let count = |chunk: &[u32]| {
                let mut counts = [0; BINS as usize];
                chunk.iter().for_each(|&key| counts[digit(key)] += 1);
                counts
            };
            let mut cursors: Vec<[u32; BINS as usize]> =
                keys.par_chunks(CHUNK).map(count).collect();
            let mut next = segment.start;
            for bin in 0..BINS as usize {
                for chunk in &mut cursors {
                    next += std::mem::replace(&mut chunk[bin], next);
                }
            }
            keys.par_chunks(CHUNK).zip(cursors).enumerate().for_each(
                |(index, (chunk, mut cursors))| {
                    for (at, &key) in (segment.start + (index * CHUNK) as u32..).zip(chunk) {
                        let cursor = &mut cursors[digit(key)];
                        // SAFETY: the cursors cover the segment once.
                        unsafe {
                            to.keys.write(*cursor, key);
                            to.origins.write(
                                *cursor,
                                if from.origins.is_null() { at } else { from.origins.read(at) },
                            );
                        }
                        *cursor += 1;
                    }
                },
            );
            from = to;
        }
    });
}

#[cfg(test)]
mod tests {
    use warpstore_kernels::hash::splitmix64;

    use super::*;
    use crate::Buffer;

    #[test]
    fn segments_are_sorted_stably() {
        let cases: [(&[u32], u32); 5] = [
            (&[0], 1),
            (&[1, 0, 4096, 700], 32),
            (&[4097, 0, 3], 9),
            (&[5, 70_000], 18),
            (&[9000], 32),
        ];
        for stream in crate::primitives::streams() {
            let mut sorter = Sorter::default();
            for (lengths, bits) in cases {
                let segment_of: Vec<usize> = lengths
                    .iter()
                    .enumerate()
                    .flat_map(|(s, &len)| vec![s; len as usize])
                    .collect();
                let keys: Vec<u32> = (0..segment_of.len() as u64)
                    .map(|i| (splitmix64(splitmix64(i) % 3000) >> (64 - bits)) as u32)
                    .collect();
                let mut expected: Vec<u32> = (0..keys.len() as u32).collect();
                expected.sort_by_key(|&i| (segment_of[i as usize], keys[i as usize]));

                let buffer = Buffer::from_slice(&stream, &keys).unwrap();
                let (mut sorted_keys, mut origins) = (keys.clone(), expected.clone());
                // SAFETY: the input and the result have `keys.len()` words.
                unsafe {
                    let sorted = sorter
                        .sort(&stream, buffer.read(&stream).unwrap(), lengths.iter().copied(), bits)
                        .unwrap();
                    stream.download(sorted.pairs.keys, &mut sorted_keys).unwrap();
                    stream.download(sorted.pairs.origins, &mut origins).unwrap();
                }
                assert!(origins == expected, "{lengths:?} on {stream:?}");
                assert!(sorted_keys.into_iter().eq(expected.iter().map(|&i| keys[i as usize])));
            }
        }
    }
}
