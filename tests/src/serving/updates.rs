//! An update brings a server to what a fresh load gives, or leaves it as it was.

use std::fs;

use warpstore::checkpoint::{Save, Writer};
use warpstore::embedding::{Ctr, Encoding, Keys, ServingTable, SpaceConfig, Table, TableConfig};
use warpstore::{Device, Stream};

use super::{BASE, DELTA, ENCODINGS, contents, erase, fill, serve, vectors};
use crate::checkpoint::{blank, parts};
use crate::files::Scratch;
use crate::out_of_memory::at_each_allocation;
use crate::support::Rng;
use crate::tables::{Step, assert_error, configs, keys_of};

on_each_device!(
    any_history_of_saves_gives_a_fresh_load,
    a_damaged_update_leaves_the_old_version,
    a_server_outlasts_a_gained_key_space,
    deltas_without_a_base_add_to_the_table,
    a_key_that_is_saved_twice_is_refused,
);
on_cpu_and_gpu!(
    lack_of_memory_leaves_the_old_version,
    memory_stays_flat,
    catching_up_takes_the_room_of_one_delta,
    a_delta_costs_only_its_own_size
);

fn cpu() -> Stream {
    Device::cpu().stream().unwrap()
}

fn any_history_of_saves_gives_a_fresh_load(stream: &Stream) {
    let cpu = &cpu();
    for (seed, encoding) in ENCODINGS.into_iter().enumerate() {
        let (scratch, mut rng) = (Scratch::new(), Rng::new(seed as u64));
        let (folder, config) = (&scratch.path(""), configs().swap_remove(2 * seed));
        let [whole, part] =
            if seed % 2 == 0 { [BASE, DELTA] } else { [Save::Full, Save::Increment] };
        let (mut table, mut writer) =
            (Table::new(cpu, config.clone()).unwrap(), Writer::open(folder).unwrap());
        writer.save_as(cpu, &mut table, whole).unwrap();
        let server = serve(stream, folder, encoding);
        for round in 0..45_u64 {
            Step::random(&config, rng.next(), 1 + rng.below(20), 20 + 3 * round as usize)
                .run(cpu, &mut table);
            let erased = Vec::from_iter((0..5 * rng.below(8)).map(|_| rng.below(100) as u64));
            table.erase(cpu, Keys::even(&erased)).unwrap();
            writer.set_metadata(round.into());
            writer.save_as(cpu, &mut table, if round == 4 { whole } else { part }).unwrap();
            // The server misses some saves, and the last ones are folded meanwhile.
            if round == 44 || round < 33 && rng.below(2) == 0 {
                let version = server.version();
                assert!(server.update(folder).unwrap() && !server.update(folder).unwrap());
                assert_eq!((server.version(), server.metadata()), (version + 1, round.into()));
                let fresh = serve(cpu, folder, encoding);
                assert_eq!(contents(stream, &server), contents(cpu, &fresh), "round {round}");
                assert_eq!(server.len(stream).unwrap(), table.len(cpu).unwrap());
            }
        }
    }
}

/// A base of 100 keys with a server of it, and then two deltas that change, erase and add keys.
fn behind(stream: &Stream, added: u64) -> (Scratch, Table, ServingTable) {
    let (cpu, scratch) = (&cpu(), Scratch::new());
    let (mut table, mut writer) = (vectors(cpu, 4), Writer::open(scratch.path("")).unwrap());
    fill(cpu, &mut table, 0..100, 1.0);
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let server = serve(stream, scratch.path(""), Encoding::Int8);
    fill(cpu, &mut table, 90..110, 2.0);
    erase(cpu, &mut table, 0..10);
    writer.save_as(cpu, &mut table, DELTA).unwrap();
    fill(cpu, &mut table, (5..15).chain(105..105 + added), 3.0);
    writer.save_as(cpu, &mut table, DELTA).unwrap();
    (scratch, table, server)
}

