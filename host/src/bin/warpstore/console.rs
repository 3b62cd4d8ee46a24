//! Standard output and standard error, either of which may have been closed.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write, stderr, stdout};

use anyhow::Result;
use tracing::Level;
use warpstore::cluster::Cluster;

/// Sends the library's warnings to standard error, if that can be written.
pub fn show_warnings() {
    let format = tracing_subscriber::fmt().without_time().with_target(false);
    format.with_max_level(Level::WARN).with_writer(stderr).log_internal_errors(false).init();
}

/// Writes a line to standard error. A message that cannot be shown is no reason to stop.
pub fn say(message: impl Display) {
    // One write, so that the lines of several ranks do not mix.
    _ = stderr().write_all(format!("{message}\n").as_bytes());
}

/// Says what all ranks would say.
pub fn say_once(cluster: &Cluster, message: impl Display) {
    if cluster.rank() == 0 {
        say(message);
    }
}

/// Writes a line to standard output.
pub fn print(result: impl Display) -> Result<()> {
    write_to(stdout(), |out| Ok(writeln!(out, "{result}")?))
}

/// Buffers what `write` writes. It is no error if a reader, such as `head`, has all that it wants.
pub fn write_to(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::new(out);
    let is_broken_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match write(&mut out).and_then(|()| Ok(out.flush()?)) {
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Ok(()),
        other => other,
    }
}

/// A count and its noun, such as `1 key` or `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
