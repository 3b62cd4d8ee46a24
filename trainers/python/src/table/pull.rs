//! Training pulls and lookups.

use pyo3::prelude::*;
use pyo3::types::PyString;
use warpstore::embedding::{self, Bags, Keys, Pooling};
use warpstore::{bf16, f16};

use super::handle::Table;
use super::push::Pulled;
use crate::array::{Element, Lent, Site};
use crate::error::{Result, invalid};

/// What all batches of a module have in common.
#[pyclass(frozen, module = "warpstore._native")]
pub struct Layout {
    #[pyo3(get)]
    slots: Vec<usize>,
    width: usize,
    poolings: Option<Vec<Pooling>>,
}

#[pymethods]
impl Layout {
    /// `slots` ascend, and a row of the output has `width` numbers. If there are bags, `means` says
    /// for each slot whether they are averaged or summed.
    #[new]
    fn new(slots: Vec<usize>, width: usize, means: Option<Vec<bool>>) -> Self {
        let pooling = |is_mean| if is_mean { Pooling::Mean } else { Pooling::Sum };
        Self { slots, width, poolings: means.map(|means| means.into_iter().map(pooling).collect()) }
    }

    fn __getnewargs__(&self) -> (Vec<usize>, usize, Option<Vec<bool>>) {
        let means = |all: &Vec<_>| all.iter().map(|&pooling| pooling == Pooling::Mean).collect();
        (self.slots.clone(), self.width, self.poolings.as_ref().map(means))
    }
}

/// The fields of `Batch` in `_batch.py`, which describes them.
#[derive(FromPyObject)]
struct Batch<'py> {
    keys: Bound<'py, PyAny>,
    layout: Bound<'py, Layout>,
    dtype: Bound<'py, PyString>,
    lengths: Option<Bound<'py, PyAny>>,
    offsets: Option<Bound<'py, PyAny>>,
    weights: Option<Bound<'py, PyAny>>,
    counts: Option<Vec<usize>>,
}

/// A batch whose arrays have been checked and lent.
struct Request<'a> {
    site: Site,
    keys: Lent<u64>,
    slots: &'a [usize],
    counts: Option<&'a [usize]>,
    bags: Option<LentBags<'a>>,
    /// That of the output.
    shape: Vec<usize>,
}

struct LentBags<'a> {
    division: Division,
    poolings: &'a [Pooling],
    weights: Option<Lent<f32>>,
}

enum Division {
    Lengths(Lent<u32>),
    Offsets(Lent<u32>),
}

/// Calls a method that is generic over the type of the rows.
macro_rules! with_dtype {
    ($table:ident.$method:ident($py:ident, $batch:ident)) => {
        match $batch.dtype.to_str()? {
            "float32" => $table.$method::<f32>($py, $table.request(&$batch)?),
            "bfloat16" => $table.$method::<bf16>($py, $table.request(&$batch)?),
            "float16" => $table.$method::<f16>($py, $table.request(&$batch)?),
            other => Err(invalid(format!(
                "the rows would have dtype {other}, but must have float32, bfloat16 or float16"
            ))),
        }
    };
}

#[pymethods]
impl Table {
    fn pull(&self, py: Python<'_>, batch: Batch<'_>) -> Result<(Py<PyAny>, Pulled)> {
        with_dtype!(self.pull_as(py, batch))
    }

    fn lookup(&self, py: Python<'_>, batch: Batch<'_>) -> Result<Py<PyAny>> {
        with_dtype!(self.lookup_as(py, batch))
    }

    /// A byte for each key: 1 if it has a row.
    fn contains(&self, py: Python<'_>, batch: Batch<'_>) -> Result<Py<PyAny>> {
        let request = self.request(&batch)?;
        let mut rows = request.site.empty::<f16>(py, &request.shape)?;
        let mut found = request.site.empty::<u8>(py, request.keys.shape())?;
        self.read(py, |table| {
            table.lookup_found(request.site.stream(), request.keys(), rows.output(), found.output())
        })?;
        Ok(found.finish())
    }
}

