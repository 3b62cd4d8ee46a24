//! The shards of a cluster, and what its ranks do together.

use std::fmt;
use std::ops::{AddAssign, Range};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytemuck::Pod;

use super::exchange::transport::messenger::{Messages, Messenger};
#[cfg(feature = "nccl")]
use super::exchange::transport::nccl::{Nccl, NcclId};
use super::exchange::{Paths, Ranks, Router, Topology, Traffic};
use super::links::{Links, Path};
use super::message::Subject;
use crate::device::lock;
use crate::error::{ensure_at_most, ensure_len};
use crate::{Device, Error, Result, Stream};

/// The most shards in a cluster.
pub const MAX_SHARDS: usize = 1024;

/// The shard that holds a key of a key space. A graph's nodes count as keys of space 0.
///
/// It is `splitmix64(splitmix64(key) + space) * shards / 2^64`, and will not change.
pub fn owner(space: usize, key: u64, shards: usize) -> usize {
    warpstore_kernels::cluster::owner(space as u32, key, shards as u32) as usize
}

/// A list of shards, each on a device, and the means to move data between them. Clones refer to
/// the same cluster.
///
/// Either all shards are in this process, or each of several processes, the *ranks*, has one.
/// Among ranks, calls are *collective*: every rank makes the same calls in the same order, each
/// with its own data, which may be empty. A call that fails on one rank fails on all.
///
/// ```
/// use warpstore::Device;
/// use warpstore::cluster::{Cluster, Path};
///
/// let cluster = Cluster::new(&vec![Device::auto()?; 3])?;
/// assert_eq!((cluster.shard_count(), cluster.ranks()), (3, 1));
/// assert_eq!(cluster.path(0, 2), Some(Path::Direct));
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    /// For each shard of this process, the stream of its caller and its own.
    callers: Vec<Stream>,
    owners: Vec<Stream>,
    rank: usize,
    ranks: usize,
    router: Mutex<Router>,
}

impl Cluster {
    /// A reasonable time for one rank to wait for the others.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

    /// A shard on each of `devices`, with the links that the driver reports. A device may be
    /// listed more than once.
    pub fn new(devices: &[Device]) -> Result<Self> {
        // The CPU comes after the GPUs, and is linked to none of them.
        let gpus = if devices.iter().any(Device::is_cuda) { Device::cuda_count()? } else { 0 };
        let places: Vec<usize> =
            devices.iter().map(|device| device.ordinal().unwrap_or(gpus) as usize).collect();
        Self::with_links(devices, &Links::of_gpus(gpus)?, &places)
    }

    /// As [`new`](Cluster::new) with given links, in which device `i` is number `places[i]`. Data
    /// is staged if a path has a link that the driver does not offer.
    pub fn with_links(devices: &[Device], links: &Links, places: &[usize]) -> Result<Self> {
        ensure_at_most("the number of shards", devices.len(), MAX_SHARDS)?;
        ensure_len("the list of places", places.len(), devices.len())?;
        if devices.is_empty() {
            return Err(Error::invalid("shards", "a cluster needs at least one"));
        }
        Self::assemble(devices, (0, 1), Topology::Local(Paths::new(devices, links, places)?))
    }

    /// Joins the other ranks of an `mpirun`, with a shard on `device`. Either all ranks are on
    /// the CPU and talk through MPI, or all are on GPUs and talk through NCCL.
    ///
    /// No call waits for another rank for longer than `timeout`. It needs the `mpi` feature, for
    /// GPUs the `nccl` feature too, and works once in a process.
    pub fn mpi(device: &Device, timeout: Duration) -> Result<Self> {
        Self::of_ranks(device, Ranks::by_mpi(device, timeout)?)
    }

    /// Joins as number `rank` of `ranks` through NCCL alone, with a shard on the GPU `device`.
    /// Every rank passes the same `id`. No call waits for another rank for longer than `timeout`.
    #[cfg(feature = "nccl")]
    pub fn nccl(
        device: &Device,
        id: &NcclId,
        (rank, ranks): (usize, usize),
        timeout: Duration,
    ) -> Result<Self> {
        ensure_at_most("the number of ranks", ranks, MAX_SHARDS)?;
        let nccl = Nccl::join(device, id, (rank, ranks), timeout)?;
        Self::of_ranks(device, Ranks::new(device, Box::new(nccl))?)
    }

    /// Joins as number `rank` of `ranks`, with a shard on the CPU, and talks to the others through
    /// `messenger`. This is for a launcher that has connections of its own, as `torchrun` does.
    pub fn with_messenger(
        messenger: impl Messenger + 'static,
        (rank, ranks): (usize, usize),
    ) -> Result<Self> {
        ensure_at_most("the number of ranks", ranks, MAX_SHARDS)?;
        if rank >= ranks {
            return Err(Error::invalid("rank", format!("{rank} is not among {ranks}")));
        }
        let (device, messages) = (Device::cpu(), Messages { messenger, rank, ranks });
        Self::of_ranks(&device, Ranks::new(&device, Box::new(messages))?)
    }

