//! Exchanges between processes, and how they stay in step.
//!
//! Every collective step starts with messages whose envelopes have one size and name the
//! operation and its subject. So a rank that has failed, has left, or is making another call or the
//! same one on another table, is noticed at once and never mistaken for data.

use std::time::Duration;

use super::arrays::{Array, End};
use super::transport::{Transfer, Transport};
use crate::cluster::message::{Received, Subject};
use crate::device::{Call, Scratch};
use crate::{Device, Error, Result, Stream};

/// An envelope is the operation's name, its subject, the message's length, and as much of it as fits.
const ENVELOPE: usize = 512;
const NAME: usize = 24;
const HEAD: usize = NAME + 16;
const FAILED: &str = "failed";
const LEFT: &str = "left";

pub struct Ranks {
    transport: Box<dyn Transport>,
    /// For messages.
    stream: Stream,
    room: Scratch<u8>,
    /// The bytes that every rank is known to have for each array of an exchange.
    room_agreed: Vec<usize>,
    /// Why the ranks can no longer talk.
    broken: Option<String>,
    /// Whether the error of the current call is one that all ranks have.
    pub all_know: bool,
    /// What the current call is about.
    pub subject: Subject,
    /// Whatever launched the ranks, if it does not carry their data. It is dropped last.
    launcher: Option<Box<Ranks>>,
}

impl Ranks {
    pub fn new(device: &Device, transport: Box<dyn Transport>) -> Result<Self> {
        let (stream, mut room) = (device.stream()?, Scratch::default());
        // A rank that has run out of memory must still be able to say so.
        room.reserve(&Call::new(&stream), 4 * ENVELOPE * transport.ranks())?;
        Ok(Self {
            transport,
            stream,
            room,
            room_agreed: Vec::new(),
            broken: None,
            all_know: false,
            subject: Subject::CLUSTER,
            launcher: None,
        })
    }

    #[cfg(not(feature = "mpi"))]
    pub fn by_mpi(_device: &Device, _timeout: Duration) -> Result<Self> {
        Err(Error::FeatureNotBuilt { feature: "mpi" })
    }

    #[cfg(feature = "mpi")]
    pub fn by_mpi(device: &Device, timeout: Duration) -> Result<Self> {
        let mpi = super::transport::mpi::Mpi::join(timeout)?;
        let mut ranks = Self::new(&Device::cpu(), Box::new(mpi))?;
        let own = format!("{} {}", env!("CARGO_PKG_VERSION"), device.is_cuda());
        let all = ranks.gather("join", own.as_bytes())?;
        if let Some(rank) = all.iter().position(|theirs| *theirs != all[0]) {
            let reason = "its version of warpstore, or its kind of device, is not rank 0's".into();
            return Err(Error::Rank { rank, reason });
        }
        if device.is_cuda() { ranks.hand_over_to_nccl(device, timeout) } else { Ok(ranks) }
    }

    #[cfg(all(feature = "mpi", not(feature = "nccl")))]
    fn hand_over_to_nccl(self, _device: &Device, _timeout: Duration) -> Result<Self> {
        Err(Error::FeatureNotBuilt { feature: "nccl" })
    }

    #[cfg(all(feature = "mpi", feature = "nccl"))]
    fn hand_over_to_nccl(mut self, device: &Device, timeout: Duration) -> Result<Self> {
        use super::transport::nccl::{Nccl, NcclId};

        let id =
            if self.rank() == 0 { NcclId::new() } else { Nccl::load().map(|()| NcclId([0; _])) };
        let mut id = id.inspect_err(|error| self.fail(&error.to_string()))?;
        let all = self.gather("NCCL id", &id.0)?;
        id.0.copy_from_slice(&all[0]);
        let nccl = Nccl::join(device, &id, (self.rank(), self.count()), timeout)
            .inspect_err(|error| self.broken = Some(error.to_string()))?;
        let mut ranks = Self::new(device, Box::new(nccl))?;
        ranks.launcher = Some(Box::new(self));
        Ok(ranks)
    }

    pub fn rank(&self) -> usize {
        self.transport.rank()
    }

    pub fn count(&self) -> usize {
        self.transport.ranks()
    }

    /// The message of every rank.
    pub fn gather(&mut self, operation: &'static str, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.talk(operation, &vec![own; self.count()])
    }

    /// Answers the next message of the others with a failure.
    pub fn fail(&mut self, reason: &str) {
        // The caller has an error to return already.
        let _ = self.gather(FAILED, reason.as_bytes());
    }

