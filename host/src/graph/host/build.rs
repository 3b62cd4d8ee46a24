//! Checks a graph's sources and lays their edges out by vertex.

use bytemuck::Pod;
use rayon::prelude::*;
use warpstore_kernels::graph::NONE;
use warpstore_kernels::graph::rows::MAX_DEGREE;

use super::source::{Csr, EdgeList, Shard, ShardNode, Source};
use crate::device::for_each_task;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::HostDictionary;
use crate::ops::ragged::{check_offsets, offsets_of};
use crate::ops::sample::HostEdges;
use crate::{Error, Result};

/// The edge arrays of a source, or of one of its shards.
#[derive(Clone, Copy)]
struct Part<'a> {
    neighbors: &'a [u64],
    weights: Option<&'a [f32]>,
    edge_ids: Option<&'a [u64]>,
}

/// Where a vertex's edges lie.
#[derive(Clone, Copy)]
struct Row {
    begin: usize,
    degree: u32,
    /// [`NONE`] if the source does not list the vertex.
    part: u32,
}

/// A checked source whose nodes are in the dictionary.
pub struct Listed<'a> {
    parts: Vec<Part<'a>>,
    rows: Vec<Row>,
    /// For an edge list, the vertices of each edge. Its rows have degrees only.
    ends: Option<Vec<[u32; 2]>>,
}

/// A source's edges by vertex. The offsets end at the last vertex that it lists.
pub struct LaidOut {
    offsets: Vec<u64>,
    neighbors: Vec<u32>,
    weights: Option<Vec<f32>>,
    edge_ids: Option<Vec<u64>>,
}

macro_rules! part {
    ($source:expr) => {
        Part {
            neighbors: &$source.neighbors,
            weights: $source.weights.as_deref(),
            edge_ids: $source.edge_ids.as_deref(),
        }
    };
}

impl<'a> Listed<'a> {
    pub fn new(source: Source<'a>, dictionary: &mut HostDictionary) -> Result<Self> {
        let parts = match source {
            Source::List(list) => vec![part!(list)],
            Source::Csr(csr) => vec![part!(csr)],
            Source::Shards(shards) => shards.iter().map(|shard| part!(shard)).collect(),
        };
        parts.iter().try_for_each(Part::check)?;
        let mut listed = Self { parts, rows: Vec::new(), ends: None };
        match source {
            Source::List(list) => listed.add_list(list, dictionary)?,
            Source::Csr(csr) => listed.add_csr(csr, dictionary)?,
            Source::Shards(shards) => listed.add_shards(shards, dictionary)?,
        }
        Ok(listed)
    }

    fn add_list(&mut self, list: &EdgeList, dictionary: &mut HostDictionary) -> Result<()> {
        ensure_len("the list of neighbours", list.neighbors.len(), list.nodes.len())?;
        let mut ends = Vec::with_capacity(list.nodes.len());
        for (&node, &neighbor) in list.nodes.iter().zip(&list.neighbors) {
            let edge = [dictionary.add(node)?, dictionary.add(neighbor)?];
            let row = self.row(edge[0]);
            row.degree += 1;
            ensure_at_most("a node's degree", row.degree as usize, MAX_DEGREE as usize)?;
            ends.push(edge);
        }
        self.ends = Some(ends);
        Ok(())
    }

    fn add_csr(&mut self, csr: &Csr, dictionary: &mut HostDictionary) -> Result<()> {
        let nodes = csr.nodes.as_ref().map_or(csr.offsets.len().saturating_sub(1), Vec::len);
        check_offsets(&csr.offsets, nodes, csr.neighbors.len())?;
        for (at, pair) in csr.offsets.windows(2).enumerate() {
            let id = csr.nodes.as_ref().map_or(at as u64, |nodes| nodes[at]);
            self.add_row(
                ShardNode { id, offset: pair[0], degree: pair[1] - pair[0] },
                0,
                dictionary,
            )?;
        }
        Ok(())
    }

    fn add_shards(&mut self, shards: &[Shard], dictionary: &mut HostDictionary) -> Result<()> {
        let mut filled = self.parts.iter().filter(|part| !part.neighbors.is_empty());
        let arrays = |part: &Part| (part.weights.is_some(), part.edge_ids.is_some());
        if filled.next().is_some_and(|first| filled.any(|part| arrays(part) != arrays(first))) {
            return Err(Error::invalid("shards", "only some have weights, or only some edge ids"));
        }
        for (index, shard) in shards.iter().enumerate() {
            let (edges, mut used) = (shard.neighbors.len() as u64, 0);
            for &node in &shard.nodes {
                let ShardNode { id, offset, degree } = node;
                if offset > edges || degree > edges - offset.max(used) {
                    let reason = format!(
                        "node {id} of shard {index} has {degree} edges from offset {offset}, which \
                         leaves the shard's {edges} edges or overlaps other nodes"
                    );
                    return Err(Error::invalid("shards", reason));
                }
                used += degree;
                self.add_row(node, index as u32, dictionary)?;
            }
        }
        Ok(())
    }

    fn add_row(
        &mut self,
        node: ShardNode,
        part: u32,
        dictionary: &mut HostDictionary,
    ) -> Result<()> {
        ensure_at_most("a node's degree", node.degree as usize, MAX_DEGREE as usize)?;
        let row = self.row(dictionary.add(node.id)?);
        if row.part != NONE {
            return Err(Error::invalid("node list", format!("node {} is listed twice", node.id)));
        }
        *row = Row { begin: node.offset as usize, degree: node.degree as u32, part };
        Ok(())
    }

    fn row(&mut self, vertex: u32) -> &mut Row {
        if self.rows.len() <= vertex as usize {
            self.rows.resize(vertex as usize + 1, Row { begin: 0, degree: 0, part: NONE });
        }
        &mut self.rows[vertex as usize]
    }

