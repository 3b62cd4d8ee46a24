//! A line on standard error that shows how far a pass has come.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

/// On a terminal, one line that is redrawn and finally erased. Elsewhere, an occasional line.
pub struct Progress {
    title: String,
    terminal: bool,
    started: Instant,
    shown: Instant,
}

impl Progress {
    pub fn new(title: String) -> Self {
        let now = Instant::now();
        Self { title, terminal: stderr().is_terminal(), started: now, shown: now }
    }

    pub fn update(&mut self, rows: u64, total: Option<u64>) {
        if self.shown.elapsed() < Duration::from_millis(if self.terminal { 200 } else { 5000 }) {
            return;
        }
        self.shown = Instant::now();
        let rate = rows as f64 / self.started.elapsed().as_secs_f64();
        let share = total.map(|total| format!(" ({}%)", 100 * rows / total.max(1)));
        let (start, end) = if self.terminal { (ERASE, "") } else { ("", "\n") };
        let (title, share) = (&self.title, share.unwrap_or_default());
        // Progress that cannot be shown is no reason to stop.
        let _ = write!(stderr(), "{start}{title}: {rows} rows{share}, {rate:.0} a second{end}");
    }
}

const ERASE: &str = "\r\x1b[K";

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            let _ = write!(stderr(), "{ERASE}");
        }
    }
}
