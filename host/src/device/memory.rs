//! Allocations, and the ordering of their uses across streams.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use parking_lot::{ArcRwLockReadGuard, RawRwLock, RwLock, RwLockWriteGuard};

use super::account::Charge;
use super::cpu::HostBlock;
use super::mark::Mark;
use super::stream::Remembered;
use super::{Device, Stream, lock};
use crate::{Error, Result};

/// Sectors and cache lines start at multiples of this.
const ALIGNMENT: usize = 128;
/// How long a rayon thread waits for captured memory. The holder may be a call that this very
/// thread left for other work, which waiting would never end.
const WORKER_PATIENCE: Duration = Duration::from_secs(10);

/// One allocation.
///
/// It remembers which streams used it, and makes a new stream wait for them only when one turns
/// up. Work on a single stream therefore costs no events.
pub struct Memory {
    pub address: usize,
    device: Device,
    owner: Owner,
    charge: Charge,
    users: Mutex<Users>,
    /// Present once a recording uses the memory. A replay borrows nothing, so this stands in for
    /// the borrow checker: calls share it, and a replay has it alone.
    turn: OnceLock<Arc<RwLock<()>>>,
}

// The lock in `turn` guards no data, so a panic cannot leave anything behind it half changed.
impl UnwindSafe for Memory {}
impl RefUnwindSafe for Memory {}

pub type CallGuard = ArcRwLockReadGuard<RawRwLock, ()>;

enum Owner {
    Host(HostBlock),
    #[cfg(feature = "cuda")]
    Pool,
    #[cfg(feature = "cuda")]
    Pinned(super::cuda::Pinned),
    Nobody,
}

struct Users {
    writer: Remembered,
    /// Where the writer's use ends, if that is known. Otherwise it may be anywhere in its queue.
    written: Option<Mark>,
    /// The other streams that have read since.
    readers: Vec<Remembered>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

impl Memory {
    /// Uninitialised memory, ready in the order of `stream`, which must not be capturing.
    pub fn allocate(stream: &Stream, bytes: usize) -> Result<Arc<Self>> {
        if bytes == 0 {
            return Ok(Self::borrowed(stream, ALIGNMENT));
        }
        stream.device().account.begin_allocation(bytes)?;
        #[cfg(feature = "cuda")]
        if let Some(queue) = stream.cuda() {
            return Ok(Self::new(stream, queue.allocate(bytes)?, bytes, Owner::Pool));
        }
        let (address, owner) = host_block(stream.device(), bytes)?;
        Ok(Self::new(stream, address, bytes, owner))
    }

    /// Uninitialised host memory that kernels reach in place, and that is ready at once. It does
    /// not count as the device's. On a GPU, dropping it waits for its users.
    pub fn allocate_on_host(stream: &Stream, bytes: usize) -> Result<Arc<Self>> {
        if bytes == 0 {
            return Ok(Self::borrowed(stream, ALIGNMENT));
        }
        #[cfg(feature = "lockstep")]
        if stream.device().account.failures.refuses_page_locks() {
            return Err(Error::OutOfMemory { bytes });
        }
        #[cfg(feature = "cuda")]
        if let Some(gpu) = stream.device().gpu() {
            let pinned = super::cuda::Pinned::uncleared(gpu, bytes.div_ceil(size_of::<u64>()))?;
            return Ok(Self::new(stream, pinned.address(), 0, Owner::Pinned(pinned)));
        }
        let (address, owner) = host_block(stream.device(), bytes)?;
        Ok(Self::new(stream, address, 0, owner))
    }

    /// Memory that someone else frees, and that was last written on `stream`.
    pub fn borrowed(stream: &Stream, address: usize) -> Arc<Self> {
        Self::new(stream, address, 0, Owner::Nobody)
    }

