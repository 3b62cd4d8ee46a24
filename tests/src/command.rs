//! Runs the `warpstore` command as a user would.

use std::env;
use std::path::PathBuf;
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;
use warpstore::Stream;

use crate::files::Scratch;

/// `warpstore SUBCOMMAND`, from `WARPSTORE_BIN` or else from where cargo puts it.
pub fn warpstore(subcommand: &str) -> Command {
    let beside_tests = || {
        let tests = env::current_exe().unwrap();
        let paths = tests.ancestors().skip(1).take(2).map(|folder| folder.join("warpstore"));
        paths.into_iter().find(|path| path.is_file())
    };
    let program = env::var_os("WARPSTORE_BIN").map(PathBuf::from).or_else(beside_tests);
    let mut command = Command::new(program.expect("no warpstore command: use `cargo xtask test`"));
    command.arg(subcommand);
    command
}

/// The value of `--device` that stands for the stream's device.
pub fn device_flag(stream: &Stream) -> &'static str {
    if stream.device().is_cuda() { "cuda" } else { "cpu" }
}

/// The object on the last line of a successful run with `--json`.
#[track_caller]
pub fn json(command: &mut Command) -> Value {
    let Output { status, stdout, stderr } = command.arg("--json").output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    serde_json::from_str(str::from_utf8(&stdout).unwrap().lines().last().unwrap()).unwrap()
}

/// Asserts that the run fails, without a panic or a result, and says `cause`. Returns all it said.
#[track_caller]
pub fn assert_refused(command: &mut Command, cause: &str) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8_lossy(&stderr);
    assert!(matches!(status.code(), Some(1 | 2)), "{status}: {message}");
    assert!(stdout.is_empty() && message.contains(cause), "expected `{cause}` in: {message}");
    message.into_owned()
}

/// `command` on this many ranks of this machine, which use no network but loopback.
///
/// NCCL refuses two ranks on one GPU unless they claim to be on different hosts.
pub fn mpirun(ranks: usize, command: &Command) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
    mpirun.args(["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]);
    mpirun.args(["--mca", "btl_vader_single_copy_mechanism", "none"]);
    mpirun.args(["--mca", "oob_tcp_if_include", "lo", "--mca", "plm", "isolated"]);
    mpirun.envs([("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1")]);
    // Launchers that start together would race to make one session folder.
    static LAUNCHES: AtomicUsize = AtomicUsize::new(0);
    let session = format!("warpstore-{}-{}", process::id(), LAUNCHES.fetch_add(1, Relaxed));
    mpirun.env("OMPI_MCA_orte_top_session_dir", env::temp_dir().join(session));
    let script = r#"NCCL_HOSTID=rank-$OMPI_COMM_WORLD_RANK exec "$0" "$@""#;
    mpirun.args(["-n", &ranks.to_string(), "sh", "-c", script]);
    mpirun.arg(command.get_program()).args(command.get_args());
    mpirun
}

/// `command` by way of a shell that first runs `script`.
pub fn after(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{script}; exec "$0" "$@""#)]);
    shell.arg(command.get_program()).args(command.get_args());
    if let Some(folder) = command.get_current_dir() {
        shell.current_dir(folder);
    }
    shell
}

/// Runs commands in a folder that has `log.tsv`, in Criteo's layout.
pub struct Shell {
    pub scratch: Scratch,
    device: &'static str,
}

impl Shell {
    pub fn new(device: &'static str) -> Self {
        let shell = Self { scratch: Scratch::new(), device };
        shell.text("generate --out log.tsv --rows 2000");
        shell
    }

    pub fn command(&self, line: &str) -> Command {
        let (name, flags) = line.split_once(' ').unwrap();
        let mut command = warpstore(name);
        command.current_dir(self.scratch.path("")).args(flags.split(' '));
        if ["train", "eval", "predict"].contains(&name) {
            command.args(["--device", self.device]);
        }
        command
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        json(&mut self.command(line))
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) -> String {
        assert_refused(&mut self.command(line), cause)
    }
}
