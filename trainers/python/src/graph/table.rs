//! A graph on a device, and the calls that sample it.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::graph::{self, HostGraph, Seeds, TextIds};

use super::build::{self, EdgeArrays, FileOptions};
use super::options::{self, Sampling};
use super::sample::{Sample, flat};
use crate::array::{Lent, Site};
use crate::device::Device;
use crate::error::{Result, invalid};
use crate::fork::with_workers;

type Array = Py<PyAny>;
/// The name of a device, and the most bytes of edges that it is to hold.
type Place<'py> = (Option<Bound<'py, PyAny>>, Option<usize>);

/// A graph, whose types are given by their names.
#[pyclass(frozen, module = "warpstore._native")]
pub struct GraphTable {
    pub table: Arc<graph::GraphTable>,
    pub device: Device,
    /// The ids of each node type.
    nodes: Vec<Vec<u64>>,
    #[pyo3(get)]
    edge_count: u64,
}

#[pymethods]
impl GraphTable {
    #[staticmethod]
    fn of_arrays(
        py: Python<'_>,
        nodes: Vec<(String, Bound<'_, PyAny>)>,
        edges: Vec<EdgeArrays<'_>>,
        place: Place<'_>,
    ) -> Result<Self> {
        let graph = build::of_arrays(py, &nodes, &edges)?;
        Self::new(py, place, || Ok(graph))
    }

    #[staticmethod]
    fn of_files(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        options: FileOptions,
        place: Place<'_>,
    ) -> Result<Self> {
        Self::new(py, place, || build::of_files(&paths, options))
    }

    #[staticmethod]
    fn load(py: Python<'_>, folder: PathBuf, place: Place<'_>) -> Result<Self> {
        Self::new(py, place, || Ok(Checkpoint::open(folder)?.load_graph()?))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf) -> Result<()> {
        let save = || {
            let graph = self.table.to_host(&self.device.stream()?)?;
            Ok(Writer::open(folder)?.save_graph(&graph).map(drop)?)
        };
        py.detach(|| with_workers(save))
    }

    #[getter(device)]
    fn device_name(&self) -> String {
        self.device.to_string()
    }

    #[getter]
    fn node_counts(&self) -> Vec<(&str, usize)> {
        let names = self.table.schema().node_types().iter().map(|own| own.name.as_str());
        names.zip(self.nodes.iter().map(Vec::len)).collect()
    }

    /// Each one's name, and those of the types of its nodes and of their neighbours.
    #[getter]
    fn edge_types(&self) -> Vec<(&str, &str, &str)> {
        let schema = self.table.schema();
        let name = |node_type: usize| schema.node_types()[node_type].name.as_str();
        let types = schema.edge_types().iter();
        types.map(|own| (own.name.as_str(), name(own.node_type), name(own.neighbor_type))).collect()
    }

    fn reverse_of(&self, edge_type: &str) -> Result<Option<&str>> {
        let reverse = self.table.reverse_of(self.edge_type(edge_type)?)?;
        Ok(reverse.map(|own| self.table.schema().edge_types()[own].name.as_str()))
    }

    fn nodes(&self, py: Python<'_>, node_type: &str) -> Result<Array> {
        let ids = &self.nodes[self.node_type(node_type)?];
        Site::numpy(Device::Cpu)?.copy(py, &[ids.len()], ids.into())
    }

    fn ids_of(&self, py: Python<'_>, node_type: &str, texts: Vec<String>) -> Result<Array> {
        let known = self.texts(node_type)?;
        let id = |text: &String| {
            known.id(text).ok_or_else(|| invalid(format!("the graph has no {node_type} `{text}`")))
        };
        let ids = texts.iter().map(id).collect::<Result<Vec<_>>>()?;
        Site::numpy(Device::Cpu)?.copy(py, &[ids.len()], (&ids).into())
    }

    fn texts_of(&self, node_type: &str, ids: &Bound<'_, PyAny>) -> Result<Vec<&str>> {
        let known = self.texts(node_type)?;
        let text = |id| {
            known.text(id).ok_or_else(|| invalid(format!("the graph has no {node_type} {id}")))
        };
        build::copy_of("ids", ids)?.into_iter().map(text).collect()
    }

    fn degrees(&self, py: Python<'_>, edge_type: &str, nodes: &Bound<'_, PyAny>) -> Result<Array> {
        let (edge_type, (site, nodes)) = (self.edge_type(edge_type)?, self.lend("nodes", nodes)?);
        let degrees = self
            .device
            .run(py, || Ok(self.table.degrees(site.stream(), edge_type, nodes.input())?))?;
        flat(py, &site, &degrees)
    }

    /// The neighbours, their counts, and the edges' ids if they are asked for.
    fn neighbors(
        &self,
        py: Python<'_>,
        edge_type: &str,
        nodes: &Bound<'_, PyAny>,
        fanout: i64,
        sampling: &Sampling,
    ) -> Result<(Array, Array, Option<Array>)> {
        let (edge_type, (site, nodes)) = (self.edge_type(edge_type)?, self.lend("nodes", nodes)?);
        let (stream, fanout) = (site.stream(), options::fanout(fanout)?);
        let found = self.device.run(py, || {
            Ok(self.table.sample_neighbors(stream, edge_type, nodes.input(), fanout, sampling.0)?)
        })?;
        let edge_ids = found.edge_ids.map(|ids| flat(py, &site, &ids)).transpose()?;
        Ok((flat(py, &site, &found.neighbors)?, flat(py, &site, &found.counts)?, edge_ids))
    }

    fn sample(
        &self,
        node_type: &str,
        nodes: &Bound<'_, PyAny>,
        before: Option<&Bound<'_, PyAny>>,
        fanouts: Vec<Vec<i64>>,
        sampling: &Sampling,
    ) -> Result<Sample> {
        let (py, (site, nodes)) = (nodes.py(), self.lend("nodes", nodes)?);
        let before = before.map(|all| site.read("before", all)?.with_rank("before", 1));
        let (before, hops) = (before.transpose()?, options::hops(fanouts)?);
        let node_type = self.node_type(node_type)?;
        let batch = self.device.run(py, || {
            let seeds = Seeds::new(node_type, nodes.input());
            let seeds = before.as_ref().map_or(seeds, |all| seeds.before(all.input()));
            Ok(self.table.typed_batch(site.stream(), &[seeds], &hops, sampling.0)?)
        })?;
        Sample::of_nodes(py, &site, &batch)
    }

    /// The paths, and their lengths.
    fn random_walks(
        &self,
        py: Python<'_>,
        starts: &Bound<'_, PyAny>,
        steps: Vec<String>,
        sampling: &Sampling,
    ) -> Result<(Array, Array)> {
        let (site, starts) = self.lend("starts", starts)?;
        let steps = steps.iter().map(|name| self.edge_type(name)).collect::<Result<Vec<_>>>()?;
        let walks = self.device.run(py, || {
            Ok(self.table.random_walks(site.stream(), starts.input(), &steps, sampling.0)?)
        })?;
        let shape = [walks.lengths.len(), steps.len() + 1];
        Ok((site.copy(py, &shape, (&walks.paths).into())?, flat(py, &site, &walks.lengths)?))
    }

    /// A row of negatives for each node, and how many of them it has.
    fn negatives(
        &self,
        edge_type: &str,
        nodes: &Bound<'_, PyAny>,
        count: u32,
        by_degree: bool,
        seed: u64,
    ) -> Result<(Array, Array)> {
        let (py, (site, nodes)) = (nodes.py(), self.lend("nodes", nodes)?);
        let (edge_type, wanted) =
            (self.edge_type(edge_type)?, options::negatives(count, by_degree));
        let found = self.device.run(py, || {
            Ok(self.table.sample_negatives(
                site.stream(),
                edge_type,
                nodes.input(),
                wanted,
                seed,
            )?)
        })?;
        let shape = [found.counts.len(), count as usize];
        Ok((site.copy(py, &shape, (&found.neighbors).into())?, flat(py, &site, &found.counts)?))
    }
}

impl GraphTable {
    fn new(
        py: Python<'_>,
        (device, edge_bytes): Place<'_>,
        make: impl FnOnce() -> Result<HostGraph> + Send,
    ) -> Result<Self> {
        let device = Device::named(device.as_ref())?;
        let new = || {
            let (stream, graph) = (device.stream()?, make()?);
            let types = 0..graph.schema().node_types().len();
            let nodes = types.map(|own| graph.nodes_of(own).map(<[u64]>::to_vec));
            let nodes = nodes.collect::<warpstore::Result<_>>()?;
            let edge_bytes = edge_bytes.unwrap_or(usize::MAX);
            let table = Arc::new(graph::GraphTable::limited(&stream, &graph, edge_bytes)?);
            Ok(Self { table, device, nodes, edge_count: graph.edge_count() })
        };
        py.detach(|| with_workers(new))
    }

    pub fn node_type(&self, name: &str) -> Result<usize> {
        Ok(self.table.schema().node_type(name)?)
    }

    pub fn edge_type(&self, name: &str) -> Result<usize> {
        Ok(self.table.schema().edge_type(name)?)
    }

    fn texts(&self, node_type: &str) -> Result<&TextIds> {
        let texts = self.table.schema().node_types()[self.node_type(node_type)?].texts.as_deref();
        texts.ok_or_else(|| invalid(format!("the ids of `{node_type}` are not text")))
    }

    fn lend(&self, what: &str, ids: &Bound<'_, PyAny>) -> Result<(Site, Lent<u64>)> {
        lend_ids(self.device, what, ids)
    }
}

/// The site of a call with these ids, and the ids.
pub fn lend_ids(device: Device, what: &str, ids: &Bound<'_, PyAny>) -> Result<(Site, Lent<u64>)> {
    let site = Site::like(device, ids)?;
    let ids = site.read(what, ids)?.with_rank(what, 1)?;
    Ok((site, ids))
}
