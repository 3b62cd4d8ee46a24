//! Takes callers' requests to the shards that own them, and the replies back.
//!
//! The router knows nothing of keys or nodes. A *trip* moves a few arrays, each cut into one part
//! for each shard, and has every shard serve the parts that it got.

use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use warpstore_kernels::Ptr;

use super::Path;
use super::local::Paths;
use super::ranks::Ranks;
use crate::device::Scratch;
use crate::{Buffer, Error, Result, Stream};

/// Bytes of keys, nodes, rows and gradients that callers have exchanged with shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// To and from the shard beside the caller.
    pub kept: u64,
    /// To the other shards.
    pub sent: u64,
    /// From the other shards.
    pub received: u64,
    /// Those of `sent` and `received` that were copied through a relay's buffer.
    pub relayed: u64,
    /// Those that were copied through host memory.
    pub staged: u64,
}

pub(super) struct Router {
    owners: Vec<Stream>,
    /// For each owner, room for each array of a trip.
    rooms: Vec<Vec<Scratch<u8>>>,
    way: Way,
    pub traffic: Traffic,
}

pub(super) enum Way {
    Local(Paths),
    Ranks(Ranks),
}

/// An array that is cut into parts: at a caller one for each shard, at a shard one for each caller.
#[derive(Clone)]
pub(super) struct Cargo {
    pub start: Ptr<u8>,
    /// The bytes of each part.
    pub sizes: Vec<usize>,
    /// Whether the shards write it.
    pub is_reply: bool,
}

impl Cargo {
    pub fn request<T>(start: Ptr<T>, lengths: impl IntoIterator<Item = usize>) -> Self {
        let sizes = lengths.into_iter().map(|len| len * size_of::<T>()).collect();
        Self { start: start.cast(), sizes, is_reply: false }
    }

    pub fn reply<T>(start: Ptr<T>, lengths: impl IntoIterator<Item = usize>) -> Self {
        Self { is_reply: true, ..Self::request(start, lengths) }
    }

    pub fn part(&self, index: usize) -> Ptr<u8> {
        self.start.at(self.sizes[..index].iter().sum::<usize>())
    }

    pub fn bytes(&self) -> usize {
        self.sizes.iter().sum()
    }
}

/// One caller's side of a trip. All callers have the same kinds of cargo.
pub(super) struct Call<'a> {
    pub stream: &'a Stream,
    /// The shard of this process that it is beside.
    pub place: usize,
    /// What each shard needs to know on the host.
    pub notes: Vec<Vec<u64>>,
    pub cargo: Vec<Cargo>,
}

/// One shard's side of a trip.
pub(super) struct Visit<'a> {
    /// Which of the shards of this process it is.
    pub shard: usize,
    pub stream: &'a Stream,
    /// The note of each caller, in rank order.
    pub notes: Vec<Vec<u64>>,
    pub cargo: Vec<Cargo>,
}

impl Visit<'_> {
    /// All parts of one array.
    ///
    /// # Safety
    /// It must be an array of `T`, and the buffer must not outlive the visit.
    pub unsafe fn buffer<T: Pod>(&self, index: usize) -> Result<Buffer<T>> {
        let cargo = &self.cargo[index];
        if cargo.bytes() == 0 {
            return Buffer::uninit(self.stream, 0);
        }
        // SAFETY: the router made this much room, in the order of the visit's stream.
        unsafe {
            Buffer::from_raw(self.stream, cargo.start.address(), cargo.bytes() / size_of::<T>())
        }
    }
}

impl Router {
    pub fn new(owners: Vec<Stream>, way: Way) -> Self {
        let rooms = owners.iter().map(|_| Vec::new()).collect();
        Self { owners, rooms, way, traffic: Traffic::default() }
    }

    pub fn path(&self, from: usize, to: usize) -> Option<Path> {
        match &self.way {
            Way::Local(paths) => paths.get(from, to),
            Way::Ranks(ranks) => (from == to && to == ranks.rank()).then_some(Path::Direct),
        }
    }

