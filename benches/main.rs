//! `warpstore [--bench] [FILTER]` runs the benchmarks whose names match the regular expression.
//!
//! With `--bench`, which `cargo bench` passes, it measures them and writes `bench.json`. Without,
//! it runs and checks each once, which suits a profiler.

use anyhow::{Result, bail};
use warpstore::Device;
use warpstore_benches::SUBJECTS;
use warpstore_benches::harness::{Mode, Suite};

fn main() -> Result<()> {
    let (mut mode, mut filters) = (Mode::Once, Vec::new());
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--bench" => mode = Mode::Measure,
            flag if flag.starts_with('-') => bail!("unknown flag {flag}; use [--bench] [FILTER]"),
            _ => filters.push(argument),
        }
    }
    let mut suite = Suite::new(Device::auto()?.stream()?, mode, &filters.join("|"))?;
    for &(name, subject) in SUBJECTS {
        suite.run(name, subject);
    }
    suite.finish()
}
