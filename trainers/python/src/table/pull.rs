//! Training pulls and lookups.

use pyo3::prelude::*;
use warpstore::embedding::{self, Bags, Keys, Pooling};
use warpstore::{bf16, f16};

use super::handle::Table;
use super::push::Pulled;
use crate::array::{Element, Lent, Site};
use crate::error::{Result, invalid};

/// The fields of `Batch` in `_batch.py`, which describes them.
#[derive(FromPyObject)]
struct Batch<'py> {
    keys: Bound<'py, PyAny>,
    slots: Vec<usize>,
    width: usize,
    dtype: String,
    means: Option<Vec<bool>>,
    lengths: Option<Bound<'py, PyAny>>,
    offsets: Option<Bound<'py, PyAny>>,
    weights: Option<Bound<'py, PyAny>>,
    counts: Option<Vec<usize>>,
}

/// A batch whose arrays have been checked and lent.
struct Request {
    site: Site,
    keys: Lent<u64>,
    slots: Vec<usize>,
    counts: Option<Vec<usize>>,
    bags: Option<LentBags>,
    /// That of the output.
    shape: Vec<usize>,
}

struct LentBags {
    division: Division,
    poolings: Vec<Pooling>,
    weights: Option<Lent<f32>>,
}

enum Division {
    Lengths(Lent<u32>),
    Offsets(Lent<u32>),
}

/// Calls a method that is generic over the type of the rows.
macro_rules! with_dtype {
    ($table:ident.$method:ident($py:ident, $batch:ident)) => {
        match $batch.dtype.as_str() {
            "float32" => $table.$method::<f32>($py, $table.request($batch)?),
            "bfloat16" => $table.$method::<bf16>($py, $table.request($batch)?),
            "float16" => $table.$method::<f16>($py, $table.request($batch)?),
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
        let request = self.request(batch)?;
        let mut rows = request.site.empty::<f16>(py, &request.shape)?;
        let mut found = request.site.empty::<u8>(py, request.keys.shape())?;
        self.read(py, |table| {
            table.lookup_found(request.site.stream(), request.keys(), rows.output(), found.output())
        })?;
        Ok(found.finish())
    }
}

impl Table {
    fn pull_as<T>(&self, py: Python<'_>, request: Request) -> Result<(Py<PyAny>, Pulled)>
    where
        T: Element + embedding::Element,
    {
        let (stream, mut rows) =
            (request.site.stream(), request.site.empty::<T>(py, &request.shape)?);
        let pulled = self.write(py, |table| match &request.bags {
            None => table.pull(stream, request.keys(), rows.output()),
            Some(bags) => table.pull_pooled(stream, request.keys(), bags.bags(), rows.output()),
        })?;
        Ok((rows.finish(), Pulled::new(pulled, self.device, request.shape)))
    }

    fn lookup_as<T>(&self, py: Python<'_>, request: Request) -> Result<Py<PyAny>>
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

    fn request(&self, batch: Batch<'_>) -> Result<Request> {
        let site = self.site(&batch.keys)?;
        let mut keys = site.read::<u64>("the array of ids", &batch.keys)?;
        let (mut shape, mut bags) = (keys.shape().to_vec(), None);
        if let Some(means) = &batch.means {
            keys = keys.with_rank("the array of ids", 1)?;
            let lent = LentBags::new(&site, &batch, means, keys.shape())?;
            shape = vec![lent.bags().count().checked_div(batch.slots.len()).unwrap_or(0)];
            bags = Some(lent);
        }
        shape.push(batch.width);
        Ok(Request { site, keys, slots: batch.slots, counts: batch.counts, bags, shape })
    }
}

impl Request {
    fn keys(&self) -> Keys<'_> {
        let values = self.keys.input();
        let keys = match (&self.counts, &self.bags) {
            (Some(counts), _) => Keys::new(values, counts),
            (None, Some(_)) if self.slots.len() > 1 => Keys::in_bags(values),
            (None, _) => Keys::even(values),
        };
        keys.only(&self.slots)
    }
}

impl Division {
    /// Where the last bag ends, if that is known without waiting.
    fn end_on_host(&self) -> Option<usize> {
        match self {
            Self::Lengths(lengths) => {
                Some(lengths.on_host()?.iter().map(|&len| len as usize).sum())
            }
            Self::Offsets(offsets) => offsets.on_host()?.last().map(|&end| end as usize),
        }
    }
}

impl LentBags {
    fn new(site: &Site, batch: &Batch<'_>, means: &[bool], keys: &[usize]) -> Result<Self> {
        let read = |what, array| site.read(what, array)?.with_rank(what, 1);
        let division = match (&batch.lengths, &batch.offsets) {
            (Some(lengths), None) => Division::Lengths(read("the array of lengths", lengths)?),
            (None, Some(offsets)) => Division::Offsets(read("the array of offsets", offsets)?),
            _ => return Err(invalid("bags need either lengths or offsets")),
        };
        // `Keys::in_bags` would ignore the keys after the last bag.
        if let Some(end) = division.end_on_host().filter(|&end| [end] != keys) {
            return Err(invalid(format!(
                "the bags hold {end} ids, but the ids have shape {keys:?}"
            )));
        }
        let what = "the array of weights";
        let weights =
            batch.weights.as_ref().map(|array| site.read(what, array)?.with_shape(what, keys));
        let pooling = |&is_mean| if is_mean { Pooling::Mean } else { Pooling::Sum };
        let poolings = means.iter().map(pooling).collect();
        Ok(Self { division, poolings, weights: weights.transpose()? })
    }

    fn bags(&self) -> Bags<'_> {
        let bags = match &self.division {
            Division::Lengths(lengths) => Bags::from_lengths(lengths.input()),
            Division::Offsets(offsets) => Bags::from_offsets(offsets.input()),
        };
        let bags = bags.each(&self.poolings).as_matrix();
        self.weights.as_ref().map_or(bags, |weights| bags.weighted(weights.input()))
    }
}
