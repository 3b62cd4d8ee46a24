//! A serving table: its pooled lookups, and how long its updates hold a reader up.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{Bags, Encoding, Keys, Optimizer, Serving, ServingTable, TableConfig};
use warpstore::{Buffer, Stream, f16};

use super::batch::Batch;
use super::resident;
use super::workload::Workload;
use crate::harness::{Row, Suite};
use crate::workload::{generate, sample, splitmix64};

const DIM: usize = 128;
/// Each row's name, its encoding, and the steps between its lowest level and its highest.
const LOOKUPS: [(&str, Encoding, f32); 2] =
    [("serve-int8/128", Encoding::Int8, 255.0), ("serve-int4/128", Encoding::Int4, 15.0)];

pub fn run(suite: &mut Suite) -> Result<()> {
    suite.run("serve", lookups);
    suite.run("serve-update", updates);
    Ok(())
}

/// The forward pass of the multi-hot step, to `f16`.
fn lookups(suite: &mut Suite) -> Result<()> {
    if !suite.wants_any(LOOKUPS.map(|row| row.0)) {
        return Ok(());
    }
    let (stream, workload) = (&suite.stream(), Workload::multi_hot(DIM).sized_for(suite));
    let (mut table, folder) = (workload.table(stream)?, tempfile::tempdir()?);
    Writer::open(&folder)?.save_as(stream, &mut table, Save::Base(Serving::default()))?;
    let on_device = |batch: Batch| {
        let buffers =
            (Buffer::from_slice(stream, &batch.keys)?, Buffer::from_slice(stream, &batch.offsets)?);
        Ok((batch, buffers))
    };
    let batches = (0..workload.batches).map(|number| on_device(Batch::new(&workload, number)));
    let batches = batches.collect::<Result<Vec<_>>>()?;
    let arguments = |number: usize| {
        let (batch, (keys, offsets)) = &batches[number];
        (Keys::new(keys, &batch.lengths), Bags::sum(offsets).as_matrix())
    };
    let (mut exact, (keys, bags)) = (vec![0.0_f32; workload.output_len()], arguments(0));
    table.lookup_pooled(stream, keys, bags, &mut exact)?;
    drop(table);

    let mut output = Buffer::<f16>::zeroed(stream, exact.len())?;
    for (name, encoding, steps) in LOOKUPS {
        if !suite.wants(name) {
            continue;
        }
        let server = Checkpoint::open(&folder)?.load_serving(stream, encoding)?;
        let mut look_up = |number| {
            let (keys, bags) = arguments(number);
            Ok(server.lookup_pooled(stream, keys, bags, &mut output)?)
        };
        suite.time(Row::new(name), &mut look_up)?;
        look_up(0)?;
        let found = output.to_vec(stream)?;
        for at in sample(exact.len()) {
            // A row's values lie within a quarter, and each is off by at most half a step.
            let (line, slot) = (at / DIM / workload.slots(), at / DIM % workload.slots());
            let terms = batches[0].0.positions(slot * workload.samples + line).len() as f32;
            let (found, slack) = (found[at].to_f32(), terms * (0.125 / steps + 2e-4));
            ensure!(
                (found - exact[at]).abs() <= slack,
                "{name}, output {at}: {found} is not {}",
                exact[at]
            );
        }
    }
    Ok(())
}

/// The time of an update, and the longest that a lookup takes meanwhile, by the wall clock. The table has
/// 16.8 million rows of dim 64 in `int8`. The large delta outgrows its index.
fn updates(suite: &mut Suite) -> Result<()> {
    if !suite.wants("serve-update") {
        return Ok(());
    }
    let (stream, len, rules) = (&suite.stream(), suite.size(1 << 24, 1 << 18), Serving::default());
    let config = TableConfig::plain([64], Optimizer::Sgd, 0.1);
    let (mut table, folder) =
        (resident::table(stream, config, &[len], splitmix64)?, tempfile::tempdir()?);
    let mut writer = Writer::open(&folder)?;
    writer.save_as(stream, &mut table, Save::Base(rules))?;
    let server = Checkpoint::open(&folder)?.load_serving(stream, Encoding::Int8)?;
    let idle = beside_lookups(stream, &server, || {
        thread::sleep(Duration::from_secs(1));
        Ok(())
    })?;
    suite.figure("serve-update/none/longest-lookup", idle.longest_lookup, "ms");

    let cases = [
        ("small-delta", len - 500..len + 500, Save::Delta(rules)),
        ("large-delta", len * 3 / 4..len * 3 / 2, Save::Delta(rules)),
        ("base", 0..1000, Save::Base(rules)),
    ];
    for (number, (name, changed, save)) in cases.into_iter().enumerate() {
        let keys = generate(changed.len(), |at| splitmix64(changed.start as u64 + at));
        let values = Buffer::from_slice(stream, &vec![number as f32 + 1.0; 64 << 16])?;
        for keys in keys.chunks(1 << 16) {
            table.assign(stream, Keys::even(keys), values.slice(0..64 * keys.len())?)?;
        }
        writer.save_as(stream, &mut table, save)?;
        let times = beside_lookups(stream, &server, || Ok(server.update(&folder).map(drop)?))?;
        let mut row = [0.0_f32; 64];
        server.lookup(stream, Keys::even(&keys[..1]), &mut row)?;
        let is_there =
            row == [number as f32 + 1.0; 64] && server.len(stream)? == table.len(stream)?;
        ensure!(is_there, "the server lacks the {name}");
        suite.figure(&format!("serve-update/{name}"), times.work, "ms");
        suite.figure(&format!("serve-update/{name}/longest-lookup"), times.longest_lookup, "ms");
    }
    Ok(())
}

/// In milliseconds.
struct Times {
    work: f64,
    longest_lookup: f64,
}

/// Does some work on another thread, while this one looks up 4,096 keys from the host again and
/// again, and waits for each lookup.
fn beside_lookups(
    stream: &Stream,
    server: &ServingTable,
    work: impl FnOnce() -> Result<()> + Send,
) -> Result<Times> {
    let keys = generate(4096, |at| splitmix64(61 * at));
    let mut rows = Buffer::<f16>::zeroed(stream, keys.len() * server.config().width(0))?;
    let mut look_up = || {
        let started = Instant::now();
        server.lookup(stream, Keys::even(&keys), &mut rows)?;
        stream.synchronize().map(|()| started.elapsed())
    };
    look_up()?;
    let mut longest = Duration::ZERO;
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let started = Instant::now();
            work().map(|()| started.elapsed())
        });
        while !worker.is_finished() {
            longest = longest.max(look_up()?);
        }
        let work = worker.join().expect("the work does not panic")?;
        Ok(Times { work: work.as_secs_f64() * 1e3, longest_lookup: longest.as_secs_f64() * 1e3 })
    })
}
