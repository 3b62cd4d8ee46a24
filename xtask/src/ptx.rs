//! Compiles crates of kernels to the PTX in their `ptx/` folders, and checks those files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::root;

/// warpstore's own crates of kernels. The others depend on the first.
const CRATES: &[&str] = &["kernels"];
const TARGET: &str = "nvptx64-nvidia-cuda";
/// The oldest supported GPU. The driver compiles the PTX for any newer one.
const BASELINE: &str = "sm_75";
/// Given on the command line, so that another crate needs no profile of its own.
const PROFILE: [&str; 4] = ["inherits='release'", "lto='fat'", "codegen-units=1", "panic='abort'"];

/// Regenerates the PTX of the crates in `folders`, or of warpstore's.
pub fn build(folders: &[String]) -> Result<()> {
    for folder in crates(folders)? {
        let package = package_name(&folder)?;
        let modules = split(&compile(&folder, &package)?, &package)?;
        let (stamp, output) = (stamp(&folder)?, folder.join("ptx"));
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
    for folder in crates(folders)? {
        let (stamp, output) = (stamp(&folder)?, folder.join("ptx"));
        let modules = files(&output, "ptx").context("run `cargo xtask build-ptx`")?;
        let mut verdict = "passes ptxas";
        for path in &modules {
            let (ptx, name) = (fs::read_to_string(path)?, path.display());
            ensure!(ptx.starts_with(&stamp), "{name} is stale: run `cargo xtask build-ptx`");
            ensure!(
                !ptx.lines().any(|line| line.trim_end().ends_with("trap;")),
                "{name} contains a trap: a kernel can panic, for example by indexing or dividing"
            );
            let cubin = root().join("target/kernels.cubin");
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

fn package_name(folder: &Path) -> Result<String> {
    let output = cargo("read-manifest", folder).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let manifest: Value = serde_json::from_slice(&output.stdout)?;
    Ok(manifest["name"].as_str().context("the package has no name")?.to_owned())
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
    ensure!(status.success(), "the kernels did not compile (is the rust-src component installed?)");
    Ok(fs::read_to_string(listing)?)
}

fn cargo(task: &str, folder: &Path) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(root())
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", format!("-Ctarget-cpu={BASELINE}"))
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

/// The first line of a crate's PTX: an FNV-1a hash of its sources, the library's and this recipe.
fn stamp(folder: &Path) -> Result<String> {
    let mut sources = vec![root().join("xtask/src/ptx.rs")];
    for folder in [&root().join(CRATES[0]), folder] {
        sources.push(folder.join("Cargo.toml"));
        sources.extend(files(&folder.join("src"), "rs")?);
    }
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for file in sources {
        // A checkout with CRLF line ends has the same sources.
        for byte in fs::read(file)?.into_iter().filter(|&byte| byte != b'\r') {
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    Ok(format!("{STAMP} {hash:016x}."))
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
