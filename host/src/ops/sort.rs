//! A stable, segmented radix sort.

use std::slice;

use warpstore_kernels::Ptr;
use warpstore_kernels::sort::{
    BINS, DIGIT_BITS, Histogram, Pairs, Scatter, Segment, Segments, SortTiles, TILE,
};

use crate::device::{CachedUpload, Call, Scratch, Span, for_each_task, map_tasks};
use crate::error::{ensure_at_most, ensure_len};
use crate::{MAX_BATCH, Result};

/// The scratch of a sort, which also holds its result.
#[derive(Default)]
pub struct Sorter {
    list: Vec<Segment>,
    segments: CachedUpload<Segment>,
    pairs: Scratch<u32>,
    counters: Scratch<u32>,
}

/// The result of a sort.
#[derive(Clone, Copy)]
pub struct Sorted<'a> {
    pub keys: Span<'a, u32>,
    /// Where each key was.
    pub origins: Span<'a, u32>,
    pub segments: Span<'a, Segment>,
    /// The tiles of all segments.
    pub tiles: u32,
}

impl Sorter {
    /// Allocates all that a sort of these lengths needs, by up to `bits` bits.
    pub fn reserve(
        &mut self,
        call: &Call,
        lengths: impl Iterator<Item = u32>,
        bits: u32,
    ) -> Result<()> {
        let (total, tiles) = self.list_segments(lengths)?;
        self.segments.reserve(call, self.list.len())?;
        self.pairs.reserve(call, 4 * total.next_multiple_of(32))?;
        let words = self.counter_words(call, tiles).map_or(0, |(counts, status)| counts + status);
        self.counters.reserve(call, passes(bits) as usize * words)
    }

    /// Sorts consecutive segments of `keys`, which have the given lengths, by their low `bits` bits
    /// or more.
    pub fn sort<'s>(
        &'s mut self,
        call: &'s Call,
        keys: Span<u32>,
        lengths: impl Iterator<Item = u32>,
        bits: u32,
    ) -> Result<Sorted<'s>> {
        let (total, tiles) = self.list_segments(lengths)?;
        ensure_len("the keys of a sort", keys.len(), total)?;
        let (stream, keys, passes) = (call.stream(), keys.ptr(), passes(bits));
        let (counter_words, stride) = (self.counter_words(call, tiles), total.next_multiple_of(32));
        let list = self.segments.send(call, &self.list)?;
        let segments = Segments { list: list.ptr(), len: list.len() as u32 };
        let mut words = self.pairs.span_mut(call, 4 * stride)?;
        let mut arrays = [(); 4].map(|()| words.take(stride).slice(0..total));
        let [pairs, spare] =
            [0, 2].map(|at| Pairs { keys: arrays[at].ptr(), origins: arrays[at + 1].ptr() });

        if !call.device().has_blocks() {
            // SAFETY: the segments tile the keys, and each of the four arrays is as long.
            stream.run_on_host(move || unsafe {
                sort_on_host(segments, keys, [pairs, spare], passes)
            });
        } else if let Some((counts_len, status_len)) = counter_words {
            let mut all =
                self.counters.span_mut(call, passes as usize * (counts_len + status_len))?;
            call.fill(all.reborrow(), 0)?;
            let mut counts = all.take(passes as usize * counts_len);
            // SAFETY: the segments tile the keys, and there is a zero for each bin of each pass.
            unsafe {
                stream.launch_blocks(
                    Histogram { segments, keys, counts: counts.ptr(), passes },
                    tiles,
                )?
            };
            let mut from = Pairs { keys, origins: Ptr::NULL };
            for pass in 0..passes {
                let (to, counts) = (
                    [pairs, spare][(passes - 1 - pass) as usize % 2],
                    counts.take(counts_len).ptr(),
                );
                let (next_tile, status) = (all.take(32).ptr(), all.take(status_len - 32).ptr());
                let scatter = Scatter { segments, from, to, counts, status, next_tile, pass };
                // SAFETY: the arrays are as long as the keys and alternate, the counts are this
                // pass's histogram, and the status has a zero for each bin of each tile.
                unsafe { stream.launch_blocks(scatter, tiles)? };
                from = to;
            }
        } else {
            // SAFETY: the segments tile the keys and the result, and each fits a tile.
            unsafe {
                stream.launch_blocks(SortTiles { segments, keys, to: pairs, passes }, tiles)?
            };
        }
        let [keys, origins, ..] = arrays.map(|array| array.into_span());
        Ok(Sorted { keys, origins, segments: list, tiles })
    }

    /// Returns the numbers of keys and of tiles.
    fn list_segments(&mut self, lengths: impl Iterator<Item = u32>) -> Result<(usize, u32)> {
        let (mut total, mut tiles) = (0, 0);
        self.list.clear();
        for len in lengths {
            self.list.push(Segment { start: total as u32, len, first_tile: tiles });
            total += len as usize;
            ensure_at_most("the number of keys in a sort", total, MAX_BATCH)?;
            tiles += len.div_ceil(TILE);
        }
        Ok((total, tiles))
    }

    /// The words of one pass's histogram and status, if the sort takes a launch for each pass.
    fn counter_words(&self, call: &Call, tiles: u32) -> Option<(usize, usize)> {
        let is_long = call.device().has_blocks() && self.list.iter().any(|own| own.len > TILE);
        is_long.then(|| (self.list.len() * BINS as usize, tiles as usize * BINS as usize + 32))
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.pairs.bytes() + self.counters.bytes()
    }
}

