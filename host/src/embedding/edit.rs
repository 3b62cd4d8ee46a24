//! Setting and erasing whole rows.

use warpstore_kernels::embedding::store::NonFinite;

use super::local::Scope;
use super::request::Keys;
use super::rows::Rows;
use super::store::Trainable;
use super::table::TableOf;
use super::work::{Edit, EditRequest};
use crate::device::Call;
use crate::error::ensure_len;
use crate::ops::rows::{Intent, SlotMode};
use crate::{Input, Result, Stream};

/// # Setting and erasing rows
///
/// A given row with a number that is not finite is skipped, and reported by the next
/// [`check`](TableOf::check). If its key is new, the key gets the row that a pull would give it.
///
/// On several shards these calls wait for the device. Among ranks each passes its own keys, and of
/// equal ones the last rank's win.
impl<S: Trainable + ?Sized> TableOf<S> {
    /// Sets the values of keys, laid out as the output of a [`pull`](TableOf::pull), and creates
    /// the missing rows. Optimizer state stays as it is, and a `ctr` vector counts as created.
    /// Among equal keys the last wins.
    pub fn assign<'a>(
        &mut self,
        stream: &Stream,
        keys: Keys<'a>,
        values: impl Into<Input<'a, f32>>,
    ) -> Result<()> {
        let _span = tracing::debug_span!("assign", keys = keys.values.len()).entered();
        let edit = Edit::Assign { values: values.into(), state: None, non_finite: NonFinite::Skip };
        self.call_mut(stream, Scope::Capturable, |store, call| {
            let slots = Vec::from_iter(keys.slots(&store.config().slots)?);
            run(store, &call, &slots, keys.values, edit)
        })
    }

    /// Sets whole rows of a key space, as [`export`](TableOf::export) gives them.
    pub fn import(&mut self, stream: &Stream, space: usize, rows: &Rows) -> Result<()> {
        let _span = tracing::debug_span!("import", keys = rows.keys.len()).entered();
        self.call_mut(stream, Scope::AllRows("import"), |store, call| {
            store.config().ensure_space(space)?;
            let words = rows.state_words(store.config().row_layout(space))?;
            let (values, state) = ((&rows.values).into(), Some((&*words).into()));
            let edit = Edit::Assign { values, state, non_finite: NonFinite::Skip };
            run(store, &call, &[(space, rows.keys.len())], (&rows.keys).into(), edit)
        })
    }

    /// Removes keys, ignoring those that are absent. Their rows are reused.
    pub fn erase(&mut self, stream: &Stream, keys: Keys<'_>) -> Result<()> {
        let _span = tracing::debug_span!("erase", keys = keys.values.len()).entered();
        self.call_mut(stream, Scope::AllRows("erase"), |store, call| {
            let slots = Vec::from_iter(keys.slots(&store.config().slots)?);
            run(store, &call, &slots, keys.values, Edit::Erase)
        })
    }
}

fn run(
    store: &mut (impl Trainable + ?Sized),
    call: &Call,
    slots: &[(usize, usize)],
    keys: Input<u64>,
    edit: EditRequest,
) -> Result<()> {
    let batches = store.batches(call.stream())?;
    let mut batch = batches.lease(slots.iter().copied(), SlotMode::Positions, Intent::Edit)?;
    if let Edit::Assign { values, .. } = edit {
        ensure_len("the list of values", values.len(), batch.layout().elements())?;
        store.refresh(call)?;
    }
    store.edit(call, &mut batch, keys, edit)
}