    fn new(stream: &Stream, address: usize, bytes: usize, owner: Owner) -> Arc<Self> {
        Arc::new(Self {
            address,
            device: stream.device().clone(),
            owner,
            charge: stream.device().account.charge(bytes),
            users: Mutex::new(Users::only(stream)),
            turn: OnceLock::new(),
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What it takes of the device's memory.
    pub fn device_bytes(&self) -> usize {
        self.charge.bytes()
    }

    /// Whether a recording uses this memory, and so may change it behind the host's back.
    pub fn is_captured(&self) -> bool {
        self.turn.get().is_some()
    }

    /// Orders `stream` after the last write and, for a write, after the reads since.
    pub fn acquire(self: &Arc<Self>, stream: &Stream, access: Access) -> Result<()> {
        stream.device().ensure_same(&self.device)?;
        if let Some(tape) = lock(&stream.0.tape).as_mut() {
            self.turn.get_or_init(Arc::default);
            if !tape.used.iter().any(|used| std::ptr::addr_eq(&**used, &**self)) {
                tape.used.push(self.clone());
            }
            return Ok(());
        }
        lock(&self.users).admit(stream, access)
    }

    /// Notes that the write for which `stream` has just acquired the memory is all queued, so that
    /// readers need not wait for that stream's later work. Borrowed memory is left out, since its
    /// owner may write it there unseen.
    pub fn end_write(&self, stream: &Stream) -> Result<()> {
        if !matches!(self.owner, Owner::Nobody) {
            lock(&self.users).written = Some(stream.mark()?);
        }
        Ok(())
    }

    /// Makes `stream` the only one that later uses, and the release, have to follow.
    ///
    /// # Safety
    /// `stream` must be of this device, and must follow every use so far.
    pub unsafe fn forget_users_but(&self, stream: &Stream) {
        *lock(&self.users) = Users::only(stream);
    }

    /// Orders `stream` after every use so far, for a read. The other readers may go on.
    pub fn follow_readers(self: &Arc<Self>, stream: &Stream) -> Result<()> {
        self.acquire(stream, Access::Read)?;
        lock(&self.users).order_after_all(stream)
    }

    /// Waits for every use so far.
    pub fn wait_until_unused(&self) -> Result<()> {
        lock(&self.users).all().try_for_each(|stream| stream.synchronize())
    }

    /// The stream of the last write.
    pub fn writer(&self) -> Stream {
        lock(&self.users).writer.stream()
    }

    /// Waits until no other thread is queueing a replay that uses the memory, and keeps it so.
    pub fn exclude_replays(&self) -> Result<Option<CallGuard>> {
        let share = |turn: &Arc<RwLock<()>>| {
            wait_for_turn(|patience| turn.try_read_arc_recursive_for(patience))
        };
        self.turn.get().map(share).transpose()
    }

    /// Waits until no other thread is in a call or a replay that uses any of `captured`, and keeps
    /// it so. It holds none while it waits, since a call may.
    pub fn exclude_others(captured: &[Arc<Self>]) -> Result<Vec<RwLockWriteGuard<'_, ()>>> {
        let turns = || captured.iter().filter_map(|memory| memory.turn.get()).enumerate();
        let (mut guards, mut awaited) = (Vec::with_capacity(captured.len()), None);
        loop {
            let mut others = turns().filter(|&(index, _)| Some(index) != awaited);
            let busy =
                others.find(|(_, turn)| turn.try_write().map(|own| guards.push(own)).is_none());
            let Some((index, turn)) = busy else { return Ok(guards) };
            guards.clear();
            guards.push(wait_for_turn(|patience| turn.try_write_for(patience))?);
            awaited = Some(index);
        }
    }

    fn release(&mut self) -> Result<()> {
        let mut users = lock(&self.users);
        let last = users.writer.stream();
        // The owner of borrowed memory frees it in the order of its own stream, so that waits too.
        users.admit(&last, Access::Write)?;
        match std::mem::replace(&mut self.owner, Owner::Nobody) {
            #[cfg(feature = "cuda")]
            // SAFETY: the pool allocated it, and `last` now follows every use.
            Owner::Pool => unsafe {
                last.cuda().expect("it is a GPU's").free(self.address, self.charge.bytes())?
            },
            #[cfg(feature = "cuda")]
            Owner::Pinned(_freed_afterwards) => last.synchronize()?,
            Owner::Host(block) => last.free_in_order(block),
            Owner::Nobody => {}
        }
        Ok(())
    }
}

/// An aligned address in ordinary host memory, and its owner.
fn host_block(device: &Device, bytes: usize) -> Result<(usize, Owner)> {
    let mut block = HostBlock::EMPTY;
    block.resize(device, bytes.saturating_add(ALIGNMENT))?;
    Ok((block.address().next_multiple_of(ALIGNMENT), Owner::Host(block)))
}

fn wait_for_turn<Guard>(attempt: impl Fn(Duration) -> Option<Guard>) -> Result<Guard> {
    loop {
        match attempt(WORKER_PATIENCE) {
            Some(guard) => return Ok(guard),
            None if rayon::current_thread_index().is_some() => return Err(Error::BufferInUse),
            None => {}
        }
    }
}

impl Users {
    fn only(writer: &Stream) -> Self {
        Self { writer: Remembered::new(writer), written: None, readers: Vec::new() }
    }

    fn all(&self) -> impl Iterator<Item = Stream> {
        self.readers.iter().chain([&self.writer]).map(Remembered::stream)
    }

    fn admit(&mut self, stream: &Stream, access: Access) -> Result<()> {
        if access == Access::Write || self.writer.is(stream) {
            self.written = None;
        }
        if !self.writer.is(stream) && !self.readers.iter().any(|reader| reader.is(stream)) {
            match &self.written {
                Some(end) => stream.follow_mark(end)?,
                None => stream.follow(&self.writer.stream())?,
            }
            // A program may make a stream for each read.
            self.readers.retain(|reader| !reader.is_finished());
            self.readers.push(Remembered::new(stream));
        }
        if access == Access::Write && !self.readers.is_empty() {
            self.order_after_all(stream)?;
            self.readers.clear();
            self.writer = Remembered::new(stream);
        }
        Ok(())
    }

    fn order_after_all(&self, stream: &Stream) -> Result<()> {
        self.all().try_for_each(|other| stream.follow(&other))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!(%error, "device memory could not be released");
        }
    }
}
