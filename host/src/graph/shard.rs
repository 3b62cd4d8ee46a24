//! The two ends of a sharded graph: a shard's edges, and the table that asks the shards.

use bytemuck::Zeroable;
use warpstore_kernels::Ptr;
use warpstore_kernels::cluster::nodes::{FindOwners, ListNodes};
use warpstore_kernels::graph::column::Column;
use warpstore_kernels::graph::rows::{Adjacency, HopPlan, Rows, Sink};

use super::draw::Request;
use super::host::EdgeType;
use super::table::DeviceEdges;
use super::work::{Work, batch_len};
use super::{Fanout, HostGraph, Method, Sampling};
use crate::primitives::{Scanner, Sorter};
use crate::{Result, Stream};

/// The shards that hold a table's edges.
pub(crate) trait Shards: Send + Sync {
    /// Their number.
    fn count(&self) -> usize;

    /// Has each shard [serve](ShardEdges::serve) its part of `nodes`, in the order of `stream`.
    ///
    /// # Safety
    /// The arrays must have been obtained on `stream`, and be as long as all parts together.
    unsafe fn ask(&self, stream: &Stream, nodes: &Nodes, sizes: &[Size]) -> Result<()>;
}

/// Nodes to sample for, and room for the results.
#[derive(Clone, Copy)]
pub(crate) struct Nodes {
    /// What to draw, as [`question`] puts it.
    pub question: [u64; 6],
    pub vertices: Ptr<u32>,
    pub positions: Ptr<u32>,
    pub counts: Ptr<u32>,
    pub neighbors: Ptr<u32>,
    pub edge_ids: Ptr<u64>,
}

/// The length of one part of each array of [`Nodes`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub nodes: usize,
    /// 0, or the number of nodes.
    pub counts: usize,
    /// 0, or the sum of the counts.
    pub neighbors: usize,
    /// 0, or the number of neighbours.
    pub edge_ids: usize,
}

const METHODS: [Method; 3] = [Method::Uniform, Method::WithReplacement, Method::Weighted];

fn question(edge_type: usize, Request { fanout, sampling, hop, .. }: Request) -> [u64; 6] {
    let fanout = if let Fanout::Count(count) = fanout { count.into() } else { u64::MAX };
    let method = METHODS.iter().take_while(|&&method| method != sampling.method).count() as u64;
    [edge_type as u64, hop as u64, fanout, sampling.seed, method, sampling.edge_ids.into()]
}

/// The edges of the nodes that one shard owns.
pub(crate) struct ShardEdges {
    types: Vec<EdgeType>,
    edges: Vec<DeviceEdges>,
}

impl ShardEdges {
    pub fn new(stream: &Stream, graph: &HostGraph, owns: impl Fn(u64) -> bool) -> Result<Self> {
        let owned: Vec<u8> = graph.dictionary.ids().iter().map(|&id| owns(id).into()).collect();
        let edges = graph.edges.iter().map(|edges| DeviceEdges::new(stream, &edges.cut(&owned)));
        Ok(Self { types: graph.types.clone(), edges: edges.collect::<Result<_>>()? })
    }

    pub fn bytes(&self) -> usize {
        self.edges.iter().map(DeviceEdges::bytes).sum()
    }

    /// Writes the counts, or draws the edges, without waiting.
    ///
    /// # Safety
    /// The arrays must have been obtained on `stream` and have this size.
    pub unsafe fn serve(&self, stream: &Stream, nodes: &Nodes, size: Size) -> Result<()> {
        if size.counts + size.neighbors == 0 {
            return Ok(());
        }
        let [edge_type, hop, fanout, seed, method, edge_ids] = nodes.question;
        let (index, fanout) =
            (edge_type as usize, fanout.try_into().map_or(Fanout::All, Fanout::Count));
        let adjacent =
            EdgeType::get(&self.types, index)?.adjacent(index, self.edges[index].view(stream)?);
        let mut sampling = Sampling::new(seed).method(METHODS[method as usize]);
        sampling.edge_ids = edge_ids != 0;
        let rows = Rows::new(Column::of(nodes.vertices), size.nodes as u32);
        let rows = Rows { positions: nodes.positions, ..rows };
        let request = Request { rows, rows_bound: size.nodes, fanout, sampling, hop: hop as usize };
        let given = |len: usize, column| if len > 0 { column } else { Column::IDENTITY };
        let sink = Sink {
            neighbors: Column::of(nodes.neighbors),
            edge_ids: given(size.edge_ids, Column::of(nodes.edge_ids)),
            ..Sink::zeroed()
        };
        let work = &mut Work::new(stream)?;
        let (counts, total) = (given(size.counts, Column::of(nodes.counts)), work.temporary(1)?);
        // SAFETY: the caller's contract.
        unsafe { adjacent.count(work, request, counts, total)?.draw(work, sink, size.neighbors) }
    }
}

