//! Checks one source of edges, numbers their ends and lays them out by vertex.

use bytemuck::Pod;
use rayon::prelude::*;
use warpstore_kernels::first::VACANT;

use super::group::Grouping;
use super::rows::Rows;
use super::source::{EdgeList, Source};
use crate::error::ensure_len;
use crate::ops::numbering::Numbering;
use crate::ops::sample::EdgeColumns;
use crate::ops::sequence::{Sequence, generated, repeated, stored};
use crate::{Error, Result};

/// A checked source whose nodes have been numbered.
pub struct Listed<'a> {
    form: Form<'a>,
    parts: Vec<Part<'a>>,
    /// The types of its nodes and of its neighbours.
    types: [usize; 2],
}

enum Form<'a> {
    List(&'a EdgeList),
    Rows(Rows),
}

/// The edge arrays of a source, or of one of its shards.
#[derive(Clone, Copy)]
struct Part<'a> {
    neighbors: &'a [u64],
    weights: Option<&'a [f32]>,
    edge_ids: Option<&'a [u64]>,
    times: Option<&'a [i64]>,
}

macro_rules! part {
    ($source:expr) => {
        Part {
            neighbors: &$source.neighbors,
            weights: $source.weights.as_deref(),
            edge_ids: $source.edge_ids.as_deref(),
            times: None,
        }
    };
}

impl<'a> Listed<'a> {
    /// Adds both ends of an edge list's edges to `numberings`, and the nodes of any other source.
    pub fn new(
        source: Source<'a>,
        times: Option<&'a [i64]>,
        types: [usize; 2],
        numberings: &mut [Numbering],
    ) -> Result<Self> {
        let mut parts = match source {
            Source::List(list) => vec![part!(list)],
            Source::Csr(csr) => vec![part!(csr)],
            Source::Shards(shards) => shards.iter().map(|shard| part!(shard)).collect(),
        };
        check_parts(&parts)?;
        if let Some(mut rest) = times {
            let edges = parts.iter().map(|part| part.neighbors.len()).sum();
            ensure_len("the list of times", rest.len(), edges)?;
            parts.iter_mut().for_each(|part| part.times = rest.split_off(..part.neighbors.len()));
        }
        if parts.is_empty() {
            parts.push(Part { neighbors: &[], weights: None, edge_ids: None, times });
        }
        let form = match source {
            Source::List(list) => add_ends(list, types, numberings).map(|()| Form::List(list))?,
            Source::Csr(csr) => Form::Rows(Rows::of_csr(csr, &mut numberings[types[0]])?),
            Source::Shards(all) => Form::Rows(Rows::of_shards(all, &mut numberings[types[0]])?),
        };
        Ok(Self { form, parts, types })
    }

    /// Copies the edges, and numbers the neighbours that are new. The offsets may end before the
    /// last vertex.
    pub fn lay_out(&self, numberings: &mut [Numbering]) -> Result<EdgeColumns> {
        let rows = match &self.form {
            Form::List(list) => {
                return Ok(self.group_list([&list.nodes, &list.neighbors], self.types, numberings));
            }
            Form::Rows(rows) => rows.by_vertex(),
        };
        let (ids, numbering) =
            (rows.values(|part| self.parts[part].neighbors), &mut numberings[self.types[1]]);
        let mut neighbors = numbering.vertices(&ids).to_vec();
        if neighbors.par_chunks(1 << 16).any(|chunk| chunk.contains(&VACANT)) {
            numbering.add(&ids)?;
            numbering.vertices(&ids).write_to(&mut neighbors);
        }
        Ok(EdgeColumns {
            offsets: rows.offsets().to_vec(),
            neighbors,
            weights: self.column(|part| part.weights).map(|of| rows.values(of).to_vec()),
            edge_ids: self.column(|part| part.edge_ids).map(|of| rows.values(of).to_vec()),
            times: self.column(|part| part.times).map(|of| rows.values(of).to_vec()),
        })
    }

