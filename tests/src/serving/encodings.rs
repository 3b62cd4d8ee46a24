//! What each encoding makes of saved rows.

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::cluster::ShardedTable;
use warpstore::embedding::{Encoding, Eviction, Export, Keys, Rows, Table, TableConfig};
use warpstore::{Device, Stream, bf16, f16};

use super::{ENCODINGS, contents, fill, serve, served, vectors};
use crate::checkpoint::{manifest, parts, write_manifest};
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::{assert_error, configs, train, trained};

on_each_device!(
    values_are_the_nearest_that_the_encoding_has,
    extreme_vectors_stay_finite_and_constant_ones_exact,
    a_vector_that_is_not_finite_spoils_only_itself,
    shards_layers_and_a_trainers_limits_make_no_difference,
);
on_cpu_and_gpu!(the_device_never_holds_the_state, every_way_to_export_agrees);

/// Asserts that `found` is what the encoding makes of the vector `saved`.
#[track_caller]
fn assert_encodes(encoding: Encoding, saved: &[f32], found: &[f32]) {
    let [low, high] = [f32::min, f32::max].map(|pick| saved.iter().copied().reduce(pick));
    let range = high.zip(low).map_or(0.0, |(high, low)| f64::from(high) - f64::from(low));
    for (&saved, &found) in saved.iter().zip(found) {
        let (nearest, slack) = match encoding {
            Encoding::F16 => (f16::from_f32(saved).to_f32(), 0.0),
            Encoding::Bf16 => (bf16::from_f32(saved).to_f32(), 0.0),
            Encoding::Int8 => (saved, range / 255.0 * 0.5001),
            Encoding::Int4 => (saved, range / 15.0 * 0.5001),
            _ => (saved, 0.0),
        };
        let rounding =
            if slack > 0.0 { f64::from(saved.abs() * f32::EPSILON) + 1e-42 } else { 0.0 };
        let error = (f64::from(found) - f64::from(nearest)).abs();
        assert!(error <= slack + rounding, "{encoding:?} makes {found} of {saved}");
    }
}

fn values_are_the_nearest_that_the_encoding_has(stream: &Stream) {
    let cpu = &Device::cpu().stream().unwrap();
    for config in [0, 2, 4, 6].map(|index| configs().swap_remove(index)) {
        let table = trained(cpu, &config, 4);
        let saved = table.export(cpu).unwrap();
        for encoding in ENCODINGS {
            let scratch = Scratch::new();
            Writer::open(scratch.path("")).unwrap().save(cpu, &table).unwrap();
            let server = serve(stream, scratch.path(""), encoding);
            for (space, (saved, found)) in
                saved.iter().zip(server.export(stream).unwrap()).enumerate()
            {
                assert_eq!((&found.keys, found.state.len(), found.tags.len()), (&saved.keys, 0, 0));
                let (width, dim) = (config.width(space), config.spaces[space].dim);
                for (saved, found) in
                    saved.values.chunks(width.max(1)).zip(found.values.chunks(width.max(1)))
                {
                    assert_eq!(saved[..width - dim], found[..width - dim]);
                    assert_encodes(encoding, &saved[width - dim..], &found[width - dim..]);
                }
            }
            let stats = server.stats(stream).unwrap();
            assert_eq!((stats.len, stats.steps), (table.len(cpu).unwrap(), 4));
            let on_cpu = serve(cpu, scratch.path(""), encoding).digest(cpu).unwrap();
            assert_eq!(server.digest(stream).unwrap(), on_cpu, "every device has the same bits");
        }
    }
}

fn extreme_vectors_stay_finite_and_constant_ones_exact(stream: &Stream) {
    let tiny = f32::from_bits(1);
    let rows = [
        [0.0; 4],
        [-7.25; 4],
        [f32::MAX; 4],
        [f32::MIN, f32::MAX, 0.0, 1e30],
        [0.0, f32::MAX, 1.0, 3e38],
        [0.0, tiny, 3.0 * tiny, 400.0 * tiny],
        [1e6, 1e6 + 0.0625, 1e6, 1e6 + 0.125],
        [-1e-30, 1.0, 0.5, 1e-30],
    ];
    let mut table = vectors(stream, 4);
    table.assign(stream, Keys::even(&Vec::from_iter(0..8)), rows.as_flattened()).unwrap();
    for encoding in [Encoding::Int8, Encoding::Int4] {
        let found = served(stream, &table, encoding).export(stream).unwrap().remove(0).values;
        for (saved, found) in rows.iter().zip(found.chunks(4)) {
            assert_encodes(encoding, saved, found);
        }
    }
    let halves = served(stream, &table, Encoding::F16).export(stream).unwrap().remove(0).values;
    assert_eq!(halves[12..14], [-65504.0, 65504.0]);
}

