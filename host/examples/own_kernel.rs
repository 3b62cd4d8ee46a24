//! Trains rows towards targets, with a Rust kernel of its own between the pull and the push.
//!
//! The kernel is in the crate `own_kernel/`, and `docs/kernels.md` explains both halves. Run it with
//! `cargo run --example own_kernel`, and add `--features cuda` for the GPU.

use huber_kernels::HuberGradient;
use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Device, Result, Stream};

/// Turns `rows` into their gradients.
fn huber_gradient(stream: &Stream, rows: &mut Buffer<f32>, targets: &Buffer<f32>) -> Result<()> {
    let len = rows.len();
    assert!(targets.len() == len && len <= 1 << 31);
    let (values, targets) = (rows.as_mut_ptr(stream)?, targets.as_ptr(stream)?);
    // SAFETY: both buffers have `len` elements and are borrowed here, their pointers are for this
    // stream, and this program has no other thread that could replay a step.
    unsafe { stream.launch(HuberGradient { values, targets, len: len as u32, limit: 1.0 }, len) }
}

fn main() -> Result<()> {
    let stream = Device::auto()?.stream()?;
    let mut table = Table::new(&stream, TableConfig::plain([2], Optimizer::Sgd, 0.5))?;
    let keys = Buffer::from_slice(&stream, &[7_u64, 8])?;
    let wanted = [1.0, -2.0, 3.0, 0.5];
    let targets = Buffer::from_slice(&stream, &wanted)?;
    let mut rows = Buffer::zeroed(&stream, wanted.len())?;

    for _ in 0..30 {
        let pulled = table.pull(&stream, Keys::even(&keys), &mut rows)?;
        huber_gradient(&stream, &mut rows, &targets)?;
        table.push(&stream, pulled, &rows)?;
    }

    let mut learned = [0.0_f32; 4];
    table.lookup(&stream, Keys::even(&keys), &mut learned)?;
    println!("On {}, the rows have become {learned:.3?}.", stream.device().name());
    assert!(learned.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-3));
    Ok(())
}
