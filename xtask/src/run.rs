//! `demo`, `test` and `bench`: build for this machine's best device, then run.

use std::process::Command;
use std::{env, path};

use anyhow::Result;

use crate::cargo::{BENCHES, Build, Executables, PRODUCT, TESTS, run};

/// Generates a click log and trains on it.
pub fn demo(arguments: &[String]) -> Result<()> {
    let build = Build::for_this_machine()?;
    let mut cargo = build.cargo(&["run", "--release", "--package", PRODUCT], &[PRODUCT]);
    run(cargo.args(["--", "demo", "--device", build.device()]).args(arguments))
}

/// Runs every test, or those that `arguments` select.
pub fn test(arguments: &[String]) -> Result<()> {
    let build = Build::for_this_machine()?;
    if env::var_os("WARPSTORE_DATA").is_none() {
        eprintln!("WARPSTORE_DATA is not set, so the tests on real data are ignored.");
    }
    let mut folders = Vec::new();
    for name in ["WARPSTORE_DATA", "WARPSTORE_GOLDEN"] {
        // Tests run in their package's folder, where a relative path means something else.
        if let Some(folder) = env::var_os(name) {
            folders.push((name, path::absolute(folder)?));
        }
    }
    let cargo = |arguments| {
        let mut cargo = build.cargo(arguments, &[PRODUCT, TESTS, BENCHES]);
        cargo.arg("--workspace").envs(folders.clone());
        cargo
    };
    let built = Executables::build(&mut cargo(&["build", "--bin=warpstore", "--tests"]))?;
    let mut tests = cargo(&["test", "--no-fail-fast"]);
    run(tests.env("WARPSTORE_BIN", built.command()?).arg("--").args(arguments))
}

/// Runs every benchmark, or those that `arguments` select, leaving `bench.json` in the root.
pub fn bench(arguments: &[String]) -> Result<()> {
    let build = Build::for_this_machine()?;
    let target = ["build", "--release", "--package", BENCHES, "--bench=warpstore"];
    let built = Executables::build(&mut build.cargo(&target, &[BENCHES]))?;
    run(Command::new(built.benchmarks()?).current_dir(crate::root()).arg("--bench").args(arguments))
}
