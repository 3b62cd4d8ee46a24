//! Pushing gradients.

use super::accessor::Accessor;
use super::batch::Pulled;
use super::local::Scope;
use super::request::{Element, Push, Subject};
use super::store::Trainable;
use super::table::TableOf;
use super::work::{Part, Step};
use crate::device::Call;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::rows::{Intent, SlotMode};
use crate::{Error, Input, MAX_BATCH, Result, Stream};

/// # Pushes
///
/// On shards each caller merges its own gradients. A shard then adds up what the callers sent for a
/// key, in their order. Among ranks the pushes of all make one step, and [`Push::batch_size`] is
/// that of all together.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Applies the gradients of one pull. Short for [`apply`](TableOf::apply) with default options.
    pub fn push<'a, T: Element>(
        &mut self,
        stream: &Stream,
        pulled: Pulled,
        gradients: impl Into<Input<'a, T>>,
    ) -> Result<()> {
        self.apply(stream, Push::new().pulled(pulled, gradients))
    }

    /// Adds up each key's gradients and runs the optimizer once for each key.
    ///
    /// A key whose gradient, weights or state would not be finite is left as it is, and reported by
    /// the next [`check`](TableOf::check). A position whose key had no row in its pull, or has been
    /// erased since, is skipped.
    pub fn apply(&mut self, stream: &Stream, push: Push<'_>) -> Result<()> {
        self.apply_together(vec![(stream, push)])
    }

    /// Queues now the sort with which a push of this pull alone begins. It changes no result.
    ///
    /// That saves time if the device would otherwise wait for the host before the push. Only the next
    /// push can use the sort. A sharded table does nothing, and nor does a capture.
    pub fn sort_ahead(&mut self, stream: &Stream, pulled: &Pulled) -> Result<()> {
        self.call_mut(stream, Scope::Capturable, |store, call| {
            store.batches(stream)?.find(pulled)?.with(|batch| match stream.is_capturing() {
                true => Ok(()),
                false => store.sort_ahead(&call, batch),
            })
        })
    }

    /// Makes one step of the pushes of some callers.
    pub(crate) fn apply_together<'a>(&mut self, pushes: Vec<(&'a Stream, Push<'a>)>) -> Result<()> {
        let _span = tracing::debug_span!("push").entered();
        let store = &mut self.store;
        let run = || {
            let calls = pushes.iter().map(|(stream, _)| store.begin(stream, Scope::Capturable));
            let calls = calls.collect::<Result<Vec<_>>>()?;
            calls.first().map_or(Ok(()), |call| store.refresh(call))?;
            let steps = calls.iter().zip(pushes).map(|(call, (_, push))| plan(store, call, push));
            let mut steps = steps.collect::<Result<Vec<_>>>()?;
            store.apply(&mut steps)?;
            drop(steps);
            calls.into_iter().try_for_each(|call| call.finish().map(drop))
        };
        run().inspect_err(|error| self.store.fail(error))
    }
}

/// Checks every argument of a push, and puts it in device memory.
fn plan<'c, 'a>(
    store: &(impl Trainable + ?Sized),
    call: &'c Call<'a>,
    push: Push<'a>,
) -> Result<Step<'c, 'a>> {
    let (config, batches) = (store.config(), store.batches(call.stream())?);
    if matches!(config.accessor, Accessor::Ctr(_)) && push.batch_size.is_none() {
        return Err(Error::invalid("push", "the ctr accessor needs `Push::batch_size`"));
    }
    let (mut parts, mut entries) = (Vec::new(), 0);
    for part in push.parts {
        let (mut batch, keys) = match part.subject {
            Subject::Pulled(pulled) => (batches.redeem(pulled)?, None),
            Subject::Keys(keys) => {
                let slots = keys.slots(&config.slots)?;
                (batches.lease(slots, SlotMode::Positions, Intent::Push)?, Some(keys.values))
            }
        };
        let layout = batch.layout();
        ensure_len("the gradient", part.gradients.len(), layout.elements())?;
        if let Some(output) = &part.weight_gradients {
            if !layout.bagging().is_some_and(|bagging| bagging.is_weighted) {
                return Err(Error::invalid("weight gradients", "the pull had no weights"));
            }
            ensure_len("the output for weight gradients", output.len(), layout.given_len())?;
        }
        entries += layout.len();
        ensure_at_most("the number of keys in a push", entries, MAX_BATCH)?;
        let keys = keys.map(|keys| batch.send(call).and_then(|()| call.input(keys))).transpose()?;
        let weight_gradients =
            part.weight_gradients.map(|output| call.output(output)).transpose()?;
        parts.push(Part { batch, keys, gradients: part.gradients.stage(call)?, weight_gradients });
    }
    let creates_rows = parts.iter().any(|part| part.keys.is_some());
    Ok(Step { call, parts, creates_rows, merge: push.merge, batch_size: push.batch_size })
}