    /// Copies the edges, and adds the neighbours that are no node to the dictionary.
    pub fn lay_out(self, dictionary: &mut HostDictionary) -> Result<LaidOut> {
        let offsets = offsets_of(self.rows.iter().map(|row| row.degree.into()));
        Ok(LaidOut {
            neighbors: self.neighbors(&offsets, dictionary)?,
            weights: self.optional(&offsets, |part| part.weights),
            edge_ids: self.optional(&offsets, |part| part.edge_ids),
            offsets,
        })
    }

    fn neighbors(&self, offsets: &[u64], dictionary: &mut HostDictionary) -> Result<Vec<u32>> {
        if let Some(ends) = &self.ends {
            return Ok(scatter(offsets, ends, ends.iter().map(|&[_, neighbor]| neighbor)));
        }
        let ids = |vertex| self.slice(vertex, |part| Some(part.neighbors));
        let mut neighbors = gather(offsets, ids, |id| dictionary.find(id).unwrap_or(NONE));
        if neighbors.par_iter().any(|&neighbor| neighbor == NONE) {
            for (neighbor, &id) in neighbors.iter_mut().zip((0..self.rows.len()).flat_map(ids)) {
                if *neighbor == NONE {
                    *neighbor = dictionary.add(id)?;
                }
            }
        }
        Ok(neighbors)
    }

    fn optional<T: Pod + Send + Sync>(
        &self,
        offsets: &[u64],
        array: impl Fn(&Part<'a>) -> Option<&'a [T]> + Copy + Sync,
    ) -> Option<Vec<T>> {
        let values = array(self.parts.iter().max_by_key(|part| part.neighbors.len())?)?;
        Some(match &self.ends {
            Some(ends) => scatter(offsets, ends, values.iter().copied()),
            None => gather(offsets, |vertex| self.slice(vertex, array), |value| value),
        })
    }

    fn slice<T>(&self, vertex: usize, array: impl Fn(&Part<'a>) -> Option<&'a [T]>) -> &'a [T] {
        let Row { begin, degree, part } = self.rows[vertex];
        let values = self.parts.get(part as usize).and_then(array);
        values.map_or(&[], |values| &values[begin..][..degree as usize])
    }
}

impl Part<'_> {
    fn check(&self) -> Result<()> {
        let edges = self.neighbors.len();
        ensure_len("the list of edge ids", self.edge_ids.map_or(edges, <[_]>::len), edges)?;
        let Some(weights) = self.weights else { return Ok(()) };
        ensure_len("the list of weights", weights.len(), edges)?;
        match weights.par_iter().position_first(|&weight| !(weight >= 0.0 && weight.is_finite())) {
            Some(at) => {
                let reason =
                    format!("edge {at} has {}, which is negative or not finite", weights[at]);
                Err(Error::invalid("weight", reason))
            }
            None => Ok(()),
        }
    }
}

impl LaidOut {
    /// The edges in a graph of this many vertices, which is known once all types are laid out.
    pub fn finish(mut self, vertices: usize) -> Result<HostEdges> {
        self.offsets.resize(vertices + 1, self.neighbors.len() as u64);
        HostEdges::new(vertices, self.offsets, self.neighbors, self.weights, self.edge_ids)
    }
}

/// The same vertices, of which only those that are 1 in `keeps` have their edges.
pub fn keep_rows(all: &HostEdges, keeps: &[u8]) -> Result<HostEdges> {
    fn kept<T: Pod + Send + Sync>(all: &HostEdges, offsets: &[u64], values: &[T]) -> Vec<T> {
        gather(offsets, |vertex| &values[all.offsets()[vertex] as usize..], |value| value)
    }
    let degrees = all.offsets().windows(2).map(|pair| pair[1] - pair[0]);
    let offsets = offsets_of(degrees.zip(keeps).map(|(len, &keep)| len * u64::from(keep)));
    let neighbors = kept(all, &offsets, all.neighbors());
    let weights = all.weights().map(|weights| kept(all, &offsets, weights));
    let edge_ids = all.edge_ids().map(|edge_ids| kept(all, &offsets, edge_ids));
    Ok(HostEdges::new(keeps.len(), offsets, neighbors, weights, edge_ids)?.into_part_of(all))
}

/// Fills the rows that `offsets` describes, in parallel, with the converted start of `row(index)`.
fn gather<'a, T: Copy + 'a, U: Pod + Send>(
    offsets: &[u64],
    row: impl Fn(usize) -> &'a [T] + Sync,
    convert: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    const CHUNK: usize = 1 << 16;
    let mut values = vec![U::zeroed(); offsets.last().map_or(0, |&end| end as usize)];
    for_each_task(values.chunks_mut(CHUNK).enumerate(), |(chunk, mut rest)| {
        let mut at = chunk * CHUNK;
        let mut index = offsets.partition_point(|&offset| offset as usize <= at) - 1;
        while !rest.is_empty() {
            let len = rest.len().min(offsets[index + 1] as usize - at);
            let (to, after) = rest.split_at_mut(len);
            let from = &row(index)[at - offsets[index] as usize..];
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = convert(from));
            (at, index, rest) = (at + len, index + 1, after);
        }
    });
    values
}

/// Groups a value for each edge by the edge's node, keeping their order.
fn scatter<T: Pod>(offsets: &[u64], ends: &[[u32; 2]], values: impl Iterator<Item = T>) -> Vec<T> {
    let (mut next, mut grouped) = (offsets.to_vec(), vec![T::zeroed(); ends.len()]);
    for (&[node, _], value) in ends.iter().zip(values) {
        grouped[next[node as usize] as usize] = value;
        next[node as usize] += 1;
    }
    grouped
}
