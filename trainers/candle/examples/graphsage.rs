//! GraphSAGE (Hamilton et al. 2017) on sampled mini-batches. A node's input is the mean of its
//! words' embeddings. Nodes whose id is a multiple of 5 are held out.
//!
//! `graphsage [EDGES LABELS WORDS]` reads an edge list, a CSV file of `id,class` with a header, and
//! a JSON object from id to a list of word numbers. Without them it generates a graph.

mod common;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Tensor};
use candle_nn::{AdamW, Linear, Optimizer as _, loss};
use fastrand::Rng;
use warpstore::Buffer;
use warpstore::embedding::{Bags, Keys, Optimizer, TableConfig};
use warpstore::graph::{FeatureTable, GraphTable, Hop, HostGraph, NodeFeature, Sampling};
use warpstore_candle::{Block, Bridge, Embedding};

use common::Layers;

const DIM: usize = 16;
const BATCH: usize = 512;
const EPOCHS: usize = 4;

struct Data {
    edges: Vec<(u64, u64)>,
    labels: Vec<(u64, u32)>,
    words: BTreeMap<u64, Vec<u32>>,
}

struct Model {
    bridge: Bridge,
    graph: GraphTable,
    words: FeatureTable<u64>,
    embedding: Embedding,
    /// For each layer, the weights of a node's own row and of its neighbours' mean.
    layers: [(Linear, Linear); 2],
}

#[derive(Clone, Copy)]
enum Pass {
    Train { seed: u64 },
    Test,
}

impl Model {
    /// The logits of the labelled nodes, and their classes.
    fn run(&mut self, labelled: &[(u64, u32)], pass: Pass) -> Result<(Tensor, Tensor)> {
        let (bridge, stream) = (&self.bridge, self.bridge.stream());
        let (nodes, classes): (Vec<u64>, Vec<u32>) = labelled.iter().copied().unzip();
        let (fanouts, seed) = match pass {
            Pass::Train { seed } => ([8, 4], seed),
            Pass::Test => ([25, 10], 0),
        };
        let hops = fanouts.map(Hop::new);
        let batch = self.graph.mini_batch(stream, &nodes, &hops, Sampling::new(seed))?;

        // Each node's words are a bag, filled up with the padding key.
        let (count, width) = (batch.nodes.len() as u32, self.words.width() as u32);
        let mut words = Buffer::zeroed(stream, count as usize * width as usize)?;
        self.words.gather_dense(stream, &batch.nodes, width, &mut words)?;
        let offsets: Vec<u32> = (0..=count).map(|node| node * width).collect();
        let (keys, bags) = (Keys::even(&words), Bags::mean(&offsets));
        let mut rows = match pass {
            Pass::Train { .. } => self.embedding.forward_pooled(keys, bags)?,
            Pass::Test => self.embedding.lookup_pooled(keys, bags)?,
        };

        for (depth, ((own, others), block)) in
            self.layers.iter().zip(batch.blocks.iter().rev()).enumerate()
        {
            let block = Block::new(bridge, block, 0)?;
            let input = if depth == 0 { rows } else { rows.relu()? };
            let own = input.narrow(0, 0, block.dst_nodes)?.apply(own)?;
            rows = (own + block.mean(&input)?.apply(others)?)?;
        }
        Ok((rows.index_select(&bridge.tensor(&batch.index)?, 0)?, bridge.tensor(&classes)?))
    }
}

fn main() -> Result<()> {
    let mut rng = Rng::with_seed(0);
    let Data { edges, labels, words } = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => generate(&mut rng),
        [edges, labels, words] => Data {
            edges: common::read_pairs(edges)?,
            labels: read_labels(labels).with_context(|| format!("cannot read {labels}"))?,
            words: read_words(words).with_context(|| format!("cannot read {words}"))?,
        },
        _ => bail!("usage: graphsage [EDGES LABELS WORDS]"),
    };
    let classes = labels.iter().map(|&(_, class)| class as usize + 1).max().unwrap_or(0);
    let (test, mut train): (Vec<_>, Vec<_>) = labels.iter().partition(|(node, _)| node % 5 == 0);
    ensure!(!test.is_empty() && !train.is_empty(), "too few nodes have labels");
    let mut feature = NodeFeature::default();
    for (node, words) in words {
        feature.push(node, words.into_iter().map(|word| u64::from(word) + 1));
    }

    let bridge = Bridge::auto()?;
    println!("Training on {}.", bridge.stream().device().name());
    let mut config = TableConfig::plain([DIM], Optimizer::adam(), 0.03);
    config.spaces[0].padding_key = Some(0);
    let mut layers = Layers::new(bridge.device());
    let mut pair = |width| anyhow::Ok((layers.linear(DIM, width)?, layers.linear(DIM, width)?));
    let mut model = Model {
        bridge: bridge.clone(),
        graph: GraphTable::new(bridge.stream(), &HostGraph::new(&common::undirected(&edges))?)?,
        words: FeatureTable::new(bridge.stream(), &feature)?,
        embedding: Embedding::new(&bridge, config)?,
        layers: [pair(DIM)?, pair(classes)?],
    };
    let mut optimizer = AdamW::new_lr(layers.variables, 0.01)?;

    for epoch in 1..=EPOCHS {
        rng.shuffle(&mut train);
        for labelled in train.chunks(BATCH) {
            let (logits, classes) = model.run(labelled, Pass::Train { seed: rng.u64(..) })?;
            let gradients = loss::cross_entropy(&logits, &classes)?.backward()?;
            model.embedding.step(&gradients)?;
            optimizer.step(&gradients)?;
        }
        model.embedding.table().check(bridge.stream())?;
        let (logits, classes) = model.run(&test, Pass::Test)?;
        let is_right = logits.argmax(1)?.eq(&classes)?.to_dtype(DType::F32)?;
        println!("epoch {epoch}: held-out accuracy {:.4}", is_right.mean_all()?.to_vec0::<f32>()?);
    }
    Ok(())
}

/// Four communities. Only a fifth of a node's words hint at its own, so neighbours matter.
fn generate(rng: &mut Rng) -> Data {
    let mut word = |node: u64| match rng.u8(..5) {
        0 => 4 * rng.u32(..50) + node as u32 % 4,
        _ => rng.u32(..200),
    };
    let words = (0..6000).map(|node| (node, (0..10).map(|_| word(node)).collect())).collect();
    let labels = (0..6000).map(|node| (node, node as u32 % 4)).collect();
    Data { edges: common::community_edges(6000, 4, rng), labels, words }
}

fn read_labels(path: &str) -> Result<Vec<(u64, u32)>> {
    let (text, mut classes) = (read_text(path)?, BTreeMap::new());
    let parse = |line: &str| {
        let (node, class) =
            line.split_once(',').with_context(|| format!("no comma in `{line}`"))?;
        let node = node.trim().parse().with_context(|| format!("no id in `{line}`"))?;
        let next = classes.len() as u32;
        Ok((node, *classes.entry(class.trim().to_owned()).or_insert(next)))
    };
    text.lines().skip(1).filter(|line| !line.trim().is_empty()).map(parse).collect()
}

fn read_words(path: &str) -> Result<BTreeMap<u64, Vec<u32>>> {
    Ok(serde_json::from_str(&read_text(path)?)?)
}

fn read_text(path: &str) -> std::io::Result<String> {
    let file = std::fs::File::open(path)?;
    match path.ends_with(".gz") {
        true => std::io::read_to_string(flate2::read::MultiGzDecoder::new(file)),
        false => std::io::read_to_string(file),
    }
}
