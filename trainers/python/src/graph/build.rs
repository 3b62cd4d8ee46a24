//! Makes host graphs of arrays and of edge files.

use std::path::PathBuf;

use pyo3::prelude::*;
use warpstore::data::{Direction, EdgeReader, TextFormat};
use warpstore::graph::{EdgeList, EdgeSet, HostGraph};

use crate::array::{Element, Site};
use crate::device::Device;
use crate::error::{Result, invalid};
use crate::fork::with_workers;

/// The attributes of a `warpstore.graph.EdgeSet`.
#[derive(FromPyObject)]
pub struct EdgeArrays<'py> {
    name: String,
    node_type: String,
    neighbor_type: String,
    reverse: Option<String>,
    nodes: Bound<'py, PyAny>,
    neighbors: Bound<'py, PyAny>,
    weights: Option<Bound<'py, PyAny>>,
    ids: Option<Bound<'py, PyAny>>,
    times: Option<Bound<'py, PyAny>>,
}

/// The options of `Graph.read`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct FileOptions {
    direction: String,
    columns: Option<(String, String)>,
    weights: Option<String>,
    times: Option<String>,
    time_decimals: u8,
    text_ids: bool,
    bipartite: bool,
    header: Option<bool>,
    delimiter: Option<String>,
    encoding: Option<String>,
}

pub fn of_arrays(
    py: Python<'_>,
    nodes: &[(String, Bound<'_, PyAny>)],
    edges: &[EdgeArrays<'_>],
) -> Result<HostGraph> {
    let ids = nodes.iter().map(|(_, ids)| copy_of("the list of nodes", ids));
    let ids = ids.collect::<Result<Vec<_>>>()?;
    let lists = edges.iter().map(EdgeArrays::copied).collect::<Result<Vec<_>>>()?;

    let mut builder = HostGraph::builder();
    for ((name, _), ids) in nodes.iter().zip(&ids) {
        builder = builder.nodes(name, ids);
    }
    for (own, (list, times)) in edges.iter().zip(&lists) {
        let mut set = EdgeSet::new(&own.name, &own.node_type, &own.neighbor_type, list);
        if let Some(times) = times {
            set = set.times(times);
        }
        if let Some(reverse) = &own.reverse {
            set = set.with_reverse(reverse);
        }
        builder = builder.edges(set);
    }
    py.detach(|| with_workers(|| Ok(builder.build()?)))
}

pub fn of_files(paths: &[PathBuf], options: FileOptions) -> Result<HostGraph> {
    let direction = match options.direction.as_str() {
        "forward" => Direction::Forward,
        "reverse" => Direction::Reverse,
        "undirected" => Direction::Undirected,
        other => {
            let message = format!("the direction is {other}, not forward, reverse or undirected");
            return Err(invalid(message));
        }
    };
    let delimiter = options.delimiter.map(|text| text.parse()).transpose();
    let delimiter = delimiter.map_err(|cause| invalid(format!("{cause}")))?;
    let text = TextFormat { delimiter, encoding: options.encoding, ..TextFormat::default() };
    let mut reader = EdgeReader::new()
        .direction(direction)
        .time_decimals(options.time_decimals)
        .text_format(text);
    if let Some((a, b)) = options.columns {
        reader = reader.columns(a, b);
    }
    if let Some(column) = options.weights {
        reader = reader.weights(column);
    }
    if let Some(column) = options.times {
        reader = reader.times(column);
    }
    if options.text_ids {
        reader = reader.text_ids();
    }
    if options.bipartite {
        reader = reader.bipartite();
    }
    if let Some(has_header) = options.header {
        reader = if has_header { reader.with_header() } else { reader.without_header() };
    }
    Ok(reader.read(paths)?.into_graph()?)
}

/// A copy of a flat array in host memory.
pub fn copy_of<T: Element>(what: &str, array: &Bound<'_, PyAny>) -> Result<Vec<T>> {
    let site = Site::numpy(Device::Cpu)?;
    Ok(site.read(what, array)?.with_rank(what, 1)?.input().to_vec(site.stream())?)
}

pub fn optional_copy<T: Element>(
    what: &str,
    array: Option<&Bound<'_, PyAny>>,
) -> Result<Option<Vec<T>>> {
    array.map(|array| copy_of(what, array)).transpose()
}

impl EdgeArrays<'_> {
    /// The edges, and their times.
    fn copied(&self) -> Result<(EdgeList, Option<Vec<i64>>)> {
        let list = EdgeList {
            nodes: copy_of("nodes", &self.nodes)?,
            neighbors: copy_of("neighbors", &self.neighbors)?,
            weights: optional_copy("weights", self.weights.as_ref())?,
            edge_ids: optional_copy("ids", self.ids.as_ref())?,
        };
        Ok((list, optional_copy("times", self.times.as_ref())?))
    }
}
