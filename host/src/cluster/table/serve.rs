//! The shards' side of each operation. All of them allocate before any of them changes.

use warpstore_kernels::embedding::row::Format;
use warpstore_kernels::embedding::store::NonFinite;

use super::operation::{ReceivedKeys, ShardOperation};
use crate::Result;
use crate::device::{Call, SpanMut};
use crate::embedding::{Edit, Lease, Merge, Part, Step, Table};
use crate::ops::rows::{Direct, Intent, RowsIn, RowsOut, find};

/// Fails unless every rank's shards have their memory.
type Ready<'a> = &'a mut dyn FnMut() -> Result<()>;

pub fn look_up(
    shards: &[Table],
    operation: ShardOperation,
    received: Vec<ReceivedKeys>,
) -> Result<()> {
    shards.iter().zip(received).try_for_each(|(shard, got)| {
        let call = &Call::new(got.stream);
        let mut batch = shard.store.batch(call, got.slots.into_iter(), Intent::Read)?;
        find(
            call,
            shard.store.rows(),
            &mut batch,
            Some(got.keys),
            direct(operation, got.rows_out, got.stored),
        )
    })
}

/// Returns each shard's batch, which has kept its keys if the intent is a push.
pub fn pull(
    shards: &mut [Table],
    (operation, intent): (ShardOperation, Intent),
    received: Vec<ReceivedKeys>,
    ready: Ready,
) -> Result<Vec<Lease>> {
    let (calls, mut prepared) = (calls(&received), Vec::new());
    for ((shard, call), got) in shards.iter_mut().zip(&calls).zip(&received) {
        let batch = counted_batch(shard, call, got, intent)?;
        prepared.push((shard.store.prepare_pull(call, &batch, Some(got.keys))?, batch));
    }
    ready()?;
    let all = shards.iter_mut().zip(&calls).zip(received).zip(prepared);
    let pulled = all.map(|(((shard, call), got), (prepared, mut batch))| {
        let direct = direct(operation, got.rows_out, got.stored);
        shard.store.pull(call, &mut batch, prepared, direct).map(|()| batch)
    });
    pulled.collect()
}

pub fn prefetch(shards: &mut [Table], received: Vec<ReceivedKeys>, ready: Ready) -> Result<()> {
    for (shard, got) in shards.iter_mut().zip(received) {
        shard.store.prefetch(&Call::new(got.stream), got.slots.into_iter(), got.keys)?;
    }
    ready()
}

/// With `creates_rows`, keys that the shards lack are admitted as by a pull.
pub fn push(
    shards: &mut [Table],
    (creates_rows, batch_size): (bool, Option<usize>),
    received: Vec<ReceivedKeys>,
    ready: Ready,
) -> Result<()> {
    let (calls, mut steps) = (calls(&received), Vec::new());
    for ((shard, call), got) in shards.iter_mut().zip(&calls).zip(&received) {
        let batch = counted_batch(shard, call, got, Intent::Push)?;
        let parts = vec![Part {
            batch,
            keys: Some(got.keys),
            gradients: RowsIn::new(got.rows_in, Format::F32),
            weight_gradients: None,
        }];
        let merge = if got.senders > 1 { Merge::Deterministic } else { Merge::AlreadyMerged };
        let mut step = Step { call, parts, creates_rows, merge, batch_size };
        steps.push((shard.store.prepare_push(&mut step)?, step));
    }
    ready()?;
    shards
        .iter_mut()
        .zip(steps)
        .try_for_each(|(shard, (prepared, mut step))| shard.store.push(&mut step, prepared))
}

pub fn edit(
    shards: &mut [Table],
    operation: ShardOperation,
    received: Vec<ReceivedKeys>,
    ready: Ready,
) -> Result<()> {
    let (calls, mut prepared) = (calls(&received), Vec::new());
    for ((shard, call), got) in shards.iter_mut().zip(&calls).zip(&received) {
        let batch = shard.store.batch(call, got.slots.iter().copied(), Intent::Edit)?;
        let state = (operation == ShardOperation::Import).then_some(got.words);
        let edit = match operation {
            ShardOperation::Erase => Edit::Erase,
            _ => Edit::Assign { values: got.rows_in, state, non_finite: NonFinite::Skip },
        };
        prepared.push((shard.store.prepare_edit(call, &batch, got.keys, edit)?, batch));
    }
    ready()?;
    let mut all = shards.iter_mut().zip(&calls).zip(prepared);
    all.try_for_each(|((shard, call), (prepared, mut batch))| {
        shard.store.edit(call, &mut batch, prepared)
    })
}

fn calls<'a>(received: &[ReceivedKeys<'a>]) -> Vec<Call<'a>> {
    received.iter().map(|got| Call::new(got.stream)).collect()
}

/// The keys as a batch, each standing for as many occurrences as it had at its caller.
fn counted_batch(shard: &Table, call: &Call, got: &ReceivedKeys, intent: Intent) -> Result<Lease> {
    let mut batch = shard.store.batch(call, got.slots.iter().copied(), intent)?;
    if !got.words.is_empty() {
        batch.keep_repeats(call, got.words)?;
    }
    Ok(batch)
}

fn direct<'a>(
    operation: ShardOperation,
    rows: SpanMut<'a, f32>,
    stored: SpanMut<'a, u8>,
) -> Direct<'a> {
    Direct {
        rows: operation.returns_rows().then(|| RowsOut::new(rows, Format::F32)),
        found: operation.returns_flags().then_some(stored),
    }
}
