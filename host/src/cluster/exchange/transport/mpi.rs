//! Open MPI, for launching ranks and for moving host memory between them.
//!
//! MPI fixes no binary interface. This is Open MPI's from version 3 on, whose handles are pointers.

use std::ffi::{c_char, c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use warpstore_kernels::Ptr;

use super::launch::Launch;
use super::library::{Loaded, poll};
use super::{Transfer, Transport};
use crate::{Error, Result, Stream};

const NAME: &str = "MPI";
const THREAD_SERIALIZED: c_int = 2;
const MAX_ERROR_STRING: usize = 256;
/// A message's length is an `int`.
const LONGEST: usize = 1 << 30;

/// A communicator, data type, error handler or request.
type Handle = usize;
type Start =
    unsafe extern "C" fn(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;

pub struct Mpi {
    send: Start,
    receive: Start,
    test_all: unsafe extern "C" fn(c_int, *mut Handle, *mut c_int, *mut c_void) -> c_int,
    error_string: unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int,
    /// Absent if the program started MPI itself, and so ends it.
    finalize: Option<unsafe extern "C" fn() -> c_int>,
    byte: Handle,
    communicator: Handle,
    rank: c_int,
    ranks: c_int,
    timeout: Duration,
    /// The only memory that MPI is given. A transfer that has begun cannot be called off, and goes
    /// on whenever the program calls MPI or a peer copies from this process. So a failed exchange
    /// leaks this memory.
    staging: Vec<u8>,
}

impl Mpi {
    pub fn join(timeout: Duration) -> Result<Self> {
        type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        static JOINED: AtomicBool = AtomicBool::new(false);
        let launch = Launch::detect();
        launch.as_ref().map_or(Ok(()), Launch::ensure_mpi)?;
        let library = Loaded::open(NAME, "libmpi.so.40")?;
        if JOINED.swap(true, Relaxed) {
            return Err(failure("a process can join only once; clone the cluster instead"));
        }
        // SAFETY: the types are those of Open MPI's `mpi.h`, and the pointers outlive the calls.
        unsafe {
            let handle = |name| library.get::<*mut c_void>(name).map(<*mut _>::expose_provenance);
            let flag = |name| library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(name);
            let init: unsafe extern "C" fn(*mut c_void, *mut c_void, c_int, *mut c_int) -> c_int =
                library.get("MPI_Init_thread")?;
            let duplicate: unsafe extern "C" fn(Handle, *mut Handle) -> c_int =
                library.get("MPI_Comm_dup")?;
            let set_handler: unsafe extern "C" fn(Handle, Handle) -> c_int =
                library.get("MPI_Comm_set_errhandler")?;
            let mut mpi = Self {
                send: library.get("MPI_Isend")?,
                receive: library.get("MPI_Irecv")?,
                test_all: library.get("MPI_Testall")?,
                error_string: library.get("MPI_Error_string")?,
                finalize: None,
                byte: handle("ompi_mpi_byte")?,
                communicator: 0,
                rank: 0,
                ranks: 0,
                timeout,
                staging: Vec::new(),
            };
            let (mut is_running, mut level, mut own) = (0, 0, 0);
            mpi.check(flag("MPI_Initialized")?(&mut is_running))?;
            if is_running == 0 {
                mpi.finalize = Some(library.get("MPI_Finalize")?);
                mpi.check(init(null_mut(), null_mut(), THREAD_SERIALIZED, &mut level))?;
            }
            mpi.check(flag("MPI_Query_thread")?(&mut level))?;
            if level < THREAD_SERIALIZED {
                return Err(failure("it must allow MPI_THREAD_SERIALIZED"));
            }
            mpi.check(duplicate(handle("ompi_mpi_comm_world")?, &mut own))?;
            mpi.check(set_handler(own, handle("ompi_mpi_errors_return")?))?;
            let (mut rank, mut ranks) = (0, 0);
            mpi.check(library.get::<Query>("MPI_Comm_rank")?(own, &mut rank))?;
            mpi.check(library.get::<Query>("MPI_Comm_size")?(own, &mut ranks))?;
            // Under another MPI's launcher, each process would think that it is alone.
            if let Some(launch) = launch.filter(|launch| launch.ranks != ranks as usize) {
                return Err(failure(format!(
                    "{} started {} processes, but Open MPI sees {ranks}; use its own `mpirun`",
                    launch.launcher, launch.ranks
                )));
            }
            Ok(Self { communicator: own, rank, ranks, ..mpi })
        }
    }

    /// # Safety
    /// The ranges must be host memory that nothing else uses until this returns `Ok`, or ever
    /// again if it fails.
    unsafe fn transfer(&self, sends: &[Transfer], receives: &[Transfer]) -> Result<()> {
        let mut requests = Vec::new();
        for (start, transfers) in [(self.receive, receives), (self.send, sends)] {
            for transfer in transfers {
                for offset in (0..transfer.bytes).step_by(LONGEST) {
                    let (at, peer) = (transfer.start.at(offset).raw(), transfer.peer as c_int);
                    let (len, mut request) = (LONGEST.min(transfer.bytes - offset) as c_int, 0);
                    // SAFETY: the piece is within a range, which the caller keeps for the request.
                    self.check(unsafe {
                        start(at, len, self.byte, peer, 0, self.communicator, &mut request)
                    })?;
                    requests.push(request);
                }
            }
        }
        poll(self.timeout, || {
            let (len, mut is_done) = (requests.len() as c_int, 0);
            // SAFETY: the requests are live, and a null pointer ignores their statuses.
            self.check(unsafe {
                (self.test_all)(len, requests.as_mut_ptr(), &mut is_done, null_mut())
            })?;
            Ok(is_done != 0)
        })
    }

    fn check(&self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut len) = ([0_u8; MAX_ERROR_STRING + 1], 0);
        // SAFETY: the text has the room that MPI asks for.
        unsafe { (self.error_string)(code, text.as_mut_ptr().cast(), &mut len) };
        Err(failure(String::from_utf8_lossy(&text[..len as usize])))
    }
}

impl Transport for Mpi {
    fn name(&self) -> &'static str {
        NAME
    }

    fn rank(&self) -> usize {
        self.rank as usize
    }

    fn ranks(&self) -> usize {
        self.ranks as usize
    }

    unsafe fn exchange(
        &mut self,
        _: &Stream,
        sends: &[Transfer],
        receives: &[Transfer],
    ) -> Result<()> {
        let bytes = |transfers: &[Transfer]| transfers.iter().map(|it| it.bytes).sum::<usize>();
        let mut staging = ManuallyDrop::new(mem::take(&mut self.staging));
        let len = staging.len().max(bytes(sends) + bytes(receives));
        staging.resize(len, 0);
        let mut next = Ptr::from_raw(staging.as_mut_ptr());
        let mut stage = |transfer: &Transfer| {
            let start = next;
            next = start.at(transfer.bytes);
            Transfer { start, ..*transfer }
        };
        let outgoing: Vec<_> = sends.iter().map(&mut stage).collect();
        let incoming: Vec<_> = receives.iter().map(&mut stage).collect();
        // SAFETY: the caller's ranges are host memory. Each has a range of its own size in
        // `staging`, which is kept for good unless every request has ended.
        unsafe {
            copy(sends, &outgoing);
            self.transfer(&outgoing, &incoming)?;
            copy(&incoming, receives);
        }
        self.staging = ManuallyDrop::into_inner(staging);
        Ok(())
    }

    fn close(&mut self) {
        if let Some(finalize) = self.finalize.take() {
            // SAFETY: no request is open, and nothing calls MPI afterwards.
            unsafe { finalize() };
        }
    }
}

