//! Temporal link prediction: to whom does someone write next? A person is described by their latest
//! messages before that moment: how long ago each was, and with whom. The first 80% of the messages
//! train, and each later one is ranked among people drawn uniformly from all.
//!
//! `temporal_links [MESSAGES]` reads an edge list of senders, receivers and times in seconds.
//! Without it, it generates one. It fails unless it beats ranking by degree.

mod common;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Tensor};
use candle_nn::{AdamW, Linear, Optimizer as _};
use fastrand::Rng;
use warpstore::Stream;
use warpstore::data::EdgeReader;
use warpstore::embedding::{Optimizer, TableConfig};
use warpstore::graph::{
    EdgeSet, Exclude, GraphTable, Hop, HostGraph, LinkIndex, LinkLoader, LinkSeeds, Method,
    Sampling, TypedBatch,
};
use warpstore_candle::{Block, Bridge, Embedding};

use common::{Layers, softplus};

const DIM: usize = 8;
/// The latest messages that describe a person.
const FANOUT: u32 = 8;
const BATCH: usize = 256;
const EPOCHS: u64 = 1;
/// The people that a test ranks: the true receiver, and random others.
const CANDIDATES: usize = 10;

#[derive(Clone, Copy)]
struct Message {
    sender: u64,
    receiver: u64,
    time: i64,
}

struct Model {
    bridge: Bridge,
    /// From how fresh a person's latest messages are, to their activity.
    activity: [Linear; 2],
}

/// What the model knows of a batch's seeds, each at its own cut-off.
struct People {
    rows: Tensor,
    /// The sum of their latest partners' rows, over the fan-out.
    partners: Tensor,
    /// How likely anyone is to write to them.
    activity: Tensor,
}

impl Model {
    /// `rows` has one for each of the batch's nodes.
    fn describe(&self, batch: &TypedBatch, rows: Tensor) -> Result<People> {
        let (bridge, hop) = (&self.bridge, &batch.blocks[0]);
        let Block { src, dst, dst_nodes, .. } = Block::typed(bridge, hop, 0)?;
        let now = bridge.tensor(batch.cutoffs.as_ref().context("the links have times")?)?;
        let then = bridge.tensor(hop.edges[0].times.as_ref().context("they are asked for")?)?;
        let ages = (now.index_select(&dst, 0)? - then)?.to_dtype(DType::F32)?.unsqueeze(1)?;
        // A message loses half its weight in a minute, an hour, a day and a month.
        let periods = bridge.tensor(&[60.0_f32, 3600.0, 86_400.0, 2_592_000.0])?;
        let weights = periods.broadcast_div(&ages.broadcast_add(&periods)?)?;
        let sum = |edges: &Tensor| {
            let zeros = Tensor::zeros((dst_nodes, edges.dim(1)?), DType::F32, bridge.device())?;
            zeros.index_add(&dst, edges, 0)
        };
        let [hidden, output] = &self.activity;
        Ok(People {
            partners: (sum(&rows.index_select(&src, 0)?)? / f64::from(FANOUT))?,
            activity: sum(&weights)?.sqrt()?.apply(hidden)?.relu()?.apply(output)?.squeeze(1)?,
            rows: rows.narrow(0, 0, dst_nodes)?,
        })
    }

    /// The logit of each pair.
    fn score(&self, people: &People, pairs: &LinkIndex) -> Result<Tensor> {
        let (from, to) = (self.bridge.tensor(&pairs.nodes)?, self.bridge.tensor(&pairs.neighbors)?);
        let knows = |one: &Tensor, other: &Tensor| {
            (people.partners.index_select(one, 0)? * people.rows.index_select(other, 0)?)?.sum(1)
        };
        Ok(((knows(&from, &to)? + knows(&to, &from)?)? + people.activity.index_select(&to, 0)?)?)
    }
}

/// Batches of `links`, each of which sees only the `messages` before its own time.
fn loader(
    stream: &Stream,
    messages: &[Message],
    links: &[Message],
    (negatives, exclude, batch_size): (u32, Exclude, usize),
) -> Result<LinkLoader> {
    let pairs = Vec::from_iter(messages.iter().map(|own| (own.sender, own.receiver)));
    let times = Vec::from_iter(messages.iter().flat_map(|own| [own.time; 2]));
    let edges = common::undirected(&pairs);
    let edges = EdgeSet::new("message", "person", "person", &edges).times(&times);
    let graph = HostGraph::builder().nodes("person", &[]).edges(edges).build()?;
    let graph = Arc::new(GraphTable::new(stream, &graph)?);

    let (senders, receivers, times): (Vec<_>, Vec<_>, Vec<_>) =
        links.iter().map(|own| (own.sender, own.receiver, own.time)).collect();
    let links = LinkSeeds::new(0, &senders, &receivers).at(&times);
    let links = links.negatives(negatives).exclude(exclude);
    let sampling = Sampling::new(common::seed()?).method(Method::Latest).with_times();
    Ok(LinkLoader::new(stream, &graph, links, &[Hop::new(FANOUT)], batch_size, sampling)?)
}

