//! Project automation: `cargo xtask TASK`.

mod bundle;
mod cargo;
mod driver;
mod install;
mod ptx;
mod races;
mod run;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};

use crate::bundle::Examples;

const USAGE: &str = "cargo xtask TASK

  demo                generate a click log and train on it
  test [FILTER]       run the tests
  bench [FILTER]      run the benchmarks, and FBGEMM unless --no-fbgemm; write bench.json
  bundle [--examples] pack tests, benchmarks and the command for a CUDA machine without Rust
  build-ptx [FOLDER]  compile the crate of kernels in FOLDER, or all of warpstore's, to PTX
  check-ptx [FOLDER]  fail if that PTX is stale or invalid
  check-install       install and use the crate from outside the checkout
  check-races         run the core tests on the CPU under ThreadSanitizer

demo, test and bench use the GPU if there is an NVIDIA driver, and otherwise the CPU.";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("demo", rest)) => run::demo(rest),
        Some(("test", rest)) => run::test(rest),
        Some(("bench", rest)) => run::bench(rest),
        Some(("bundle", [])) => bundle::bundle(Examples::LeftOut),
        Some(("bundle", [flag])) if flag == "--examples" => bundle::bundle(Examples::Included),
        Some(("build-ptx", folders)) => ptx::build(folders),
        Some(("check-ptx", folders)) => ptx::check(folders),
        Some(("check-install", [])) => install::check(),
        Some(("check-races", [])) => races::check(),
        None | Some(("help" | "--help" | "-h", _)) => {
            println!("{USAGE}");
            Ok(())
        }
        Some(_) => Err(anyhow!("unknown task `{}`. Usage: {USAGE}", arguments.join(" "))),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

/// The workspace's root folder.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace").to_owned()
}

/// Makes `folder` exist and be empty.
fn fresh_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

/// Makes `link` a symbolic link to `_original`.
fn link(_original: &Path, link: &Path) -> Result<()> {
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(_original, link);
    #[cfg(not(unix))]
    let linked = Err(std::io::Error::from(std::io::ErrorKind::Unsupported));
    linked.with_context(|| format!("cannot create {}", link.display()))
}
