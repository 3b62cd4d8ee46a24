//! Runs cargo with or without the CUDA back end, and finds what it built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::driver::Driver;

/// The packages that have a `cuda` feature.
pub const PRODUCT: &str = "warpstore";
pub const TESTS: &str = "warpstore-tests";
pub const BENCHES: &str = "warpstore-benches";

/// Which back ends a build has.
pub enum Build {
    /// The CPU alone.
    Cpu,
    /// CUDA too, linked against the driver in this folder.
    Driver(PathBuf),
    /// CUDA too, linked against the stub library of a toolkit or of `CUDA_LIBRARY_PATH`.
    Stub,
}

impl Build {
    /// The build that uses the GPU if there is one. Says which it is.
    pub fn for_this_machine() -> Result<Self> {
        match Driver::find_and_announce() {
            Some(driver) => Ok(Self::Driver(driver.link_folder()?)),
            None => Ok(Self::Cpu),
        }
    }

    /// The value of `--device` that insists on this build's best device.
    pub fn device(&self) -> &'static str {
        if matches!(self, Self::Cpu) { "cpu" } else { "cuda" }
    }

    /// `cargo ARGUMENTS`, with the `cuda` feature of `packages` if this build has it.
    pub fn cargo(&self, arguments: &[&str], packages: &[&str]) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.current_dir(crate::root()).args(arguments);
        if !matches!(self, Self::Cpu) {
            command.args(packages.iter().map(|package| format!("--features={package}/cuda")));
        }
        if let Self::Driver(folder) = self {
            command.env("CUDA_LIBRARY_PATH", folder);
        }
        command
    }
}

/// The programs that a build produced.
pub struct Executables(Vec<Value>);

impl Executables {
    /// Runs a `cargo build` command.
    pub fn build(command: &mut Command) -> Result<Self> {
        command.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
        let output = command.output().context("cannot start cargo")?;
        ensure!(output.status.success(), "the build failed");
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
        Ok(Self(messages.collect::<Result<_, _>>().context("cannot read cargo's messages")?))
    }

    /// The `warpstore` command.
    pub fn command(&self) -> Result<&Path> {
        self.find("bin", "warpstore", false)
    }

    /// The integration tests.
    pub fn tests(&self) -> Result<&Path> {
        self.find("lib", "warpstore_tests", true)
    }

    /// The benchmarks.
    pub fn benchmarks(&self) -> Result<&Path> {
        self.find("bench", "warpstore", true)
    }

    /// The examples, each with its name.
    pub fn examples(&self) -> impl Iterator<Item = (&Path, &str)> {
        let examples = self.0.iter().filter(|message| message["target"]["kind"][0] == "example");
        examples.filter_map(|message| {
            Some((Path::new(message["executable"].as_str()?), message["target"]["name"].as_str()?))
        })
    }

    fn find(&self, kind: &str, name: &str, is_test: bool) -> Result<&Path> {
        let wanted = |message: &&Value| {
            let target = &message["target"];
            target["kind"][0] == kind
                && target["name"] == name
                && message["profile"]["test"] == is_test
        };
        let path = self.0.iter().filter(wanted).find_map(|message| message["executable"].as_str());
        path.map(Path::new).with_context(|| format!("cargo built no {kind} target `{name}`"))
    }
}

/// Where build outputs go.
pub fn target_dir() -> PathBuf {
    crate::root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Runs a command to a successful end.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}
