//! The map without its types, on which both public maps are built.

use bytemuck::Pod;
use warpstore_kernels::Ptr;
use warpstore_kernels::first::FirstSet;
use warpstore_kernels::map::erase::{ChooseLeaders, Erase, Mark, Repair};
use warpstore_kernels::map::get::{Get, GetWords};
use warpstore_kernels::map::update::{Election, Gate, Miss, Update, Vacate, Vote, Winner};
use warpstore_kernels::map::values::{Operation, Transfer, Values};
use warpstore_kernels::map::walk::{Displacement, Export};
use warpstore_kernels::map::{Keys, Receipt, Table};

use super::storage::{Shape, Storage};
use super::{Key, Statistics};
use crate::device::{FaultLog, PinnedWords, Scratch};
use crate::error::{ensure_at_most, ensure_len};
use crate::primitives::Scanner;
use crate::{Buffer, Error, Input, MAX_BATCH, Output, Result, Stream};

/// The alignment of a value within its slot.
pub(super) const VALUE_ALIGNMENT: usize = 8;

pub(super) struct RawMap {
    pub storage: Storage,
    pub memory_limit: usize,
    /// The length, and the word of an insert's gate.
    counters: Buffer<u64>,
    /// The keys of all inserts so far. Less the surplus, this bounds the length from above.
    pub offered: u64,
    /// The latest surplus that the host has worked out, and that the device has sent.
    surplus: (u64, PinnedWords),
    faults: FaultLog,
    /// The cells of an election, and before that the groups of an insert.
    pub cells: Scratch<u32>,
    /// A word for each key of a batch, or more.
    pub words: Scratch<u64>,
    pub scanner: Scanner,
}

impl RawMap {
    pub fn new(stream: &Stream, value_bytes: usize, capacity: usize) -> Result<Self> {
        stream.refuse_capture("creating a map")?;
        let smallest = Shape::smallest(value_bytes);
        let shape =
            if capacity <= smallest.capacity() { smallest } else { smallest.roomy_for(capacity) };
        Ok(Self {
            storage: Storage::new(stream, shape)?,
            memory_limit: usize::MAX,
            counters: Buffer::zeroed(stream, 2)?,
            offered: 0,
            surplus: (0, PinnedWords::new(stream.device(), 1)?),
            faults: FaultLog::new(stream)?,
            cells: Scratch::default(),
            words: Scratch::default(),
            scanner: Scanner::default(),
        })
    }

    /// Checks a call, and runs `work` on its keys if there are any.
    pub fn with_keys<K: Key>(
        stream: &Stream,
        keys: Input<K>,
        work: impl FnOnce(Keys) -> Result<()>,
    ) -> Result<()> {
        stream.refuse_capture("an operation on a map")?;
        ensure_at_most("the number of keys", keys.len(), MAX_BATCH)?;
        if keys.is_empty() {
            return Ok(());
        }
        let staged = keys.stage(stream)?;
        work(Keys { data: staged.ptr.cast(), len: keys.len() as u32, bytes: size_of::<K>() as u32 })
    }

    pub fn read(&self, stream: &Stream) -> Result<Table> {
        Ok(Table { slots: self.storage.read(stream)?, len: self.counters.read(stream)? })
    }

    pub fn write(&mut self, stream: &Stream) -> Result<Table> {
        Ok(Table { slots: self.storage.write(stream)?, len: self.counters.write(stream)? })
    }

