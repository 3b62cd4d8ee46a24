//! The same steps in FBGEMM, run by `fbgemm_step.py`.

use std::io::{BufRead, BufReader, ErrorKind, Read, Seek};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use regex::Regex;

use crate::harness::{FbgemmRow, Suite};

/// Embedded, so that the benchmarks run away from the source tree.
const SCRIPT: &str = include_str!("../fbgemm_step.py");
/// The rows that the script has too.
const ROWS: &str =
    "^(one-hot/|multi-hot(-(uniform|f16|mean|weighted|adam))?/|ragged|step(-half)?/|wide-step/)";
/// The script's exit status when it lacks FBGEMM or a GPU.
const SKIPPED: i32 = 77;
/// Each takes seconds to start, so a script that always fails does not get one for every row.
const PROCESSES: usize = 4;

/// How a run of the script ended.
enum End {
    Finished,
    Skipped(String),
    Failed(String),
}

/// Runs FBGEMM on each of those rows that has been timed.
pub fn run(suite: &mut Suite) -> Result<()> {
    let known = Regex::new(ROWS)?;
    let mut rows =
        Vec::from_iter(suite.timed().filter(|row| known.is_match(row)).map(String::from));
    // This wait gives the memory of our tables back to the driver.
    suite.stream().synchronize()?;
    // A fault on the GPU ends the script, so the rows after it get another process.
    for _ in 0..PROCESSES {
        if rows.is_empty() {
            break;
        }
        let end = if suite.on_gpu() {
            script(suite, &mut rows)?
        } else {
            End::Skipped("needs a GPU".into())
        };
        match end {
            End::Skipped(reason) => rows.drain(..).for_each(|row| suite.skip_fbgemm(&row, &reason)),
            _ if rows.is_empty() => {}
            End::Finished => {
                rows.drain(..).for_each(|row| fail(suite, &row, "the script lacks it"))
            }
            End::Failed(complaint) => fail(suite, &rows.remove(0), &complaint),
        }
    }
    rows.iter().for_each(|row| fail(suite, row, "the script failed too often"));
    Ok(())
}

fn fail(suite: &mut Suite, row: &str, reason: &str) {
    suite.fail(&format!("fbgemm/{row}"), reason);
}

/// Runs the script on the rows in order, and removes those that it reports.
fn script(suite: &mut Suite, rows: &mut Vec<String>) -> Result<End> {
    let mut log = tempfile::tempfile()?;
    let mut python = Command::new("python3");
    python.args(["-c", SCRIPT]).args(rows.iter().map(|row| format!("^{row}$")));
    let mut child = match python.stdout(Stdio::piped()).stderr(log.try_clone()?).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(End::Skipped("there is no python3".into()));
        }
        child => child.context("starting python3")?,
    };
    for line in BufReader::new(child.stdout.take().context("python3 has no output")?).lines() {
        let line = line?;
        println!("{line}");
        // FBGEMM prints lines of its own.
        if let Ok(found) = serde_json::from_str::<FbgemmRow>(&line) {
            rows.retain(|row| *row != found.row);
            suite.record_fbgemm(found);
        }
    }
    let (status, mut errors) = (child.wait()?, Vec::new());
    log.rewind().and_then(|()| log.read_to_end(&mut errors))?;
    let errors = String::from_utf8_lossy(&errors);
    let last = errors.trim_end().lines().last().unwrap_or_default();
    if status.code() == Some(SKIPPED) {
        return Ok(End::Skipped(last.into()));
    }
    eprint!("{errors}");
    Ok(if status.success() { End::Finished } else { End::Failed(format!("{status}: {last}")) })
}
