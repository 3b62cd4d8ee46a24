//! Shows on standard error how far a pass has come.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use warpstore::data::Batch;

use crate::console::say;

/// The time between two lines in a log, where indicatif draws nothing.
const LOG_EVERY: Duration = Duration::from_secs(5);

/// On a terminal, one line that is redrawn and finally erased. Elsewhere, an occasional line.
pub struct Progress {
    bar: ProgressBar,
    logged: Instant,
}

impl Progress {
    pub fn new(title: String) -> Self {
        let bar = ProgressBar::no_length().with_prefix(title).with_style(style(""));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), logged: Instant::now() }
    }

    /// Notes that `batch` is done, of `total` rows.
    pub fn update(&mut self, batch: &Batch, total: Option<u64>) {
        let (bar, rows) = (&self.bar, batch.first_row() + batch.rows() as u64);
        if let (Some(total), None) = (total, bar.length()) {
            bar.set_length(total);
            bar.set_style(style(" ({percent}%)"));
        }
        bar.set_position(rows);
        if bar.is_hidden() && self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            let share = total.map(|total| format!(" ({}%)", 100 * rows / total.max(1)));
            let (title, share, rate) = (bar.prefix(), share.unwrap_or_default(), bar.per_sec());
            say(format_args!("{title}: {rows} rows{share}, {rate:.0} a second"));
        }
    }
}

fn style(share: &str) -> ProgressStyle {
    let template = format!("{{prefix}}: {{pos}} rows{share}, {{per_sec:0}}");
    ProgressStyle::with_template(&template).expect("the template is valid")
}