/// Trains on the `early` messages, and scores the `tests` against all `messages` before each.
fn score_by_model(messages: &[Message], early: &[Message], tests: &[Message]) -> Result<Vec<f32>> {
    let (bridge, seed) = (Bridge::auto()?, common::seed()?);
    let stream = bridge.stream();
    println!("Training on {}.", stream.device().name());
    let mut config = TableConfig::plain([DIM], Optimizer::adam(), 0.05);
    config.seed = seed;
    let mut embedding = Embedding::new(&bridge, config)?;
    let mut layers = Layers::with_seed(bridge.device(), seed);
    let activity = [layers.linear(4, 16)?, layers.linear(16, 1)?];
    let model = Model { bridge: bridge.clone(), activity };
    let mut optimizer = AdamW::new_lr(layers.variables, 0.01)?;

    // Negatives avoid a node's neighbours at any time, so this graph must lack the later messages.
    let training = loader(stream, early, early, (1, Exclude::LinksAndReverses, BATCH))?.drop_last();
    for links in (0..EPOCHS).flat_map(|epoch| training.epoch(epoch)) {
        let links = links?.sample;
        let people = model.describe(&links.batch, embedding.forward(&links.batch.nodes)?)?;
        let missed = softplus(&model.score(&people, &links.positives)?.neg()?)?.mean_all()?;
        let mistaken = softplus(&model.score(&people, &links.negatives)?)?.mean_all()?;
        let gradients = (missed + mistaken)?.backward()?;
        embedding.step(&gradients)?;
        optimizer.step(&gradients)?;
    }
    embedding.table().check(stream)?;

    // A false candidate is no edge, though the same two people may have written before.
    let testing = loader(stream, messages, tests, (0, Exclude::Nothing, 16 * BATCH))?;
    let mut scores = Vec::new();
    for links in testing.in_order().epoch(0) {
        let links = links?.sample;
        let people = model.describe(&links.batch, embedding.lookup(&links.batch.nodes)?)?;
        scores.extend(model.score(&people, &links.positives)?.to_vec1::<f32>()?);
    }
    Ok(scores)
}

/// Prints and returns the AUC and the mean reciprocal rank. The first of each message's candidates is
/// the true one, and a tie counts half.
fn report(name: &str, scores: &[f32]) -> [f64; 2] {
    let ahead = Vec::from_iter(scores.chunks(CANDIDATES).map(|own| {
        let share = |other: &f32| f64::from(other.total_cmp(&own[0]) as i8 + 1) / 2.0;
        own[1..].iter().map(share).sum::<f64>()
    }));
    let mean = |of: fn(&f64) -> f64| ahead.iter().map(of).sum::<f64>() / ahead.len() as f64;
    let auc = mean(|ahead| 1.0 - ahead / (CANDIDATES - 1) as f64);
    let mrr = mean(|ahead| 1.0 / (1.0 + ahead));
    println!("{name}: MRR {mrr:.4}, AUC {auc:.4}");
    [auc, mrr]
}

fn main() -> Result<()> {
    let mut messages = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => generate(&mut Rng::with_seed(0)),
        [path] => read(path)?,
        _ => bail!("usage: temporal_links [MESSAGES]"),
    };
    messages.sort_by_key(|own| own.time);
    let split = messages.get(messages.len() * 4 / 5).context("there are no messages")?.time;
    let (early, late) = messages.split_at(messages.partition_point(|own| own.time < split));
    ensure!(early.len() >= BATCH, "there are too few messages to train on");

    // When each person sent or received a message.
    let mut times = BTreeMap::<u64, Vec<i64>>::new();
    for own in &messages {
        [own.sender, own.receiver]
            .iter()
            .for_each(|&id| times.entry(id).or_default().push(own.time));
    }
    let (people, mut rng) = (Vec::from_iter(times.keys()), Rng::with_seed(common::seed()?));
    let mut tests = Vec::new();
    for &own in late {
        let other = |_| Message { receiver: *people[rng.usize(..people.len())], ..own };
        tests.extend([own].into_iter().chain((1..CANDIDATES).map(other)));
    }

    let scores = score_by_model(&messages, early, &tests)?;
    ensure!(scores.iter().all(|score| score.is_finite()), "a score is not finite");
    let degree = |own: &Message| times[&own.receiver].partition_point(|&time| time < own.time);
    let degrees = Vec::from_iter(tests.iter().map(|own| degree(own) as f32));
    let (bar, reached) = (report("by degree so far", &degrees), report("model", &scores));
    ensure!(reached[0] > bar[0] && reached[1] > bar[1], "the model does not beat the degrees");
    Ok(())
}

/// Most messages answer a recent one, and the others are between any two of 500 people.
fn generate(rng: &mut Rng) -> Vec<Message> {
    let mut messages = Vec::<Message>::new();
    for time in (0..10_000).map(|minute| 60 * minute) {
        let recent = rng.choice(&messages[messages.len().saturating_sub(50)..]);
        let (sender, receiver) = match recent.filter(|_| rng.u8(..5) > 0) {
            Some(earlier) => (earlier.receiver, earlier.sender),
            None => (rng.u64(..500), rng.u64(..500)),
        };
        messages.push(Message { sender, receiver, time });
    }
    messages
}

fn read(path: &str) -> Result<Vec<Message>> {
    let file = EdgeReader::new().times("3").read(&[path])?;
    ensure!(!file.has_dates, "the times must be in seconds, but {path} has dates");
    let (edges, times) = (file.edges, file.times.context("they are asked for")?);
    let rows = edges.nodes.into_iter().zip(edges.neighbors).zip(times);
    Ok(rows.map(|((sender, receiver), time)| Message { sender, receiver, time }).collect())
}