    /// Copies `width` elements for each key: its value or, given a pool, the row that it numbers.
    ///
    /// # Safety
    /// Without a pool, a value is `width` elements. A pool must cover every row number in the map
    /// and have been obtained on `stream`.
    pub unsafe fn get<K: Key, T: Pod>(
        &self,
        stream: &Stream,
        keys: Input<K>,
        (pool, width): (Ptr<T>, usize),
        values: Output<T>,
        found: Output<u8>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("map_get", keys = keys.len()).entered();
        ensure_len("the output", values.len(), keys.len().saturating_mul(width))?;
        ensure_len("the found flags", found.len(), keys.len())?;
        Self::with_keys(stream, keys, |keys| {
            let table = self.read(stream)?;
            let (staged, flags) = (values.stage_keeping(stream)?, found.stage(stream)?);
            let (pool, values, found) = (pool.cast::<u8>(), staged.ptr.cast::<u8>(), flags.ptr);
            let source = if pool.is_null() { VALUE_ALIGNMENT } else { pool.address() };
            let transfer = Transfer::copy(width * size_of::<T>(), source | values.address());
            let threads = keys.len as usize;
            // SAFETY: the caller's contract, and the outputs' lengths were checked.
            unsafe {
                if pool.is_null() && transfer.bytes == 8 && transfer.operation == Operation::Copy8 {
                    stream
                        .launch(GetWords { table, keys, values: values.cast(), found }, threads)?;
                } else {
                    stream.launch(Get { table, keys, pool, values, transfer, found }, threads)?;
                }
            }
            if staged.finish(stream)? | flags.finish(stream)? { self.check(stream) } else { Ok(()) }
        })
    }

    /// Picks one position of each distinct key, if the gate is open.
    ///
    /// # Safety
    /// The keys and the gate must have been obtained on `stream`.
    pub unsafe fn elect(
        &mut self,
        stream: &Stream,
        keys: Keys,
        winner: Winner,
        gate: Gate,
    ) -> Result<Election> {
        let len = election_cells(keys);
        let set = FirstSet { cells: self.cells.get(stream, len as usize)?, len };
        let election = Election { keys, set, gate, winner };
        // SAFETY: the caller's contract; the set has more cells than there are keys.
        unsafe {
            stream.launch(Vacate(election), election.set.len as usize)?;
            stream.launch(Vote(election), keys.len as usize)?;
        }
        Ok(election)
    }

    /// Delivers the values of an election's winners to their entries, or to rows of `pool`.
    ///
    /// # Safety
    /// The contract of [`Update`] must hold, with pointers that were obtained on `stream`.
    pub unsafe fn update(
        &mut self,
        stream: &Stream,
        election: Election,
        values: Values,
        pool: Ptr<u8>,
        miss: Miss,
    ) -> Result<()> {
        let (table, faults, receipt) =
            (self.write(stream)?, self.faults.sink(stream)?, self.receipt());
        let kernel = Update { table, election, pool, values, faults, receipt, miss };
        // SAFETY: the caller's contract.
        unsafe { stream.launch(kernel, election.keys.len as usize) }
    }

