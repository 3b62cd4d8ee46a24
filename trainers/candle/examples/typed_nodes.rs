//! Node classification on a graph with node types: an author's field, from the conferences and terms
//! of their papers. Each node type has its own embedding slot, and each edge type its own weights
//! (Schlichtkrull et al. 2018). Every fifth labelled author is held out.
//!
//! `typed_nodes [FOLDER]` reads DBLP's `.dat.gz` files. Without them it generates a graph. It fails
//! unless it beats the same model without edges.

mod common;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Tensor};
use candle_nn::{AdamW, Linear, Optimizer as _, loss};
use fastrand::Rng;
use warpstore::Placement;
use warpstore::embedding::{Optimizer, TableConfig};
use warpstore::graph::{
    DenseFeatures, EdgeList, EdgeSet, GraphTable, Hop, HostGraph, Loaded, NodeLoader, Sampling,
    Seeds, TypedBatch, TypedBlock,
};
use warpstore_candle::{Block, Bridge, Embedding};

use common::{Layers, read_pairs};

const NODE_TYPES: [&str; 4] = ["author", "paper", "conference", "term"];
/// Each edge type's name, node type and neighbour type.
const EDGE_TYPES: [[&str; 3]; 3] =
    [["wrote", "author", "paper"], ["at", "paper", "conference"], ["uses", "paper", "term"]];
const AUTHOR: usize = 0;
const DIM: usize = 16;
const BATCH: usize = 128;
const EPOCHS: u64 = 5;

/// Every node type has ids of its own, so author 1 is not paper 1.
struct Data {
    edges: [EdgeList; EDGE_TYPES.len()],
    authors: Vec<u64>,
    /// The field of each of `authors`.
    fields: Vec<u32>,
}

struct Layer {
    /// For each node type, the weights of a node's own row.
    own: Vec<Linear>,
    /// For each edge type, those of its neighbours' mean.
    neighbors: Vec<Linear>,
}

impl Layer {
    fn new(layers: &mut Layers) -> Result<Self> {
        let mut list = |len| (0..len).map(|_| layers.linear(DIM, DIM)).collect::<Result<_, _>>();
        Ok(Self { own: list(NODE_TYPES.len())?, neighbors: list(EDGE_TYPES.len())? })
    }

    /// New rows for the nodes that a hop sampled for, from the `rows` of each node type.
    fn apply(&self, bridge: &Bridge, block: &TypedBlock, rows: &[Tensor]) -> Result<Vec<Tensor>> {
        let of_type = |node_type: usize| {
            let own = rows[node_type].narrow(0, 0, block.dst_nodes[node_type])?;
            if block.dst_nodes[node_type] == 0 {
                return Ok(own);
            }
            let mut sum = own.apply(&self.own[node_type])?;
            for (edge_type, edges) in block.edges.iter().enumerate() {
                if edges.dst_type == node_type && !edges.src.is_empty() {
                    let mean =
                        Block::typed(bridge, block, edge_type)?.mean(&rows[edges.src_type])?;
                    sum = (sum + mean.apply(&self.neighbors[edge_type])?)?;
                }
            }
            Ok(sum.relu()?)
        };
        (0..rows.len()).map(of_type).collect()
    }
}

