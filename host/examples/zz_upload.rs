//! Throw-away: times uploads for a sweep of the knobs.

use std::time::{Duration, Instant};

use warpstore::{Buffer, Device, Input, PinnedBuffer, Result, Stream};

const LARGE: usize = 26 * 65_536;
const NEVER: usize = 1 << 40;

fn set(knobs: [usize; 5]) {
    let names = ["PLAIN_BYTES", "CHUNK_BYTES", "PIECE_BYTES", "THREAD_BYTES", "MAX_THREADS"];
    for (name, value) in names.into_iter().zip(knobs) {
        // SAFETY: no upload is running, and only uploads read the environment.
        unsafe { std::env::set_var(format!("WARPSTORE_UPLOAD_{name}"), value.to_string()) };
    }
}

/// Microseconds until the call returns, until the data has arrived, and for each of 8 in a row.
fn time(stream: &Stream, to: &mut Buffer<u64>, sources: &[Input<u64>]) -> Result<String> {
    let (mut returned, mut arrived, len) = (Vec::new(), Vec::new(), sources[0].len());
    for &source in sources.iter().cycle().take(9) {
        std::thread::sleep(Duration::from_micros(400));
        let start = Instant::now();
        to.slice_mut(0..len)?.copy_from(stream, source)?;
        returned.push(start.elapsed().as_micros());
        stream.synchronize()?;
        arrived.push(start.elapsed().as_micros());
    }
    let start = Instant::now();
    sources.iter().try_for_each(|&source| to.slice_mut(0..len)?.copy_from(stream, source))?;
    stream.synchronize()?;
    let each = start.elapsed().as_micros() / sources.len() as u128;
    returned.sort();
    arrived.sort();
    Ok(format!("{:>6}{:>6}{each:>6}", returned[4], arrived[4]))
}

fn main() -> Result<()> {
    let stream = &Device::auto()?.stream()?;
    let slices = Vec::from_iter((1..=8).map(|seed| vec![seed; LARGE]));
    let pinned = (0..8).map(|_| PinnedBuffer::<u64>::zeroed(stream.device(), LARGE));
    let pinned = pinned.collect::<Result<Vec<_>>>()?;
    let to = &mut Buffer::from_slice(stream, &slices[0])?;
    stream.synchronize()?;
    let plain = |len| Vec::from_iter(slices.iter().map(|slice| Input::from(&slice[..len])));
    let locked = |len| Vec::from_iter(pinned.iter().map(|buffer| buffer.slice(0..len).unwrap()));
    let mut row = |name: &str, [a, b]: [Vec<Input<u64>>; 2]| -> Result<()> {
        println!("{name:<50}{} |{}", time(stream, to, &a)?, time(stream, to, &b)?);
        Ok(())
    };
    println!("{}, {} threads", stream.device().name(), rayon::current_num_threads());
    println!("us: call returned, data arrived, each of 8 in a row; for 13.6 MB | 1.7 MB");
    let sizes = [LARGE, LARGE / 8];
    row("PinnedBuffer", sizes.map(locked))?;
    set([NEVER, 1, 1, 1, 1]);
    row("driver", sizes.map(plain))?;
    let mut sweep = vec![[1024, 128, 256, 1], [1024, 128, 128, 8], [1024, 128, 512, 8]];
    sweep.extend([32, 64, 256, 512].map(|piece| [1024, piece, 256, 8]));
    for chunk in [512, 1024, 2048, 4096] {
        sweep.extend([4, 6, 8, 12, 16].map(|threads| [chunk, 128, 256, threads]));
    }
    for [chunk, piece, each, threads] in sweep {
        set([0, chunk << 10, piece << 10, each << 10, threads]);
        let name = format!("chunk {chunk}K piece {piece}K thread {each}K threads {threads}");
        row(&name, sizes.map(plain))?;
    }
    for kib in [16, 64, 256] {
        for (name, threshold) in [("driver", NEVER), ("staged", 0)] {
            set([threshold, 1 << 20, 128 << 10, 256 << 10, 8]);
            row(&format!("{name}: {kib}K | {}K", 2 * kib), [kib * 128, kib * 256].map(plain))?;
        }
    }
    Ok(())
}
