//! Runs the `warpstore` command as a user would.

use std::env;
use std::path::PathBuf;
use std::process::{self, Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::Value;
use warpstore::Stream;

use crate::files::Scratch;

/// Turns each `fn NAME(device: &str)` into the tests `NAME::cpu` and `NAME::cuda`, which are ignored
/// unless the condition holds.
macro_rules! under_mpirun {
    ($($name:ident if $needs:meta, $why:literal;)+) => {$(
        mod $name {
            #[test]
            #[cfg_attr(not($needs), ignore = $why)]
            fn cpu() {
                super::$name("cpu");
            }

            #[test]
            #[cfg_attr(not(all($needs, feature = "cuda")), ignore = "needs a GPU too")]
            fn cuda() {
                super::$name("cuda");
            }
        }
    )+};
}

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

/// The standard output and the standard error of a successful run.
#[track_caller]
pub fn streams(command: &mut Command) -> [String; 2] {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let said = String::from_utf8_lossy(&stderr).into_owned();
    assert!(status.success(), "{command:?}: {said}");
    [String::from_utf8(stdout).unwrap(), said]
}

/// The object on the last line of a successful run with `--json`.
#[track_caller]
pub fn json(command: &mut Command) -> Value {
    let [printed, _] = streams(command.arg("--json"));
    serde_json::from_str(printed.lines().last().unwrap()).unwrap()
}

/// As [`json`], on several ranks, which must print each epoch and the result only once.
#[track_caller]
pub fn json_on_ranks(ranks: usize, command: &mut Command) -> Value {
    let [printed, _] = streams(&mut mpirun(ranks, command.arg("--json")));
    let lines = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut lines = Vec::from_iter(lines);
    let report = lines.pop().unwrap();
    let epochs = lines.iter().map(|line| number(line, "epoch"));
    assert!(Vec::from_iter(epochs).is_sorted_by(|a, b| a < b), "{printed}");
    report
}

#[track_caller]
pub fn number(report: &Value, field: &str) -> f64 {
    report[field].as_f64().unwrap_or_else(|| panic!("no {field} in {report}"))
}

/// What must not depend on threads, shards, passes or resumes.
pub fn outcome(report: &Value) -> [Value; 5] {
    ["rows", "keys", "auc", "log_loss", "digest"].map(|field| report[field].clone())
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
    wrapping(mpirun, command)
}

/// `command` by way of a shell that first runs `script`.
pub fn after(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{script}; exec "$0" "$@""#)]);
    wrapping(shell, command)
}

fn wrapping(mut outer: Command, inner: &Command) -> Command {
    outer.arg(inner.get_program()).args(inner.get_args());
    if let Some(folder) = inner.get_current_dir() {
        outer.current_dir(folder);
    }
    outer
}

/// Runs commands in a folder of its own.
pub struct Shell {
    pub scratch: Scratch,
    device: &'static str,
}

impl Shell {
    pub fn empty(device: &'static str) -> Self {
        Self { scratch: Scratch::new(), device }
    }

    /// With `log.tsv`, in Criteo's layout.
    pub fn new(device: &'static str) -> Self {
        let shell = Self::empty(device);
        shell.text("generate --out log.tsv --rows 2000");
        shell
    }

    pub fn command(&self, line: &str) -> Command {
        let (name, flags) = line.split_once(' ').unwrap();
        let mut command = warpstore(name);
        command.current_dir(self.scratch.path("")).args(flags.split_whitespace());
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
        let [printed, _] = streams(&mut self.command(line));
        printed
    }

    /// What a successful run says on standard error.
    #[track_caller]
    pub fn said(&self, line: &str) -> String {
        let [_, said] = streams(&mut self.command(line));
        said
    }

    /// What the model in `m` predicts for the rows of `text`.
    #[track_caller]
    pub fn predictions(&self, text: &str) -> Vec<f64> {
        self.scratch.write("asked", text);
        let printed = self.text("predict --model m --data asked");
        printed.lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, cause: &str) -> String {
        assert_refused(&mut self.command(line), cause)
    }
}
