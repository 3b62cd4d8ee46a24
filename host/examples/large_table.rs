//! Trains a table that is larger than the device memory that it may use.
//!
//! The whole table stays on the host. A *pass* copies the rows of as many batches as fit to the
//! device, trains on them there, and copies them back.

use warpstore::embedding::{HostTier, Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Device, Result, Stream};

const DIM: usize = 16;
const DEVICE_MEMORY: usize = 1 << 20;

/// An ordinary training loop, which knows nothing of passes.
fn train(stream: &Stream, table: &mut Table, batches: &[Vec<u64>]) -> Result<()> {
    for keys in batches {
        let mut rows = Buffer::<f32>::zeroed(stream, keys.len() * DIM)?;
        let pulled = table.pull(stream, Keys::even(keys), &mut rows)?;
        table.push(stream, pulled, &rows)?; // the gradient of half the squared norm
    }
    Ok(())
}

fn main() -> Result<()> {
    // Each batch shares half of its keys with the one before.
    let batches = Vec::from_iter((0..40).map(|step| Vec::from_iter(500 * step..500 * step + 1000)));
    let config = TableConfig::plain([DIM], Optimizer::adam(), 0.01);

    let stream = Device::auto()?.stream()?;
    let whole = Table::new(&Device::cpu().stream()?, config.clone())?;
    let (mut tier, mut table) = HostTier::new(&stream, whole, DEVICE_MEMORY)?;
    let mut rest = &batches[..];
    while !rest.is_empty() {
        // `add` returns false for the first batch that no longer fits.
        let (mut keys, mut count) = (tier.pass_keys(), 0);
        while count < rest.len() && keys.add(&rest[count], &[rest[count].len()])? {
            count += 1;
        }
        assert!(count > 0, "a batch that is larger than a pass needs `push_in_passes`");
        println!("A pass of {count} batches has {} keys in {} bytes.", keys.len(), keys.bytes());

        tier.begin_pass(&stream, &mut table, &keys)?;
        train(&stream, &mut table, &rest[..count])?;
        tier.end_pass(&stream, &mut table)?;
        rest = &rest[count..];
    }
    tier.check(&stream, &table)?;

    // Between passes the whole table can be read, saved or aged.
    let (cpu, whole) = tier.whole()?;
    let stats = whole.stats(cpu)?;
    println!("The host has all {} keys, with {} bytes of rows.", stats.len, stats.row_bytes);
    assert!(stats.row_bytes > 3 * DEVICE_MEMORY);

    // The result is that of a table with every row on the device, to the bit.
    let mut resident = Table::new(&stream, config)?;
    train(&stream, &mut resident, &batches)?;
    assert_eq!(whole.digest(cpu)?, resident.digest(&stream)?);
    Ok(())
}