    /// The edges from each neighbour to its nodes, once [`lay_out`](Listed::lay_out) has run.
    pub fn lay_out_reverse(&self, numberings: &[Numbering]) -> EdgeColumns {
        let [node_type, neighbor_type] = self.types;
        let (rows, nodes) = match &self.form {
            Form::List(list) => {
                let ends = [&list.neighbors[..], &list.nodes];
                return self.group_list(ends, [neighbor_type, node_type], numberings);
            }
            Form::Rows(rows) => (rows.as_listed(), rows.vertices()),
        };
        let (ids, numbering) =
            (rows.values(|part| self.parts[part].neighbors), &numberings[neighbor_type]);
        let vertices = numbering.vertices_to_reread(&ids);
        let grouping = Grouping::new(&vertices, numbering.ids().len());
        EdgeColumns {
            offsets: grouping.offsets(),
            neighbors: grouping.arrange(&repeated(rows.offsets(), nodes)),
            weights: self.column(|part| part.weights).map(|of| grouping.arrange(&rows.values(of))),
            edge_ids: (self.column(|part| part.edge_ids))
                .map(|of| grouping.arrange(&rows.values(of))),
            times: self.column(|part| part.times).map(|of| grouping.arrange(&rows.values(of))),
        }
    }

    fn group_list(&self, ends: [&[u64]; 2], types: [usize; 2], all: &[Numbering]) -> EdgeColumns {
        let ([nodes, neighbors], part) = (ends.map(stored), self.parts[0]);
        let vertices = all[types[0]].vertices_to_reread(&nodes);
        let grouping = Grouping::new(&vertices, all[types[0]].ids().len());
        EdgeColumns {
            offsets: grouping.offsets(),
            neighbors: grouping.arrange(&all[types[1]].vertices(&neighbors)),
            weights: part.weights.map(|weights| grouping.arrange(&stored(weights))),
            edge_ids: part.edge_ids.map(|edge_ids| grouping.arrange(&stored(edge_ids))),
            times: part.times.map(|times| grouping.arrange(&stored(times))),
        }
    }

    /// Each part's `array`, by the part's number, if the edges have that array.
    fn column<T: Pod>(
        &self,
        array: fn(&Part<'a>) -> Option<&'a [T]>,
    ) -> Option<impl Fn(usize) -> &'a [T] + Sync> {
        array(self.parts.iter().max_by_key(|part| part.neighbors.len())?)?;
        Some(move |part: usize| array(&self.parts[part]).unwrap_or_default())
    }
}

fn add_ends(list: &EdgeList, types: [usize; 2], numberings: &mut [Numbering]) -> Result<()> {
    let ends = [&list.nodes[..], &list.neighbors];
    ensure_len("the list of neighbours", ends[1].len(), ends[0].len())?;
    if types[0] == types[1] {
        return numberings[types[0]].add(&generated(2 * ends[0].len(), |at| ends[at % 2][at / 2]));
    }
    types.into_iter().zip(ends).try_for_each(|(own, ids)| numberings[own].add(&stored(ids)))
}

fn check_parts(parts: &[Part]) -> Result<()> {
    for &Part { neighbors, weights, edge_ids, .. } in parts {
        let edges = neighbors.len();
        ensure_len("the list of edge ids", edge_ids.map_or(edges, <[_]>::len), edges)?;
        let Some(weights) = weights else { continue };
        ensure_len("the list of weights", weights.len(), edges)?;
        let is_bad = |&weight: &f32| !(weight >= 0.0 && weight.is_finite());
        if let Some(at) = weights.par_iter().with_min_len(1 << 16).position_first(is_bad) {
            let reason = format!("edge {at} has {}, which is negative or not finite", weights[at]);
            return Err(Error::invalid("weight", reason));
        }
    }
    let mut filled = parts.iter().filter(|part| !part.neighbors.is_empty());
    let arrays = |part: &Part| (part.weights.is_some(), part.edge_ids.is_some());
    if filled.next().is_some_and(|first| filled.any(|part| arrays(part) != arrays(first))) {
        return Err(Error::invalid("shards", "only some have weights, or only some edge ids"));
    }
    Ok(())
}
