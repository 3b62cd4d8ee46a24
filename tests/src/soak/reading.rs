//! The steps that only read: lookups, and samples of a graph whose nodes are keys.

use std::collections::BTreeSet;

use warpstore::embedding::{Bags, Keys, Table};
use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
use warpstore::{Buffer, Stream};

use super::{Soak, random_batch};
use crate::bounded::model::{Batch, Model, key};
use crate::support::Rng;

const NODES: usize = 500;

pub fn graph(stream: &Stream) -> GraphTable {
    let edges = (0..NODES).flat_map(|node| neighbors(node).map(move |to| (key(node), to)));
    GraphTable::new(stream, &HostGraph::new(&EdgeList::from_pairs(edges)).unwrap()).unwrap()
}

fn neighbors(node: usize) -> impl Iterator<Item = u64> {
    (1..=node % 9).map(move |step| key((node + step * step) % NODES))
}

impl Soak {
    /// Looks up each slot's keys as one bag.
    pub fn pooled(&mut self) {
        let batch = self.batch();
        let (sums, offsets) = (self.model.sums(&batch), batch.offsets());
        let mut found = vec![f32::NAN; sums.len()];
        self.table
            .lookup_pooled(&self.streams[0], batch.keys(), Bags::sum(&offsets), &mut found)
            .unwrap();
        assert_eq!(found, sums);
    }

    pub fn sample(&mut self) {
        let Self { streams, table, graph, model, rng, .. } = self;
        sample_and_look_up(&streams[0], graph, table, model, rng);
    }

    /// Threads queue lookups on streams of their own. These are read only after a later write.
    pub fn readers(&mut self) {
        let spaces = self.spaces();
        let Self { table, graph, model, rng, span, .. } = self;
        let (table, graph, model, span) = (&*table, &*graph, &*model, *span);
        let read = move |mut rng: Rng| {
            let (stream, batch) =
                (table.device().stream().unwrap(), random_batch(&mut rng, spaces, span));
            sample_and_look_up(&stream, graph, table, model, &mut rng);
            let mut rows = Buffer::<f32>::zeroed(&stream, model.elements(&batch)).unwrap();
            table.lookup(&stream, batch.keys(), &mut rows).unwrap();
            (rows, model.read(&batch))
        };
        let queued = std::thread::scope(|scope| {
            let rngs = [0; 3].map(|_| Rng::new(rng.next()));
            rngs.map(|rng| scope.spawn(move || read(rng))).map(|thread| thread.join().unwrap())
        });
        self.push();
        for (rows, expected) in queued {
            assert_eq!(rows.to_vec(&self.streams[0]).unwrap(), expected);
        }
    }
}

fn sample_and_look_up(
    stream: &Stream,
    graph: &GraphTable,
    table: &Table,
    model: &Model,
    rng: &mut Rng,
) {
    let starts: BTreeSet<usize> = (0..=rng.below(20)).map(|_| rng.below(NODES)).collect();
    let keys: Vec<u64> = starts.iter().copied().map(key).collect();
    let batch = graph.mini_batch(stream, &keys, &[Hop::new(4)], Sampling::new(rng.next())).unwrap();
    let mut rows = vec![f32::NAN; batch.nodes.len() * model.dim(0)];
    table.lookup(stream, Keys::slot(0, &batch.nodes), &mut rows).unwrap();

    let (nodes, edges) = (batch.nodes.to_vec(stream).unwrap(), &batch.blocks[0].edges[0]);
    let mut sampled = vec![BTreeSet::new(); starts.len()];
    for (src, dst) in
        edges.src.to_vec(stream).unwrap().iter().zip(edges.dst.to_vec(stream).unwrap())
    {
        assert!(sampled[dst as usize].insert(nodes[*src as usize]), "an edge is repeated");
    }
    for (&start, sampled) in starts.iter().zip(sampled) {
        let all: BTreeSet<u64> = neighbors(start).collect();
        assert!(sampled.is_subset(&all) && sampled.len() == all.len().min(4), "node {start}");
    }
    assert_eq!(rows, model.read(&Batch::new([nodes])));
}
