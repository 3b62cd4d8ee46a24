//! Project automation: `cargo xtask COMMAND`.

mod ptx;

use std::path::{Path, PathBuf};

fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("build-ptx") => ptx::build(),
        Some("check-ptx") => ptx::check(),
        _ => anyhow::bail!("usage: cargo xtask build-ptx | check-ptx"),
    }
}

/// The root of the workspace.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace").into()
}
