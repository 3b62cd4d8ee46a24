//! Seeded mutations of valid files. Each must be read or refused, without a panic and without a
//! large allocation. `WARPSTORE_FUZZ_CASES` sets the number for each reader.

mod checkpoints;
mod logs;
mod mutate;
mod readers;

use std::alloc::{GlobalAlloc, Layout, System};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use warpstore::data::DataError;

use crate::files::Scratch;
use crate::support::Rng;

/// No input here has more than a few hundred kilobytes.
const LARGEST_ALLOCATION: usize = 64 << 20;
const IS_ALONE: &str = "WARPSTORE_FUZZ_ALONE";

/// Runs `case`, which says whether its input was accepted, with one seed after another.
///
/// Other tests allocate gigabytes, so the test with this `name` runs again in its own process.
fn fuzz(name: &str, mut case: impl FnMut(&mut Rng) -> bool) {
    if std::env::var_os(IS_ALONE).is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command.args(["--exact", name]).env(IS_ALONE, "1").output().unwrap();
        let report =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        return assert!(report.contains("ok. 1 passed"), "{}\n{report}", output.status);
    }
    let cases = std::env::var("WARPSTORE_FUZZ_CASES").map_or(1500, |cases| cases.parse().unwrap());
    let mut accepted = 0;
    for seed in 0..cases {
        let result = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::new(seed))));
        accepted += u64::from(result.unwrap_or_else(|_| panic!("case {seed} panicked")));
        assert_eq!(TOO_LARGE.load(Relaxed), 0, "case {seed} asked for this many bytes");
    }
    let is_mixed = (cases / 50..cases - cases / 50).contains(&accepted);
    assert!(is_mixed, "{accepted} of {cases} were accepted, so the mutations test little");
}

/// Feeds `read` the files that `damaged` makes. A refusal must name the file.
fn fuzz_files(
    name: &str,
    damaged: impl Fn(&mut Rng) -> Vec<u8>,
    read: impl Fn(&Path, &mut Rng) -> Result<(), DataError>,
) {
    let scratch = Scratch::new();
    fuzz(&format!("fuzz::{name}"), |rng| {
        let path = scratch.write("input", damaged(rng));
        let result = read(&path, rng);
        result.inspect_err(|error| assert_eq!(error.file.as_ref(), Some(&path), "{error}")).is_ok()
    });
}

/// The latest request for more than [`LARGEST_ALLOCATION`].
static TOO_LARGE: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static WATCHED: Watched = Watched;

struct Watched;

fn note(bytes: usize) {
    if bytes > LARGEST_ALLOCATION {
        TOO_LARGE.store(bytes, Relaxed);
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout.size());
        // SAFETY: the caller's contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        note(bytes);
        // SAFETY: the caller's contract.
        unsafe { System.realloc(block, layout, bytes) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(block, layout) }
    }
}
