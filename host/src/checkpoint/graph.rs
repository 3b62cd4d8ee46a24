//! Saving and loading graphs.

use std::sync::Arc;

use super::arrays::{ArrayWriter, Arrays};
use super::manifest::Layer;
use super::part::{Data, Part, PartWriter, malformed};
use super::{Checkpoint, Contents, GraphInfo, LayerInfo, LayerKind, NodeTypeInfo, Problem, Writer};
use crate::error::ensure_len;
use crate::graph::{EdgeType, HostGraph, NodeArrays, NodeType, TextIds};
use crate::ops::ragged::{check_offsets, offsets_of};
use crate::ops::sample::EdgeColumns;
use crate::{Error, Result};

impl Writer {
    /// Saves a graph in place of the folder's checkpoint. For one that is only on a device, see
    /// [`GraphTable::to_host`](crate::graph::GraphTable::to_host).
    pub fn save_graph(&mut self, graph: &HostGraph) -> Result<LayerInfo> {
        let _span = tracing::info_span!("save_graph", folder = %self.folder.display()).entered();
        if let Some(Contents::Table(_)) = self.contents() {
            return Err(self.refuse("it holds a table, which a graph would replace"));
        }
        let (info, id) = (describe(graph), self.begin()?);
        let parts = write(ArrayWriter::new(PartWriter::new(&self.folder, id, 0)), graph, &info);
        let layers = parts.map(|parts| vec![Layer { parts, ..Layer::new(LayerKind::Full) }]);
        self.end(id, layers.map(|layers| (Contents::Graph(info), layers)))
    }
}

impl Checkpoint {
    /// The saved graph, from which a table on any device can be made.
    pub fn load_graph(&self) -> Result<HostGraph> {
        let _span = tracing::info_span!("load_graph", folder = %self.folder.display()).entered();
        let Contents::Graph(info) = self.contents() else {
            return Err(self.error(Problem::Unsuitable("it holds a table, not a graph".into())));
        };
        let mut arrays = Arrays::read(&self.folder, self.manifest.files())?;
        let graph = take_nodes(&mut arrays, info)
            .and_then(|nodes| HostGraph::from_arrays(nodes, take_edges(&mut arrays, info)?));
        graph.map_err(|error| self.error(malformed(error)))
    }
}

/// It lists the node types only if version 1 cannot hold the graph.
fn describe(graph: &HostGraph) -> GraphInfo {
    let (schema, nodes) = (graph.schema(), graph.node_sets());
    let mut info = GraphInfo {
        nodes: nodes.iter().map(|nodes| nodes.len as u64).sum(),
        edges: graph.edge_count(),
        edge_types: graph.edge_types().map(str::to_owned).collect(),
        node_types: Vec::new(),
        edge_ends: Vec::new(),
    };
    let has_times = graph.edges().iter().any(|edges| edges.columns().times.is_some());
    if has_times || schema.node_types() != [NodeType::untyped()] {
        for (NodeType { name, texts }, nodes) in schema.node_types().iter().zip(nodes) {
            let (name, nodes) = (name.clone(), nodes.len as u64);
            info.node_types.push(NodeTypeInfo { name, nodes, has_texts: texts.is_some() });
        }
        let ends = schema.edge_types().iter().map(|own| [own.node_type, own.neighbor_type]);
        info.edge_ends.extend(ends);
    }
    info
}

/// The full name of one of a node type's arrays.
fn node_array(info: &GraphInfo, node_type: usize, name: &str) -> String {
    if info.node_types.is_empty() { name.to_owned() } else { format!("nodes.{node_type}.{name}") }
}