    /// Has every shard of this process `serve` the requests of `calls`, and of the other ranks.
    /// Afterwards the callers' streams follow the shards' work. A rank has exactly one call.
    ///
    /// # Safety
    /// Each cargo must address its bytes, obtained on its call's stream and for writing if it is
    /// a reply. Ranks that name the same operation must have the same kinds of cargo.
    pub unsafe fn trip(
        &mut self,
        operation: &'static str,
        calls: &[Call<'_>],
        mut serve: impl FnMut(&Visit<'_>) -> Result<()>,
    ) -> Result<()> {
        let first = if let Way::Ranks(ranks) = &self.way { ranks.rank() } else { 0 };
        for call in calls {
            for cargo in &call.cargo {
                let kept = cargo.sizes[first + call.place];
                let Traffic { sent, received, .. } = &mut self.traffic;
                *(if cargo.is_reply { received } else { sent }) += (cargo.bytes() - kept) as u64;
                self.traffic.kept += kept as u64;
            }
        }
        let paths = match &mut self.way {
            Way::Local(paths) => paths,
            // SAFETY: the caller's contract.
            Way::Ranks(ranks) => unsafe {
                return ranks.trip(
                    operation,
                    &calls[0],
                    &self.owners[0],
                    &mut self.rooms[0],
                    serve,
                );
            },
        };
        let mut result = Ok(());
        for (shard, (stream, rooms)) in self.owners.iter().zip(&mut self.rooms).enumerate() {
            // SAFETY: the caller's contract. Nothing of the callers is freed before they follow.
            let served = unsafe {
                paths.visit(calls, (shard, stream), rooms, &mut self.traffic, &mut serve)
            };
            // The other shards go on, so that all count the same pushes if they can.
            result = result.and(served);
        }
        for call in calls {
            self.owners.iter().try_for_each(|owner| call.stream.follow(owner))?;
        }
        result
    }

    /// The bytes of every rank.
    pub fn gather_bytes(&mut self, operation: &'static str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        match &mut self.way {
            Way::Local(_) => Ok(vec![own.to_vec()]),
            Way::Ranks(ranks) => ranks.gather(operation, own),
        }
    }

    /// The value of every rank.
    pub fn gather<T: Serialize + DeserializeOwned + Clone>(
        &mut self,
        operation: &'static str,
        own: &T,
    ) -> Result<Vec<T>> {
        let Way::Ranks(ranks) = &mut self.way else { return Ok(vec![own.clone()]) };
        let garbled = |error: serde_json::Error| Error::invalid("message", error.to_string());
        let all = ranks.gather(operation, &serde_json::to_vec(own).map_err(garbled)?)?;
        all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)).collect()
    }

    /// Fails on every rank unless all have the same text.
    pub fn ensure_same(&mut self, what: &'static str, text: &str) -> Result<()> {
        let all = self.gather_bytes("compare", text.as_bytes())?;
        let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
        let same = all[0].iter().zip(&all[rank]).take_while(|(a, b)| a == b).count();
        let excerpt = |text: &[u8]| {
            let around = same.saturating_sub(24)..text.len().min(same + 24);
            String::from_utf8_lossy(&text[around]).into_owned()
        };
        let (theirs, first) = (excerpt(&all[rank]), excerpt(&all[0]));
        let reason = format!("it differs from rank 0 in {what}: `{theirs}` against `{first}`");
        self.agreed(Err(Error::Rank { rank, reason }))
    }

    /// Marks a result as one that every rank has.
    pub fn agreed<R>(&mut self, result: Result<R>) -> Result<R> {
        if let Way::Ranks(ranks) = &mut self.way {
            ranks.all_know |= result.is_err();
        }
        result
    }

    /// Starts a collective call.
    pub fn begin(&mut self) {
        if let Way::Ranks(ranks) = &mut self.way {
            ranks.all_know = false;
        }
    }

    /// Ends a collective call. An error that only this rank has goes to the others.
    pub fn end<R>(&mut self, result: Result<R>) -> Result<R> {
        if let (Way::Ranks(ranks), Err(error)) = (&mut self.way, &result)
            && !ranks.all_know
        {
            ranks.fail(&error.to_string());
            ranks.all_know = true;
        }
        result
    }

    pub fn abandon(&mut self, reason: &str) {
        if let Way::Ranks(ranks) = &mut self.way {
            ranks.fail(reason);
        }
    }
}

/// A shard's arrays for parts of these sizes, in `rooms`, of the same kinds as `like`.
pub(super) fn make_room(
    stream: &Stream,
    rooms: &mut Vec<Scratch<u8>>,
    like: &[Cargo],
    sizes: impl Fn(usize) -> Vec<usize>,
) -> Result<Vec<Cargo>> {
    rooms.resize_with(rooms.len().max(like.len()), Scratch::default);
    let cargo = like.iter().zip(rooms).enumerate().map(|(index, (like, room))| {
        let sizes = sizes(index);
        Ok(Cargo { start: room.get(stream, sizes.iter().sum())?, sizes, is_reply: like.is_reply })
    });
    cargo.collect()
}
