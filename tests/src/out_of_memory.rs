//! Each allocation of a call fails in turn. The call must say so, change nothing and then work.

use std::fmt::Debug;

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{
    Bags, Distinct, Eviction, HostTier, Keys, Merge, Push, Shrink, Table, TableConfig, TableOf,
    Trainable,
};
use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Method, Sampling};
use warpstore::map::{HashMap, PooledMap};
use warpstore::{Buffer, Error, Result, Stream};

use crate::files::Scratch;
use crate::tables::{Step, configs, train, trained};

on_cpu_and_gpu!(
    pulls,
    pushes,
    removals,
    counts_and_limits,
    shards,
    caches,
    passes,
    captures,
    saves_and_loads,
    maps,
    graphs
);

#[test]
fn the_sort_and_the_scan_of_a_gpu() {
    let stream = &warpstore::Device::lockstep().stream().unwrap();
    push_one(stream, &configs()[1], Merge::default());
}

/// Runs `call` on a fresh `subject` with one allocation refused, and then with all from that one
/// on. `state` gives what a user can see of the subject, and goes on to use it.
#[track_caller]
pub fn at_each_allocation<Subject, State: PartialEq + Debug, Answer: PartialEq + Debug>(
    what: &str,
    stream: &Stream,
    subject: impl Fn() -> Subject,
    state: impl Fn(Subject) -> State,
    call: impl Fn(&mut Subject) -> Result<Answer>,
) {
    let (device, held) = (stream.device(), stream.device().allocated_bytes());
    let (untouched, mut undisturbed) = (state(subject()), subject());
    let first = device.allocations();
    let answer = call(&mut undisturbed).unwrap();
    let (count, changed) = (device.allocations() - first, state(undisturbed));
    assert!(count > 0, "{what} allocates nothing");

    for (number, failures) in (0..count).flat_map(|number| [(number, 1), (number, 1 << 40)]) {
        let (what, mut subject) = (format!("{what}, allocation {number} of {count}"), subject());
        let first = device.allocations() + number;
        device.refuse_allocations(first..first + failures);
        let result = call(&mut subject);
        device.refuse_allocations(0..0);
        match result {
            Ok(found) => assert_eq!(found, answer, "{what}"),
            Err(Error::OutOfMemory { .. }) if failures == 1 => {
                assert_eq!(state(subject), untouched, "{what}");
                continue;
            }
            Err(Error::OutOfMemory { .. }) => {
                assert_eq!(call(&mut subject).unwrap(), answer, "{what}")
            }
            Err(other) => panic!("{what}: {other}"),
        }
        assert_eq!(state(subject), changed, "{what}");
    }
    assert_eq!(device.allocated_bytes(), held, "{what} leaks");
}

/// A table's digest and numbers of pushes and of waiting keys, and its digest after one more push.
fn table_state(stream: &Stream, mut table: TableOf<impl Trainable>) -> [u64; 4] {
    // Keys that the limit refused are no failure.
    _ = table.check(stream);
    let waiting = table.waiting_keys(stream).unwrap() as u64;
    let (digest, steps) = (table.digest(stream).unwrap(), table.stats(stream).unwrap().steps);
    train(stream, &mut table, 50..51);
    _ = table.check(stream);
    [digest, steps, waiting, table.digest(stream).unwrap()]
}

#[track_caller]
fn on_table<Answer: PartialEq + Debug>(
    what: &str,
    stream: &Stream,
    config: &TableConfig,
    call: impl Fn(&mut Table) -> Result<Answer>,
) {
    let state = |table| table_state(stream, table);
    at_each_allocation(what, stream, || trained(stream, config, 1), state, call);
}

/// A batch with enough new keys to grow the rows, the index and all scratch.
fn large(config: &TableConfig) -> Step {
    Step::random(config, 9, 400, 5000)
}