/// Trains a model with this fan-out, and returns its held-out accuracy.
fn train(bridge: &Bridge, graph: &Arc<GraphTable>, data: &Data, fanout: u32) -> Result<f32> {
    let (stream, seed) = (bridge.stream(), common::seed()?);
    let fields = DenseFeatures::new(stream, &data.fields, 1, Placement::Device)?;
    let fields = Arc::new(fields.with_ids(stream, &data.authors)?);
    let loader = |held_out: bool, batch_size| {
        let authors = (0..).zip(&data.authors).filter(|(row, _)| (row % 5 == 0) == held_out);
        let authors = Vec::from_iter(authors.map(|(_, &author)| author));
        let (seeds, hops) = (Seeds::new(AUTHOR, &authors), [fanout; 2].map(Hop::new));
        NodeLoader::new(stream, graph, seeds, &hops, batch_size, Sampling::new(seed))?
            .gather(AUTHOR, &fields)
    };
    let (training, held_out) = (loader(false, BATCH)?, loader(true, 8 * BATCH)?.in_order());

    let mut config = TableConfig::plain([DIM; NODE_TYPES.len()], Optimizer::adam(), 0.01);
    config.seed = seed;
    let mut embedding = Embedding::new(bridge, config)?;
    let mut dense = Layers::with_seed(bridge.device(), seed);
    let layers = [Layer::new(&mut dense)?, Layer::new(&mut dense)?];
    let classes = data.fields.iter().max().context("no author has a label")? + 1;
    let output = dense.linear(DIM, classes as usize)?;
    let mut optimizer = AdamW::new_lr(dense.variables, 0.01)?;

    // The logits of a batch's seeds and their fields, from a row for each of its nodes.
    let predict = |batch: &Loaded<TypedBatch>, all: Tensor| {
        let of_type = |node_type| {
            let range = batch.sample.range_of(node_type)?;
            Ok(all.narrow(0, range.start, range.len())?)
        };
        let mut rows = (0..NODE_TYPES.len()).map(of_type).collect::<Result<Vec<_>>>()?;
        for (layer, block) in layers.iter().zip(batch.sample.blocks.iter().rev()) {
            rows = layer.apply(bridge, block, &rows)?;
        }
        let seeds = bridge.tensor(&batch.sample.index[0])?;
        let wanted = bridge.tensor(batch.rows(AUTHOR, &fields)?)?.index_select(&seeds, 0)?;
        anyhow::Ok((rows[AUTHOR].index_select(&seeds, 0)?.apply(&output)?, wanted))
    };

    for batch in (0..EPOCHS).flat_map(|epoch| training.epoch(epoch)) {
        let batch = batch?;
        let rows = embedding.forward_slots(&batch.sample.nodes, &batch.sample.node_counts)?;
        let (logits, wanted) = predict(&batch, rows)?;
        let gradients = loss::cross_entropy(&logits, &wanted)?.backward()?;
        embedding.step(&gradients)?;
        optimizer.step(&gradients)?;
    }
    embedding.table().check(stream)?;

    let mut are_right = Vec::new();
    for batch in held_out.epoch(0) {
        let batch = batch?;
        let rows = embedding.lookup_slots(&batch.sample.nodes, &batch.sample.node_counts)?;
        let (logits, wanted) = predict(&batch, rows)?;
        are_right.push(logits.argmax(1)?.eq(&wanted)?);
    }
    Ok(Tensor::cat(&are_right, 0)?.to_dtype(DType::F32)?.mean_all()?.to_vec0()?)
}

fn main() -> Result<()> {
    let data = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => generate(&mut Rng::with_seed(0)),
        [folder] => read(folder)?,
        _ => bail!("usage: typed_nodes [FOLDER]"),
    };
    let mut graph = HostGraph::builder();
    for name in NODE_TYPES {
        graph = graph.nodes(name, &[]);
    }
    for ([name, node_type, neighbor_type], edges) in EDGE_TYPES.into_iter().zip(&data.edges) {
        graph = graph.edges(EdgeSet::new(name, node_type, neighbor_type, edges));
    }
    let bridge = Bridge::auto()?;
    println!("Training on {}.", bridge.stream().device().name());
    let graph = Arc::new(GraphTable::new(bridge.stream(), &graph.build()?)?);

    let without = train(&bridge, &graph, &data, 0)?;
    println!("without edges: held-out accuracy {without:.4}");
    let with = train(&bridge, &graph, &data, 10)?;
    println!("with edges: held-out accuracy {with:.4}");
    ensure!(with > without, "the edges did not help");
    Ok(())
}

/// A node's field is its id modulo 4, and two in three edges stay within it.
fn generate(rng: &mut Rng) -> Data {
    let mut edges = |nodes: u64, degree: usize, neighbors: u64| {
        let pair = |node: u64| match rng.u8(..3) {
            0 => (node, rng.u64(..neighbors)),
            _ => (node, 4 * rng.u64(..neighbors / 4) + node % 4),
        };
        EdgeList::from_pairs((0..nodes).cycle().take(degree * nodes as usize).map(pair))
    };
    Data {
        edges: [edges(2000, 5, 6000), edges(6000, 1, 20), edges(6000, 3, 200)],
        authors: (0..2000).collect(),
        fields: (0..2000).map(|author| author % 4).collect(),
    }
}

fn read(folder: &str) -> Result<Data> {
    let pairs = |name| read_pairs(&format!("{folder}/{name}.dat.gz"));
    let wrote = pairs("paper_author")?.into_iter().map(|(paper, author)| (author, paper));
    let edges = [wrote.collect(), pairs("paper_conference")?, pairs("paper_type")?];
    // The labels name authors by other ids than the edges do.
    let ids = pairs("author_map_id")?.into_iter().map(|(id, original)| (original, id));
    let ids: HashMap<_, _> = ids.collect();
    let labelled = pairs("author_label")?.into_iter().map(|(original, field)| {
        let id = ids.get(&original).with_context(|| format!("author {original} has no id"))?;
        Ok((*id, u32::try_from(field)?))
    });
    let (authors, fields) = labelled.collect::<Result<_>>()?;
    Ok(Data { edges: edges.map(EdgeList::from_pairs), authors, fields })
}
