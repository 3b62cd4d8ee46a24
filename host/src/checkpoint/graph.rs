//! Saving and loading graphs.
//!
//! Each array is cut into pieces of the same name, in consecutive parts.

use std::borrow::Cow;
use std::collections::HashMap;

use super::manifest::Layer;
use super::part::{Data, Extent, PART_BYTES, Part, PartWriter, Tensor, malformed, read_parts};
use super::{Checkpoint, Contents, GraphInfo, LayerInfo, LayerKind, Problem, Writer};
use crate::Result;
use crate::graph::{EdgeArrays, GraphArrays, HostGraph};

impl Writer {
    /// Saves a graph in place of the folder's checkpoint. For one that is only on a device, see
    /// [`GraphTable::to_host`](crate::graph::GraphTable::to_host).
    pub fn save_graph(&mut self, graph: &HostGraph) -> Result<LayerInfo> {
        let _span = tracing::info_span!("save_graph", folder = %self.folder.display()).entered();
        if let Some(Contents::Table(_)) = self.contents() {
            return Err(self.refuse("it holds a table, which a graph would replace"));
        }
        let info = GraphInfo {
            nodes: graph.nodes().len() as u64,
            edges: graph.edge_count(),
            edge_types: graph.edge_types().map(str::to_owned).collect(),
        };
        let id = self.begin()?;
        let parts = write_arrays(PartWriter::new(&self.folder, id, 0), &graph.arrays());
        let layers = parts.map(|parts| vec![Layer { parts, ..Layer::new(LayerKind::Full) }]);
        self.end(id, layers.map(|layers| (Contents::Graph(info), layers)))
    }
}

fn write_arrays(parts: PartWriter, graph: &GraphArrays<'_>) -> Result<Vec<Part>> {
    let mut out = ArrayWriter { parts, pending: Vec::new(), room: PART_BYTES };
    out.add("ids".into(), &graph.ids, Data::U64)?;
    for (index, edges) in graph.edges.iter().enumerate() {
        out.add(format!("{index}.offsets"), &edges.offsets, Data::U64)?;
        out.add(format!("{index}.neighbors"), &edges.neighbors, Data::U32)?;
        if let Some(weights) = &edges.weights {
            out.add(format!("{index}.weights"), weights, Data::F32)?;
        }
        if let Some(edge_ids) = &edges.edge_ids {
            out.add(format!("{index}.edge_ids"), edge_ids, Data::U64)?;
        }
    }
    out.parts.write(out.pending)?;
    out.parts.finish()
}

struct ArrayWriter {
    parts: PartWriter,
    pending: Vec<Tensor>,
    room: usize,
}

impl ArrayWriter {
    /// Even an empty array gets a piece.
    fn add<T: Copy>(
        &mut self,
        name: String,
        mut rest: &[T],
        wrap: fn(Vec<T>) -> Data,
    ) -> Result<()> {
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(self.room / size_of::<T>()));
            let (name, shape) = (name.clone(), vec![piece.len()]);
            self.pending.push(Tensor { name, shape, data: wrap(piece.to_vec()) });
            self.room -= size_of_val(piece);
            if rest.is_empty() {
                return Ok(());
            }
            self.parts.write(std::mem::take(&mut self.pending))?;
            self.room = PART_BYTES;
        }
    }
}

impl Checkpoint {
    /// The saved graph, from which a table on any device can be made.
    pub fn load_graph(&self) -> Result<HostGraph> {
        let _span = tracing::info_span!("load_graph", folder = %self.folder.display()).entered();
        let Contents::Graph(info) = self.contents() else {
            return Err(self.error(Problem::Unsuitable("it holds a table, not a graph".into())));
        };
        let (mut longs, mut words, mut floats) = (Arrays::new(), Arrays::new(), Arrays::new());
        read_parts(&self.folder, self.manifest.files(), Extent::All, |_, tensors| {
            for Tensor { name, data, .. } in tensors {
                match data {
                    Data::U64(piece) => longs.entry(name).or_default().extend(piece),
                    Data::U32(piece) => words.entry(name).or_default().extend(piece),
                    Data::F32(piece) => floats.entry(name).or_default().extend(piece),
                }
            }
            Ok(())
        })?;
        let ids = take(&mut longs, "ids").unwrap_or_default();
        let edges = info.edge_types.iter().enumerate().map(|(index, name)| EdgeArrays {
            name,
            offsets: take(&mut longs, &format!("{index}.offsets")).unwrap_or_default(),
            neighbors: take(&mut words, &format!("{index}.neighbors")).unwrap_or_default(),
            weights: take(&mut floats, &format!("{index}.weights")),
            edge_ids: take(&mut longs, &format!("{index}.edge_ids")),
        });
        let arrays = GraphArrays { ids, nodes: info.nodes as usize, edges: edges.collect() };
        HostGraph::from_arrays(arrays).map_err(|error| self.error(malformed(error)))
    }
}

type Arrays<T> = HashMap<String, Vec<T>>;

fn take<T: Clone>(arrays: &mut Arrays<T>, name: &str) -> Option<Cow<'static, [T]>> {
    arrays.remove(name).map(Cow::Owned)
}