fn pulls(stream: &Stream) {
    for config in [&configs()[2], &configs()[4]] {
        let step = large(config);
        let (keys, zeros) = (Keys::even(&step.keys), || vec![0.0_f32; step.gradients.len()]);
        let offsets: Vec<u32> = (0..=step.keys.len() as u32).collect();
        on_table("pull", stream, config, |table| {
            let mut rows = zeros();
            table.pull(stream, keys, &mut rows).map(|_| rows)
        });
        on_table("pooled pull", stream, config, |table| {
            let mut rows = zeros();
            table.pull_pooled(stream, keys, Bags::mean(&offsets), &mut rows).map(|_| rows)
        });
        on_table("distinct pull", stream, config, |table| {
            let (mut rows, mut restore, mut counts) = (zeros(), vec![0; step.keys.len()], [0; 5]);
            _ = table.pull_distinct(
                stream,
                keys,
                Distinct::new(&mut rows, &mut restore, &mut counts),
            )?;
            Ok((rows, restore, counts))
        });
        on_table("assign", stream, config, |table| table.assign(stream, keys, &step.gradients));
        on_table("reserve", stream, config, |table| table.reserve(stream, &[900_000; 4]));
    }
}

/// A push of keys that the table has, so that the pull before it changes nothing.
fn push_one(stream: &Stream, config: &TableConfig, merge: Merge) {
    let step =
        Step::random(config, 9, if stream.device().name() == "lockstep" { 20 } else { 400 }, 40);
    // Whole gradients give one sum in any order.
    let gradients: Vec<f32> = step.gradients.iter().map(|gradient| gradient.ceil()).collect();
    let pull =
        |table: &mut Table| table.pull(stream, Keys::even(&step.keys), &mut gradients.clone());
    let subject = || {
        let mut table = Table::new(stream, config.clone()).unwrap();
        drop(pull(&mut table).unwrap());
        table
    };
    at_each_allocation(
        "push",
        stream,
        subject,
        |table| table_state(stream, table),
        |table| {
            let push =
                Push::new().pulled(pull(table)?, &gradients).pulled(pull(table)?, &gradients);
            table.apply(stream, push.merge(merge).batch_size(2))
        },
    );
}

fn pushes(stream: &Stream) {
    for index in [0, 2, 4] {
        push_one(stream, &configs()[index], Merge::default());
    }
    push_one(stream, &configs()[2], Merge::Atomic);
    let (config, step) = (&configs()[2], large(&configs()[2]));
    on_table("push of keys", stream, config, |table| {
        let (keys, gradients) = (Keys::even(&step.keys), &step.gradients);
        table.apply(stream, Push::new().keys(keys, gradients).keys(keys, gradients))
    });
}

fn caches(stream: &Stream) {
    let mut config = configs().swap_remove(2);
    (config.device_memory, config.min_count) = (Some(20_000), 2);
    let step = large(&config);
    let keys = Keys::even(&step.keys);
    let new = |(): &mut ()| Table::new(stream, config.clone()).map(drop);
    at_each_allocation("new", stream, || (), |()| (), new);
    on_table("cached pull", stream, &config, |table| {
        let mut rows = vec![0.0_f32; step.gradients.len()];
        table.pull(stream, keys, &mut rows).map(|_| rows)
    });
    on_table("prefetch", stream, &config, |table| table.prefetch(stream, keys));
}

fn removals(stream: &Stream) {
    let (plain, ctr) = (&configs()[2], &configs()[4]);
    let keys: Vec<u64> = (0..500).map(|position| position % 20).collect();
    on_table("erase", stream, plain, |table| table.erase(stream, Keys::even(&keys)));
    on_table("evict", stream, plain, |table| table.evict(stream, Eviction::LeastRecent, 5));
    on_table("shrink", stream, ctr, |table| table.shrink(stream, Shrink::default()));
}

type Change<'a> = &'a dyn Fn(&mut TableOf<dyn Trainable>) -> Result<()>;

/// Gives `test` each kind of change that a table with these settings can make.
fn for_each_change(stream: &Stream, config: &TableConfig, test: impl Fn(&str, Change)) {
    let (step, rows) =
        (large(config), trained(stream, config, 3).export(stream).unwrap().remove(2));
    let (keys, gradients) = (Keys::even(&step.keys), &step.gradients);
    test("pull", &|table| table.pull(stream, keys, &mut gradients.clone()).map(drop));
    test("push", &|table| {
        table.apply(stream, Push::new().keys(keys, gradients).keys(keys, gradients).batch_size(2))
    });
    test("assign", &|table| table.assign(stream, keys, gradients));
    test("import", &|table| table.import(stream, 2, &rows));
    test("erase", &|table| table.erase(stream, keys));
    test("ageing", &|table| match config.track_usage {
        true => table.evict(stream, Eviction::LeastFrequent, 5).map(drop),
        false => table.shrink(stream, Shrink::default()).map(drop),
    });
}

