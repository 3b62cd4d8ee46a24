//! Pushing gradients.

mod entries;
mod merge;
mod outgoing;

use std::sync::Arc;

use warpstore_kernels::embedding::plan::Begin;

pub(super) use merge::PushScratch;
pub(crate) use outgoing::Outgoing;

use self::merge::Action;
use super::batch::{Kind, Workspace};
use super::pull::Outputs;
use super::{Accessor, Keys, Pulled, Table};
use crate::device::{Staged, StagedOutput};
use crate::error::{ensure_at_most, ensure_len};
use crate::{Error, Input, MAX_BATCH, Output, Result, Stream};

/// How a push adds up the gradients of a key that occurs several times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Merge {
    /// In a fixed order, so that every run gives the same bits.
    #[default]
    Deterministic,
    /// By atomic additions, whose order and last bits vary. It needs scratch as large as the
    /// gradients of every position.
    Atomic,
    /// Not at all: the rows are already merged. If a key occurs again anyway, its first row is
    /// applied and the others are reported as [`DuplicateKey`](crate::FaultKind::DuplicateKey).
    AlreadyMerged,
}

/// One optimizer step, made of the gradients of any number of pulls. See [`Table::apply`].
///
/// A gradient has the layout of its pull's output. For the `ctr` accessor, its first two columns
/// are not gradients but the shows and clicks to add.
#[derive(Default)]
#[must_use = "a push does nothing until `Table::apply`"]
pub struct Push<'a> {
    /// Kept apart, so that a push of one pull allocates nothing.
    first: Option<Part<'a>>,
    others: Vec<Part<'a>>,
    merge: Merge,
    batch_size: Option<usize>,
}

struct Part<'a> {
    /// Absent until the rows of `keys` have been found.
    pulled: Option<Pulled>,
    keys: Option<Keys<'a>>,
    gradients: Input<'a, f32>,
    weight_gradients: Option<Output<'a, f32>>,
}

/// A part whose arguments are in device memory.
struct Ready<'a> {
    pulled: Pulled,
    gradients: Staged<'a, f32>,
    weight_gradients: Option<StagedOutput<'a, f32>>,
}

impl<'a> Push<'a> {
    /// A push without gradients. Applying even this counts as a step.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the gradients of a pull.
    pub fn pulled(self, pulled: Pulled, gradients: impl Into<Input<'a, f32>>) -> Self {
        self.with(Part {
            pulled: Some(pulled),
            keys: None,
            gradients: gradients.into(),
            weight_gradients: None,
        })
    }

    /// Adds the gradients of a weighted pooled pull, and asks for the gradient of each position's
    /// weight, which is taken at the rows' values just before this push.
    pub fn weighted(
        self,
        pulled: Pulled,
        gradients: impl Into<Input<'a, f32>>,
        weight_gradients: impl Into<Output<'a, f32>>,
    ) -> Self {
        let weight_gradients = Some(weight_gradients.into());
        self.with(Part {
            pulled: Some(pulled),
            keys: None,
            gradients: gradients.into(),
            weight_gradients,
        })
    }

    /// Adds a gradient for each key, without a pull. Missing rows are created first, as by a
    /// pull, and stay if the push then runs out of memory.
    pub fn keys(self, keys: Keys<'a>, gradients: impl Into<Input<'a, f32>>) -> Self {
        self.with(Part {
            pulled: None,
            keys: Some(keys),
            gradients: gradients.into(),
            weight_gradients: None,
        })
    }

    /// Chooses how duplicates are merged.
    pub fn merge(self, merge: Merge) -> Self {
        Self { merge, ..self }
    }

    /// Sets the number of samples that the loss was averaged over. The `ctr` accessor requires
    /// it, and `plain` ignores it.
    pub fn batch_size(self, samples: usize) -> Self {
        Self { batch_size: Some(samples), ..self }
    }

    fn with(mut self, part: Part<'a>) -> Self {
        match self.first {
            None => self.first = Some(part),
            Some(_) => self.others.push(part),
        }
        self
    }
}

