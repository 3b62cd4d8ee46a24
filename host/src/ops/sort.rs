//! A stable, segmented radix sort.

use std::slice;

use warpstore_kernels::Ptr;
use warpstore_kernels::sort::{
    BINS, DIGIT_BITS, Histogram, Pairs, Scatter, Segment, Segments, SortShort, TILE, digit,
};

use crate::device::{CachedUpload, Call, Counters, Scratch, Span, for_each_task, map_tasks};
use crate::error::ensure_at_most;
use crate::{MAX_BATCH, Result};

/// The scratch of a sort, which also holds its result.
#[derive(Default)]
pub struct Sorter {
    only_segment: CachedUpload<Segment>,
    pairs: Scratch<u32>,
    counters: Counters,
    status: Scratch<u32>,
}

/// What the host knows of a sort's segments.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Extent {
    /// Their number.
    pub segments: u32,
    /// The most keys that they have together.
    pub total: u32,
    /// The most keys that one has.
    pub longest: u32,
}

/// The result of a sort.
#[derive(Clone, Copy)]
pub struct Sorted<'a> {
    pub keys: Span<'a, u32>,
    /// Where each key was.
    pub origins: Span<'a, u32>,
}

impl Extent {
    /// The segments' [tiles](Segments::tiles) of `size` keys.
    pub fn tiles(self, size: u32) -> u32 {
        if self.segments > 0 { Segments::tiles(self.segments, self.total, size) } else { 0 }
    }

    /// The tiles, if the sort takes a launch for each pass.
    fn long_tiles(self, call: &Call) -> Option<u32> {
        let is_long = call.device().has_blocks() && self.longest > SortShort::<32>::CAPACITY;
        is_long.then(|| self.tiles(TILE))
    }

    /// The words of an array of keys or origins.
    fn stride(self) -> usize {
        self.total.next_multiple_of(32) as usize
    }
}

impl Sorter {
    /// Allocates all that [`sort_segments`](Sorter::sort_segments) needs, for up to `bits` bits.
    pub fn reserve(&mut self, call: &Call, extent: Extent, bits: u32) -> Result<()> {
        self.pairs.reserve(call, 4 * extent.stride())?;
        let Some(tiles) = extent.long_tiles(call) else { return Ok(()) };
        let bins = (passes(bits) * BINS) as usize;
        self.counters.reserve(call, bins * extent.segments as usize)?;
        self.status.reserve(call, bins * tiles as usize)
    }

