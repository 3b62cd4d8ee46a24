//! Where the edges of each node lie in compressed rows or in shards.

use bytemuck::Pod;
use warpstore_kernels::graph::NONE;
use warpstore_kernels::graph::adjacency::MAX_DEGREE;

use super::source::{Csr, Shard, ShardNode};
use crate::error::ensure_at_most;
use crate::ops::numbering::Numbering;
use crate::ops::ragged::{check_offsets, offsets_of};
use crate::ops::sequence::{Sequence, generated, joined, stored};
use crate::{Error, Result};

/// The checked rows of a source, in the order in which it lists them.
pub struct Rows {
    rows: Vec<Row>,
    /// The vertex of each row.
    vertices: Vec<u32>,
    /// The row of each vertex, or [`NONE`].
    of_vertex: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Row {
    begin: u64,
    degree: u32,
    /// The number of its shard.
    part: u32,
}

/// The rows in some order, one after another.
pub struct Joined<'a> {
    rows: &'a [Row],
    /// The row at each place, or [`NONE`] for an empty one. Absent for the order of `rows`.
    order: Option<&'a [u32]>,
    offsets: Vec<u64>,
}

impl Rows {
    pub fn of_csr(csr: &Csr, numbering: &mut Numbering) -> Result<Self> {
        let len = csr.nodes.as_ref().map_or(csr.offsets.len().saturating_sub(1), Vec::len);
        let longest = check_offsets(&csr.offsets, len, csr.neighbors.len())?;
        ensure_at_most("a node's degree", longest, MAX_DEGREE as usize)?;
        let row =
            |pair: &[u64]| Row { begin: pair[0], degree: (pair[1] - pair[0]) as u32, part: 0 };
        let ids = generated(len, |at| csr.nodes.as_ref().map_or(at as u64, |nodes| nodes[at]));
        Self::new(csr.offsets.windows(2).map(row).collect(), &ids, numbering)
    }

    pub fn of_shards(shards: &[Shard], numbering: &mut Numbering) -> Result<Self> {
        let (mut ids, mut rows) = (Vec::new(), Vec::new());
        for (index, shard) in shards.iter().enumerate() {
            let (edges, mut used) = (shard.neighbors.len() as u64, 0);
            for &ShardNode { id, offset, degree } in &shard.nodes {
                if offset > edges || degree > edges - offset.max(used) {
                    let reason = format!(
                        "node {id} of shard {index} has {degree} edges from offset {offset}, which \
                         leaves the shard's {edges} edges or overlaps other nodes"
                    );
                    return Err(Error::invalid("shards", reason));
                }
                ensure_at_most("a node's degree", degree as usize, MAX_DEGREE as usize)?;
                used += degree;
                ids.push(id);
                rows.push(Row { begin: offset, degree: degree as u32, part: index as u32 });
            }
        }
        Self::new(rows, &stored(&ids), numbering)
    }

    fn new(rows: Vec<Row>, ids: &impl Sequence<u64>, numbering: &mut Numbering) -> Result<Self> {
        numbering.add(ids)?;
        let vertices = numbering.vertices(ids).to_vec();
        let mut of_vertex = vec![NONE; numbering.ids().len()];
        for (&vertex, row) in vertices.iter().zip(0..) {
            if std::mem::replace(&mut of_vertex[vertex as usize], row) != NONE {
                let id = numbering.ids()[vertex as usize];
                return Err(Error::invalid("node list", format!("node {id} is listed twice")));
            }
        }
        Ok(Self { rows, vertices, of_vertex })
    }

    /// The vertex of each row, as listed.
    pub fn vertices(&self) -> &[u32] {
        &self.vertices
    }

    pub fn as_listed(&self) -> Joined<'_> {
        let offsets = offsets_of(self.rows.iter().map(|row| row.degree.into()));
        Joined { rows: &self.rows, order: None, offsets }
    }

    pub fn by_vertex(&self) -> Joined<'_> {
        let degree = |&row: &u32| self.rows.get(row as usize).map_or(0, |row| row.degree.into());
        let offsets = offsets_of(self.of_vertex.iter().map(degree));
        Joined { rows: &self.rows, order: Some(&self.of_vertex), offsets }
    }
}

impl Joined<'_> {
    pub fn offsets(&self) -> &[u64] {
        &self.offsets
    }

    /// A value for each edge. `array` gives the values of a shard.
    pub fn values<'a, T: Pod + Send>(
        &self,
        array: impl Fn(usize) -> &'a [T] + Sync,
    ) -> impl Sequence<T> {
        joined(&self.offsets, move |place| {
            let row = self.rows[self.order.map_or(place, |order| order[place] as usize)];
            &array(row.part as usize)[row.begin as usize..]
        })
    }
}
