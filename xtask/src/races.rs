//! `check-races`: runs the CPU back end's core tests under ThreadSanitizer.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::{Build, Executables, TESTS, run, target_dir};

const SUBJECTS: [&str; 9] =
    ["ageing", "cluster", "device", "embedding", "graph", "map", "own_kernel", "passes", "soak"];
/// Tests with these words start other programs or need data.
const LEFT_OUT: [&str; 3] = ["command", "rank", "real_data"];
/// The sanitizer does not model fences, by which `Apply::combine` publishes partial sums.
const SUPPRESSIONS: &str = "race:combine\n";

pub fn check() -> Result<()> {
    let folder = target_dir().join("races");
    let build = ["test", "--no-run", "--lib", "--package", TESTS, "-Zbuild-std"];
    let mut cargo = Build::Cpu.cargo(&build, &[]);
    cargo.args(["--target", "host-tuple", "--target-dir"]).arg(&folder);
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", "-Zsanitizer=thread");
    let built = Executables::build(cargo.env("CARGO_PROFILE_DEV_DEBUG", "line-tables-only"))?;

    // The lock-step device switches stacks, which the sanitizer cannot follow.
    let list = String::from_utf8(Command::new(built.tests()?).arg("--list").output()?.stdout)?;
    let tests: Vec<_> = (list.lines().filter_map(|line| line.strip_suffix(": test")))
        .filter(|name| name.ends_with("::cpu") && SUBJECTS.iter().any(|it| name.starts_with(it)))
        .filter(|name| !LEFT_OUT.iter().any(|word| name.contains(word)))
        .collect();
    ensure!(!tests.is_empty(), "no test was found");

    let suppressions = folder.join("suppressions");
    fs::write(&suppressions, SUPPRESSIONS)?;
    let options = format!("allocator_may_return_null=1 suppressions='{}'", suppressions.display());
    let mut command = Command::new(built.tests()?);
    command.current_dir(crate::root().join("tests")).arg("--exact").args(tests);
    run(command.env("TSAN_OPTIONS", options).env("RAYON_NUM_THREADS", "4"))
}
