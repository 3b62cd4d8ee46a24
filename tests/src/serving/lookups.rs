//! Every lookup gives the bits that an `f32` table with the same values gives.

use warpstore::embedding::{
    Bags, Ctr, Distinct, Element, Encoding, Keys, Optimizer, Pooling, Precision, ServingTable,
    Store, Table, TableConfig, TableOf,
};
use warpstore::{Buffer, Device, FaultKind, Stream, bf16, f16};

use super::{ENCODINGS, serve};
use crate::embedding::pooled::jagged::{Form, Jagged, POOLINGS, bits};
use crate::files::Scratch;
use crate::support::Rng;

on_each_device!(rows_by_position, bags_of_every_kind, long_bags, bad_offsets_are_a_fault);

/// The keys below this are stored, except every fifth.
const SPAN: usize = 30;

/// With and without quads, narrow and wide, with a padding key and with a head.
fn configs() -> [TableConfig; 4] {
    let plain = |dims: [usize; 3]| {
        let mut config = TableConfig::plain(dims, Optimizer::Sgd, 0.1);
        config.spaces[1].padding_key = Some(3);
        config
    };
    [
        plain([4, 128, 36]),
        plain([1, 0, 171]),
        plain([300, 8, 2]),
        TableConfig::ctr([8, 0, 13], Ctr::default()),
    ]
}

/// For each encoding, a server of random rows and an `f32` table with the values that it exports.
fn for_each_pair(
    stream: &Stream,
    config: &TableConfig,
    mut test: impl FnMut(&ServingTable, &Table),
) {
    let (cpu, scratch, mut rng) = (&Device::cpu().stream().unwrap(), Scratch::new(), Rng::new(0));
    let mut table = Table::new(cpu, config.clone()).unwrap();
    let keys = Vec::from_iter((0..SPAN as u64).filter(|key| key % 5 != 4));
    for slot in 0..3 {
        let values = rng.floats(keys.len() * config.width(slot));
        table.assign(cpu, Keys::even(&keys).only(&[slot]), &values).unwrap();
    }
    warpstore::checkpoint::Writer::open(scratch.path("")).unwrap().save(cpu, &table).unwrap();
    for encoding in ENCODINGS {
        let server = serve(stream, scratch.path(""), encoding);
        assert_eq!((server.encoding(), config.precision), (encoding, Precision::F32));
        let mut twin = Table::new(stream, config.clone()).unwrap();
        for (slot, rows) in server.export(stream).unwrap().iter().enumerate() {
            twin.assign(stream, Keys::even(&rows.keys).only(&[slot]), &rows.values).unwrap();
        }
        test(&server, &twin);
    }
}

/// The bytes of a lookup with its found flags, to an output that starts `skipped` elements into a
/// buffer, and then those of a distinct one.
fn look_up<T: Element>(
    stream: &Stream,
    table: &TableOf<impl Store>,
    keys: &[u64],
    skipped: usize,
) -> Vec<u8> {
    let len = keys.len() / 3 * (0..3).map(|slot| table.config().width(slot)).sum::<usize>();
    let junk: T = bytemuck::pod_read_unaligned(&[0x55; 4][..size_of::<T>()]);
    let (mut rows, mut found) =
        (Buffer::from_slice(stream, &vec![junk; skipped + len]).unwrap(), vec![7; keys.len()]);
    let output = rows.slice_mut(skipped..skipped + len).unwrap();
    table.lookup_found(stream, Keys::even(keys), output, &mut found).unwrap();
    let (mut distinct, mut restore, mut counts) = (vec![junk; len], vec![0; keys.len()], [0; 3]);
    let output = Distinct::new(&mut distinct, &mut restore, &mut counts);
    table.lookup_distinct(stream, Keys::even(keys), output).unwrap();
    let numbers = [rows.to_vec(stream).unwrap(), distinct].concat();
    [
        bytemuck::cast_slice(&numbers),
        &found[..],
        bytemuck::cast_slice(&restore),
        bytemuck::cast_slice(&counts),
    ]
    .concat()
}

fn rows_by_position(stream: &Stream) {
    let mut rng = Rng::new(1);
    let keys = Vec::from_iter((0..3 * 37).map(|_| rng.below(SPAN + 3) as u64));
    for config in configs() {
        for_each_pair(stream, &config, |server, twin| {
            assert!(
                look_up::<f32>(stream, server, &keys, 0) == look_up::<f32>(stream, twin, &keys, 0)
            );
            assert!(
                look_up::<f16>(stream, server, &keys, 0) == look_up::<f16>(stream, twin, &keys, 0)
            );
            assert!(
                look_up::<bf16>(stream, server, &keys, 1)
                    == look_up::<bf16>(stream, twin, &keys, 1)
            );
            if config.width(0) == config.spaces[0].dim {
                assert_eq!(server.digest(stream).unwrap(), twin.digest(stream).unwrap());
            }
        });
    }
}

fn bags_of_every_kind(stream: &Stream) {
    let mut rng = Rng::new(2);
    for config in configs() {
        for_each_pair(stream, &config, |server, twin| {
            let mut poolings = POOLINGS;
            for (turn, form) in [Form::STATED, Form::OPEN, Form::STATED].into_iter().enumerate() {
                let mut batch = Jagged::ragged(&mut rng, &poolings, 9);
                batch.weights.take_if(|_| turn != 1);
                let [found, expected] =
                    [batch.lookup(stream, server, form), batch.lookup(stream, twin, form)];
                assert!(bits(&found) == bits(&expected), "{:?}, {poolings:?}", server.encoding());
                poolings.rotate_left(1);
            }
            let (keys, offsets) = ([1, 2, 3, 4, 5, 6], [0, 2, 5, 6]);
            let mut halves =
                [(); 2].map(|()| vec![f16::NAN; (0..3).map(|slot| config.width(slot)).sum()]);
            let keys = Keys::new(&keys, &[2, 3, 1]);
            server.lookup_pooled(stream, keys, Bags::mean(&offsets), &mut halves[0]).unwrap();
            twin.lookup_pooled(stream, keys, Bags::mean(&offsets), &mut halves[1]).unwrap();
            assert_eq!(halves[0], halves[1]);
        });
    }
}

fn long_bags(stream: &Stream) {
    let poolings = [Pooling::Sum, Pooling::Mean, Pooling::Mean];
    let batch = Jagged::new(&mut Rng::new(3), &poolings, vec![700, 130, 600], SPAN);
    for config in [0, 3].map(|index| configs()[index].clone()) {
        for_each_pair(stream, &config, |server, twin| {
            let form = Form::STATED;
            assert!(
                bits(&batch.lookup(stream, server, form))
                    == bits(&batch.lookup(stream, twin, form))
            );
        });
    }
}

fn bad_offsets_are_a_fault(stream: &Stream) {
    let mut table = super::vectors(stream, 4);
    super::fill(stream, &mut table, 0..4, 1.0);
    let server = super::served(stream, &table, Encoding::Int8);
    let offsets = Buffer::from_slice(stream, &[0, 9, 4]).unwrap();
    let looked_up = server.lookup_pooled(
        stream,
        Keys::even(&[0, 1, 2, 3]),
        Bags::sum(&offsets),
        &mut [0.0_f32; 8],
    );
    assert!(
        matches!(looked_up, Err(warpstore::Error::Faults(faults)) if faults[0].kind == FaultKind::BadOffset)
    );
    server.check(stream).unwrap();
}