fn counts_and_limits(stream: &Stream) {
    let mut config = configs().swap_remove(2);
    config.min_count = 2;
    for limit in [None, Some(20_000)] {
        let unlimited = config.clone();
        config.memory_limit = limit;
        for_each_change(stream, &unlimited, |what, change| {
            on_table(what, stream, &config, |table| change(table))
        });
    }
}

fn shards(stream: &Stream) {
    for (index, min_count) in [(2, 2), (4, 1)] {
        let mut config = configs().swap_remove(index);
        config.min_count = min_count;
        // One shard is direct, and the other's data is staged.
        let subject = || {
            let mut table =
                ShardedTable::new(&crate::cluster::placed(stream, &[0, 5]), config.clone())
                    .unwrap();
            train(stream, &mut table, 0..1);
            table
        };
        for_each_change(stream, &config, |what, change| {
            at_each_allocation(
                what,
                stream,
                subject,
                |table| table_state(stream, table),
                |table| change(table),
            )
        });
    }
}

fn passes(stream: &Stream) {
    let (config, step) = (&configs()[0], large(&configs()[0]));
    // On the CPU, the whole table's allocations fail too.
    let host = &if stream.device().is_cuda() {
        warpstore::Device::cpu().stream().unwrap()
    } else {
        stream.clone()
    };
    let subject = |bytes| HostTier::new(stream, trained(host, config, 1), bytes).unwrap();
    let state = |(mut tier, mut table): (HostTier, Table)| {
        let was_open = tier.end_pass(stream, &mut table).is_ok();
        let (cpu, whole) = tier.whole().unwrap();
        (was_open, whole.digest(cpu).unwrap(), whole.stats(cpu).unwrap().steps)
    };
    at_each_allocation(
        "begin_pass",
        stream,
        || subject(1 << 20),
        state,
        |(tier, table)| {
            let mut keys = tier.pass_keys();
            assert!(keys.add(&step.keys, &step.lengths)?);
            tier.begin_pass(stream, table, &keys)
        },
    );
    at_each_allocation(
        "push_in_passes",
        stream,
        || subject(50_000),
        state,
        |(tier, table)| {
            tier.push_in_passes(
                stream,
                table,
                (&step.keys, &step.lengths),
                (&step.gradients).into(),
                2,
            )
        },
    );
}

fn captures(stream: &Stream) {
    let (config, step) = (&configs()[2], large(&configs()[2]));
    let keys = Buffer::from_slice(stream, &step.keys).unwrap();
    on_table("capture and replay", stream, config, |table| {
        let mut rows = Buffer::<f32>::zeroed(stream, step.gradients.len())?;
        let step = table.capture(stream, |table, stream| {
            let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
            table.push(stream, pulled, &rows)
        })?;
        table.replay(stream, &step)
    });
}

fn saves_and_loads(stream: &Stream) {
    let (config, scratch) = (&configs()[4], Scratch::new());
    let load = |name| Checkpoint::open(scratch.path(name))?.load_table(stream)?.digest(stream);
    let save = |name, table: &mut Table, save| {
        Writer::open(scratch.path(name))?.save_as(stream, table, save).map(drop)
    };
    save("later", &mut trained(stream, config, 9), Save::Full).unwrap();
    on_table("load", stream, config, |_| load("later"));
    on_table("export", stream, config, |table| Ok(table.export(stream)?.remove(0).keys));

    let subject = || {
        let mut table = trained(stream, config, 1);
        save("model", &mut table, Save::Full).unwrap();
        train(stream, &mut table, 1..2);
        table
    };
    let state = |table| (load("model").unwrap(), table_state(stream, table));
    for kind in [Save::Increment, Save::EndOfDay] {
        at_each_allocation("save", stream, subject, state, |table| save("model", table, kind));
    }
}

#[test]
fn maps_on_a_device_with_queues() {
    maps(&warpstore::Device::lockstep().stream().unwrap());
}