fn a_damaged_update_leaves_the_old_version(stream: &Stream) {
    let (scratch, mut table, server) = behind(stream, 5);
    let (cpu, folder, before) = (&cpu(), &scratch.path(""), contents(stream, &server));
    let manifest = crate::checkpoint::manifest(folder);
    let last =
        folder.join(manifest["checkpoint"]["layers"][2]["parts"][0]["name"].as_str().unwrap());
    let bytes = fs::read(&last).unwrap();
    blank(std::slice::from_ref(&last));
    for _ in 0..3 {
        assert_error(server.update(folder), last.to_str().unwrap());
        assert_eq!((contents(stream, &server), server.version()), (before.clone(), 1));
    }
    assert_error(server.update(scratch.path("elsewhere")), "manifest.json");

    // Nothing of the failed attempts shows in a later version.
    let other = Scratch::new();
    for path in parts(folder) {
        fs::copy(&path, other.path(path.file_name().unwrap().to_str().unwrap())).unwrap();
    }
    let mut unchanged = manifest;
    unchanged["checkpoint"]["layers"].as_array_mut().unwrap().truncate(1);
    crate::checkpoint::write_manifest(other.path(""), unchanged);
    assert!(server.update(other.path("")).unwrap());
    assert_eq!(contents(stream, &server), before);

    fs::write(last, bytes).unwrap();
    assert!(server.update(folder).unwrap());
    assert_eq!(contents(stream, &server), contents(cpu, &table));
    Writer::open(folder).unwrap().save_as(cpu, &mut table, BASE).unwrap();
    blank(&parts(folder));
    assert!(server.update(folder).is_err());
    assert_eq!(contents(stream, &server), contents(cpu, &table));
}

fn lack_of_memory_leaves_the_old_version(stream: &Stream) {
    for (what, added, has_new_base) in
        [("a delta", 5, false), ("a larger index", 300, false), ("a base", 5, true)]
    {
        let subject = || {
            let (scratch, mut table, server) = behind(stream, added);
            if has_new_base {
                Writer::open(scratch.path("")).unwrap().save_as(&cpu(), &mut table, BASE).unwrap();
            }
            (scratch, server)
        };
        let state = |(scratch, server): (Scratch, ServingTable)| {
            let now = contents(stream, &server);
            server.update(scratch.path("")).unwrap();
            [now, contents(stream, &server)]
        };
        at_each_allocation(what, stream, subject, state, |(scratch, server)| {
            server.update(scratch.path(""))
        });
    }
}

fn memory_stays_flat(stream: &Stream) {
    let (cpu, scratch, mut rng) = (&cpu(), Scratch::new(), Rng::new(0));
    let (mut table, mut writer) = (vectors(cpu, 8), Writer::open(scratch.path("")).unwrap());
    fill(cpu, &mut table, 0..1000, 0.0);
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let (server, mut held) = (serve(stream, scratch.path(""), Encoding::Int4), Vec::new());
    for round in 0..2000 {
        // The keys drift, and some of the others change.
        erase(cpu, &mut table, 10 * round..10 * round + 10);
        let changed = Vec::from_iter((0..20).map(|_| 10 * round + 10 + rng.below(990) as u64));
        fill(
            cpu,
            &mut table,
            changed.into_iter().chain(1000 + 10 * round..1010 + 10 * round),
            round as f32 + 1.0,
        );
        writer.save_as(cpu, &mut table, DELTA).unwrap();
        server.update(scratch.path("")).unwrap();
        held.push(stream.device().allocated_bytes());
    }
    assert_eq!(contents(stream, &server), contents(cpu, &table));
    let (early, late) = held.split_at(200);
    assert!(late.iter().max().unwrap() <= &(early.iter().max().unwrap() + 256), "{held:?}");
    assert!(server.stats(stream).unwrap().capacity < 1200);
}

fn a_delta_costs_only_its_own_size(stream: &Stream) {
    let (cpu, scratch) = (&cpu(), Scratch::new());
    let (mut table, mut writer) = (vectors(cpu, 4), Writer::open(scratch.path("")).unwrap());
    fill(cpu, &mut table, 0..50_000, 1.0);
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let (server, base) = (serve(stream, scratch.path(""), Encoding::F32), parts(scratch.path("")));
    fill(cpu, &mut table, 49_990..50_010, 2.0);
    writer.save_as(cpu, &mut table, DELTA).unwrap();
    blank(&base);
    let before = server.stats(stream).unwrap();
    server.update(scratch.path("")).unwrap();
    let after = server.stats(stream).unwrap();
    assert_eq!((after.row_bytes, after.index_bytes), (before.row_bytes, before.index_bytes));
    assert!(contents(stream, &server) == contents(cpu, &table));
}

