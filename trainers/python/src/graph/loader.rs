//! The loaders for nodes and for links, and their epochs.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use warpstore::graph::{
    self, Exclude, LinkBatch, LinkLoader, LinkSeeds, Loaded, NodeLoader, Seeds, TypedBatch,
};

use super::build::{copy_of, optional_copy};
use super::features::DenseFeatures;
use super::options::{self, Sampling};
use super::sample::Sample;
use super::table::GraphTable;
use crate::array::Site;
use crate::device::Device;
use crate::error::Result;

type Array = Py<PyAny>;
/// A batch, the positions of its seeds, and its rows of each of the loader's features.
type Item = (Sample, Array, Vec<Array>);

/// The fan-outs, the size of a batch, whether to shuffle, and whether to drop a short last batch.
type Batching = (Vec<Vec<i64>>, usize, bool, bool);
/// The features, each with the name of its node type, and whether batches hold tensors.
type Wanted = (Vec<(String, Py<DenseFeatures>)>, bool);

enum Kind<N, L> {
    Nodes(N),
    Links(L),
}

/// How batches reach Python.
#[derive(Clone)]
struct Delivery {
    device: Device,
    gives_tensors: bool,
    /// Each with the number of its node type.
    features: Vec<(usize, Arc<graph::DenseFeatures<u8>>)>,
}

#[pyclass(frozen, module = "warpstore._native")]
pub struct Loader {
    kind: Kind<NodeLoader, LinkLoader>,
    delivery: Delivery,
}

#[pyclass(frozen, module = "warpstore._native")]
pub struct Epoch {
    kind: Kind<Mutex<graph::Epoch<TypedBatch>>, Mutex<graph::Epoch<LinkBatch>>>,
    delivery: Delivery,
}

/// Applies the settings. The library does not export the bound that a generic function would need.
macro_rules! configured {
    ($loader:expr, $delivery:expr, $shuffle:expr, $drop_last:expr) => {{
        let mut loader = $loader;
        for (node_type, features) in &$delivery.features {
            loader = loader.gather(*node_type, features)?;
        }
        let loader = if $shuffle { loader } else { loader.in_order() };
        if $drop_last { loader.drop_last() } else { loader }
    }};
}

#[pymethods]
impl Loader {
    #[staticmethod]
    fn of_nodes(
        graph: &GraphTable,
        node_type: &str,
        nodes: &Bound<'_, PyAny>,
        before: Option<&Bound<'_, PyAny>>,
        batching: Batching,
        sampling: &Sampling,
        wanted: Wanted,
    ) -> Result<Self> {
        let (fanouts, size, shuffle, drop_last) = batching;
        let delivery = Delivery::new(graph, wanted)?;
        let (ids, before) = (copy_of("nodes", nodes)?, optional_copy("before", before)?);
        let seeds = Seeds::new(graph.node_type(node_type)?, &ids);
        let seeds = before.as_ref().map_or(seeds, |all| seeds.before(all));
        let (site, hops) = (delivery.site(nodes.py())?, options::hops(fanouts)?);
        let loader = NodeLoader::new(site.stream(), &graph.table, seeds, &hops, size, sampling.0)?;
        Ok(Self { kind: Kind::Nodes(configured!(loader, delivery, shuffle, drop_last)), delivery })
    }

    /// `links` are the nodes, neighbours and times. `rules` are the number of negatives for each link,
    /// whether they go by degree, and whether a batch leaves out its links.
    #[staticmethod]
    fn of_links(
        graph: &GraphTable,
        edge_type: &str,
        links: (Bound<'_, PyAny>, Bound<'_, PyAny>, Option<Bound<'_, PyAny>>),
        rules: (u32, bool, bool),
        batching: Batching,
        sampling: &Sampling,
        wanted: Wanted,
    ) -> Result<Self> {
        let (fanouts, size, shuffle, drop_last) = batching;
        let delivery = Delivery::new(graph, wanted)?;
        let (py, (negatives, by_degree, exclude)) = (links.0.py(), rules);
        let (nodes, neighbors) = (copy_of("nodes", &links.0)?, copy_of("neighbors", &links.1)?);
        let times = optional_copy("times", links.2.as_ref())?;
        let links = LinkSeeds::new(graph.edge_type(edge_type)?, &nodes, &neighbors)
            .negatives(options::negatives(negatives, by_degree))
            .exclude(if exclude { Exclude::LinksAndReverses } else { Exclude::Nothing });
        let links = times.as_ref().map_or(links, |all| links.at(all));
        let (site, hops) = (delivery.site(py)?, options::hops(fanouts)?);
        let new = || LinkLoader::new(site.stream(), &graph.table, links, &hops, size, sampling.0);
        let loader = py.detach(new)?;
        Ok(Self { kind: Kind::Links(configured!(loader, delivery, shuffle, drop_last)), delivery })
    }

    fn __len__(&self) -> usize {
        match &self.kind {
            Kind::Nodes(loader) => loader.batch_count(),
            Kind::Links(loader) => loader.batch_count(),
        }
    }

    fn epoch(&self, py: Python<'_>, number: u64) -> Epoch {
        let kind = py.detach(|| match &self.kind {
            Kind::Nodes(loader) => Kind::Nodes(loader.epoch(number).into()),
            Kind::Links(loader) => Kind::Links(loader.epoch(number).into()),
        });
        Epoch { kind, delivery: self.delivery.clone() }
    }
}

#[pymethods]
impl Epoch {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> Result<Option<Item>> {
        let (delivery, site) = (&self.delivery, &self.delivery.site(py)?);
        let item = match &self.kind {
            Kind::Nodes(epoch) => py.detach(|| epoch.lock().next()).map(|loaded| {
                let loaded = loaded?;
                delivery.item(py, site, Sample::of_nodes(py, site, &loaded.sample)?, &loaded)
            }),
            Kind::Links(epoch) => py.detach(|| epoch.lock().next()).map(|loaded| {
                let loaded = loaded?;
                delivery.item(py, site, Sample::of_links(py, site, &loaded.sample)?, &loaded)
            }),
        };
        item.transpose()
    }
}

impl Delivery {
    fn new(graph: &GraphTable, (features, gives_tensors): Wanted) -> Result<Self> {
        let features = (features.iter())
            .map(|(node_type, own)| Ok((graph.node_type(node_type)?, own.get().rows.clone())))
            .collect::<Result<_>>()?;
        Ok(Self { device: graph.device, gives_tensors, features })
    }

    fn site(&self, py: Python<'_>) -> Result<Site> {
        if self.gives_tensors { Site::torch(py, self.device) } else { Site::numpy(self.device) }
    }

    fn item<B>(
        &self,
        py: Python<'_>,
        site: &Site,
        sample: Sample,
        loaded: &Loaded<B>,
    ) -> Result<Item> {
        let positions = Vec::from_iter(loaded.positions.iter().map(|&at| at as i64));
        let rows = self.features.iter().map(|(node_type, features)| {
            let (rows, width) = (loaded.rows(*node_type, features)?, features.width());
            site.copy(py, &[rows.len() / width, width], rows.into())
        });
        let rows = rows.collect::<Result<_>>()?;
        Ok((sample, site.copy(py, &[positions.len()], (&positions).into())?, rows))
    }
}