fn write(mut out: ArrayWriter, graph: &HostGraph, info: &GraphInfo) -> Result<Vec<Part>> {
    let node_types = graph.schema().node_types().iter().zip(graph.node_sets());
    for (index, (node_type, nodes)) in node_types.enumerate() {
        let name = |name| node_array(info, index, name);
        out.add(name("ids"), nodes.dictionary.ids(), Data::U64)?;
        if let Some(texts) = &node_type.texts {
            let offsets = offsets_of(texts.texts().map(|text| text.len() as u64));
            out.add(name("text_offsets"), &offsets, Data::U64)?;
            out.add(name("texts"), String::from_iter(texts.texts()).as_bytes(), Data::U8)?;
        }
    }
    for (index, edges) in graph.edges().iter().enumerate() {
        let EdgeColumns { offsets, neighbors, weights, edge_ids, times } = edges.columns();
        let name = |name| format!("{index}.{name}");
        out.add(name("offsets"), offsets, Data::U64)?;
        out.add(name("neighbors"), neighbors, Data::U32)?;
        weights.iter().try_for_each(|all| out.add(name("weights"), all, Data::F32))?;
        edge_ids.iter().try_for_each(|all| out.add(name("edge_ids"), all, Data::U64))?;
        times.iter().try_for_each(|all| out.add(name("times"), all, Data::I64))?;
    }
    out.finish()
}

fn take_nodes(arrays: &mut Arrays, info: &GraphInfo) -> Result<Vec<NodeArrays>> {
    let mut u64s = |index, name| arrays.u64s.remove(&node_array(info, index, name));
    if info.node_types.is_empty() {
        let (ids, len) = (u64s(0, "ids").unwrap_or_default(), info.nodes as usize);
        return Ok(vec![NodeArrays { node_type: NodeType::untyped(), ids, len }]);
    }
    let take = |(index, own): (usize, &NodeTypeInfo)| {
        let (ids, len) = (u64s(index, "ids").unwrap_or_default(), own.nodes as usize);
        ensure_len("a node type's list of ids", ids.len(), len)?;
        let texts = own.has_texts.then(|| {
            let bytes = arrays.u8s.remove(&node_array(info, index, "texts")).unwrap_or_default();
            cut_texts(len, &u64s(index, "text_offsets").unwrap_or_default(), &bytes).map(Arc::new)
        });
        let node_type = NodeType { name: own.name.clone(), texts: texts.transpose()? };
        Ok(NodeArrays { node_type, ids, len })
    };
    info.node_types.iter().enumerate().map(take).collect()
}

fn cut_texts(len: usize, offsets: &[u64], bytes: &[u8]) -> Result<TextIds> {
    check_offsets(offsets, len, bytes.len())?;
    let texts = offsets.windows(2).map(|pair| &bytes[pair[0] as usize..pair[1] as usize]);
    let texts: TextIds = (texts.map(str::from_utf8).collect::<Result<_, _>>())
        .map_err(|_| Error::invalid("texts", "one is not UTF-8"))?;
    if texts.len() == len { Ok(texts) } else { Err(Error::invalid("texts", "one is there twice")) }
}

fn take_edges(arrays: &mut Arrays, info: &GraphInfo) -> Result<Vec<(EdgeType, EdgeColumns)>> {
    let has_types = !info.node_types.is_empty();
    let ends = if has_types { info.edge_types.len() } else { 0 };
    ensure_len("the list of the edge types' ends", info.edge_ends.len(), ends)?;
    let take = |(index, name): (usize, &String)| {
        let [node_type, neighbor_type] = info.edge_ends.get(index).copied().unwrap_or_default();
        let array = |name| format!("{index}.{name}");
        let columns = EdgeColumns {
            offsets: arrays.u64s.remove(&array("offsets")).unwrap_or_default(),
            neighbors: arrays.u32s.remove(&array("neighbors")).unwrap_or_default(),
            weights: arrays.f32s.remove(&array("weights")),
            edge_ids: arrays.u64s.remove(&array("edge_ids")),
            times: arrays.i64s.remove(&array("times")).filter(|_| has_types),
        };
        (EdgeType { name: name.clone(), node_type, neighbor_type }, columns)
    };
    Ok(info.edge_types.iter().enumerate().map(take).collect())
}