fn a_server_outlasts_a_gained_key_space(stream: &Stream) {
    for mut config in [0, 4].map(|index| configs().swap_remove(index)) {
        let (cpu, scratch) = (&cpu(), Scratch::new());
        config.min_count = 2;
        let (mut table, mut writer) =
            (Table::new(cpu, config.clone()).unwrap(), Writer::open(scratch.path("")).unwrap());
        fill(cpu, &mut table, 1..5, 1.0);
        writer.save_as(cpu, &mut table, BASE).unwrap();
        let server = serve(stream, scratch.path(""), Encoding::F32);

        let slot = config.add_space(SpaceConfig::named("country", 2));
        table.reconfigure(cpu, config.clone()).unwrap();
        table.assign(cpu, Keys::even(&[44]).only(&[slot]), &vec![0.5; config.width(slot)]).unwrap();
        for (save, value) in [(DELTA, 2.0), (BASE, 3.0)] {
            fill(cpu, &mut table, 3..9, value);
            writer.save_as(cpu, &mut table, save).unwrap();
            server.update(scratch.path("")).unwrap();
            assert_eq!(server.config().slots.len(), slot, "the server's batches keep their shape");
            assert_eq!(contents(stream, &server), contents(cpu, &table)[..4]);
            assert_eq!(
                contents(cpu, &serve(cpu, scratch.path(""), Encoding::F32)),
                contents(cpu, &table)
            );
        }

        let mut refused = |change: fn(&mut TableConfig), cause: &str| {
            let mut other = config.clone();
            change(&mut other);
            writer.save_as(cpu, &mut Table::new(cpu, other).unwrap(), BASE).unwrap();
            assert_error(server.update(scratch.path("")), cause);
        };
        refused(|other| other.spaces[2].dim = 9, "dim of key space `2` was 8");
        refused(|other| other.slots[4] = 0, "slot 4");
        assert_eq!(keys_of(stream, &server), Vec::from_iter(1..9));
    }
}

fn deltas_without_a_base_add_to_the_table(stream: &Stream) {
    let (cpu, scratch) = (&cpu(), Scratch::new());
    let save = |folder: &str, keys, save| {
        let mut table = Table::new(cpu, TableConfig::ctr([2], Ctr::default())).unwrap();
        fill(cpu, &mut table, keys, 1.0);
        Writer::open(scratch.path(folder)).unwrap().save_as(cpu, &mut table, save).unwrap();
        scratch.path(folder)
    };
    let server = serve(stream, save("base", 1..3, BASE), Encoding::F16);
    server.update(save("deltas", 5..7, DELTA)).unwrap();
    assert_eq!(keys_of(stream, &server), [1, 2, 5, 6]);
    server.update(save("deltas", 6..8, DELTA)).unwrap();
    assert_eq!(keys_of(stream, &server), [1, 2, 6, 7]);
    server.update(save("empty", 0..0, BASE)).unwrap();
    assert!(server.is_empty(stream).unwrap());
}

fn a_key_that_is_saved_twice_is_refused(stream: &Stream) {
    let (cpu, scratch) = (&cpu(), Scratch::new());
    let (mut first, mut second) = (vectors(cpu, 2), vectors(cpu, 2));
    let mut writer = Writer::open(scratch.path("")).unwrap();
    fill(cpu, &mut first, 0..5, 1.0);
    writer.save_as(cpu, &mut first, BASE).unwrap();
    let server = serve(stream, scratch.path(""), Encoding::F32);
    let before = contents(stream, &server);
    fill(cpu, &mut first, 0..5, 2.0);
    fill(cpu, &mut second, 0..5, 3.0);
    writer.save_shards(&mut [(cpu, &mut first), (cpu, &mut second)], DELTA).unwrap();
    assert_error(server.update(scratch.path("")), "twice");
    assert_eq!(contents(stream, &server), before);
}

fn catching_up_takes_the_room_of_one_delta(stream: &Stream) {
    let (cpu, scratch) = (&cpu(), Scratch::new());
    let (mut table, mut writer) = (vectors(cpu, 8), Writer::open(scratch.path("")).unwrap());
    fill(cpu, &mut table, 0..20_000, 0.0);
    writer.save_as(cpu, &mut table, BASE).unwrap();
    let server = serve(stream, scratch.path(""), Encoding::F32);
    for round in 1..=40 {
        fill(cpu, &mut table, 0..5000, round as f32);
        writer.save_as(cpu, &mut table, DELTA).unwrap();
        if round % 20 == 0 {
            server.update(scratch.path("")).unwrap();
            assert_eq!(contents(stream, &server), contents(cpu, &table));
        }
    }
    assert!(server.stats(stream).unwrap().capacity < 50_000);
}