impl Table {
    /// Applies the gradients of one pull. Short for [`apply`](Table::apply) with default options.
    pub fn push<'a>(
        &mut self,
        stream: &Stream,
        pulled: Pulled,
        gradients: impl Into<Input<'a, f32>>,
    ) -> Result<()> {
        self.apply(stream, Push::new().pulled(pulled, gradients))
    }

    /// Adds up each key's gradients and runs the optimizer once for each key.
    ///
    /// A key whose merged gradient is not finite is left as it is and reported by the next
    /// [`check`](Table::check). A key that was erased since its pull, and is still absent, is skipped.
    pub fn apply(&mut self, stream: &Stream, push: Push<'_>) -> Result<()> {
        let _span = tracing::debug_span!("push").entered();
        let batch_size = self.check_push(stream, &push)?;
        let mut first = push.first.map(|part| self.make_ready(stream, part)).transpose()?;
        let mut all = Vec::new();
        if !push.others.is_empty() {
            all.extend(first.take());
            for part in push.others {
                all.push(self.make_ready(stream, part)?);
            }
        }
        let parts = if all.is_empty() { first.as_mut_slice() } else { &mut all };
        for part in parts.iter_mut().filter(|part| part.pulled.erasures != self.erasures) {
            self.relocate(stream, &mut part.pulled.work)?;
        }
        let mut touches = Vec::new();
        if self.config.track_usage {
            for part in parts.iter_mut() {
                touches.push(self.touch(stream, &mut part.pulled.work)?);
            }
        }

        let table = self.storage.write(stream)?;
        let begin = Begin { table, betas: self.config.accessor.betas() };
        let start = &merge::Start { begin, touches };
        let mut scratch = std::mem::take(&mut self.scratch.push);
        let action = Action::Update(self.config.accessor.for_kernel(batch_size));
        // SAFETY: the table was obtained for writing, and `check_part` checked the parts.
        let pushed = unsafe { scratch.run(stream, self, start, parts, push.merge, action) };
        self.scratch.push = scratch;
        pushed?;

        let mut waited = false;
        for output in first.into_iter().chain(all).filter_map(|part| part.weight_gradients) {
            waited |= output.finish(stream)?;
        }
        if waited { self.check(stream) } else { Ok(()) }
    }

    /// Checks every argument of a push, and returns its batch size.
    fn check_push(&self, stream: &Stream, push: &Push<'_>) -> Result<f32> {
        self.enter(stream)?;
        let batch_size = match (&self.config.accessor, push.batch_size) {
            (Accessor::Ctr(_), None) => {
                return Err(Error::invalid("push", "the ctr accessor needs `Push::batch_size`"));
            }
            (_, samples) => samples.unwrap_or(1) as f32,
        };
        let mut entries = 0;
        for part in push.first.iter().chain(&push.others) {
            entries += self.check_part(stream, part)?;
        }
        ensure_at_most("the number of keys in a push", entries, MAX_BATCH)?;
        Ok(batch_size)
    }

    /// Returns the part's number of positions.
    fn check_part(&self, stream: &Stream, part: &Part<'_>) -> Result<usize> {
        part.gradients.ensure_usable(stream)?;
        let planned = part.keys.map(|keys| self.lay_out(&keys, Kind::Positions)).transpose()?;
        let pulled = planned.as_ref().or(part.pulled.as_ref()).expect("a part has keys or a pull");
        if !Arc::ptr_eq(&pulled.home, &self.spares) {
            return Err(Error::invalid(
                "pull",
                "it belongs to another table, or lies across the edge of a capture",
            ));
        }
        let (layout, kind) = (&pulled.work.layout, pulled.work.kind);
        ensure_len("the gradient", part.gradients.len(), layout.elements)?;
        if let Some(output) = &part.weight_gradients {
            if !matches!(kind, Kind::Pooled { is_weighted: true, .. }) {
                return Err(Error::invalid("weight gradients", "the pull had no weights"));
            }
            ensure_len("the output for weight gradients", output.len(), layout.len as usize)?;
        }
        Ok(layout.len as usize)
    }

    fn make_ready<'a>(&mut self, stream: &Stream, part: Part<'a>) -> Result<Ready<'a>> {
        let gradients = part.gradients.stage(stream)?;
        let weight_gradients =
            part.weight_gradients.map(|output| output.stage(stream)).transpose()?;
        let pulled = match part.keys {
            Some(keys) => self.pull_to(stream, keys, Outputs::<f32>::NONE)?,
            None => part.pulled.expect("a part has keys or a pull"),
        };
        Ok(Ready { pulled, gradients, weight_gradients })
    }

    /// Finds a pull's rows again, since after an erase they may belong to other keys.
    fn relocate(&self, stream: &Stream, work: &mut Workspace) -> Result<()> {
        let keys = work.keys(stream)?;
        let mut lookup = work.lookup(stream, self.storage.read(stream)?, keys)?;
        lookup.rows = work.rows(stream)?;
        // SAFETY: the pull kept a key for each position.
        unsafe { stream.launch(lookup, work.layout.threads()) }
    }
}
