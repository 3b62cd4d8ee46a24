//! `check-install`: installs and uses the crate as a new user would, outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::cargo::{Build, PRODUCT, run, target_dir};
use crate::driver::Driver;
use crate::link;

/// The published crates that the product depends on.
const KERNELS: [&str; 2] = ["warpstore-kernels", "warpstore-model-kernels"];

/// Leaves the installed commands under `target/install/`.
pub fn check() -> Result<()> {
    let home = tempfile::tempdir().context("cannot create a temporary folder")?;
    let user = NewUser::new(home.path())?;
    let url = user.publish_repository()?;

    eprintln!("Installing from a git URL.");
    user.train(&user.install("git", |cargo| cargo.args(["--git", &url, PRODUCT]))?, "cpu")?;
    eprintln!("Running the README's example in a new project.");
    user.paste_readme(&url)?;
    eprintln!("Installing from the packaged crates.");
    user.train(&user.install_packages()?, "cpu")?;
    eprintln!("Installing with `--features cuda`.");
    user.install_cuda(&url)
}

struct NewUser<'a> {
    home: &'a Path,
    /// Holds what is worth keeping between runs: builds, installed commands and a sysroot.
    kept: PathBuf,
}

impl<'a> NewUser<'a> {
    /// Gives the compiler a sysroot that has the host's libraries, and so no `rust-src`.
    fn new(home: &'a Path) -> Result<Self> {
        let kept = target_dir().join("install");
        let libraries = output(Command::new("rustc").args(["--print", "target-libdir"]))?;
        let host = Path::new(libraries.trim()).parent().context("rustc has no library folder")?;
        let rustlib = kept.join("sysroot/lib/rustlib");
        crate::fresh_folder(&rustlib)?;
        link(host, &rustlib.join(host.file_name().unwrap_or_default()))?;
        // Cargo takes a git checkout for unchanged, and so would reuse our crates as an earlier run had them.
        for entry in
            fs::read_dir(kept.join("build/debug/.fingerprint")).into_iter().flatten().flatten()
        {
            if entry.file_name().to_string_lossy().starts_with(PRODUCT) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(Self { home, kept })
    }

    fn cargo(&self, arguments: &[&str]) -> Command {
        let mut cargo = Build::Cpu.cargo(arguments, &[]);
        let flags = format!("--sysroot={}", self.kept.join("sysroot").display());
        cargo.current_dir(self.home).env_remove("RUSTC_BOOTSTRAP");
        cargo
            .env("CARGO_ENCODED_RUSTFLAGS", flags)
            .env("CARGO_TARGET_DIR", self.kept.join("build"));
        // One cheap profile for every step, so that dependencies are built once.
        cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo.env("CARGO_INCREMENTAL", "0");
        cargo
    }

    /// Commits a copy of the working tree, so that uncommitted changes are checked too.
    fn publish_repository(&self) -> Result<String> {
        let (root, copy) = (crate::root(), self.home.join("repository"));
        let listed = output(Command::new("git").current_dir(&root).args(["ls-files", "-z"]))?;
        for name in listed.split('\0').filter(|name| root.join(name).is_file()) {
            let to = copy.join(name);
            fs::create_dir_all(to.parent().unwrap_or(&copy))?;
            fs::copy(root.join(name), to).with_context(|| format!("cannot copy {name}"))?;
        }
        for task in ["init --quiet", "add --all", "commit --quiet --no-gpg-sign --message=copy"] {
            let mut git = Command::new("git");
            // A git hook sets these, and they would point back at the checkout.
            git.current_dir(&copy).env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE");
            run(git
                .args(["-c", "user.name=check", "-c", "user.email=check"])
                .args(task.split(' ')))?;
        }
        Ok(format!("file://{}", copy.display()))
    }

    /// Runs `cargo install`, and returns the command that it installed.
    fn install(
        &self,
        name: &str,
        source: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<PathBuf> {
        let root = self.kept.join(name);
        crate::fresh_folder(&root)?;
        run(source(self.cargo(&["install", "--quiet", "--debug", "--root"]).arg(&root)))?;
        Ok(root.join("bin").join(PRODUCT))
    }

    fn train(&self, command: &Path, device: &str) -> Result<()> {
        let warpstore = |arguments: &str| {
            output(Command::new(command).current_dir(self.home).args(arguments.split(' ')))
        };
        let log = self.home.join("clicks.tsv");
        if !log.exists() {
            warpstore("generate --rows 2000 --out clicks.tsv")?;
        }
        let report = warpstore(&format!("train --data clicks.tsv --json --device {device}"))?;
        let last_line = report.lines().last().unwrap_or_default();
        let report: serde_json::Value = serde_json::from_str(last_line)?;
        ensure!(report["rows"] == 2000 && report["auc"].is_number(), "training gave {report}");
        Ok(())
    }

    fn paste_readme(&self, url: &str) -> Result<()> {
        let readme = fs::read_to_string(crate::root().join("README.md"))?;
        let example = readme.split("```rust\n").nth(1).and_then(|rest| rest.split("```").next());
        let project = self.home.join("newcomer");
        run(&mut self.cargo(&["new", "--quiet", "--vcs=none", "newcomer"]))?;
        fs::write(project.join("src/main.rs"), example.context("the README has no Rust example")?)?;
        let add = ["add", "--quiet", PRODUCT, "--git", url, "--no-default-features"];
        run(self.cargo(&add).current_dir(&project))?;
        run(self.cargo(&["run", "--quiet"]).current_dir(&project))
    }

    /// The install builds the packages, which is all that `cargo package` would do to verify them.
    fn install_packages(&self) -> Result<PathBuf> {
        let packages = || KERNELS.into_iter().chain([PRODUCT]);
        let folder = |name| format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let mut package = self.cargo(&["package", "--allow-dirty", "--no-verify"]);
        run(package.current_dir(crate::root()).args(packages().flat_map(|name| ["-p", name])))?;
        for name in packages() {
            let archive = self.kept.join(format!("build/package/{}.crate", folder(name)));
            run(Command::new("tar").current_dir(self.home).arg("-xmzf").arg(archive))?;
        }
        let patches = KERNELS.map(|name| {
            format!("--config=patch.crates-io.{name}.path={:?}", self.home.join(folder(name)))
        });
        self.install("packaged", |cargo| cargo.args(["--path", &folder(PRODUCT)]).args(patches))
    }

    /// Builds against a folder that holds nothing but a link to the driver, or else to its stub.
    fn install_cuda(&self, url: &str) -> Result<()> {
        let driver = Driver::find();
        let libraries = match &driver {
            Ok(driver) => driver.link_folder()?,
            Err(_) => env::var_os("CUDA_LIBRARY_PATH").unwrap_or("/usr/local/cuda".into()).into(),
        };
        let places = ["lib64/libcuda.so", "lib64/stubs/libcuda.so"];
        let Some(library) = places.iter().find_map(|to| libraries.join(to).canonicalize().ok())
        else {
            eprintln!("Skipped: there is no NVIDIA driver, and no stub in CUDA_LIBRARY_PATH.");
            return Ok(());
        };
        let folder = self.kept.join("driver");
        crate::fresh_folder(&folder.join("lib64"))?;
        link(&library, &folder.join("lib64/libcuda.so"))?;
        let command = self.install("cuda", |cargo| {
            cargo
                .args(["--git", url, PRODUCT, "--features", "cuda"])
                .env("CUDA_LIBRARY_PATH", &folder)
        })?;
        match driver {
            Ok(_) => self.train(&command, "cuda")?,
            Err(reason) => eprintln!("Skipped training with it: {reason}."),
        }
        Ok(())
    }
}

/// Runs a command to a successful end, and returns what it printed.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