    /// This rank's part of a [`Router::exchange`](super::Router::exchange), with its shard on `stream`.
    ///
    /// # Safety
    /// Until this returns, each array must be live and left to the exchange by its caller's stream.
    pub(super) unsafe fn exchange(
        &mut self,
        operation: &'static str,
        caller: &End<'_>,
        stream: &Stream,
        buffers: &mut Vec<Scratch<u8>>,
        serve: impl for<'r> FnOnce(Vec<Received<'r>>, &mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let largest = |array: &Array| array.sizes.iter().copied().max().unwrap_or(0) as u64;
        let largest: Vec<u64> = caller.arrays.iter().map(largest).collect();
        let message = |peer: usize| -> Vec<u8> {
            let sizes = caller.arrays.iter().zip(&largest);
            let sizes = sizes.flat_map(|(array, &largest)| [array.sizes[peer] as u64, largest]);
            sizes.chain(caller.notes[peer].iter().copied()).flat_map(u64::to_le_bytes).collect()
        };
        let words = |bytes: &Vec<u8>| -> Vec<u64> {
            bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
        };
        let messages: Vec<Vec<u8>> = (0..self.count()).map(message).collect();
        let heard: Vec<Vec<u64>> = self.talk(operation, &messages)?.iter().map(words).collect();
        let sizes = |array: usize| heard.iter().map(|words| words[2 * array] as usize).collect();
        let notes = heard.iter().map(|words| words[2 * largest.len()..].to_vec()).collect();
        let bound = |array: usize| heard.iter().map(|words| words[2 * array + 1] as usize).sum();
        self.make_room(stream, buffers, (0..largest.len()).map(bound).collect())?;
        let shard = End::of_shard((0, stream), buffers, (notes, &caller.arrays), sizes);
        let mut shard = self.vital(shard)?;
        let parts = |end: &End, outputs: bool| -> Vec<Transfer> {
            let arrays = end.arrays.iter().filter(|array| array.is_output == outputs);
            arrays.flat_map(|Array { start, sizes, .. }| Transfer::parts(*start, sizes)).collect()
        };

        self.vital(stream.follow(caller.stream))?;
        // SAFETY: the stream follows the caller's, and every rank has made room for the sizes that
        // it was told, in buffers that only this stream uses. A transfer is done when it returns.
        unsafe {
            self.transfer(stream, &parts(caller, false), &parts(&shard, false))?;
            let mut agreed = None;
            let served = serve(vec![shard.received()], &mut || {
                let result = self.agree("serve", Ok(()));
                agreed = Some(result.is_ok());
                result
            });
            // Once the ranks have agreed, only a device that has failed can stop one of them.
            match agreed {
                Some(true) => self.vital(served)?,
                Some(false) => served?,
                None => self.agree("serve", served)?,
            }
            self.transfer(stream, &parts(&shard, true), &parts(caller, true))?;
        }
        caller.stream.follow(stream)
    }

    /// Gives each buffer at least its `needed` bytes. All ranks pass the same, and so know when they
    /// must ask each other whether memory has sufficed.
    fn make_room(
        &mut self,
        stream: &Stream,
        buffers: &mut Vec<Scratch<u8>>,
        mut needed: Vec<usize>,
    ) -> Result<()> {
        let len = self.room_agreed.len().max(needed.len());
        self.room_agreed.resize(len, 0);
        needed.resize(len, 0);
        if needed.iter().zip(&self.room_agreed).all(|(needed, agreed)| needed <= agreed) {
            return Ok(());
        }
        buffers.resize_with(len.max(buffers.len()), Scratch::default);
        let (call, before) = (Call::new(stream), std::mem::take(&mut self.room_agreed));
        needed
            .iter_mut()
            .zip(before)
            .for_each(|(bytes, before)| *bytes = before.max(*bytes + *bytes / 8));
        let grown =
            buffers.iter_mut().zip(&needed).try_for_each(|(own, &bytes)| own.reserve(&call, bytes));
        self.agree("make room", grown).map(|()| self.room_agreed = needed)
    }

    /// Fails on every rank unless `result` is good on all.
    fn agree<R>(&mut self, operation: &'static str, result: Result<R>) -> Result<R> {
        let value = result.inspect_err(|error| self.fail(&error.to_string()))?;
        self.gather(operation, &[]).map(|_| value)
    }

