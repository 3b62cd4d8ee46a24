//! Compiles crates of kernels to the PTX in their `ptx/` folders, and checks those files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::root;

/// The crates of kernels in this repository. `.ci/run` lints the same ones.
const CRATES: &[&str] =
    &["kernels", "kernels/models", "benches/kernels", "host/examples/own_kernel"];
const TARGET: &str = "nvptx64-nvidia-cuda";
/// The oldest supported GPU. The driver compiles the PTX for any newer one.
const BASELINE: &str = "sm_75";
/// A closure that stays a call puts all that it captures in slow memory. Copies of a loop gain a GPU
/// little, and cost registers and the driver's time.
const LLVM_ARGUMENTS: &str = "-inline-threshold=100000 -disable-lsr";
/// This pass copies a warp's collectives into both sides of a branch, after which the driver no longer
/// takes the lanes to be in step.
const NO_THREADING: &str = "-Zmir-enable-passes=-JumpThreading";
const TRAP: &str = "contains a trap: a kernel can panic, for example by indexing or dividing";
/// Given on the command line, so that another crate needs no profile of its own.
const PROFILE: [&str; 4] = ["inherits='release'", "lto='fat'", "codegen-units=1", "panic='abort'"];

/// Regenerates the PTX of the crates in `folders`, or of warpstore's.
pub fn build(folders: &[String]) -> Result<()> {
    for folder in crates(folders)? {
        // A source that is saved during the compilation must leave the PTX stale.
        let (stamp, output) = (stamp(&folder)?, folder.join("ptx"));
        let manifest = manifest(&folder)?;
        let package = manifest["name"].as_str().context("the package has no name")?;
        let modules = split(&compile(&folder, package)?, package)?;
        ensure_no_trap(&modules)?;
        fs::create_dir_all(&output)?;
        for old in files(&output, "ptx")? {
            if fs::read_to_string(&old).is_ok_and(|text| text.starts_with(STAMP)) {
                fs::remove_file(old)?;
            }
        }
        for (name, text) in modules {
            fs::write(output.join(format!("{name}.ptx")), format!("{stamp}\n{text}"))?;
        }
    }
    check(folders)
}

/// Fails if some PTX is older than its sources, can trap, or is rejected by `ptxas`.
pub fn check(folders: &[String]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    for folder in crates(folders)? {
        let (stamp, output) = (stamp(&folder)?, folder.join("ptx"));
        let remedy = format!("run `cargo xtask build-ptx {}`", folder.display());
        let modules = if output.is_dir() { files(&output, "ptx")? } else { Vec::new() };
        ensure!(!modules.is_empty(), "{} has no PTX: {remedy}", folder.display());
        let mut verdict = "passes ptxas";
        for path in &modules {
            let (ptx, name) = (fs::read_to_string(path)?, path.display());
            ensure!(ptx.starts_with(&stamp), "{name} is stale: {remedy}");
            ensure!(!has_trap(&ptx), "{name} {TRAP}");
            let cubin = scratch.path().join("kernels.cubin");
            match Command::new("ptxas").arg("-arch=sm_90").arg(path).arg("-o").arg(cubin).status() {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    verdict = "was not given to ptxas, which is not on PATH"
                }
                status => ensure!(status?.success(), "ptxas rejects {name}"),
            }
        }
        println!("{} is fresh, has no trap and {verdict}", output.display());
    }
    Ok(())
}

/// A module with a trap is left under `target/` to be read, where no program embeds it.
fn ensure_no_trap(modules: &BTreeMap<String, String>) -> Result<()> {
    let Some((name, ptx)) = modules.iter().find(|(_, ptx)| has_trap(ptx)) else { return Ok(()) };
    let path = root().join(format!("target/{name}.rejected.ptx"));
    fs::write(&path, ptx)?;
    bail!("{} {TRAP}", path.display())
}

fn has_trap(ptx: &str) -> bool {
    ptx.split_whitespace().any(|word| word == "trap;")
}

fn crates(folders: &[String]) -> Result<Vec<PathBuf>> {
    if folders.is_empty() {
        return Ok(CRATES.iter().map(|folder| root().join(folder)).collect());
    }
    let resolve = |folder: &String| {
        ensure!(Path::new(folder).join("Cargo.toml").is_file(), "{folder} has no Cargo.toml");
        Ok(fs::canonicalize(folder)?)
    };
    folders.iter().map(resolve).collect()
}

fn manifest(folder: &Path) -> Result<Value> {
    let output = cargo("read-manifest", folder).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The assembly of a crate, with that of its dependencies.
fn compile(folder: &Path, package: &str) -> Result<String> {
    let (target_dir, listing) = (root().join("target"), tempfile::tempdir()?);
    let listing = listing.path().join("kernels.s");
    let for_gpu = |task| {
        let mut cargo = cargo(task, folder);
        cargo.args(PROFILE.map(|setting| format!("--config=profile.ptx.{setting}")));
        cargo.args(["--package", package, "--profile", "ptx", "--target", TARGET]);
        cargo.arg("--target-dir").arg(&target_dir);
        cargo
    };
    // Cargo does not know about the listing, so it would not notice that it is missing.
    for_gpu("clean").arg("--quiet").status()?;
    let status = for_gpu("rustc")
        .args(["--lib", "-Zbuild-std=core", "--crate-type", "staticlib", "--"])
        .arg(format!("--emit=asm={}", listing.display()))
        .status()?;
    ensure!(
        status.success(),
        "{package} did not compile for the GPU, which needs a `no_std` library and rust-src"
    );
    Ok(fs::read_to_string(listing)?)
}

fn cargo(task: &str, folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(root())
        .env("RUSTC_BOOTSTRAP", "1")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            format!("-Ctarget-cpu={BASELINE}\x1f-Cllvm-args={LLVM_ARGUMENTS}\x1f{NO_THREADING}"),
        )
        .args([task, "--manifest-path"])
        .arg(folder.join("Cargo.toml"));
    cargo
}

