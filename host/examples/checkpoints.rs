//! Saves a table, adds what has changed as increments, and keeps a server's copy up to date.
//!
//! The trainer and the server share only the folder, so they could be two processes.

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{Keys, Optimizer, Push, Table, TableConfig};
use warpstore::{Device, Stream};

const DIM: usize = 8;

/// One optimizer step on these keys.
fn train(stream: &Stream, table: &mut Table, keys: std::ops::Range<u64>) -> warpstore::Result<()> {
    let keys = Vec::from_iter(keys);
    table.apply(stream, Push::new().keys(Keys::even(&keys), &vec![0.5; keys.len() * DIM]))?;
    table.check(stream)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (stream, folder) = (Device::auto()?.stream()?, tempfile::tempdir()?);
    let mut table = Table::new(&stream, TableConfig::plain([DIM], Optimizer::adam(), 0.01))?;
    train(&stream, &mut table, 0..10_000)?;

    // The writer locks the folder. Each of its saves takes effect whole or not at all.
    let mut writer = Writer::open(&folder)?;
    let full = writer.save(&stream, &table)?;
    println!("The full save has {} rows in {} bytes.", full.rows, full.bytes);
    let mut server = Checkpoint::open(&folder)?.load_table(&stream)?;

    for hour in 1..=3 {
        // Fifty known keys change, fifty new ones arrive, and one goes.
        let known = 10_000 + 50 * (hour - 1);
        train(&stream, &mut table, known - 50..known + 50)?;
        table.erase(&stream, Keys::even(&[hour]))?;
        let increment = writer.save_as(&stream, &mut table, Save::Increment)?;
        println!("Increment {hour} has {} rows in {} bytes.", increment.rows, increment.bytes);
        assert_eq!(increment.rows, 100);

        // The server follows the folder. Equal digests mean equal keys, rows and optimizer state.
        Checkpoint::open(&folder)?.merge_into(&stream, &mut server)?;
        assert_eq!(server.digest(&stream)?, table.digest(&stream)?);
    }

    // After a restart, one load reads the full save and its increments.
    let restarted = Checkpoint::open(&folder)?.load_table(&stream)?;
    assert_eq!(restarted.digest(&stream)?, table.digest(&stream)?);
    println!("The server and a fresh load have the trainer's {} keys.", restarted.len(&stream)?);
    Ok(())
}
