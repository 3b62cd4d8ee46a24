//! `bundle`: packs the tests, benchmarks and command for a CUDA machine that has no Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cargo::{BENCHES, Build, Executables, PRODUCT, TESTS, run, target_dir};
use crate::driver::Driver;

/// The limit on each compressed archive.
const MAX_BYTES: u64 = 18_000_000;

/// Whether the example programs are packed too.
#[derive(PartialEq)]
pub enum Examples {
    Included,
    LeftOut,
}

/// Writes `target/bundle/` and `target/warpstore-bundle.tar.xz`, and likewise `examples`.
pub fn bundle(examples: Examples) -> Result<()> {
    let build = match Driver::find() {
        Ok(driver) => Build::Driver(driver.link_folder()?),
        Err(_) => Build::Stub,
    };
    let packages = [PRODUCT, TESTS, BENCHES];
    let mut cargo =
        build.cargo(&["build", "--release", "--bins", "--tests", "--benches"], &packages);
    cargo.args(packages.map(|package| format!("--package={package}")));
    // Nothing times these, so they are built for size.
    let small =
        [TESTS, "clap_builder", "indicatif", "proptest", "regex-syntax", "tracing-subscriber"];
    cargo.args(small.map(|name| format!("--config=profile.release.package.{name}.opt-level='s'")));
    if examples == Examples::Included {
        cargo.arg("--examples");
    }
    // Builds the real-data tests in. The run script leaves them out if it is given no data.
    cargo.env("WARPSTORE_DATA", "data");
    let built = Executables::build(&mut cargo).context(match build {
        Build::Stub => {
            "cannot build the bundle. With no NVIDIA driver here, it needs the CUDA toolkit, or \
             CUDA_LIBRARY_PATH set to a folder whose lib64/ holds the stub libcuda.so"
        }
        _ => "cannot build the bundle",
    })?;

    let (root, folder) = (crate::root(), target_dir().join("bundle"));
    crate::fresh_folder(&folder)?;
    let programs =
        [(built.command()?, PRODUCT), (built.tests()?, TESTS), (built.benchmarks()?, BENCHES)];
    programs.into_iter().try_for_each(|(path, name)| copy_stripped(path, &folder, name))?;
    fs::copy(root.join("xtask/bundle/run.sh"), folder.join("run.sh"))?;
    fs::copy(root.join("LICENSE"), folder.join("LICENSE"))?;
    copy_files(&root, &folder, "tests/golden", "json")?;
    copy_files(&root, &folder, "benches", "py")?;
    fs::copy(root.join("benches/peers.json"), folder.join("benches/peers.json"))?;
    pack("bundle")?;

    if examples == Examples::LeftOut {
        return Ok(());
    }
    let folder = target_dir().join("examples");
    crate::fresh_folder(&folder)?;
    built.examples().try_for_each(|(path, name)| copy_stripped(path, &folder, name))?;
    pack("examples")
}

/// Compresses the folder of this name in `target/`. The programs have much code in common, which xz
/// can see and gzip cannot.
fn pack(name: &str) -> Result<()> {
    let folder = target_dir().join(name);
    let archive = target_dir().join(format!("warpstore-{name}.tar.xz"));
    run(Command::new("tar").arg("-cJf").arg(&archive).arg("-C").arg(target_dir()).arg(name))?;
    let bytes = archive.metadata()?.len();
    ensure!(bytes <= MAX_BYTES, "the archive has {bytes} bytes, but the limit is {MAX_BYTES}");
    let megabytes = bytes as f64 / 1e6;
    eprintln!("Wrote {} and {} ({megabytes:.1} MB).", folder.display(), archive.display());
    Ok(())
}

fn copy_stripped(program: &Path, folder: &Path, name: &str) -> Result<()> {
    run(Command::new("strip").arg("-o").arg(folder.join(name)).arg(program))
}

/// Copies the files of `root/subfolder` that have this extension to `bundle/subfolder`.
fn copy_files(root: &Path, bundle: &Path, subfolder: &str, extension: &str) -> Result<()> {
    let (from, to) = (root.join(subfolder), bundle.join(subfolder));
    fs::create_dir_all(&to)?;
    for entry in fs::read_dir(&from).with_context(|| format!("cannot list {}", from.display()))? {
        let entry = entry?;
        if entry.path().extension().is_some_and(|found| found == extension) {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