    /// Sorts keys by their low `bits` bits or more.
    pub fn sort<'s>(
        &'s mut self,
        call: &'s Call,
        keys: Span<u32>,
        bits: u32,
    ) -> Result<Sorted<'s>> {
        ensure_at_most("the number of keys in a sort", keys.len(), MAX_BATCH)?;
        let len = keys.len() as u32;
        let first = self.only_segment.send(call, &[Segment { start: 0, len }])?.ptr();
        let (segments, extent) = (
            Segments { first, stride: 0, len: 1 },
            Extent { segments: 1, total: len, longest: len },
        );
        // SAFETY: the segment is all of the keys.
        unsafe { self.sort_segments(call, (segments, extent, keys.ptr()), bits) }
    }

    /// Sorts each segment of some keys likewise. The result is arbitrary beyond the last segment.
    ///
    /// # Safety
    /// The call's stream must be free to read the segments and their keys, and the extent must hold
    /// of them.
    pub unsafe fn sort_segments<'s>(
        &'s mut self,
        call: &'s Call,
        (segments, extent, keys): (Segments, Extent, Ptr<u32>),
        bits: u32,
    ) -> Result<Sorted<'s>> {
        let (stream, passes, stride) = (call.stream(), passes(bits), extent.stride());
        let mut words = self.pairs.span_mut(call, 4 * stride)?;
        let mut arrays = [(); 4].map(|()| words.take(stride).slice(0..extent.total as usize));
        let [to, spare] =
            [0, 2].map(|at| Pairs { keys: arrays[at].ptr(), origins: arrays[at + 1].ptr() });

        if !call.device().has_blocks() {
            // SAFETY: the segments lie within the keys, and each of the four arrays is as long.
            stream
                .run_on_host(move || unsafe { sort_on_host(segments, keys, [to, spare], passes) });
        } else if let Some(tiles) = extent.long_tiles(call) {
            let (bins, status_len) =
                ((extent.segments * BINS) as usize, tiles as usize * BINS as usize);
            let status = self.status.span_mut(call, passes as usize * status_len)?.ptr();
            let counts =
                self.counters.start(call, passes as usize * bins, |mut zeros, stale| {
                    let counts = zeros.ptr();
                    let histogram =
                        Histogram { segments, keys, counts, status, stale, tiles, passes };
                    // SAFETY: each pass has a zero for each bin of each segment, and a status for each
                    // bin of each tile.
                    unsafe { stream.launch_blocks(histogram, tiles) }.map(|()| counts)
                })?;
            let mut from = keys;
            for pass in 0..passes {
                let words = [to, spare][(passes - 1 - pass) as usize % 2].keys;
                let to =
                    if pass + 1 == passes { to } else { Pairs { keys: words, origins: Ptr::NULL } };
                let (counts, status) =
                    (counts.at(pass as usize * bins), status.at(pass as usize * status_len));
                let scatter = Scatter { segments, from, to, counts, status, pass };
                // SAFETY: two adjacent arrays hold a word for each key, and those pairs of arrays
                // alternate. The histogram has readied this pass's counts and status.
                unsafe { stream.launch_blocks(scatter, tiles)? };
                from = words;
            }
        } else if extent.longest > SortShort::<8>::CAPACITY {
            // SAFETY: the segments lie within the keys and the result, and each fits a block.
            unsafe {
                stream.launch_blocks(
                    SortShort::<32> { segments, keys, to, passes },
                    extent.segments,
                )?
            };
        } else if extent.longest > 0 {
            // SAFETY: likewise.
            unsafe {
                stream
                    .launch_blocks(SortShort::<8> { segments, keys, to, passes }, extent.segments)?
            };
        }
        self.latest(call, extent)
    }

    /// The result of the latest sort again, which must have had this extent.
    pub fn latest<'s>(&'s self, call: &'s Call, extent: Extent) -> Result<Sorted<'s>> {
        let words = self.pairs.span(call, 4 * extent.stride())?;
        let [keys, origins] =
            [0, extent.stride()].map(|start| words.slice(start..start + extent.total as usize));
        Ok(Sorted { keys, origins })
    }

    /// The device memory held.
    pub fn bytes(&self) -> usize {
        self.pairs.bytes() + self.counters.bytes() + self.status.bytes()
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
    let segments = (0..segments.len).map(|index| unsafe { segments.get(index) });
    let filled = Vec::from_iter(segments.filter(|segment| segment.len > 0));
    for_each_task(filled.into_iter(), |segment| {
        let mut from = Pairs { keys, origins: Ptr::NULL };
        for pass in 0..passes {
            let to = buffers[(passes - 1 - pass) as usize % 2];
            let digit = |key: u32| digit(key, pass) as usize;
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
                            to.origins.write(*cursor, from.origin(at));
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
        let cases: [(&[u32], u32); 7] = [
            (&[0], 1),
            (&[1, 0, 4096, 700], 32),
            (&[2048, 33], 27),
            (&[8192, 0, 2049], 18),
            (&[8193, 0, 3, 4096], 9),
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
                let mut total = 0;
                let mut list = Vec::from_iter(lengths.iter().map(|&len| Segment { start: 0, len }));
                for segment in &mut list {
                    (segment.start, total) = (total, total + segment.len);
                }
                let (len, longest) = (list.len() as u32, *lengths.iter().max().unwrap());
                let segments = Segments { first: call.input(&list).unwrap().ptr(), stride: 8, len };
                let given = (
                    segments,
                    Extent { segments: len, total, longest },
                    buffer.span(&call).unwrap().ptr(),
                );
                // SAFETY: the segments tile the keys, as the extent says.
                let sorted = unsafe { sorter.sort_segments(&call, given, bits) }.unwrap();
                let [sorted_keys, origins] =
                    [sorted.keys, sorted.origins].map(|span| call.download(span).unwrap());
                assert!(origins == expected, "{lengths:?} on {stream:?}");
                assert!(sorted_keys.into_iter().eq(expected.iter().map(|&i| keys[i as usize])));
            }
        }
    }
}