fn maps(stream: &Stream) {
    type Map = HashMap<u64, u64>;
    let keys: Vec<u64> = (0..5000).map(|position| position % 3000).collect();
    let subject = |limit| {
        let mut map = Map::new(stream).unwrap();
        map.set_memory_limit(limit).unwrap();
        map.insert(stream, &keys[..50], &keys[100..150]).unwrap();
        map
    };
    let state = |mut map: Map| {
        let capacity = map.capacity();
        map.insert(stream, &[u64::MAX], &[1]).unwrap();
        let faults = format!("{:?}", map.check(stream));
        let (keys, values) = map.export(stream).unwrap();
        let [keys, values] = [keys, values].map(|buffer| buffer.to_vec(stream).unwrap());
        (
            capacity,
            faults,
            keys.into_iter().zip(values).collect::<std::collections::BTreeMap<_, _>>(),
        )
    };
    let check = |what, call: &dyn Fn(&mut Map) -> Result<()>| {
        at_each_allocation(what, stream, || subject(usize::MAX), state, call)
    };
    let insert = |map: &mut Map| map.insert(stream, &keys, &keys);
    check("insert", &insert);
    at_each_allocation("insert at the limit", stream, || subject(1 << 14), state, insert);
    check("assign", &|map| map.assign(stream, &keys, &keys));
    check("add", &|map| map.add(stream, &keys[..3000], &keys[..3000]));
    check("add of repeats", &|map| map.add(stream, &keys, &keys));
    check("erase", &|map| map.erase(stream, &keys[20..3000]));
    check("reserve", &|map| map.reserve(stream, 100_000));
    check("export", &|map| map.export(stream).map(drop));

    let pooled = || {
        let mut map = PooledMap::new(stream, Buffer::zeroed(stream, 50).unwrap(), 1).unwrap();
        map.insert(stream, &keys[..50], 0).unwrap();
        map
    };
    let rows = |map: PooledMap<u64, u64>| {
        (format!("{:?}", map.check(stream)), map.pool().to_vec(stream).unwrap())
    };
    at_each_allocation("pooled add", stream, pooled, rows, |map| map.add(stream, &keys, &keys));
    at_each_allocation("pooled assign", stream, pooled, rows, |map| {
        map.assign(stream, &keys, &keys)
    });
}

fn graphs(stream: &Stream) {
    let mut edges = EdgeList::from_pairs((0..900).map(|edge| (edge % 70 * 1001, edge % 97 * 1001)));
    edges.weights = Some((0..900).map(|edge| (edge % 5) as f32).collect());
    let host = std::sync::Arc::new(HostGraph::new(&edges).unwrap());
    let (nodes, hops) = ([0, 1001, 5, 0, 69_069], [Hop::new(3), Hop::new(2)]);
    let batch = |graph: &GraphTable, method| {
        graph
            .mini_batch(stream, &nodes, &hops, Sampling::new(1).method(method))?
            .nodes
            .to_vec(stream)
    };
    let whole = || GraphTable::new(stream, &host);
    let partial = || GraphTable::partial(stream, host.clone(), &host.nodes()[..30]);
    for make in [&whole as &dyn Fn() -> Result<GraphTable>, &partial] {
        let check = |what, call: &dyn Fn(&GraphTable) -> Result<Vec<u64>>| {
            let state = |graph| batch(&graph, Method::Uniform).unwrap();
            at_each_allocation(what, stream, || make().unwrap(), state, |graph| call(graph))
        };
        let read = |buffer: Buffer<u64>| buffer.to_vec(stream);
        let sampling = Sampling::new(2);
        check("upload", &|_| make().map(|graph| vec![graph.node_count() as u64]));
        check("mini-batch", &|graph| batch(graph, Method::Weighted));
        check("walks", &|graph| read(graph.random_walks(stream, &nodes, &[0; 2], sampling)?.paths));
        check("negatives", &|graph| {
            read(graph.sample_negatives(stream, 0, &nodes, 2, 3)?.neighbors)
        });
        check("neighbours", &|graph| {
            read(graph.sample_neighbors(stream, 0, &nodes, 4, sampling)?.neighbors)
        });
    }
}
