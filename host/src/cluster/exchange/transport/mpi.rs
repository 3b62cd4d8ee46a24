//! Open MPI, for launching ranks and for moving host memory between them.
//!
//! MPI fixes no binary interface. This is Open MPI's from version 3 on, whose handles are pointers.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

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
}

impl Mpi {
    pub fn join(timeout: Duration) -> Result<Self> {
        type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        static JOINED: AtomicBool = AtomicBool::new(false);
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
            if super::Launch::detect().is_some_and(|launch| launch.ranks != ranks as usize) {
                return Err(failure("the launcher is not the `mpirun` of this Open MPI"));
            }
            Ok(Self { communicator: own, rank, ranks, ..mpi })
        }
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
        let mut requests = Vec::new();
        for (start, transfers) in [(self.receive, receives), (self.send, sends)] {
            for transfer in transfers {
                for offset in (0..transfer.bytes).step_by(LONGEST) {
                    let (at, peer) = (transfer.start.at(offset).raw(), transfer.peer as c_int);
                    let (len, mut request) = (LONGEST.min(transfer.bytes - offset) as c_int, 0);
                    // SAFETY: the caller's ranges are host memory. They outlive the requests, or
                    // else MPI is never called again, and it moves data only during a call.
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

    fn close(&mut self) {
        if let Some(finalize) = self.finalize.take() {
            // SAFETY: no request is open, and nothing calls MPI afterwards.
            unsafe { finalize() };
        }
    }
}

fn failure(reason: impl Into<String>) -> Error {
    Error::Transport { library: NAME, reason: reason.into() }
}
