//! A long run of mixed steps against a plain model. `WARPSTORE_SOAK_STEPS` sets its length.
//!
//! Gradients are small integers under SGD at rates that are powers of two, so every comparison is exact.

mod reading;
mod saving;
mod settings;
mod training;

use std::collections::BTreeMap;

use warpstore::Stream;
use warpstore::checkpoint::Writer;
use warpstore::embedding::{Eviction, Pulled, ServingTable, Table};
use warpstore::graph::GraphTable;

use crate::bounded::model::{Batch, Model, Pull, config, key};
use crate::files::Scratch;
use crate::support::Rng;

on_cpu_and_gpu!(mixed_steps_agree_with_the_model_in_flat_memory);

/// Each space's keys widen to this many over the first half of the run.
const KEYS: usize = 6000;
const LARGEST_SLOT: usize = 1500;

/// A kind of step, with its share of a thousand.
type Kind = (&'static str, usize, fn(&mut Soak));

const KINDS: [Kind; 16] = [
    ("save", 2, Soak::save),
    ("serve", 4, Soak::serve),
    ("export", 2, Soak::export),
    ("evict", 2, Soak::evict),
    ("grow", 2, Soak::grow),
    ("reconfigure", 6, Soak::reconfigure),
    ("freeze", 5, Soak::freeze),
    ("rates", 10, Soak::set_rates),
    ("readers", 5, Soak::readers),
    ("sample", 40, Soak::sample),
    ("erase", 70, Soak::erase),
    ("assign", 20, Soak::assign),
    ("pooled", 40, Soak::pooled),
    ("prefetch", 50, Soak::prefetch),
    ("pull", 420, Soak::pull),
    ("push", 322, Soak::push),
];

/// The settings change in the first half. In the second they stay, and so must the memory.
fn mixed_steps_agree_with_the_model_in_flat_memory(stream: &Stream) {
    let steps = std::env::var("WARPSTORE_SOAK_STEPS").map_or(6000, |steps| steps.parse().unwrap());
    let mut soak = Soak::new(stream);
    for step in 0..steps / 2 {
        soak.span = 10 + (KEYS - 10) * step / (steps / 2);
        soak.step();
    }
    (soak.span, soak.is_settled) = (KEYS, true);
    soak.settle(None);
    soak.table.reserve(stream, &vec![KEYS + LARGEST_SLOT; soak.spaces()]).unwrap();
    soak.erase();
    let settled = soak.memory();
    for step in steps / 2..steps {
        if step == steps * 3 / 4 {
            soak.settle(Some(Eviction::LeastFrequent));
        }
        soak.step();
        if step % (steps / 10).max(1) == 0 || step + 1 == steps {
            // A reader that overlaps more others than any before keeps a few words of its own.
            let held = soak.memory();
            assert!(held <= settled + 2048, "{settled} bytes became {held} by step {step}");
            soak.model.assert_matches(stream, &soak.table);
            eprintln!("step {step}: {} keys, {held} bytes", soak.model.rows.len());
        }
    }
    let Soak { done, rows_fetched, model: Model { evicted, .. }, .. } = &soak;
    eprintln!("{steps} steps: {done:?}, {evicted} rows evicted, {rows_fetched} fetched");
    assert!(done.len() == KINDS.len() && *evicted > 0 && *rows_fetched > 0, "too few steps");
    drop(soak);
    assert_eq!(stream.device().allocated_bytes(), 0);
}

struct Soak {
    /// Each step takes one of these, so the table has to order them.
    streams: [Stream; 2],
    table: Table,
    server: Option<ServingTable>,
    graph: GraphTable,
    model: Model,
    /// Pulls that wait for their push, across whatever comes between.
    pending: Vec<(Pulled, Pull)>,
    /// The batch of the next pull, if it has been prefetched.
    coming: Option<Batch>,
    /// Of the checkpoints, and of the saves for the server.
    writers: [Writer; 2],
    folder: Scratch,
    rng: Rng,
    span: usize,
    /// Whether the table is no longer replaced, by a load or a change of settings.
    is_settled: bool,
    done: BTreeMap<&'static str, usize>,
    /// By the cached tables that have been replaced.
    rows_fetched: u64,
}

impl Soak {
    fn new(stream: &Stream) -> Self {
        let (config, folder) = (config(&[8, 3, 8]), Scratch::new());
        Self {
            streams: [stream.clone(), stream.device().stream().unwrap()],
            model: Model::new(&config, 1),
            table: Table::new(stream, config).unwrap(),
            server: None,
            graph: reading::graph(stream),
            pending: Vec::new(),
            coming: None,
            writers: ["model", "served"].map(|name| Writer::open(folder.path(name)).unwrap()),
            folder,
            rng: Rng::new(7),
            span: 0,
            is_settled: false,
            done: BTreeMap::new(),
            rows_fetched: 0,
        }
    }

    fn step(&mut self) {
        if self.rng.below(4) == 0 {
            self.streams.swap(0, 1);
        }
        let mut shares = KINDS.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.1));
        let &(kind, _, run) = shares.nth(self.rng.below(1000)).unwrap();
        *self.done.entry(kind).or_default() += 1;
        run(self);
    }

    fn spaces(&self) -> usize {
        self.model.config.spaces.len()
    }

    fn batch(&mut self) -> Batch {
        let spaces = self.spaces();
        random_batch(&mut self.rng, spaces, self.span)
    }

    /// The device's memory apart from scratch, which follows the largest batch and is bounded.
    fn memory(&mut self) -> usize {
        self.pending.clear();
        self.server = None;
        let scratch = self.table.stats(&self.streams[0]).unwrap().scratch_bytes;
        assert!(scratch < 8 << 20, "{scratch} bytes of scratch");
        self.table.device().allocated_bytes() - scratch - self.graph.bytes()
    }
}

fn random_batch(rng: &mut Rng, slots: usize, span: usize) -> Batch {
    let most = if rng.below(200) == 0 { LARGEST_SLOT } else { 40 };
    let slot = |_| {
        let len = rng.below(most + 1);
        let number = |_| if rng.below(4) == 0 { rng.below(3) } else { rng.below(span) };
        (0..len).map(number).map(key).collect()
    };
    Batch::new((0..slots).map(slot))
}
