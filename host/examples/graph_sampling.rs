//! Samples a mini-batch for a graph neural network, fetches its nodes' embeddings, and takes walks.

use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::graph::{EdgeList, GraphTable, Hop, HostGraph, Sampling};
use warpstore::{Buffer, Device, Result};

const NODES: u64 = 1000;
const DIM: usize = 8;

/// The graph is a ring, in which a node's neighbours are the next ten.
fn neighbors(node: u64) -> impl Iterator<Item = u64> {
    (1..=10).map(move |ahead| (node + ahead) % NODES)
}

fn is_edge(node: u64, neighbor: u64) -> bool {
    neighbors(node).any(|other| other == neighbor)
}

fn main() -> Result<()> {
    let stream = Device::auto()?.stream()?;
    // `data::read_edges` reads such a list from files.
    let pairs = (0..NODES).flat_map(|node| neighbors(node).map(move |other| (node, other)));
    let graph = GraphTable::new(&stream, &HostGraph::new(&EdgeList::from_pairs(pairs))?)?;

    // Three neighbours for each of two nodes, and then two for each node so far. The draws depend
    // only on the seed, so give every training step another.
    let (hops, sampling) = ([Hop::new(3), Hop::new(2)], Sampling::new(7));
    let batch = graph.mini_batch(&stream, &[0, 500], &hops, sampling)?;
    let nodes = batch.nodes.to_vec(&stream)?;
    for (block, fan_out) in batch.blocks.iter().zip([3, 2]) {
        // An edge's ends are indices into the batch's nodes. `dst` is the one that was sampled for.
        let ends = |indices: &Buffer<u32>| indices.to_vec(&stream);
        let (dst, src) = (ends(&block.edges[0].dst)?, ends(&block.edges[0].src)?);
        let ids = |(&dst, &src): (&u32, &u32)| (nodes[dst as usize], nodes[src as usize]);
        let edges = Vec::from_iter(dst.iter().zip(&src).map(ids));
        println!("A hop from {} nodes sampled {edges:?}.", block.dst_nodes);
        assert_eq!(edges.len(), fan_out * block.dst_nodes);
        assert!(edges.iter().all(|&(node, neighbor)| is_edge(node, neighbor)));
    }

    // The nodes are keys of an embedding table as they are, without leaving the device.
    let mut table = Table::new(&stream, TableConfig::plain([DIM], Optimizer::Sgd, 0.1))?;
    let mut rows = Buffer::<f32>::zeroed(&stream, nodes.len() * DIM)?;
    let pulled = table.pull(&stream, Keys::even(&batch.nodes), &mut rows)?;
    table.push(&stream, pulled, &rows)?; // your network's gradients go here
    assert_eq!(table.len(&stream)?, nodes.len());

    // Four steps along edges of type 0, the only type here.
    let walks = graph.random_walks(&stream, &[0, 500], &[0; 4], sampling)?;
    for path in walks.paths.to_vec(&stream)?.chunks(1 + 4) {
        println!("A walk went through {path:?}.");
        assert!(path.windows(2).all(|step| is_edge(step[0], step[1])));
    }
    Ok(())
}
