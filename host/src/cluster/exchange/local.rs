//! Exchanges within one process: copies between devices, direct or through a buffer on the way.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use warpstore_kernels::Ptr;

use super::arrays::{Array, End, Traffic};
use crate::cluster::links::{Links, Path};
use crate::cluster::message::Received;
use crate::device::{Call, PinnedWords, Scratch};
use crate::{Device, Result, Stream};

pub struct Paths {
    devices: Vec<Device>,
    /// From each shard to each.
    paths: Vec<Path>,
    /// For each pair that has used an indirect path. Pairs share none, so none waits for another.
    middles: HashMap<(usize, usize), Middle>,
}

/// The middle of an indirect path. Its stream does the copies on the caller's side.
struct Middle {
    stream: Stream,
    on_relay: Scratch<u8>,
    /// Page-locked memory and its bytes.
    on_host: Option<(PinnedWords, usize)>,
}

impl Paths {
    pub fn new(devices: &[Device], links: &Links, places: &[usize]) -> Result<Self> {
        // Trying a link takes copies, so each pair of distinct devices is tried once.
        let first = |a: &Device| devices.iter().position(|b| a.shares_memory(b));
        let (firsts, mut tried) = (Vec::from_iter(devices.iter().map(first)), HashMap::new());
        let mut connect = |a: usize, b: usize| -> Result<bool> {
            Ok(match tried.entry((firsts[a].min(firsts[b]), firsts[a].max(firsts[b]))) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(vacant) => *vacant.insert(devices[a].connect(&devices[b])?),
            })
        };
        let pairs = (0..devices.len()).flat_map(|a| (0..devices.len()).map(move |b| (a, b)));
        let paths = pairs.map(|(from, to)| {
            let path = links.path(places, from, to);
            let is_open = match path {
                Path::Direct => connect(from, to)?,
                Path::Relay(relay) => connect(from, relay)? && connect(relay, to)?,
                Path::Staged => true,
            };
            Ok(if is_open { path } else { Path::Staged })
        });
        let paths = paths.collect::<Result<_>>()?;
        Ok(Self { devices: devices.to_vec(), paths, middles: HashMap::new() })
    }

    pub fn get(&self, from: usize, to: usize) -> Option<Path> {
        let len = self.devices.len();
        (from < len && to < len).then(|| self.paths[from * len + to])
    }

    /// As [`Router::exchange`](super::Router::exchange), with the shards on `owners`.
    ///
    /// # Safety
    /// Until this returns, each array must be live and left to the exchange by its caller's stream,
    /// and all callers must have the same kinds of array.
    pub(super) unsafe fn exchange(
        &mut self,
        callers: &[End<'_>],
        owners: &[Stream],
        buffers: &mut [Vec<Scratch<u8>>],
        traffic: &mut Traffic,
        serve: impl for<'r> FnOnce(Vec<Received<'r>>, &mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let shards = owners.iter().enumerate().zip(buffers);
        let shards = shards.map(|(shard, buffers)| self.make_room(callers, shard, buffers));
        let mut shards: Vec<End> = shards.collect::<Result<_>>()?;
        // SAFETY: each shard's stream follows the callers before it touches their arrays, and they
        // follow it below, whatever happens here. A shard that works in a caller's memory has its
        // own part of each array.
        let run = || unsafe {
            for shard in &shards {
                callers.iter().try_for_each(|caller| shard.stream.follow(caller.stream))?;
                self.copy_all(callers, shard, false, traffic)?;
            }
            serve(shards.iter_mut().map(|shard| shard.received()).collect(), &mut || Ok(()))?;
            shards.iter().try_for_each(|shard| self.copy_all(callers, shard, true, traffic))
        };
        let result = { run }();
        for caller in callers {
            owners.iter().try_for_each(|owner| caller.stream.follow(owner))?;
        }
        result
    }

    /// Whether a shard can work in the memory of the only caller.
    fn needs_no_copy(&self, callers: &[End<'_>], (shard, stream): (usize, &Stream)) -> bool {
        matches!(callers, [caller] if self.get(caller.index, shard) == Some(Path::Direct)
            && caller.stream.device().shares_memory(stream.device()))
    }

    /// A shard's end, and the memory on the way there.
    fn make_room<'a>(
        &mut self,
        callers: &[End<'_>],
        (shard, stream): (usize, &'a Stream),
        buffers: &mut Vec<Scratch<u8>>,
    ) -> Result<End<'a>> {
        let notes = callers.iter().map(|caller| caller.notes[shard].clone()).collect();
        if self.needs_no_copy(callers, (shard, stream)) {
            let part = |all: &Array| Array {
                start: all.part(shard),
                sizes: vec![all.sizes[shard]],
                ..*all
            };
            let arrays = callers[0].arrays.iter().map(part).collect();
            return Ok(End { stream, index: shard, notes, arrays });
        }
        for caller in callers {
            let largest = caller.arrays.iter().map(|array| array.sizes[shard]).max();
            self.middle((caller.index, shard), largest.unwrap_or(0))?;
        }
        let sizes = |array: usize| callers.iter().map(|c| c.arrays[array].sizes[shard]).collect();
        End::of_shard((shard, stream), buffers, (notes, &callers[0].arrays), sizes)
    }

    /// Copies the inputs to a shard, or its outputs back, in the order of the shard's stream.
    ///
    /// # Safety
    /// The shard's end must come from `make_room` for these callers, and its stream must follow them.
    unsafe fn copy_all(
        &mut self,
        callers: &[End<'_>],
        shard: &End<'_>,
        outputs: bool,
        traffic: &mut Traffic,
    ) -> Result<()> {
        if self.needs_no_copy(callers, (shard.index, shard.stream)) {
            return Ok(());
        }
        for (part, caller) in callers.iter().enumerate() {
            let pair = (caller.index, shard.index);
            let arrays = caller.arrays.iter().zip(&shard.arrays);
            for (theirs, ours) in arrays.filter(|(theirs, _)| theirs.is_output == outputs) {
                let (bytes, theirs, ours) =
                    (ours.sizes[part], theirs.part(pair.1), ours.part(part));
                let (from, to) = if outputs { (ours, theirs) } else { (theirs, ours) };
                match self.get(pair.0, pair.1) {
                    Some(Path::Staged) => traffic.staged += bytes as u64,
                    Some(Path::Relay(_)) => traffic.relayed += bytes as u64,
                    _ => {}
                }
                let Some((stream, middle)) = self.middle(pair, bytes)? else {
                    // SAFETY: both parts have this size, and `new` connected the two devices.
                    unsafe {
                        shard.stream.copy_with_peer(caller.stream.device(), from, to, bytes)?
                    };
                    continue;
                };
                let (first, second) =
                    if outputs { (shard.stream, stream) } else { (stream, shard.stream) };
                // SAFETY: both parts and the middle have this size, and `new` connected the middle
                // to both ends. Each stream follows the other before and after its copy, so the
                // middle has one user at a time.
                unsafe {
                    first.follow(second)?;
                    first.copy(from, middle, bytes)?;
                    second.follow(first)?;
                    second.copy(middle, to, bytes)?;
                    first.follow(second)?;
                }
            }
        }
        Ok(())
    }

    /// Room for `bytes` between a caller and a shard, with its stream, unless none is needed.
    fn middle(
        &mut self,
        (caller, shard): (usize, usize),
        bytes: usize,
    ) -> Result<Option<(&Stream, Ptr<u8>)>> {
        let relay = match self.paths[caller * self.devices.len() + shard] {
            _ if bytes == 0 => return Ok(None),
            Path::Direct => return Ok(None),
            Path::Relay(relay) => Some(relay),
            Path::Staged => None,
        };
        let middle = match self.middles.entry((caller, shard)) {
            Entry::Occupied(middle) => middle.into_mut(),
            Entry::Vacant(vacant) => {
                let stream = self.devices[relay.unwrap_or(caller)].stream()?;
                vacant.insert(Middle { stream, on_relay: Scratch::default(), on_host: None })
            }
        };
        let start = match relay {
            Some(_) => middle.on_relay.span_mut(&Call::new(&middle.stream), bytes)?.ptr(),
            None => middle.host_room(&self.devices[shard], bytes)?,
        };
        Ok(Some((&middle.stream, start)))
    }
}

impl Middle {
    fn host_room(&mut self, other: &Device, bytes: usize) -> Result<Ptr<u8>> {
        if let Some((memory, _)) = self.on_host.as_ref().filter(|(_, len)| *len >= bytes) {
            return Ok(memory.ptr().cast());
        }
        self.stream.synchronize()?;
        let device = if other.is_cuda() { other } else { self.stream.device() };
        let words = (bytes + bytes / 4).div_ceil(8);
        Ok(self.on_host.insert((PinnedWords::new(device, words)?, 8 * words)).0.ptr().cast())
    }
}

impl Drop for Middle {
    fn drop(&mut self) {
        // Host memory does not know which copies still use it.
        if let Err(error) = self.stream.synchronize() {
            tracing::warn!(%error, "a cluster was dropped after its device failed");
        }
    }
}
