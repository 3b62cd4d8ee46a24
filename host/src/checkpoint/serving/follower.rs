//! A serving table with a thread that keeps it up to date.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::checkpoint::manifest::Manifest;
use crate::checkpoint::{Checkpoint, Problem};
use crate::device::lock;
use crate::embedding::{Encoding, ServingTable};
use crate::{Error, Result, Stream};

/// How often [`ServingTable::follow`] looks at the folder.
const PERIOD: Duration = Duration::from_millis(250);
/// The longest wait before a checkpoint that has failed is tried again.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// A [`ServingTable`], to which it dereferences, that takes up every save to a folder by itself.
///
/// Dropping it waits for an update that has begun.
pub struct Follower {
    shared: Arc<Shared>,
    /// The thread ends once the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    table: ServingTable,
    folder: PathBuf,
    error: Mutex<Option<Arc<Error>>>,
}

/// # Following a folder
impl ServingTable {
    /// Loads a folder's checkpoint, and from then on [updates](ServingTable::update) the table in the
    /// background. It looks for a new save four times a second.
    ///
    /// ```
    /// use warpstore::Device;
    /// use warpstore::checkpoint::Writer;
    /// use warpstore::embedding::{Encoding, Keys, Optimizer, ServingTable, Table, TableConfig};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// let stream = Device::auto()?.stream()?;
    /// let mut trainer = Table::new(&stream, TableConfig::plain([2], Optimizer::adam(), 0.1))?;
    /// trainer.assign(&stream, Keys::even(&[7]), &[0.5, 0.5])?;
    /// Writer::open(&folder)?.save(&stream, &trainer)?;
    ///
    /// let server = ServingTable::follow(&stream, &folder, Encoding::Int8)?;
    /// let mut row = [0.0_f32; 2];
    /// server.lookup(&stream, Keys::even(&[7]), &mut row)?;
    /// assert_eq!(row, [0.5, 0.5]);
    /// # Ok::<(), warpstore::Error>(())
    /// ```
    pub fn follow(
        stream: &Stream,
        folder: impl AsRef<Path>,
        encoding: Encoding,
    ) -> Result<Follower> {
        let table = Checkpoint::open(&folder)?.load_serving(stream, encoding)?;
        Follower::new(table, folder, PERIOD)
    }
}

impl Follower {
    /// Has a table follow a folder, at which it looks again after each `period`.
    pub fn new(table: ServingTable, folder: impl AsRef<Path>, period: Duration) -> Result<Self> {
        let failed = |error| Problem::from(error).at(folder.as_ref());
        // The program may change its working directory, and a link its target.
        let folder = std::path::absolute(&folder).map_err(failed)?;
        let shared = Arc::new(Shared { table, folder, error: Mutex::default() });
        let ((stop, stopped), own) = (mpsc::channel(), shared.clone());
        let builder = thread::Builder::new().name("warpstore-follower".into());
        let thread = builder.spawn(move || own.follow(period, &stopped)).map_err(failed)?;
        Ok(Self { shared, thread: Some((stop, thread)) })
    }

    /// Why the table is behind the folder, if the latest attempt to update it failed. That is also
    /// logged through `tracing`.
    ///
    /// The table serves its old version meanwhile. A new save is tried at once, and the same one
    /// again after waits that grow to a minute.
    pub fn error(&self) -> Option<Arc<Error>> {
        if self.thread.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            return Some(Arc::new(Error::invalid("follower", "its thread has panicked")));
        }
        lock(&self.shared.error).clone()
    }
}

impl Shared {
    fn follow(&self, period: Duration, stopped: &Receiver<()>) {
        // The manifest that was tried last and, if that failed, when to try it again.
        let (mut tried, mut retry, mut wait) = (None, Some(Instant::now()), Duration::ZERO);
        while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            let text = Manifest::read_text(&self.folder).ok();
            if text != tried {
                (tried, wait) = (text, Duration::ZERO);
            } else if retry.is_none_or(|at| Instant::now() < at) {
                continue;
            }
            let error = self.table.update(&self.folder).err();
            if let Some(error) = &error {
                tracing::warn!(%error, "the table keeps its old version");
            }
            wait = (2 * wait).max(period).min(LONGEST_RETRY);
            retry = error.is_some().then(|| Instant::now() + wait);
            *lock(&self.error) = error.map(Arc::new);
        }
    }
}

impl Deref for Follower {
    type Target = ServingTable;

    fn deref(&self) -> &ServingTable {
        &self.shared.table
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { table, folder, .. } = &*self.shared;
        f.debug_struct("Follower").field("folder", folder).field("table", table).finish()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            // A panic there has been reported already.
            _ = thread.join();
        }
    }
}
