//! The same step in PyTorch, run by `pytorch_step.py`.

use std::io::ErrorKind;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::harness::{Row, Suite};

/// Embedded, so that the benchmarks run away from the source tree.
const SCRIPT: &str = include_str!("../pytorch_step.py");
/// The script's exit status when it lacks PyTorch or a GPU.
const SKIPPED: i32 = 77;

pub fn run(suite: &mut Suite) -> Result<()> {
    let name = |dim: &str| format!("pytorch/step/{dim}");
    let dims: Vec<_> =
        ["16", "64", "128"].into_iter().filter(|dim| suite.wants(&name(dim))).collect();
    let on_gpu = suite.on_gpu();
    let mut skip = |reason: &str| {
        dims.iter().for_each(|dim| suite.skip(&name(dim), reason));
        Ok(())
    };
    if dims.is_empty() || !on_gpu {
        return skip("needs a GPU");
    }
    let output = match Command::new("python3").args(["-c", SCRIPT]).args(&dims).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return skip("there is no python3"),
        output => output.context("starting python3")?,
    };
    let complaint = String::from_utf8_lossy(&output.stderr);
    if output.status.code() == Some(SKIPPED) {
        return skip(complaint.lines().last().unwrap_or_default());
    }
    ensure!(output.status.success(), "pytorch_step.py failed: {complaint}");
    for line in String::from_utf8(output.stdout)?.lines() {
        let (dim, time) =
            line.split_once(' ').with_context(|| format!("unexpected line `{line}`"))?;
        suite.record(Row::new(name(dim)), time.parse()?);
    }
    Ok(())
}
