//! How to sample, from the words and numbers that Python passes.

use pyo3::prelude::*;
use warpstore::graph::{self, Fanout, Hop, Method, Negatives};

use crate::error::{Result, invalid};

/// The random seed and the options of a sampling call.
#[pyclass(frozen, module = "warpstore._native")]
pub struct Sampling(pub graph::Sampling);

#[pymethods]
impl Sampling {
    #[new]
    #[pyo3(signature = (seed, method, edge_ids = false, times = false, expand_once = false))]
    fn new(
        seed: u64,
        method: &str,
        edge_ids: bool,
        times: bool,
        expand_once: bool,
    ) -> Result<Self> {
        let method = METHODS.iter().find(|(name, _)| *name == method).ok_or_else(|| {
            let names = METHODS.map(|(name, _)| name).join(", ");
            invalid(format!("the method is {method}, but must be one of {names}"))
        })?;
        let mut sampling = graph::Sampling::new(seed).method(method.1);
        if edge_ids {
            sampling = sampling.with_edge_ids();
        }
        if times {
            sampling = sampling.with_times();
        }
        if expand_once {
            sampling = sampling.expand_once();
        }
        Ok(Self(sampling))
    }
}

const METHODS: [(&str, Method); 5] = [
    ("uniform", Method::Uniform),
    ("with_replacement", Method::WithReplacement),
    ("weighted", Method::Weighted),
    ("weighted_with_replacement", Method::WeightedWithReplacement),
    ("latest", Method::Latest),
];

pub fn fanout(count: i64) -> Result<Fanout> {
    if count == -1 {
        return Ok(Fanout::All);
    }
    u32::try_from(count).map(Fanout::Count).map_err(|_| {
        invalid(format!("a fan-out is {count}, but must be a count, or -1 for all neighbours"))
    })
}

/// `fanouts` has, for each hop, one for each edge type.
pub fn hops(fanouts: Vec<Vec<i64>>) -> Result<Vec<Hop>> {
    let hop = |counts: Vec<i64>| counts.into_iter().map(fanout).collect::<Result<Vec<_>>>();
    fanouts.into_iter().map(|counts| hop(counts).map(Hop::per_type)).collect()
}

pub fn negatives(count: u32, by_degree: bool) -> Negatives {
    if by_degree { Negatives::by_degree(count) } else { Negatives::uniform(count) }
}
