//! What the commands write: `--out`, closed streams, and what a signal leaves behind.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{io, thread};

use libc::{SIGHUP, SIGINT, SIGTERM, c_int};

use crate::command::{Shell, after, assert_refused, streams};

const PREDICT: &str = "predict --model m --data log.tsv";

/// A shell with the model `m`, and its predictions.
fn trained() -> (Shell, String) {
    let shell = Shell::new("cpu");
    shell.json("train --data log.tsv --save m");
    let expected = shell.text(PREDICT);
    (shell, expected)
}

fn read(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

/// Everything in a folder and below it. Entries may vanish meanwhile.
fn tree(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = entries.flat_map(|path| [tree(&path), vec![path]].concat()).collect();
    paths.sort();
    paths
}

#[test]
fn predictions_go_through_links_and_keep_permissions() {
    let (shell, expected) = trained();
    let path = |name: &str| shell.scratch.path(name);
    for old in ["shorter".to_owned(), "longer".repeat(expected.len())] {
        let folder = format!("{}", old.len());
        let path = |name| path(&format!("{folder}/{name}"));
        fs::create_dir(path("")).unwrap();
        fs::write(path("real"), old).unwrap();
        fs::set_permissions(path("real"), Permissions::from_mode(0o604)).unwrap();
        fs::hard_link(path("real"), path("hard")).unwrap();
        symlink("real", path("link")).unwrap();
        shell.text(&format!("{PREDICT} --out {folder}/link"));
        assert!(path("link").is_symlink() && read(path("hard")) == expected);
        assert_eq!(mode(path("real")), 0o604);
    }
    symlink("new", path("dangling")).unwrap();
    let predict = shell.command(&format!("{PREDICT} --out dangling"));
    streams(&mut after("umask 027", &predict));
    assert!(path("dangling").is_symlink() && read(path("new")) == expected);
    assert_eq!(mode(path("new")), 0o640);
    symlink("loop", path("loop")).unwrap();
    shell.refuses(&format!("{PREDICT} --out loop"), "loop of symbolic links");
}

#[test]
fn devices_pipes_and_descriptors_are_written_to() {
    let (shell, expected) = trained();
    let predict = |out: &str| shell.command(&format!("{PREDICT} --out {out}"));
    assert_eq!(shell.text(&format!("{PREDICT} --out /dev/stdout")), expected);
    assert_eq!(shell.text(&format!("{PREDICT} --out /dev/null")), "");
    let log = read(shell.scratch.path("log.tsv"));
    assert_eq!(shell.text("generate --rows 2000 --out /dev/stdout"), log);

    for (redirect, out) in [("exec >> all", "/dev/stdout"), ("exec 5>> all", "/dev/fd/5")] {
        let all = shell.scratch.write("all", "earlier\n");
        streams(&mut after(redirect, &predict(out)));
        assert!(read(all) == format!("earlier\n{expected}"), "{out}");
    }

    let pipe = shell.scratch.path("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let mut writer = predict("pipe").stderr(Stdio::null()).spawn().unwrap();
    assert!(read(pipe.clone()) == expected && writer.wait().unwrap().success());
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
}

#[test]
fn predictions_never_replace_a_model_or_the_data() {
    let (shell, expected) = trained();
    let path = |name: &str| shell.scratch.path(name);
    shell.json("train --data log.tsv --save other");
    symlink("m/manifest.json", path("soft")).unwrap();
    fs::hard_link(path("m/manifest.json"), path("hard")).unwrap();
    for out in [tree(&path("m")), tree(&path("other")), vec![path("soft"), path("hard")]].concat() {
        assert_refused(shell.command(PREDICT).arg("--out").arg(out), "model's own files");
    }
    fs::hard_link(path("log.tsv"), path("same.tsv")).unwrap();
    shell.refuses(&format!("{PREDICT} --out same.tsv"), "one of the --data");
    // Other files may live beside a model.
    for _ in 0..2 {
        shell.text(&format!("{PREDICT} --out m/predictions.txt"));
        assert!(read(path("m/predictions.txt")) == expected);
    }
}

#[test]
fn an_export_fills_the_folder_that_a_link_names() {
    let (shell, _) = trained();
    let path = |name| shell.scratch.path(name);
    fs::create_dir(path("real")).unwrap();
    fs::set_permissions(path("real"), Permissions::from_mode(0o750)).unwrap();
    symlink("real", path("link")).unwrap();
    shell.text("export --model m --out link --files 1");
    assert!(path("link").is_symlink() && path("real/038/part-000-00000.gz").exists());
    assert_eq!((mode(path("real")), tree(&path("real")).len()), (0o750, 2 * 39));
}

#[test]
fn a_failed_write_leaves_no_trace() {
    let (shell, _) = trained();
    let old = shell.scratch.write("old", "earlier");
    let before = tree(&shell.scratch.path(""));
    for line in [
        "generate --out new",
        "export --model m --out new --files 1",
        &format!("{PREDICT} --out new"),
        &format!("{PREDICT} --out old"),
    ] {
        assert_refused(
            &mut after(r#"trap "" XFSZ; ulimit -f 4"#, &shell.command(line)),
            "too large",
        );
        assert_eq!(tree(&shell.scratch.path("")), before, "{line}");
    }
    assert_eq!(read(old), "earlier");
}

#[test]
fn closed_streams_stop_no_command() {
    let broken = || Stdio::from(io::pipe().unwrap().1);
    let full = || Stdio::from(File::create("/dev/full").unwrap());
    for stderr in [&broken as &dyn Fn() -> Stdio, &full] {
        let shell = Shell::new("cpu");
        shell.scratch.write("edges", "1 2\n");
        let status = |line| shell.command(line).stdout(broken()).stderr(stderr()).status().unwrap();
        for line in [
            "train --data log.tsv --epochs 2 --save m",
            "train --data log.tsv --resume m",
            "export --model m --out text --files 1",
            "import --from text --out back --like m",
            "eval --model back --data log.tsv",
            PREDICT,
            "inspect back",
            "sample --edges edges --nodes 9 --fanouts 1 --device cpu",
        ] {
            assert!(status(line).success(), "{line}");
        }
        assert_eq!(shell.json("inspect m")["epochs"], 2);
        assert_eq!(status("inspect nowhere").code(), Some(1));
    }
    // A result that is lost is an error, but the model is saved first.
    let shell = Shell::new("cpu");
    assert_refused(shell.command("train --data log.tsv --save m").stdout(full()), "No space");
    assert_eq!(shell.json("inspect m")["epochs"], 1);
}

/// Starts a long command with only `ignored` ignored, and sends it `signals` once it has created
/// something. Asserts that it leaves nothing, and returns the signal that ended it.
fn interrupt(
    shell: &Shell,
    line: &str,
    ignored: Option<c_int>,
    signals: &[c_int],
) -> Option<c_int> {
    let (folder, mut command) = (shell.scratch.path(""), shell.command(line));
    let before = tree(&folder);
    let set_handlers = move || {
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            let handler = if Some(signal) == ignored { libc::SIG_IGN } else { libc::SIG_DFL };
            // SAFETY: neither handler runs any code.
            unsafe { libc::signal(signal, handler) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(set_handlers) };
    let mut child = command.env("TMPDIR", &folder).stderr(Stdio::null()).spawn().unwrap();
    while tree(&folder) == before {
        assert_eq!(child.try_wait().unwrap(), None, "{line}");
        thread::sleep(Duration::from_millis(5));
    }
    for &signal in signals {
        // SAFETY: the call takes no pointer, and the id is the child's until it is waited for.
        assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
    }
    let status = child.wait().unwrap();
    assert_eq!(tree(&folder), before, "{line}");
    status.signal()
}

#[test]
fn a_signal_leaves_no_temporary_files() {
    let (shell, _) = trained();
    fs::create_dir(shell.scratch.path("empty")).unwrap();
    let predict = format!("{PREDICT}{} --batch-size 1 --out new", " log.tsv".repeat(200));
    for line in [
        &predict,
        "export --model m --out new --files 10000",
        "export --model m --out empty --files 10000",
        "generate --out new --rows 20000000",
        "demo --device cpu",
    ] {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            assert_eq!(interrupt(&shell, line, None, &[signal]), Some(signal), "{line}");
        }
    }
    // As under `nohup`.
    assert_eq!(interrupt(&shell, &predict, Some(SIGHUP), &[SIGHUP, SIGTERM]), Some(SIGTERM));
}