fn a_vector_that_is_not_finite_spoils_only_itself(stream: &Stream) {
    // No call stores such a number, so a marker is overwritten in the file.
    let (scratch, mut table) = (Scratch::new(), vectors(stream, 2));
    table.assign(stream, Keys::even(&[1, 2, 3]), &[1.0, 111.0, 4.0, 4.0, 222.0, 1.0]).unwrap();
    Writer::open(scratch.path("")).unwrap().save(stream, &table).unwrap();
    let path = parts(scratch.path("")).remove(0);
    let mut bytes = std::fs::read(&path).unwrap();
    for (marker, value) in [(111.0_f32, f32::INFINITY), (222.0, f32::NAN)] {
        let at = bytes.windows(4).position(|word| word == marker.to_le_bytes()).unwrap();
        bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
    }
    std::fs::write(&path, &bytes).unwrap();
    let mut edited = manifest(scratch.path(""));
    edited["checkpoint"]["layers"][0]["parts"][0]["xxh3"] =
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes)).into();
    write_manifest(scratch.path(""), edited);

    for encoding in ENCODINGS {
        let found =
            serve(stream, scratch.path(""), encoding).export(stream).unwrap().remove(0).values;
        let expected = match encoding {
            Encoding::Int8 | Encoding::Int4 => "[NaN, NaN, 4.0, 4.0, NaN, NaN]",
            _ => "[1.0, inf, 4.0, 4.0, NaN, 1.0]",
        };
        assert_eq!(format!("{found:?}"), expected);
    }
}

fn shards_layers_and_a_trainers_limits_make_no_difference(stream: &Stream) {
    let (scratch, mut config) = (Scratch::new(), configs().swap_remove(2));
    (config.min_count, config.memory_limit) = (2, Some(1 << 20));
    let mut table = ShardedTable::new(&crate::cluster::placed(stream, &[0, 0, 0]), config).unwrap();
    let mut writer = Writer::open(scratch.path("")).unwrap();
    for round in 0..3 {
        train(stream, &mut table, 2 * round..2 * round + 2);
        table.erase(stream, Keys::even(&[round, 9, 11, 20 + round, 30])).unwrap();
        writer.save_as(stream, &mut table, Save::Increment).unwrap();
    }
    assert!(table.waiting_keys(stream).unwrap() > 0);
    let mut edited = manifest(scratch.path(""));
    edited["checkpoint"]["contents"]["table"]["config"]["memory_limit"] = 100.into();
    write_manifest(scratch.path(""), edited);

    let server = serve(stream, scratch.path(""), Encoding::F32);
    assert_eq!(contents(stream, &server), contents(stream, &table));
    assert_eq!(server.waiting_keys(stream).unwrap(), 0);
    let TableConfig { memory_limit, eviction, device_memory, .. } = *server.config();
    assert_eq!((memory_limit, eviction, device_memory), (None, None::<Eviction>, None));
    assert_error(writer.save(stream, &server), "a serving table lacks the state");
}

fn the_device_never_holds_the_state(stream: &Stream) {
    let (cpu, scratch, keys) = (&Device::cpu().stream().unwrap(), Scratch::new(), 20_000);
    let mut table = vectors(cpu, 64);
    fill(cpu, &mut table, 0..keys as u64, 0.5);
    Writer::open(scratch.path("")).unwrap().save(cpu, &table).unwrap();
    for (encoding, row) in ENCODINGS.into_iter().zip([256, 128, 128, 72, 40]) {
        let before = stream.device().allocated_bytes();
        let server = serve(stream, scratch.path(""), encoding);
        let held = stream.device().allocated_bytes() - before;
        let stats = server.stats(stream).unwrap();
        assert!((keys * row..keys * row * 9 / 8).contains(&stats.row_bytes), "{stats:?}");
        assert_eq!((stats.row_bytes, stats.index_bytes), (stats.capacity * row, 40 * keys));
        assert!(held < stats.row_bytes + stats.index_bytes + (80 << 10), "{held}, {stats:?}");
    }
}

fn every_way_to_export_agrees(stream: &Stream) {
    // More slots than a launch takes, and more rows than the growing segments hold.
    let (keys, mut rng) = (Vec::from_iter(0..600_000), Rng::new(1));
    let mut table = Table::new(stream, configs().swap_remove(0)).unwrap();
    table.assign(stream, Keys::even(&keys).only(&[0]), &rng.floats(3 * keys.len())).unwrap();
    table.assign(stream, Keys::even(&[5, 6]).only(&[2]), &rng.floats(16)).unwrap();
    let scratch = Scratch::new();
    Writer::open(scratch.path("")).unwrap().save(stream, &table).unwrap();
    let server =
        Checkpoint::open(scratch.path("")).unwrap().load_serving(stream, Encoding::F32).unwrap();
    let all = table.export_with(stream, Export::all().without_state()).unwrap();
    assert!(server.export(stream).unwrap() == all);
    let one = server.export_with(stream, Export::all().space(2)).unwrap();
    assert_eq!(one, [Rows::default(), Rows::default(), all[2].clone(), Rows::default()]);
    let mut seen = 0;
    let each = |space: usize, rows: Rows| {
        let width = table.config().width(space);
        for (key, values) in rows.keys.iter().zip(rows.values.chunks(width)) {
            let at = all[space].keys.binary_search(key).unwrap();
            assert_eq!(values, &all[space].values[at * width..][..width]);
        }
        seen += rows.keys.len();
        Ok(())
    };
    server.for_each_rows(stream, each).unwrap();
    assert_eq!(seen, keys.len() + 2);
}
