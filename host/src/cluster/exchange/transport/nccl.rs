//! NCCL, for moving device memory between ranks.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::time::Duration;

use super::library::{Loaded, poll, within};
use super::{Transfer, Transport};
use crate::{Buffer, Device, Error, Result, Stream};

const NAME: &str = "NCCL";
const UINT8: c_int = 1;
const IN_PROGRESS: c_int = 7;
/// How long a communicator may take to end before it is left behind.
const GRACE: Duration = Duration::from_secs(5);

/// What ranks need to find each other without MPI. One process makes it and stays alive, and its
/// bytes go to the others by any means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct NcclId(pub [u8; 128]);

impl NcclId {
    /// A new id, for one cluster.
    pub fn new() -> Result<Self> {
        let (api, mut id) = (Api::load()?, Self([0; 128]));
        // SAFETY: the pointer outlives the call.
        api.check(unsafe { (api.unique_id)(&mut id) }).map(|()| id)
    }
}

/// A communicator.
type Handle = usize;
type Move = unsafe extern "C" fn(*mut u8, usize, c_int, c_int, Handle, *mut c_void) -> c_int;
type End = unsafe extern "C" fn(Handle) -> c_int;

#[derive(Clone, Copy)]
struct Api {
    unique_id: unsafe extern "C" fn(*mut NcclId) -> c_int,
    init: unsafe extern "C" fn(*mut Handle, c_int, NcclId, c_int) -> c_int,
    group_start: unsafe extern "C" fn() -> c_int,
    group_end: unsafe extern "C" fn() -> c_int,
    send: Move,
    receive: Move,
    late_error: unsafe extern "C" fn(Handle, *mut c_int) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    destroy: End,
    abort: End,
}

impl Api {
    fn load() -> Result<Self> {
        let library = Loaded::open(NAME, "libnccl.so.2")?;
        // SAFETY: the types are those of `nccl.h`.
        unsafe {
            Ok(Self {
                unique_id: library.get("ncclGetUniqueId")?,
                init: library.get("ncclCommInitRank")?,
                group_start: library.get("ncclGroupStart")?,
                group_end: library.get("ncclGroupEnd")?,
                send: library.get("ncclSend")?,
                receive: library.get("ncclRecv")?,
                late_error: library.get("ncclCommGetAsyncError")?,
                error_string: library.get("ncclGetErrorString")?,
                destroy: library.get("ncclCommDestroy")?,
                abort: library.get("ncclCommAbort")?,
            })
        }
    }

    /// Waits until NCCL has finished the last call on `communicator`, and then until `is_idle`.
    ///
    /// With `NCCL_COMM_BLOCKING=0`, calls return while NCCL is still connecting or queueing its
    /// kernels. Until it has done so, an idle stream proves nothing.
    ///
    /// # Safety
    /// The communicator must not have been destroyed or aborted.
    unsafe fn wait(
        &self,
        communicator: Handle,
        timeout: Duration,
        mut is_idle: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        poll(timeout, || {
            let mut state = 0;
            // SAFETY: the communicator is live, and the pointer outlives the call.
            self.check(unsafe { (self.late_error)(communicator, &mut state) })?;
            self.check(state)?;
            Ok(state != IN_PROGRESS && is_idle()?)
        })
    }

    /// Fails if a call was refused. One that was accepted may still be [in progress](Self::wait).
    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 || code == IN_PROGRESS {
            return Ok(());
        }
        // SAFETY: NCCL returns a static string for any code.
        let reason = unsafe { CStr::from_ptr((self.error_string)(code)) }.to_string_lossy().into();
        Err(Error::Transport { library: NAME, reason })
    }
}

pub struct Nccl {
    api: Api,
    /// Zero once it has ended.
    communicator: Handle,
    rank: usize,
    ranks: usize,
    timeout: Duration,
}

impl Nccl {
    /// Fails if the library is missing.
    #[cfg(feature = "mpi")]
    pub fn load() -> Result<()> {
        Api::load().map(drop)
    }

    pub fn join(
        device: &Device,
        &id: &NcclId,
        (rank, ranks): (usize, usize),
        timeout: Duration,
    ) -> Result<Self> {
        if rank >= ranks {
            return Err(Error::invalid("rank", format!("{rank} is not among {ranks}")));
        }
        if !device.is_cuda() {
            return Err(Error::invalid("device", "NCCL needs a GPU; CPU ranks use MPI"));
        }
        let (api, stream) = (Api::load()?, device.stream()?);
        // Joining blocks the host until the others answer, and so does the first transfer between
        // two ranks. Later ones only queue work.
        within(timeout, move || {
            let mut words = Buffer::<u8>::zeroed(&stream, 32 * ranks)?;
            let (start, mut communicator) = (words.as_mut_ptr(&stream)?, 0);
            let others = |start| {
                let mut parts = Transfer::parts(start, &vec![16; ranks]);
                parts.remove(rank);
                parts
            };
            // SAFETY: the pointer outlives the call, and every rank sends each other one 16 bytes.
            unsafe {
                let mut init = || (api.init)(&mut communicator, ranks as c_int, id, rank as c_int);
                stream.device().with_context(|| api.check(init()))?;
                let mut nccl = Self { api, communicator, rank, ranks, timeout };
                api.wait(communicator, timeout, || Ok(true))?;
                nccl.exchange(&stream, &others(start), &others(start.at(16 * ranks)))?;
                Ok(nccl)
            }
        })
    }

