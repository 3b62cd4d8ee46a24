//! `warpstore [--bench] [--no-fbgemm] [FILTER]` runs the benchmarks whose names match the regular expression.
//!
//! With `--bench`, which `cargo bench` passes, it measures them and writes `bench.json`. Without,
//! it runs and checks each once, which suits a profiler.
//!
//! Where `python3` can import `fbgemm_gpu`, FBGEMM then runs the training rows that were measured,
//! unless `--no-fbgemm` is given.

use anyhow::{Result, bail};
use warpstore::Device;
use warpstore_benches::harness::{Mode, Suite};
use warpstore_benches::{SUBJECTS, fbgemm};

fn main() -> Result<()> {
    let (mut mode, mut runs_fbgemm, mut filters) = (Mode::Once, true, Vec::new());
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--bench" => mode = Mode::Measure,
            "--no-fbgemm" => runs_fbgemm = false,
            flag if flag.starts_with('-') => {
                bail!("unknown flag {flag}; use [--bench] [--no-fbgemm] [FILTER]")
            }
            _ => filters.push(argument),
        }
    }
    let mut suite = Suite::new(Device::auto()?.stream()?, mode, &filters.join("|"))?;
    for &(name, subject) in SUBJECTS {
        suite.run(name, subject);
    }
    if runs_fbgemm {
        // Our own times survive if the run is stopped.
        suite.save()?;
        suite.run("fbgemm", fbgemm::run);
    }
    suite.finish()
}
