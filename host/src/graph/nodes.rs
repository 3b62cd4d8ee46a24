//! A graph's nodes on a device: the vertex of each id, and the list that a table shows.

use std::sync::Mutex;

use super::host::HostGraph;
use crate::device::{Call, lock};
use crate::ops::dictionary::{DeviceDictionary, DictionaryView, HostDictionary};
use crate::ops::sample::MarkTable;
use crate::{Buffer, Device, Input, Result, Stream};

pub struct Nodes {
    device: Device,
    /// Absent if the ids are `0..len` and nothing lists them.
    dictionary: Option<DeviceDictionary>,
    /// The vertices below this are nodes. The others occur only as neighbours.
    len: usize,
    /// If given, the ids that are listed in place of the nodes.
    chosen: Option<Buffer<u64>>,
    /// One for each thread that has sampled mini-batches at the same time.
    marks: Mutex<Vec<MarkTable>>,
}

/// Starts a graph operation. None can be captured: their sizes and random state are the host's.
pub fn begin(stream: &Stream) -> Result<Call<'_>> {
    Call::uncaptured(stream, "a graph operation")
}

impl Nodes {
    pub fn new(stream: &Stream, graph: &HostGraph, chosen: Option<&[u64]>) -> Result<Self> {
        Ok(Self {
            chosen: chosen.map(|ids| Buffer::from_slice(stream, ids)).transpose()?,
            dictionary: Some(DeviceDictionary::new(stream, &graph.node_sets()[0].dictionary)?),
            ..Self::dense(stream.device(), graph.nodes().len())
        })
    }

    /// The ids `0..len`, which take no memory and are not listed.
    pub fn dense(device: &Device, len: usize) -> Self {
        Self {
            device: device.clone(),
            dictionary: None,
            len,
            chosen: None,
            marks: Mutex::default(),
        }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Starts an operation on this graph, unless `stream` is of another device.
    pub fn begin<'a>(&self, stream: &'a Stream) -> Result<Call<'a>> {
        let call = begin(stream)?;
        self.device.ensure_same(stream.device()).map(|()| call)
    }

    pub fn dictionary<'a>(&'a self, call: &'a Call) -> Result<DictionaryView<'a>> {
        self.dictionary
            .as_ref()
            .map_or_else(|| DictionaryView::dense(self.len), |own| own.view(call))
    }

    pub fn dictionary_to_host(&self, stream: &Stream) -> Result<HostDictionary> {
        self.dictionary.as_ref().map_or(Ok(HostDictionary::default()), |own| own.to_host(stream))
    }

    /// The number of listed ids.
    pub fn len(&self) -> usize {
        self.chosen.as_ref().map_or(self.len, Buffer::len)
    }

    /// Up to `size` of the listed ids, from number `start` on.
    pub fn list(&self, start: usize, size: usize) -> Result<Input<'_, u64>> {
        let ids = self.chosen.as_ref().or(self.dictionary.as_ref().map(DeviceDictionary::ids));
        let range = start.min(self.len())..start.saturating_add(size).min(self.len());
        ids.map_or(Ok((&[]).into()), |ids| ids.slice(range))
    }

    /// Lends `work` marks that no other thread has.
    pub fn with_marks<R>(&self, work: impl FnOnce(&mut MarkTable) -> R) -> R {
        let mut marks = lock(&self.marks).pop().unwrap_or_default();
        let result = work(&mut marks);
        lock(&self.marks).push(marks);
        result
    }

    pub fn bytes(&self) -> usize {
        self.dictionary.as_ref().map_or(0, DeviceDictionary::bytes)
            + self.chosen.as_ref().map_or(0, |ids| 8 * ids.len())
            + lock(&self.marks).iter().map(MarkTable::bytes).sum::<usize>()
    }
}