fn passes(bits: u32) -> u32 {
    bits.clamp(1, 32).div_ceil(DIGIT_BITS)
}

/// The same passes on the CPU, in parallel over segments and over the chunks of a long one. The
/// result is in `buffers[0]`.
///
/// # Safety
/// The segments must tile `keys` and each of the four arrays, which nothing else uses meanwhile.
unsafe fn sort_on_host(segments: Segments, keys: Ptr<u32>, buffers: [Pairs; 2], passes: u32) {
    const CHUNK: usize = 1 << 16;
    // SAFETY: the list has `len` segments.
    let segments = unsafe { slice::from_raw_parts(segments.list.raw(), segments.len as usize) };
    let filled = Vec::from_iter(segments.iter().filter(|segment| segment.len > 0));
    for_each_task(filled.into_iter(), |segment| {
        let mut from = Pairs { keys, origins: Ptr::NULL };
        for pass in 0..passes {
            let to = buffers[(passes - 1 - pass) as usize % 2];
            let digit = |key: u32| ((key >> (pass * DIGIT_BITS)) % BINS) as usize;
            // SAFETY: the segment lies within the keys, and this pass writes the other buffer.
            let keys = unsafe {
                slice::from_raw_parts(from.keys.at(segment.start).raw(), segment.len as usize)
            };
            let mut cursors = map_tasks(keys.chunks(CHUNK), |chunk| {
                let mut counts = [0_u32; BINS as usize];
                chunk.iter().for_each(|&key| counts[digit(key)] += 1);
                counts
            });
            let mut next = segment.start;
            for bin in 0..BINS as usize {
                for chunk in &mut cursors {
                    next += std::mem::replace(&mut chunk[bin], next);
                }
            }
            for_each_task(
                keys.chunks(CHUNK).zip(cursors).enumerate(),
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
        for stream in crate::ops::streams() {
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
                let call = Call::new(&stream);
                let (given, lengths) = (buffer.span(&call).unwrap(), lengths.iter().copied());
                let sorted = sorter.sort(&call, given, lengths.clone(), bits).unwrap();
                let [sorted_keys, origins] =
                    [sorted.keys, sorted.origins].map(|span| call.download(span).unwrap());
                assert!(origins == expected, "{lengths:?} on {stream:?}");
                assert!(sorted_keys.into_iter().eq(expected.iter().map(|&i| keys[i as usize])));
            }
        }
    }
}
