//! Captured steps.

use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::{Buffer, Error, Stream};

use super::{counter, lookup, pull, step};
use crate::support::Rng;

fn replays_give_the_digest_of_direct_calls(stream: &Stream) {
    let len = if stream.device().is_cuda() { 10_000 } else { 100 };
    let run = |is_captured: bool| {
        let mut table =
            Table::new(stream, TableConfig::plain([8, 3], Optimizer::adam(), 0.01)).unwrap();
        let (mut keys, mut rows) = (
            Buffer::zeroed(stream, len).unwrap(),
            Buffer::<f32>::zeroed(stream, len / 2 * 11).unwrap(),
        );
        let mut train = |table: &mut Table, stream: &Stream, keys: &Buffer<u64>| {
            let pulled = table.pull(stream, Keys::even(keys), &mut rows)?;
            table.push(stream, pulled, &rows)
        };
        let captured = is_captured
            .then(|| table.capture(stream, |table, stream| train(table, stream, &keys)).unwrap());
        let (mut rng, mut early_slots) = (Rng::new(9), 0);
        for round in 0..100 {
            let batch: Vec<u64> = (0..len).map(|_| rng.next() >> (63 - rng.below(30))).collect();
            keys.copy_from(stream, &batch).unwrap();
            match &captured {
                Some(captured) => table.replay(stream, captured).unwrap(),
                None => train(&mut table, stream, &keys).unwrap(),
            }
            match round {
                0 => early_slots = table.stats(stream).unwrap().index_slots,
                30 => table.set_learning_rate(stream, 0.05).unwrap(),
                50 => step(&mut table, stream, &[1, 2, 3, 4], &[0.5; 22]),
                60 => table.erase(stream, Keys::even(&batch)).unwrap(),
                _ => {}
            }
        }
        let stats = table.stats(stream).unwrap();
        assert!(stats.index_slots > early_slots);
        (stats.len, stats.steps, table.digest(stream).unwrap())
    };
    assert_eq!(run(true), run(false));
}

fn what_a_replay_could_not_repeat_is_refused(stream: &Stream) {
    let (mut table, mut other) = (counter(stream, &[1]), counter(stream, &[1]));
    let (keys, mut rows) = (
        Buffer::from_slice(stream, &[1_u64]).unwrap(),
        Buffer::from_slice(stream, &[2.0]).unwrap(),
    );
    let (outside, _) = pull(&mut table, stream, &[1]);
    let mut inside = None;
    let captured = table.capture(stream, |table, recorder| {
        let refused =
            |result| assert!(matches!(result, Err(Error::NotCapturable { .. })), "{result:?}");
        refused(table.erase(recorder, Keys::even(&keys)));
        refused(table.set_learning_rate(recorder, 0.5));
        refused(table.check(recorder));
        refused(table.lookup(recorder, Keys::even(&[1]), &mut rows));
        refused(table.lookup(stream, Keys::even(&keys), &mut rows));
        refused(other.assign(recorder, Keys::even(&keys), &rows));
        assert!(matches!(
            table.push(recorder, outside, &rows),
            Err(Error::Invalid { what: "pull", .. })
        ));
        inside = Some(table.pull(recorder, Keys::even(&keys), &mut rows)?);
        Ok(())
    });
    assert!(matches!(
        table.push(stream, inside.unwrap(), &[1.0]),
        Err(Error::Invalid { what: "pull", .. })
    ));
    assert!(matches!(other.replay(stream, &captured.unwrap()), Err(Error::Invalid { .. })));
    assert!(table.capture(stream, |table, recorder| table.check(recorder)).is_err());
    step(&mut table, stream, &[1], &[1.0]);
    assert_eq!(lookup(&table, stream, &[1]), [-1.0]);
}

on_each_device!(
    a_replay_and_a_call_on_its_buffer_take_turns,
    a_table_outlives_a_panic_in_a_capture,
    replays_give_the_digest_of_direct_calls,
    what_a_replay_could_not_repeat_is_refused
);

fn a_replay_and_a_call_on_its_buffer_take_turns(stream: &Stream) {
    let len = if stream.device().to_string() == "lockstep" { 40 } else { 20_000 };
    let contents = [vec![0; len], Vec::from_iter(0..len as u64)];
    let sources = contents.each_ref().map(|keys| Buffer::from_slice(stream, keys).unwrap());
    let (mut keys, mut table) =
        (Buffer::zeroed(stream, len).unwrap(), super::counter(stream, &[1]));
    let steps = sources
        .each_ref()
        .map(|from| table.capture(stream, |_, stream| keys.copy_from(stream, from)).unwrap());
    let (values, other) = (Buffer::zeroed(stream, len).unwrap(), stream.device().stream().unwrap());
    std::thread::scope(|scope| {
        // Keys that changed between being counted and being admitted would overrun the table.
        let assigner = scope.spawn(|| {
            for _ in 0..60 {
                let mut fresh = super::counter(&other, &[1]);
                fresh.assign(&other, Keys::even(&keys), &values).unwrap();
                assert!([1, len].contains(&fresh.len(&other).unwrap()));
            }
        });
        for step in steps.iter().cycle().take_while(|_| !assigner.is_finished()) {
            table.replay(stream, step).unwrap();
            stream.synchronize().unwrap();
        }
    });
}

fn a_table_outlives_a_panic_in_a_capture(stream: &Stream) {
    let mut table = super::counter(stream, &[1]);
    let (keys, mut rows) =
        (Buffer::from_slice(stream, &[7]).unwrap(), Buffer::<f32>::zeroed(stream, 1).unwrap());
    let gradients = Buffer::from_slice(stream, &[-1.0]).unwrap();
    let (earlier, _) = super::pull(&mut table, stream, &[7]);
    let mut capture = |table: &mut Table, panics: bool| {
        table.capture(stream, |table, stream| {
            let pulled = table.pull(stream, Keys::even(&keys), &mut rows)?;
            if panics {
                std::panic::resume_unwind(Box::new("in the model"));
            }
            table.push(stream, pulled, &gradients)
        })
    };
    assert!(
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| capture(&mut table, true)))
            .is_err()
    );
    table.push(stream, earlier, &gradients).unwrap();
    let step = capture(&mut table, false).unwrap();
    table.replay(stream, &step).unwrap();
    assert_eq!(super::lookup(&table, stream, &[7]), [2.0]);
}