    /// # Safety
    /// As for [`Transport::exchange`].
    unsafe fn run(&self, stream: &Stream, sends: &[Transfer], receives: &[Transfer]) -> Result<()> {
        let (api, raw) = (&self.api, stream.as_raw().expect("an NCCL rank is on a GPU"));
        let moves = sends.iter().map(|part| (api.send, part));
        let mut moves = moves.chain(receives.iter().map(|part| (api.receive, part)));
        // SAFETY: the communicator is live. The caller has obtained the ranges on `stream` and
        // matched them with the peers', and they outlive the transfers, which this waits for.
        unsafe {
            api.check((api.group_start)())?;
            let queued = moves.try_for_each(|(call, &Transfer { peer, start, bytes })| {
                api.check(call(start.raw(), bytes, UINT8, peer as c_int, self.communicator, raw))
            });
            queued.and(api.check((api.group_end)()))?;
            api.wait(self.communicator, self.timeout, || stream.is_idle())
        }
    }

    fn end(&mut self, how: End) {
        let (api, communicator) = (self.api, std::mem::take(&mut self.communicator));
        // SAFETY: the communicator is live, and is not used again.
        let end = move || api.check(unsafe { how(communicator) });
        if communicator != 0
            && let Err(error) = within(GRACE, end)
        {
            tracing::warn!(%error, "an NCCL communicator could not be released");
        }
    }
}

impl Transport for Nccl {
    fn name(&self) -> &'static str {
        NAME
    }

    fn rank(&self) -> usize {
        self.rank
    }

    fn ranks(&self) -> usize {
        self.ranks
    }

    unsafe fn exchange(
        &mut self,
        stream: &Stream,
        sends: &[Transfer],
        receives: &[Transfer],
    ) -> Result<()> {
        if sends.is_empty() && receives.is_empty() {
            return Ok(());
        }
        // SAFETY: `run` asks of the ranges what this function does. If it fails, aborting stops the
        // kernels that wait for a lost rank, so nothing touches the ranges afterwards.
        stream
            .device()
            .with_context(|| unsafe { self.run(stream, sends, receives) })
            .inspect_err(|_| self.end(self.api.abort))
    }

    fn close(&mut self) {
        self.end(self.api.destroy);
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        self.end(self.api.abort);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    thread_local! {
        /// The states that the stand-in for NCCL has yet to report, last first.
        static STATES: RefCell<Vec<c_int>> = const { RefCell::new(Vec::new()) };
    }

    unsafe extern "C" fn next_state(_: Handle, state: *mut c_int) -> c_int {
        // SAFETY: `wait` passes a pointer to its own variable.
        unsafe { *state = STATES.with_borrow_mut(Vec::pop).unwrap_or(IN_PROGRESS) };
        0
    }

    extern "C" fn error_string(_: c_int) -> *const c_char {
        c"a peer has gone".as_ptr()
    }

    macro_rules! unused {
        ($($argument:ty),*) => {{
            extern "C" fn call($(_: $argument),*) -> c_int {
                unreachable!("waiting makes no such call")
            }
            call
        }};
    }

    /// Waits on an idle stream while NCCL reports `states`, and after them that it is in progress.
    fn wait(states: &[c_int], timeout: Duration) -> Result<()> {
        let api = Api {
            unique_id: unused!(*mut NcclId),
            init: unused!(*mut Handle, c_int, NcclId, c_int),
            group_start: unused!(),
            group_end: unused!(),
            send: unused!(*mut u8, usize, c_int, c_int, Handle, *mut c_void),
            receive: unused!(*mut u8, usize, c_int, c_int, Handle, *mut c_void),
            late_error: next_state,
            error_string,
            destroy: unused!(Handle),
            abort: unused!(Handle),
        };
        STATES.set(states.iter().rev().copied().collect());
        // SAFETY: the stand-in does not look at the communicator.
        unsafe { api.wait(1, timeout, || Ok(true)) }
    }

    #[test]
    fn a_call_in_progress_is_not_done() {
        wait(&[IN_PROGRESS, IN_PROGRESS, 0], Duration::MAX).unwrap();
        assert!(STATES.with_borrow(Vec::is_empty));
        let failed = wait(&[IN_PROGRESS, 6], Duration::MAX).unwrap_err();
        assert_eq!(failed.to_string(), "NCCL failed: a peer has gone");
        assert!(matches!(wait(&[], Duration::ZERO), Err(Error::Timeout { .. })));
    }
}
