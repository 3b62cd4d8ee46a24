//! What the machine can do at best, measured in the same run as the product.

use anyhow::{Result, ensure};
use warpstore::Buffer;

use crate::harness::{Row, Suite};
use crate::workload::generate;

pub fn run(suite: &mut Suite) -> Result<()> {
    copy(suite)
}

fn copy(suite: &mut Suite) -> Result<()> {
    if !suite.wants("floor/copy") {
        return Ok(());
    }
    let (stream, len) = (suite.stream(), suite.size(1 << 25, 1 << 23));
    let words = generate(len, |at| at);
    let from = Buffer::from_slice(&stream, &words)?;
    let mut to = Buffer::zeroed(&stream, len)?;
    let bytes = 2 * size_of_val(&words[..]);
    let time = suite.time(Row::new("floor/copy"), |_| Ok(to.copy_from(&stream, &from)?))?;
    ensure!(to.slice(len - 1024..len)?.to_vec(&stream)? == words[len - 1024..], "the copy differs");
    if let Some(microseconds) = time {
        suite.figure("floor/copy", bytes as f64 / microseconds / 1e6, "TB/s read and written");
    }
    Ok(())
}
