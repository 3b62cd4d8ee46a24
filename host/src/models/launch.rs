//! The models' launches, each behind a type that owns what its kernel must be able to trust.

#![allow(unsafe_code)]

use warpstore_model_kernels::coverage::CountUnseen;
use warpstore_model_kernels::fm::{FmPass, VECTOR, ValuedFmPass};
use warpstore_model_kernels::logistic::Tally;

use super::bias;
use super::buffers::{make_room, upload};
use crate::data::Batch;
use crate::embedding::TableConfig;
use crate::{Buffer, Error, Input, MAX_BATCH, Ptr, Result, Stream};

/// A batch's bags, values, labels and logits on the device.
pub(super) struct Samples {
    /// Describes the buffers. It is empty while they are being filled.
    layout: Layout,
    offsets: Buffer<u32>,
    values: Buffer<f32>,
    labels: Buffer<f32>,
    logits: Buffer<f32>,
}

#[derive(Clone, Copy, Default)]
struct Layout {
    samples: usize,
    slots: usize,
    keys: usize,
    /// Whether the offsets say where each bag starts. If not, each has one key.
    has_offsets: bool,
    /// Whether the keys have values. If not, each counts as 1.
    has_values: bool,
}

/// How much of the factorization machine runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Computes the logits.
    Predict,
    /// Also replaces the rows by their gradients.
    Train,
}

impl Samples {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            layout: Layout::default(),
            offsets: Buffer::zeroed(stream, 0)?,
            values: Buffer::zeroed(stream, 0)?,
            labels: Buffer::zeroed(stream, 0)?,
            logits: Buffer::zeroed(stream, 0)?,
        })
    }

    /// Copies all of `batch` but its keys to the device.
    pub fn load(&mut self, stream: &Stream, batch: &Batch) -> Result<()> {
        let (samples, slots, keys) = (batch.rows(), batch.slot_lengths().len(), batch.keys().len());
        let (bags, offsets) = (samples.saturating_mul(slots), batch.offsets());
        ensure_one_batch("the number of bags", bags.max(samples))?;
        ensure_one_batch("the number of keys", keys + samples)?;
        let (values, has_offsets) =
            (batch.scaled_values(), samples > 0 && !batch.has_single_keys());
        let divide_keys = || offsets.len() == bags + 1 && offsets[bags] as usize == keys;
        assert!(if has_offsets { divide_keys() && offsets.is_sorted() } else { keys == bags });
        assert!(values.is_none_or(|values| values.len() == keys));

        self.layout = Layout::default();
        upload(stream, &mut self.labels, batch.labels())?;
        if has_offsets {
            upload(stream, &mut self.offsets, offsets)?;
        }
        if let Some(values) = values {
            upload(stream, &mut self.values, values)?;
        }
        make_room(stream, &mut self.logits, samples)?;
        self.layout = Layout { samples, slots, keys, has_offsets, has_values: values.is_some() };
        Ok(())
    }

    /// Runs the factorization machine on the start of `rows`: a row of the `table` for each key,
    /// and then that of the bias for each sample.
    pub fn compute(
        &mut self,
        stream: &Stream,
        rows: &mut Buffer<f32>,
        table: &TableConfig,
        mode: Mode,
    ) -> Result<()> {
        let Layout { samples, slots, keys, has_offsets, has_values } = self.layout;
        let (width, bias_decay) = (table.width(0), bias::weight_decay(table));
        let dim = u32::try_from(width).ok().and_then(|width| width.checked_sub(VECTOR));
        let dim = dim.expect("a `ctr` row has columns before its vector");
        let offsets = if has_offsets { self.offsets.as_ptr(stream)? } else { Ptr::NULL };
        let values = has_values.then(|| self.values.as_ptr(stream)).transpose()?;
        let labels = if mode == Mode::Train { self.labels.as_ptr(stream)? } else { Ptr::NULL };
        let rows = rows.slice_mut(0..(keys + samples) * width)?;
        let logits = self.logits.slice_mut(0..samples)?;
        rows.with_ptr(stream, |rows| {
            logits.with_ptr(stream, |logits| {
                let (keys, samples, slots) = (keys as u32, samples as u32, slots as u32);
                let pass =
                    FmPass { rows, offsets, labels, logits, keys, samples, slots, dim, bias_decay };
                let threads = 32 * samples as usize;
                // SAFETY: the slices above have a row for each key, and a row and a logit for each
                // sample. `load` has uploaded a label for each sample and any value for each key,
                // and has checked that the bags divide the keys, so that no row is out of range or
                // has two samples. Only `load` writes the offsets, values and labels, and
                // `with_ptr` keeps replays off what the kernel writes.
                unsafe {
                    match values {
                        Some(values) => stream.launch(ValuedFmPass { pass, values }, threads),
                        None => stream.launch(pass, threads),
                    }
                }
            })
        })
    }

    pub fn logits(&self) -> Result<Input<'_, f32>> {
        self.logits.slice(0..self.layout.samples)
    }

    pub fn labels(&self) -> Result<Input<'_, f32>> {
        self.labels.slice(0..self.layout.samples)
    }
}

/// Adds samples to `counts`, which are laid out as [`Tally`] describes.
pub(super) fn tally(
    stream: &Stream,
    logits: Input<f32>,
    labels: Input<f32>,
    counts: &mut Buffer<u64>,
) -> Result<()> {
    let samples = logits.len();
    if labels.len() != samples {
        return Err(Error::Length { what: "labels", expected: samples, found: labels.len() });
    }
    ensure_one_batch("the number of logits", samples)?;
    let counts = counts.slice_mut(0..Tally::WORDS)?;
    logits.with_ptr(stream, |logits| {
        labels.with_ptr(stream, |labels| {
            counts.with_ptr(stream, |counts| {
                let tally = Tally { logits, labels, counts, samples: samples as u32 };
                // SAFETY: the checks above give both inputs `samples` elements, and the counts
                // `Tally::WORDS`. All three pointers are used within their `with_ptr`.
                unsafe { stream.launch(tally, samples) }
            })
        })
    })
}

/// Adds the keys that are not padding to `counts[0]`, and those of them whose row is all zeros to
/// `counts[1]`. `rows` starts with a row of `width` for each key.
pub(super) fn count_unseen(
    stream: &Stream,
    keys: Input<u64>,
    (rows, width): (&Buffer<f32>, usize),
    counts: &mut Buffer<u64>,
) -> Result<()> {
    let len = keys.len();
    ensure_one_batch("the number of keys", len)?;
    let (rows, counts) = (rows.slice(0..len * width)?, counts.slice_mut(0..2)?);
    keys.with_ptr(stream, |keys| {
        rows.with_ptr(stream, |rows| {
            counts.with_ptr(stream, |counts| {
                let count =
                    CountUnseen { keys, rows, counts, len: len as u32, width: width as u32 };
                // SAFETY: the slices above have a row for each key, and two counts. All three
                // pointers are used within their `with_ptr`.
                unsafe { stream.launch(count, len) }
            })
        })
    })
}

fn ensure_one_batch(what: &'static str, found: usize) -> Result<()> {
    if found <= MAX_BATCH { Ok(()) } else { Err(Error::TooLarge { what, limit: MAX_BATCH, found }) }
}
