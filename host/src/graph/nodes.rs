//! A graph's nodes on a device: the vertex of each id, and the list that a table shows.

use std::sync::Mutex;

use super::host::{HostNodes, of_type};
use super::schema::{Schema, entry};
use crate::device::{Call, lock};
use crate::ops::dictionary::{DeviceDictionary, DictionaryView, HostDictionary};
use crate::ops::sample::MarkTable;
use crate::{Buffer, Device, Error, Input, Result, Stream};

pub struct Nodes {
    device: Device,
    schema: Schema,
    /// For each node type.
    sets: Vec<NodeSet>,
    /// If given, the ids that are listed in place of the nodes.
    chosen: Option<Buffer<u64>>,
    /// For each thread that has sampled mini-batches at the same time, a table for each node type.
    marks: Mutex<Vec<Vec<MarkTable>>>,
}

struct NodeSet {
    /// Absent if the ids are `0..len` and nothing lists them.
    dictionary: Option<DeviceDictionary>,
    /// The vertices below this are nodes. The others occur only as neighbours.
    len: usize,
}

/// Starts a graph operation. None can be captured: their sizes and random state are the host's.
pub fn begin(stream: &Stream) -> Result<Call<'_>> {
    Call::uncaptured(stream, "a graph operation")
}

impl Nodes {
    /// Copies the nodes of each type.
    pub fn new(stream: &Stream, schema: &Schema, sets: &[HostNodes]) -> Result<Self> {
        stream.refuse_capture("loading a graph")?;
        let copy = |HostNodes { dictionary, len }: &HostNodes| {
            Ok(NodeSet { dictionary: Some(DeviceDictionary::new(stream, dictionary)?), len: *len })
        };
        let sets = sets.iter().map(copy).collect::<Result<_>>()?;
        Ok(Self { sets, ..Self::dense(stream.device(), schema.clone(), 0) })
    }

    /// Each type has the ids `0..len`, which take no memory and are not listed.
    pub fn dense(device: &Device, schema: Schema, len: usize) -> Self {
        let sets = schema.node_types().iter().map(|_| NodeSet { dictionary: None, len }).collect();
        Self { device: device.clone(), schema, sets, chosen: None, marks: Mutex::default() }
    }

    /// Lists these ids in place of the nodes.
    pub fn listing(self, chosen: Buffer<u64>) -> Self {
        Self { chosen: Some(chosen), ..self }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// Starts an operation on this graph, unless `stream` is of another device.
    pub fn begin<'a>(&self, stream: &'a Stream) -> Result<Call<'a>> {
        let call = begin(stream)?;
        self.device.ensure_same(stream.device()).map(|()| call)
    }

    pub fn dictionary<'a>(
        &'a self,
        call: &'a Call,
        node_type: usize,
    ) -> Result<DictionaryView<'a>> {
        let NodeSet { dictionary, len } = entry("node type", &self.sets, node_type)?;
        dictionary.as_ref().map_or_else(|| DictionaryView::dense(*len), |own| own.view(call))
    }

    /// The dictionaries of an edge type's nodes and of its neighbours.
    pub fn ends<'a>(&'a self, call: &'a Call, edge_type: usize) -> Result<[DictionaryView<'a>; 2]> {
        let own = of_type(self.schema.edge_types(), edge_type)?;
        Ok([self.dictionary(call, own.node_type)?, self.dictionary(call, own.neighbor_type)?])
    }

    pub fn to_host(&self, stream: &Stream) -> Result<Vec<HostNodes>> {
        let copy = |NodeSet { dictionary, len }: &NodeSet| {
            let dictionary = dictionary
                .as_ref()
                .map_or(Ok(HostDictionary::default()), |own| own.to_host(stream))?;
            Ok(HostNodes { dictionary, len: *len })
        };
        self.sets.iter().map(copy).collect()
    }

    /// The number of listed ids, of all types.
    pub fn len(&self) -> usize {
        self.chosen.as_ref().map_or_else(|| self.sets.iter().map(|set| set.len).sum(), Buffer::len)
    }

    /// Up to `size` of the listed ids of the only node type, from number `start` on.
    pub fn list(&self, start: usize, size: usize) -> Result<Input<'_, u64>> {
        ensure_one_type(&self.schema, "list them with `HostGraph::nodes_of`")?;
        let ids =
            self.chosen.as_ref().or(self.sets[0].dictionary.as_ref().map(DeviceDictionary::ids));
        let range = start.min(self.len())..start.saturating_add(size).min(self.len());
        ids.map_or(Ok((&[]).into()), |ids| ids.slice(range))
    }

    /// Lends `work` marks for each node type that no other thread has.
    pub fn with_marks<R>(&self, work: impl FnOnce(&mut [MarkTable]) -> R) -> R {
        let mut marks = lock(&self.marks).pop().unwrap_or_default();
        marks.resize_with(self.sets.len(), MarkTable::default);
        let result = work(&mut marks);
        lock(&self.marks).push(marks);
        result
    }

    pub fn bytes(&self) -> usize {
        self.sets.iter().flat_map(|set| &set.dictionary).map(DeviceDictionary::bytes).sum::<usize>()
            + self.chosen.as_ref().map_or(0, Buffer::device_bytes)
            + lock(&self.marks).iter().flatten().map(MarkTable::bytes).sum::<usize>()
    }
}

/// Fails if an id alone does not say which node it is. `advice` says what to do then.
pub fn ensure_one_type(schema: &Schema, advice: &str) -> Result<()> {
    match schema.node_types().len() {
        1 => Ok(()),
        types => {
            Err(Error::invalid("nodes", format!("the graph has {types} node types, so {advice}")))
        }
    }
}