/// Sorts the entry points of `package` into their modules, by the comments that `entry!` leaves.
/// Each module gets all that is not an entry point. A `// header:` comment moves to the header of
/// its entry point, and the compiler's comments, which would be half of the text, are dropped.
fn split(listing: &str, package: &str) -> Result<BTreeMap<String, String>> {
    let (mut shared, mut modules) = (String::new(), BTreeMap::<String, String>::new());
    let is_code = |line: &&str| !line.ends_with(" inline asm") && !line.contains("// .globl");
    let mut lines = listing.lines().filter(is_code).filter(|line| !line.trim().is_empty());
    while let Some(line) = lines.next() {
        if !line.starts_with(".visible .entry ") {
            shared.extend([line, "\n"]);
            continue;
        }
        let (mut entry, mut body, mut module) = (vec![line], 0, None);
        for line in lines.by_ref() {
            let comment = |kind| line.trim().strip_prefix(kind);
            match (comment("// header: "), comment("// module: ")) {
                (Some(directive), _) => entry.insert(body, directive),
                (_, Some(names)) => module = names.split_once(' '),
                _ => entry.push(line),
            }
            match line {
                "{" => body = entry.len() - 1,
                "}" => break,
                _ => {}
            }
        }
        match module {
            Some((owner, name)) if owner == package => {
                *modules.entry(name.to_owned()).or_default() += &format!("\n{}\n", entry.join("\n"))
            }
            Some(_) => {}
            None => bail!("`{line}` was not declared with `entry!`"),
        }
    }
    ensure!(!modules.is_empty(), "{package} declares no kernel with `entry!`");
    modules.values_mut().for_each(|text| text.insert_str(0, &shared));
    Ok(modules)
}

const STAMP: &str = "// Generated by `cargo xtask build-ptx` from sources";

/// The first line of a crate's PTX: an FNV-1a hash of this recipe and of the crate's sources.
fn stamp(folder: &Path) -> Result<String> {
    let mut text = fs::read(root().join("xtask/src/ptx.rs"))?;
    append_sources(folder, &mut text)?;
    // A checkout with CRLF line ends has the same sources.
    let bytes = text.into_iter().filter(|&byte| byte != b'\r');
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Ok(format!("{STAMP} {:016x}.", bytes.fold(0xcbf2_9ce4_8422_2325, mix)))
}

/// Appends the sources of a crate and of its path dependencies, and what it asks of the others.
fn append_sources(folder: &Path, text: &mut Vec<u8>) -> Result<()> {
    for file in [folder.join("Cargo.toml")].into_iter().chain(files(&folder.join("src"), "rs")?) {
        text.extend(fs::read(file)?);
    }
    let manifest = manifest(folder)?;
    let dependencies = manifest["dependencies"].as_array().into_iter().flatten();
    // A dependency of tests or of a build script has a kind.
    for dependency in dependencies.filter(|dependency| dependency["kind"].is_null()) {
        match dependency["path"].as_str() {
            Some(path) => append_sources(Path::new(path), text)?,
            None => text.extend(format!("{} {}", dependency["source"], dependency["req"]).bytes()),
        }
    }
    Ok(())
}

/// The files below `folder` that have this extension, in order.
fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trap_is_found_wherever_it_stands_in_its_line() {
        assert!(has_trap("{\n\ttrap; exit;\n}") && has_trap("\t@%p1 trap;\n"));
        assert!(!has_trap("\tbra.uni bootstrap;\n\texit;\n"));
    }

    #[test]
    fn ptx_goes_stale_with_its_crate_and_its_path_dependencies() -> Result<()> {
        let home = tempfile::tempdir()?;
        let write = |path: &str, text: &str| {
            let path = home.path().join(path);
            fs::create_dir_all(path.parent().expect("it is in a folder"))?;
            fs::write(path, text)
        };
        let package = |name| format!("[package]\nname = '{name}'\nedition = '2024'\n");
        write("own/Cargo.toml", &(package("own") + "[dependencies]\nused.path = '../used'\n"))?;
        write("used/Cargo.toml", &package("used"))?;
        let sources = ["own/src/lib.rs", "used/src/lib.rs"];
        sources.iter().try_for_each(|source| write(source, ""))?;

        let own = home.path().join("own");
        let verdict = || check(&[own.display().to_string()]).map_err(|error| error.to_string());
        assert!(verdict().is_err_and(|error| error.contains("has no PTX")));
        for source in sources {
            let empty = format!("{}\n.version 6.3\n.target {BASELINE}\n", stamp(&own)?);
            write("own/ptx/empty.ptx", &empty)?;
            assert_eq!(verdict(), Ok(()));
            write(source, "// changed")?;
            assert!(verdict().is_err_and(|error| error.contains("is stale")), "{source}");
        }
        Ok(())
    }
}