/// # Safety
/// Each pair of ranges must be host memory of one size, and not overlap.
unsafe fn copy(from: &[Transfer], to: &[Transfer]) {
    for (from, to) in from.iter().zip(to) {
        // SAFETY: both ranges have this size, and are apart.
        unsafe { to.start.raw().copy_from_nonoverlapping(from.start.raw(), to.bytes) };
    }
}

fn failure(reason: impl Into<String>) -> Error {
    Error::Transport { library: NAME, reason: reason.into() }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::Device;

    thread_local! {
        /// The address of each request that the stand-in for MPI was given.
        static STARTED: RefCell<Vec<*mut u8>> = const { RefCell::new(Vec::new()) };
    }

    extern "C" fn start(
        at: *mut u8,
        _: c_int,
        _: Handle,
        _: c_int,
        _: c_int,
        _: Handle,
        _: *mut Handle,
    ) -> c_int {
        STARTED.with_borrow_mut(|started| started.push(at));
        0
    }

    extern "C" fn never_done(_: c_int, _: *mut Handle, _: *mut c_int, _: *mut c_void) -> c_int {
        0
    }

    extern "C" fn no_text(_: c_int, _: *mut c_char, _: *mut c_int) -> c_int {
        0
    }

    #[test]
    fn transfers_that_outlive_a_timeout_leave_the_callers_memory_alone() {
        let mut mpi = Mpi {
            send: start,
            receive: start,
            test_all: never_done,
            error_string: no_text,
            finalize: None,
            byte: 0,
            communicator: 0,
            rank: 0,
            ranks: 2,
            timeout: Duration::ZERO,
            staging: Vec::new(),
        };
        let (mut sent, mut received) = ([1_u8; 64], [2_u8; 64]);
        let whole = |bytes: &mut [u8]| {
            [Transfer { peer: 1, start: Ptr::from_raw(bytes.as_mut_ptr()), bytes: bytes.len() }]
        };
        let stream = Device::cpu().stream().unwrap();
        // SAFETY: both arrays are host memory, and outlive the call.
        let result = unsafe { mpi.exchange(&stream, &whole(&mut sent), &whole(&mut received)) };
        assert!(matches!(result, Err(Error::Timeout { .. })));
        drop(mpi);
        sent.fill(0);
        // Had the staging memory been freed, this would probably take its place.
        let later = std::hint::black_box(vec![3_u8; 128]);

        let [receive, send] = STARTED.take()[..] else { panic!("expected two requests") };
        // SAFETY: the memory of a request stays valid, which is what is being tested.
        let late = unsafe {
            receive.write_bytes(9, 64);
            send.cast::<[u8; 64]>().read()
        };
        assert_eq!((late, sent, received), ([1; 64], [0; 64], [2; 64]));
        assert_eq!(later, [3; 128]);
    }
}