    /// Sends each rank its message, and returns theirs.
    fn talk(
        &mut self,
        operation: &'static str,
        messages: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Vec<u8>>> {
        let (mut envelopes, mut rests) = (Vec::new(), Vec::new());
        for (peer, message) in messages.iter().map(AsRef::as_ref).enumerate() {
            let (start, rest) = message.split_at(message.len().min(ENVELOPE - HEAD));
            envelopes.extend(format!("{operation:NAME$.NAME$}").bytes());
            envelopes.extend([self.subject.0, message.len() as u64].map(u64::to_le_bytes).concat());
            envelopes.extend(start);
            envelopes.resize((peer + 1) * ENVELOPE, 0);
            rests.push(rest);
        }
        let sizes = vec![ENVELOPE; messages.len()];
        let envelopes = self.swap(&envelopes, &sizes, &sizes)?;
        let word = |bytes: &[u8]| u64::from_le(bytemuck::pod_read_unaligned(&bytes[..8]));
        let length = |envelope: &[u8]| word(&envelope[NAME + 8..]) as usize;
        let missing: Vec<usize> =
            envelopes.chunks(ENVELOPE).map(|e| length(e).saturating_sub(ENVELOPE - HEAD)).collect();
        let sizes: Vec<usize> = rests.iter().map(|rest| rest.len()).collect();
        let rests = self.swap(&rests.concat(), &sizes, &missing)?;

        let (mut heard, mut rests, mut objection) = (Vec::new(), &rests[..], None);
        for (rank, (envelope, missing)) in envelopes.chunks(ENVELOPE).zip(missing).enumerate() {
            let message = [&envelope[HEAD..][..length(envelope) - missing], &rests[..missing]];
            let (name, message) = (String::from_utf8_lossy(&envelope[..NAME]), message.concat());
            rests = &rests[missing..];
            match name.trim_end() {
                name if name == operation => {
                    if word(&envelope[NAME..]) != self.subject.0 && ![FAILED, LEFT].contains(&name)
                    {
                        objection
                            .get_or_insert((rank, "it is using another table or graph".into()));
                    }
                }
                FAILED => objection = Some((rank, String::from_utf8_lossy(&message).into_owned())),
                LEFT => {
                    self.broken = Some(format!("rank {rank} has left"));
                    objection.get_or_insert((rank, "it has left".to_owned()));
                }
                name => {
                    let reason = format!("it is in `{name}` while this rank is in `{operation}`");
                    objection.get_or_insert((rank, reason));
                }
            }
            heard.push(message);
        }
        self.all_know |= objection.is_some() || operation == FAILED;
        objection.map_or(Ok(heard), |(rank, reason)| Err(Error::Rank { rank, reason }))
    }

    /// Sends each rank its part of `bytes`, and returns parts of the `expected` sizes.
    fn swap(&mut self, bytes: &[u8], sizes: &[usize], expected: &[usize]) -> Result<Vec<u8>> {
        let (stream, mut heard) = (self.stream.clone(), vec![0; expected.iter().sum()]);
        if bytes.is_empty() && heard.is_empty() {
            return Ok(heard);
        }
        let (call, mut room) = (Call::new(&stream), std::mem::take(&mut self.room));
        let swapped = room.span_mut(&call, bytes.len() + heard.len()).and_then(|mut to| {
            let mut from = to.take(bytes.len());
            call.copy_input(bytes.into(), from.reborrow())?;
            let sends = Transfer::parts(from.ptr(), sizes);
            // SAFETY: the parts tile two spans, and each rank expects what the others send.
            unsafe { self.transfer(&stream, &sends, &Transfer::parts(to.ptr(), expected))? };
            call.download_into(to.as_span(), &mut heard)
        });
        self.room = room;
        self.vital(swapped).map(|()| heard)
    }

    /// # Safety
    /// As for [`Transport::exchange`]. A rank's parts for itself count too.
    unsafe fn transfer(
        &mut self,
        stream: &Stream,
        sends: &[Transfer],
        receives: &[Transfer],
    ) -> Result<()> {
        if let Some(reason) = &self.broken {
            let reason = format!("the ranks lost touch earlier: {reason}");
            return Err(Error::Transport { library: self.transport.name(), reason });
        }
        let rank = self.rank();
        let split = |all: &[Transfer]| -> (Vec<Transfer>, Vec<Transfer>) {
            all.iter().filter(|part| part.bytes > 0).partition(|part| part.peer == rank)
        };
        let ((from, sends), (to, receives)) = (split(sends), split(receives));
        // SAFETY: our caller vouches for the ranges, and that what a rank sends itself matches what
        // it receives.
        let result = unsafe {
            (from.iter().zip(&to))
                .try_for_each(|(from, to)| stream.copy(from.start, to.start, to.bytes))
                .and_then(|()| self.transport.exchange(stream, &sends, &receives))
        };
        self.vital(result)
    }

    /// An error in the middle of a step leaves the ranks out of step for good.
    fn vital<R>(&mut self, result: Result<R>) -> Result<R> {
        result.inspect_err(|error| _ = self.broken.get_or_insert_with(|| error.to_string()))
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        match self.gather(LEFT, &[]) {
            Ok(_) => self.transport.close(),
            Err(error) => self.launcher.iter_mut().for_each(|l| l.broken = Some(error.to_string())),
        }
    }
}
