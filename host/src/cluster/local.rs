//! Trips within one process: copies between devices, direct or through a stop on the way.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use warpstore_kernels::Ptr;

use super::router::{Call, Cargo, Traffic, Visit, make_room};
use super::{Links, Path};
use crate::device::{Mailbox, Scratch};
use crate::{Device, Result, Stream};

pub(super) struct Paths {
    devices: Vec<Device>,
    /// From each shard to each.
    paths: Vec<Path>,
    /// For each pair that has used an indirect path. Pairs share none, so none waits for another.
    stops: HashMap<(usize, usize), Stop>,
}

/// The middle of an indirect path. Its stream does the copies on the caller's side.
struct Stop {
    stream: Stream,
    on_relay: Scratch<u8>,
    /// Page-locked memory and its bytes.
    on_host: Option<(Mailbox, usize)>,
}

impl Paths {
    pub fn new(devices: &[Device], links: &Links, places: &[usize]) -> Result<Self> {
        let connect = |a: usize, b: usize| devices[a].connect(&devices[b]);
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
        Ok(Self { devices: devices.to_vec(), paths, stops: HashMap::new() })
    }

    pub fn get(&self, from: usize, to: usize) -> Option<Path> {
        let len = self.devices.len();
        (from < len && to < len).then(|| self.paths[from * len + to])
    }

    /// Queues one shard's part of a trip on its stream.
    ///
    /// # Safety
    /// As for [`Router::trip`](super::router::Router::trip). The callers' streams must follow
    /// `stream` before they use or free their cargo.
    pub unsafe fn visit(
        &mut self,
        calls: &[Call<'_>],
        (shard, stream): (usize, &Stream),
        rooms: &mut Vec<Scratch<u8>>,
        traffic: &mut Traffic,
        serve: &mut impl FnMut(&Visit<'_>) -> Result<()>,
    ) -> Result<()> {
        calls.iter().try_for_each(|call| stream.follow(call.stream))?;
        let notes = calls.iter().map(|call| call.notes[shard].clone()).collect();
        if let [call] = calls
            && self.get(call.place, shard) == Some(Path::Direct)
            && call.stream.device().shares_memory(stream.device())
        {
            // The shard works in the caller's memory.
            let part = |all: &Cargo| Cargo {
                start: all.part(shard),
                sizes: vec![all.sizes[shard]],
                is_reply: all.is_reply,
            };
            let cargo = call.cargo.iter().map(part).collect();
            return serve(&Visit { shard, stream, notes, cargo });
        }

        let sizes = |index: usize| calls.iter().map(|c| c.cargo[index].sizes[shard]).collect();
        let cargo = make_room(stream, rooms, &calls[0].cargo, sizes)?;
        let visit = Visit { shard, stream, notes, cargo };
        let mut carry = |is_reply: bool| {
            for (caller, call) in calls.iter().enumerate() {
                let pairs = call.cargo.iter().zip(&visit.cargo);
                for (theirs, ours) in pairs.filter(|(theirs, _)| theirs.is_reply == is_reply) {
                    let ends = (theirs.part(shard), ours.part(caller), ours.sizes[caller]);
                    // SAFETY: both parts have this size, and `stream` follows the caller.
                    unsafe { self.carry(call.place, &visit, ends, is_reply, traffic)? };
                }
            }
            Ok(())
        };
        carry(false).and_then(|()| serve(&visit)).and_then(|()| carry(true))
    }

    /// Copies between the caller's memory and the shard's, in the order of the shard's stream.
    unsafe fn carry(
        &mut self,
        place: usize,
        &Visit { shard, stream, .. }: &Visit<'_>,
        (theirs, ours, bytes): (Ptr<u8>, Ptr<u8>, usize),
        is_reply: bool,
        traffic: &mut Traffic,
    ) -> Result<()> {
        let (from, to) = if is_reply { (ours, theirs) } else { (theirs, ours) };
        let path = self.paths[place * self.devices.len() + shard];
        if path == Path::Direct || bytes == 0 {
            // SAFETY: the caller's contract; the two devices are connected.
            return unsafe { stream.copy(from, to, bytes) };
        }
        let stop = match self.stops.entry((place, shard)) {
            Entry::Occupied(stop) => stop.into_mut(),
            Entry::Vacant(vacant) => {
                let at = if let Path::Relay(relay) = path { relay } else { place };
                let stream = self.devices[at].stream()?;
                vacant.insert(Stop { stream, on_relay: Scratch::default(), on_host: None })
            }
        };
        let middle = if path == Path::Staged {
            traffic.staged += bytes as u64;
            stop.host_room(stream.device(), bytes)?
        } else {
            traffic.relayed += bytes as u64;
            stop.on_relay.get(&stop.stream, bytes)?
        };
        let (first, second) =
            if is_reply { (stream, &stop.stream) } else { (&stop.stream, stream) };
        // SAFETY: the caller's contract. Each stream follows the other before and after its copy,
        // so the middle has one user at a time.
        unsafe {
            first.follow(second)?;
            first.copy(from, middle, bytes)?;
            second.follow(first)?;
            second.copy(middle, to, bytes)?;
            first.follow(second)
        }
    }
}

impl Stop {
    fn host_room(&mut self, other: &Device, bytes: usize) -> Result<Ptr<u8>> {
        if let Some((memory, _)) = self.on_host.as_ref().filter(|(_, len)| *len >= bytes) {
            return Ok(memory.ptr().cast());
        }
        self.stream.synchronize()?;
        let device = if other.is_cuda() { other } else { self.stream.device() };
        let words = (bytes + bytes / 4).div_ceil(8);
        Ok(self.on_host.insert((Mailbox::new(device, words)?, 8 * words)).0.ptr().cast())
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        // Host memory does not know which copies still use it.
        if let Err(error) = self.stream.synchronize() {
            tracing::warn!(%error, "a cluster was dropped after its device failed");
        }
    }
}