impl Table {
    fn pull_as<T>(&self, py: Python<'_>, request: Request<'_>) -> Result<(Py<PyAny>, Pulled)>
    where
        T: Element + embedding::Element,
    {
        let (stream, mut rows) =
            (request.site.stream(), request.site.empty::<T>(py, &request.shape)?);
        let keys = request.keys.shape().iter().product();
        let pulled = self.write(py, |table| {
            let pulled = match &request.bags {
                None => table.pull(stream, request.keys(), rows.output()),
                Some(bags) => table.pull_pooled(stream, request.keys(), bags.bags(), rows.output()),
            }?;
            // The GPU then has work while PyTorch starts its backward pass.
            if self.is_worth_sorting_ahead(keys) {
                // An error would repeat the pull. The push sorts instead, and reports any that lasts.
                _ = table.sort_ahead(stream, &pulled);
            }
            Ok(pulled)
        })?;
        Ok((rows.finish(), Pulled::new(pulled, self, keys, request.shape)))
    }

    fn lookup_as<T>(&self, py: Python<'_>, request: Request<'_>) -> Result<Py<PyAny>>
    where
        T: Element + embedding::Element,
    {
        let (stream, mut rows) =
            (request.site.stream(), request.site.empty::<T>(py, &request.shape)?);
        self.read(py, |table| match &request.bags {
            None => table.lookup(stream, request.keys(), rows.output()),
            Some(bags) => table.lookup_pooled(stream, request.keys(), bags.bags(), rows.output()),
        })?;
        Ok(rows.finish())
    }

    fn request<'a>(&self, batch: &'a Batch<'_>) -> Result<Request<'a>> {
        let (site, Layout { slots, width, poolings }) =
            (self.site(&batch.keys)?, batch.layout.get());
        let mut keys = site.read::<u64>("the array of ids", &batch.keys)?;
        let (shape, bags) = match poolings {
            None => ([keys.shape(), &[*width]].concat(), None),
            Some(poolings) => {
                keys = keys.with_rank("the array of ids", 1)?;
                let lent = LentBags::new(&site, batch, poolings, keys.shape())?;
                (
                    vec![lent.bags().count().checked_div(slots.len()).unwrap_or(0), *width],
                    Some(lent),
                )
            }
        };
        Ok(Request { site, keys, slots, counts: batch.counts.as_deref(), bags, shape })
    }
}

impl Request<'_> {
    fn keys(&self) -> Keys<'_> {
        let values = self.keys.input();
        let keys = match (self.counts, &self.bags) {
            (Some(counts), _) => Keys::new(values, counts),
            (None, Some(_)) => Keys::all_in_bags(values),
            (None, None) => Keys::even(values),
        };
        keys.only(self.slots)
    }
}

impl<'a> LentBags<'a> {
    fn new(
        site: &Site,
        batch: &Batch<'_>,
        poolings: &'a [Pooling],
        keys: &[usize],
    ) -> Result<Self> {
        let read = |what, array| site.read(what, array)?.with_rank(what, 1);
        let division = match (&batch.lengths, &batch.offsets) {
            (Some(lengths), None) => Division::Lengths(read("the array of lengths", lengths)?),
            (None, Some(offsets)) => Division::Offsets(read("the array of offsets", offsets)?),
            _ => return Err(invalid("bags need either lengths or offsets")),
        };
        let what = "the array of weights";
        let weights =
            batch.weights.as_ref().map(|array| site.read(what, array)?.with_shape(what, keys));
        Ok(Self { division, poolings, weights: weights.transpose()? })
    }

    fn bags(&self) -> Bags<'_> {
        let bags = match &self.division {
            Division::Lengths(lengths) => Bags::from_lengths(lengths.input()),
            Division::Offsets(offsets) => Bags::from_offsets(offsets.input()),
        };
        let bags = bags.each(self.poolings).as_matrix();
        self.weights.as_ref().map_or(bags, |weights| bags.weighted(weights.input()))
    }
}