    pub fn erase<K: Key>(&mut self, stream: &Stream, keys: Input<K>) -> Result<()> {
        let _span = tracing::debug_span!("map_erase", keys = keys.len()).entered();
        Self::with_keys(stream, keys, |keys| {
            let (table, threads) = (self.write(stream)?, keys.len as usize);
            let holes = self.words.get(stream, threads)?;
            let erase = Erase { table, keys, holes, receipt: self.receipt() };
            // SAFETY: there is a hole for each key, and the launches come in their order.
            unsafe {
                stream.launch(Mark(erase), threads)?;
                stream.launch(ChooseLeaders(erase), threads)?;
                stream.launch(Repair(erase), threads)
            }
        })
    }

    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        let _span = tracing::debug_span!("map_clear").entered();
        stream.refuse_capture("clearing a map")?;
        self.storage.clear(stream)?;
        // SAFETY: the length is the first of the counters.
        unsafe { stream.fill(self.counters.write(stream)?, 1, 0)? };
        self.note_len(0);
        Ok(())
    }

    pub fn reserve(&mut self, stream: &Stream, capacity: usize) -> Result<()> {
        stream.refuse_capture("growing a map")?;
        let (shape, limit) = (self.storage.shape, self.memory_limit);
        if capacity <= shape.capacity() {
            return Ok(());
        }
        let grown = shape.roomy_for(capacity).within(limit);
        if grown.capacity() < capacity && limit < usize::MAX {
            return Err(Error::MemoryLimit { needed: shape.tight_for(capacity).bytes(), limit });
        }
        self.storage.grow(stream, grown)
    }

    pub fn set_memory_limit(&mut self, limit: usize) -> Result<()> {
        let needed = self.storage.shape.bytes();
        if needed > limit {
            return Err(Error::MemoryLimit { needed, limit });
        }
        self.memory_limit = limit;
        Ok(())
    }

    /// Waits for the length, and reports no fault.
    pub fn fetch_len(&self, stream: &Stream) -> Result<usize> {
        Ok(self.counters.to_vec(stream)?[0] as usize)
    }

    /// No less than the length, known without waiting.
    pub fn len_bound(&self) -> usize {
        (self.offered - self.surplus.0.max(self.surplus.1.get(0))) as usize
    }

    /// Notes that the length is `len` once the queued work is done.
    pub fn note_len(&mut self, len: usize) {
        self.surplus.0 = self.offered - len as u64;
    }

    pub fn len(&self, stream: &Stream) -> Result<usize> {
        let len = self.fetch_len(stream)?;
        self.check(stream).map(|()| len)
    }

    pub fn check(&self, stream: &Stream) -> Result<()> {
        stream.refuse_capture("waiting for a map")?;
        self.faults.check(stream)
    }

    /// # Safety
    /// `V` must be the type of the values.
    pub unsafe fn export<K: Key, V: Pod>(&self, stream: &Stream) -> Result<(Buffer<K>, Buffer<V>)> {
        let _span = tracing::debug_span!("map_export").entered();
        let len = self.len(stream)?;
        let (mut keys, mut values) = (Buffer::uninit(stream, len)?, Buffer::uninit(stream, len)?);
        let mut cursor = Buffer::zeroed(stream, 1)?;
        let kernel = Export {
            slots: self.storage.read(stream)?,
            cursor: cursor.write(stream)?,
            keys: keys.write(stream)?.cast(),
            values: values.write(stream)?.cast(),
            transfer: Transfer::copy(size_of::<V>(), VALUE_ALIGNMENT),
            key_bytes: size_of::<K>() as u32,
        };
        // SAFETY: the buffers hold `len` entries, and `&self` keeps that length.
        unsafe { stream.launch(kernel, self.storage.shape.slots)? };
        Ok((keys, values))
    }

    pub fn statistics(&self, stream: &Stream) -> Result<Statistics> {
        let (len, shape) = (self.len(stream)?, self.storage.shape);
        let mut result = Buffer::zeroed(stream, 2)?;
        let kernel =
            Displacement { slots: self.storage.read(stream)?, result: result.write(stream)? };
        // SAFETY: the result is two words of zero.
        unsafe { stream.launch(kernel, shape.slots)? };
        let result = result.to_vec(stream)?;
        Ok(Statistics {
            len,
            capacity: shape.capacity(),
            load: len as f64 / shape.slots as f64,
            bytes: shape.bytes(),
            scratch_bytes: self.cells.bytes() + self.words.bytes(),
            mean_displacement: result[0] as f64 / len.max(1) as f64,
            longest_displacement: result[1] as usize,
        })
    }

    fn receipt(&self) -> Receipt {
        Receipt { surplus: self.surplus.1.ptr(), offered: self.offered }
    }
}

/// The cells of an election among these keys.
pub(super) fn election_cells(keys: Keys) -> u32 {
    2 * keys.len
}

impl Drop for RawMap {
    fn drop(&mut self) {
        // Queued kernels may still write to the mailbox.
        if let Err(error) = self.counters.wait_until_unused() {
            tracing::warn!(%error, "a map's last work failed");
        }
    }
}
