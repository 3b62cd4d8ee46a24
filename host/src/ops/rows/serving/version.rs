//! The versions of a read-only table, and the change from one to the next.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::embedding::quantized::Codes;
use warpstore_kernels::embedding::row::Row;
use warpstore_kernels::embedding::serving::{Served, Sight};
use warpstore_kernels::embedding::table::{Header, Pool, TableView};

use super::memory::Memory;
use crate::device::{Call, lock};
use crate::ops::rows::{Pools, Stamp};
use crate::{Buffer, Result, Stream};

/// How often an update looks whether the calls on the old version have returned.
const POLL: Duration = Duration::from_micros(100);
/// The index slots that are settled at a time.
const SETTLED_SLOTS: usize = 1 << 13;

/// The current version of some rows. Each version has a `Note` of where it came from.
///
/// Empty [`Pools`] describe the rows, and take the faults of lookups.
pub struct ServedRows<Note> {
    current: Mutex<Arc<Version<Note>>>,
    /// Whoever updates holds the lock.
    pub(super) ledger: Mutex<Ledger>,
    /// The stream of updates.
    pub(super) stream: Stream,
    pub(super) description: Arc<Description>,
}

/// What only updates need to know of the current version.
pub(super) struct Ledger {
    /// For each pool, the rows that were used and are not any more.
    pub spare: Vec<Vec<Row>>,
    /// The index slots that are not vacant.
    pub occupied: usize,
    /// Whether the index shows both of its versions the same entries, and all this is true.
    pub is_settled: bool,
    /// Room for some slots, so that settling them cannot run out of memory.
    pub slots: Buffer<u64>,
}

/// What all versions have in common.
pub(super) struct Description {
    /// That of the pools that describe the rows.
    numbering: Stamp,
    /// For each key space, its pool.
    pub pool_of: Vec<usize>,
    /// As long as the longest row, and 16 bytes more.
    pub zeros: Buffer<u8>,
}

/// The rows as they were after one update.
pub struct Version<Note> {
    pub note: Note,
    /// Every use acquires this, so it knows the streams that read all the rest.
    header: Buffer<Header>,
    pools: (Ptr<Pool>, Buffer<Pool>),
    _starts: Buffer<Ptr<u8>>,
    pub(super) memory: Memory,
    pub(super) description: Arc<Description>,
}

impl<Note> ServedRows<Note> {
    /// No rows yet, of the shapes that `pools` has, with these codes.
    pub fn new(call: &Call, pools: &Pools, codes: Codes, note: Note) -> Result<Self> {
        assert!([0, 4, 8].contains(&codes.0));
        let (stream, shapes) =
            (call.device().stream()?, (0..pools.count()).map(|at| pools.shape(at)));
        let longest = shapes.clone().map(|shape| codes.value_bytes(shape)).max().unwrap_or(0);
        let description = Arc::new(Description {
            numbering: pools.numbering(),
            pool_of: (0..pools.widths().len()).map(|space| pools.pool_of(space)).collect(),
            zeros: Buffer::zeroed(&stream, longest as usize + 16)?,
        });
        let memory = Memory::new(&stream, shapes, Served { sight: Sight::FIRST, codes })?;
        let ledger = Ledger {
            spare: vec![Vec::new(); pools.count()],
            occupied: 0,
            is_settled: true,
            slots: Buffer::uninit(&stream, SETTLED_SLOTS)?,
        };
        let first = Version::new(&stream, memory, &description, note)?;
        Ok(Self {
            current: Mutex::new(Arc::new(first)),
            ledger: Mutex::new(ledger),
            stream,
            description,
        })
    }

    /// The next update does not end while this is held.
    pub fn current(&self) -> Arc<Version<Note>> {
        lock(&self.current).clone()
    }

    /// Gives readers `next` from now on, and waits until nothing reads the old version.
    pub(super) fn replace(&self, next: Version<Note>) -> Result<()> {
        let next = Arc::new(next);
        let mut shared = std::mem::replace(&mut *lock(&self.current), next);
        let mut old = loop {
            match Arc::try_unwrap(shared) {
                Ok(old) => break old,
                Err(still_shared) => shared = still_shared,
            }
            std::thread::sleep(POLL);
        };
        old.header.wait_until_unused()?;
        old.memory.release(&self.stream)?;
        drop(old);
        self.stream.synchronize()
    }
}

impl<Note> Version<Note> {
    /// Describes `memory` to the device, and waits until that and all else on `stream` is done.
    pub(super) fn new(
        stream: &Stream,
        memory: Memory,
        description: &Arc<Description>,
        note: Note,
    ) -> Result<Self> {
        let all = Vec::from_iter(memory.pools.iter().flat_map(|pool| pool.starts()));
        let starts = Buffer::from_slice(stream, &all)?;
        let (mut rest, mut pools) =
            (starts.as_ptr(stream)?, vec![Pool::zeroed(); memory.pools.len()]);
        for (pool, segments) in pools.iter_mut().zip(&memory.pools) {
            (pool.arrays.values, rest) = (rest.cast(), rest.at(segments.starts().len()));
        }
        let pools = Buffer::from_slice(stream, &pools)?;
        let header =
            Buffer::from_slice(stream, &[Header { index: memory.index.view, ..Header::zeroed() }])?;
        stream.synchronize()?;
        let (pools, description) = ((pools.as_ptr(stream)?, pools), description.clone());
        Ok(Self { note, header, pools, _starts: starts, memory, description })
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.memory.len
    }

    pub fn index_slots(&self) -> usize {
        self.memory.index.view.len as usize
    }

    /// The rows that have memory, and its size.
    pub fn row_memory(&self) -> (usize, usize) {
        let pools = self.memory.pools.iter();
        pools.fold((0, 0), |(rows, bytes), pool| (rows + pool.capacity, bytes + pool.bytes()))
    }

    /// The table, for the kernels of `call` that take a [`Served`].
    ///
    /// # Panics
    /// Unless these are the pools that describe the rows.
    pub(super) fn read(&self, call: &Call, pools: &Pools) -> Result<TableView> {
        assert!(pools.numbering() == self.description.numbering, "the pools are another table's");
        call.stream().refuse_capture("a lookup in a serving table")?;
        let header = self.header.as_ptr(call.stream())?;
        Ok(TableView { header, pools: self.pools.0, ..pools.read(call)? })
    }
}

impl<Note> Drop for Version<Note> {
    fn drop(&mut self) {
        // The memory does not know which kernels still use it.
        if let Err(error) = self.header.wait_until_unused() {
            tracing::warn!(%error, "a table was dropped after its device failed");
        }
    }
}