/// Has the shards sample the rows of `request`, and makes their samples the guests of `plan`.
/// Waits twice: for the number of each shard's nodes, and then for that of their edges.
///
/// # Safety
/// The rows, and the id of each vertex in `names`, must be valid on the stream of `work`.
pub(super) unsafe fn sample_on_shards(
    work: &mut Work,
    (shards, names): (&dyn Shards, Column),
    edge_type: usize,
    request: Request,
    plan: &mut HopPlan,
) -> Result<()> {
    let (stream, len, count) = (work.stream, request.rows_bound, shards.count() as u32);
    if len == 0 {
        return Ok(());
    }
    let (rows, vertices, owners) = (request.rows, plan.adjacency.vertices, work.temporary(len)?);
    let found = FindOwners { rows, ids: names, vertices, owners, len: len as u32, shards: count };
    let (mut sorter, mut starts) = (Sorter::default(), vec![0; count as usize + 1]);
    // SAFETY: the caller's contract; each temporary has the length that its kernel asks for.
    unsafe {
        stream.launch(found, len)?;
        let sorted = sorter.sort(stream, owners, [found.len].into_iter(), count.ilog2() + 1)?;
        let list = ListNodes {
            found,
            sorted: sorted.pairs,
            vertices: work.temporary(len)?,
            positions: work.temporary(len)?,
            index: work.temporary(len)?,
            starts: work.temporary(starts.len())?,
        };
        stream.launch(list, len)?;
        stream.download(list.starts, &mut starts)?;

        let parts = || starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        let listed = starts[count as usize];
        let mut nodes = Nodes {
            question: question(edge_type, request),
            vertices: list.vertices,
            positions: list.positions,
            counts: work.temporary(listed as usize + 1)?,
            neighbors: Ptr::NULL,
            edge_ids: Ptr::NULL,
        };
        let mut sizes: Vec<Size> = parts()
            .map(|part| Size { nodes: part.len(), counts: part.len(), ..Size::default() })
            .collect();
        shards.ask(stream, &nodes, &sizes)?;
        let mut counts = vec![0; listed as usize];
        stream.download(nodes.counts, &mut counts)?;

        let ids_each = usize::from(request.sampling.edge_ids);
        for (size, part) in sizes.iter_mut().zip(parts()) {
            let neighbors = counts[part].iter().map(|&count| count as usize).sum();
            *size = Size { counts: 0, neighbors, edge_ids: neighbors * ids_each, ..*size };
        }
        let edges = sizes.iter().map(|size| size.neighbors).sum();
        batch_len("the number of sampled edges", edges)?;
        (nodes.neighbors, nodes.edge_ids) =
            (work.temporary(edges)?, work.temporary(edges * ids_each)?);
        shards.ask(stream, &nodes, &sizes)?;
        Scanner::default().scan(stream, nodes.counts, listed)?;
        plan.remote_index = list.index;
        plan.remote_rows = Adjacency {
            offsets: Column::of(nodes.counts),
            neighbors: Column::of(nodes.neighbors),
            edge_ids: if ids_each > 0 { Column::of(nodes.edge_ids) } else { Column::IDENTITY },
            weights: Ptr::NULL,
            edges: edges as u64,
            vertices: listed.into(),
        };
    }
    Ok(())
}

impl HostGraph {
    /// A hash of the nodes and edges, by which ranks tell that they have the same graph.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        hasher.update(bytemuck::cast_slice(self.dictionary.ids()));
        for edges in &self.edges {
            hasher.update(bytemuck::cast_slice(&edges.offsets));
            hasher.update(bytemuck::cast_slice(&edges.neighbors));
            hasher.update(bytemuck::cast_slice(edges.weights.as_deref().unwrap_or(&[])));
            hasher.update(bytemuck::cast_slice(edges.edge_ids.as_deref().unwrap_or(&[])));
        }
        hasher.digest()
    }
}
