//! The batches of a table: those that await their push, and the memory of those that are done.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use crate::device::lock;
use crate::ops::rows::{Batch, Intent, SlotMode, SlotPlan, Stamp, Widths};
use crate::{Error, Result};

/// A batch whose rows have been found. Its push consumes it.
///
/// Any number may be live, and the table may grow or erase keys meanwhile. Dropping one without a
/// push is fine.
#[must_use = "a pull is followed by its push; `lookup` only reads"]
pub struct Pulled {
    home: Arc<BatchPool>,
    ticket: Stamp,
    keys: usize,
    elements: usize,
}

/// The batches that one device has for one table.
pub struct BatchPool {
    widths: Widths,
    batches: Mutex<Batches>,
}

#[derive(Default)]
struct Batches {
    #[expect(clippy::vec_box, reason = "a batch is large, and moves in and out with every call")]
    spare: Vec<Box<Batch>>,
    /// Those of live handles, oldest first.
    pending: BTreeMap<Stamp, Box<Batch>>,
}

/// A batch that a call is using. Its memory goes back to its pool afterwards.
pub struct Lease {
    batch: Option<Box<Batch>>,
    home: Arc<BatchPool>,
}

/// Names the batch of a handle, which may be gone by the time it is used.
pub struct PendingBatch {
    home: Arc<BatchPool>,
    ticket: Stamp,
}

impl BatchPool {
    pub fn new(widths: &Widths) -> Arc<Self> {
        Arc::new(Self { widths: widths.clone(), batches: Mutex::default() })
    }

    /// A batch with slots given as (key space, length), which has not been sent yet.
    pub fn lease(
        self: &Arc<Self>,
        slots: impl Iterator<Item = impl Into<SlotPlan>>,
        mode: SlotMode,
        intent: Intent,
    ) -> Result<Lease> {
        let batch = Some(lock(&self.batches).spare.pop().unwrap_or_default());
        let mut lease = Lease { batch, home: self.clone() };
        lease.lay_out(&self.widths, slots, mode, intent).map(|()| lease)
    }

    /// The batch of a handle, for its push.
    pub fn redeem(self: &Arc<Self>, pulled: Pulled) -> Result<Lease> {
        let PendingBatch { home, ticket } = self.find(&pulled)?;
        let batch = lock(&self.batches).pending.remove(&ticket);
        Ok(Lease { batch, home })
    }

    /// The batch of a handle, which stays the handle's.
    pub fn find(self: &Arc<Self>, pulled: &Pulled) -> Result<PendingBatch> {
        if !Arc::ptr_eq(self, &pulled.home) {
            let reason = "it belongs to another table, lies across the edge of a capture, or is \
                          from before a change of settings or a pass before an erase";
            return Err(Error::invalid("pull", reason));
        }
        Ok(PendingBatch { home: self.clone(), ticket: pulled.ticket })
    }

    /// Lends out the batches of all live handles.
    pub fn with_pending<R>(&self, work: impl FnOnce(Vec<&mut Batch>) -> R) -> R {
        work(lock(&self.batches).pending.values_mut().map(|batch| &mut **batch).collect())
    }

    /// The device memory of the batches that are done.
    pub fn spare_bytes(&self) -> usize {
        lock(&self.batches).spare.iter().map(|batch| batch.bytes()).sum()
    }
}

impl PendingBatch {
    /// Lends out the batch.
    pub fn with<R>(&self, work: impl FnOnce(&mut Batch) -> Result<R>) -> Result<R> {
        match lock(&self.home.batches).pending.get_mut(&self.ticket) {
            Some(batch) => work(batch),
            None => Err(Error::invalid("pull", "it has been pushed or dropped")),
        }
    }
}

impl Lease {
    /// Keeps the batch for its push.
    pub fn into_handle(mut self) -> Pulled {
        let (keys, elements, ticket) =
            (self.layout().len(), self.layout().elements(), Stamp::default());
        lock(&self.home.batches).pending.extend(self.batch.take().map(|batch| (ticket, batch)));
        Pulled { home: self.home.clone(), ticket, keys, elements }
    }
}

impl Deref for Lease {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        self.batch.as_ref().expect("a lease has its batch until it ends")
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Batch {
        self.batch.as_mut().expect("a lease has its batch until it ends")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.home.batches).spare.extend(self.batch.take());
    }
}

impl Pulled {
    /// The number of elements in the pull's output, and so in its gradient.
    pub fn gradient_len(&self) -> usize {
        self.elements
    }
}

impl fmt::Debug for Pulled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pulled({} keys)", self.keys)
    }
}

impl Drop for Pulled {
    fn drop(&mut self) {
        let Batches { spare, pending } = &mut *lock(&self.home.batches);
        spare.extend(pending.remove(&self.ticket));
    }
}