    fn of_ranks(device: &Device, ranks: Ranks) -> Result<Self> {
        ensure_at_most("the number of ranks", ranks.count(), MAX_SHARDS)?;
        let place = (ranks.rank(), ranks.count());
        Self::assemble(std::slice::from_ref(device), place, Topology::Ranks(ranks))
    }

    fn assemble(
        devices: &[Device],
        (rank, ranks): (usize, usize),
        topology: Topology,
    ) -> Result<Self> {
        let streams = || devices.iter().map(Device::stream).collect::<Result<Vec<_>>>();
        let (callers, owners) = (streams()?, streams()?);
        let router = Mutex::new(Router::new(owners.clone(), topology));
        Ok(Self(Arc::new(Shared { callers, owners, rank, ranks, router })))
    }

    /// The number of shards, in all processes.
    pub fn shard_count(&self) -> usize {
        self.0.ranks * self.0.owners.len()
    }

    /// The shards of this process.
    pub fn own_shards(&self) -> Range<usize> {
        self.0.rank..self.0.rank + self.0.owners.len()
    }

    /// The number of this process, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of processes.
    pub fn ranks(&self) -> usize {
        self.0.ranks
    }

    /// A stream for the caller beside each shard of this process. A call on any other stream
    /// counts as that of the first caller on the same device.
    pub fn callers(&self) -> &[Stream] {
        &self.0.callers
    }

    /// How the requests of the caller beside shard `from` reach shard `to`. Replies retrace the
    /// path. `None` unless both shards are in this process.
    pub fn path(&self, from: usize, to: usize) -> Option<Path> {
        self.router().path(from, to)
    }

    /// The bytes that this process's calls have moved so far.
    pub fn traffic(&self) -> Traffic {
        self.router().traffic
    }

    /// Replaces each value by its sum over the ranks, added in rank order, so that every rank gets
    /// the same bits. For the gradients of dense parameters, a global batch size, or metrics.
    pub fn sum<T: Pod + AddAssign>(&self, values: &mut [T]) -> Result<()> {
        let all = self.router().gather_bytes("sum", bytemuck::cast_slice(values))?;
        for theirs in &all {
            ensure_len("another rank's list to sum", theirs.len(), size_of_val(values))?;
        }
        for (rank, theirs) in all.iter().enumerate() {
            let terms = theirs.chunks(size_of::<T>().max(1)).map(bytemuck::pod_read_unaligned);
            for (sum, term) in values.iter_mut().zip(terms) {
                if rank == 0 { *sum = term } else { *sum += term }
            }
        }
        Ok(())
    }

    /// Whether any rank votes true. A rank that is out of data goes on with empty batches for as
    /// long as another has some.
    pub fn any(&self, vote: bool) -> Result<bool> {
        Ok(self.router().gather("any", &vote)?.contains(&true))
    }

    /// Fails unless every rank has the same `value`, which the error calls `what`.
    pub fn ensure_same(&self, what: &'static str, value: &impl fmt::Debug) -> Result<()> {
        self.router().ensure_same(what, &format!("{value:?}"))
    }

    /// Makes the next call of the other ranks fail with `reason`, for a rank that cannot go on.
    pub fn abandon(&self, reason: &str) {
        self.router().abandon(reason);
    }

    /// The stream of each shard of this process.
    pub(super) fn owners(&self) -> &[Stream] {
        &self.0.owners
    }

    pub(super) fn router(&self) -> MutexGuard<'_, Router> {
        self.router_for(Subject::CLUSTER)
    }

    pub(super) fn router_for(&self, subject: Subject) -> MutexGuard<'_, Router> {
        let mut router = lock(&self.0.router);
        router.set_subject(subject);
        router
    }

    /// Runs a collective call. If it fails on this rank alone, the others are told.
    pub(super) fn call<R>(&self, call: impl FnOnce(&mut Router) -> Result<R>) -> Result<R> {
        let mut router = self.router();
        router.begin();
        let result = call(&mut router);
        router.end(result)
    }

    /// Which of this process's callers makes a call on `stream`.
    pub(super) fn caller(&self, stream: &Stream) -> Result<usize> {
        stream.refuse_capture("a call on shards")?;
        let (callers, device) = (self.callers(), stream.device());
        let first = || callers.iter().position(|caller| caller.device().shares_memory(device));
        callers.iter().position(|caller| caller.is(stream)).or_else(first).ok_or_else(|| {
            let expected = callers[0].device().to_string();
            Error::WrongDevice { expected, found: device.to_string() }
        })
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster(shards {:?} of {})", self.own_shards(), self.shard_count())
    }
}
