//! DeepFM (Guo et al. 2017) on a click log: a factorization machine and a small dense network
//! over the same embeddings. The last fifth of the rows is held out.
//!
//! `deepfm [FILE [LABEL]]` reads any log that `warpstore train` does, or else generates one.

mod common;

use anyhow::{Context, Result, bail};
use candle_core::Tensor;
use candle_nn::{AdamW, Linear, Optimizer as _};
use warpstore::data::{Columns, Dataset, Holdout, synthetic};
use warpstore::embedding::{Bags, Initializer, Keys, Optimizer, TableConfig};
use warpstore::models::Metrics;
use warpstore_candle::{Bridge, Embedding};

use common::{Layers, softplus};

/// A row is a key's linear weight and then its vector.
const DIM: usize = 8;
const HIDDEN: usize = 32;
const BATCH: usize = 256;
const EPOCHS: usize = 2;

struct DeepFm {
    slots: usize,
    hidden: Linear,
    output: Linear,
}

impl DeepFm {
    /// The logit of each sample, from its `[slots * (1 + DIM)]` pooled rows.
    fn logits(&self, rows: &Tensor) -> candle_core::Result<Tensor> {
        let fields = rows.reshape(((), self.slots, 1 + DIM))?;
        let (sums, squares) = (fields.sum(1)?, fields.sqr()?.sum(1)?);
        let linear = sums.narrow(1, 0, 1)?;
        let pairs = ((sums.sqr()? - squares)?.narrow(1, 1, DIM)?.sum_keepdim(1)? * 0.5)?;
        let deep = rows.apply(&self.hidden)?.relu()?.apply(&self.output)?;
        ((linear + pairs)? + deep)?.squeeze(1)
    }
}

fn main() -> Result<()> {
    let generated = tempfile::NamedTempFile::new()?;
    let dataset = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            synthetic::write_click_log(std::io::BufWriter::new(&generated), 50_000, 0)?;
            let columns = Columns { ignore: synthetic::noise_columns(), ..Columns::default() };
            Dataset::open(&[generated.path()], &columns)?
        }
        [file, label @ ..] if label.len() <= 1 => Dataset::open(
            &[file],
            &Columns { label: label.first().cloned(), ..Columns::default() },
        )?,
        _ => bail!("usage: deepfm [FILE [LABEL]]"),
    };
    let (bridge, slots) = (Bridge::auto()?, dataset.schema().slots.len());
    println!("Training on {}.", bridge.stream().device().name());

    let mut config = TableConfig::plain(vec![1 + DIM; slots], Optimizer::adagrad(), 0.05);
    for space in &mut config.spaces {
        space.initializer = Some(Initializer::Uniform { low: -0.01, high: 0.01 });
        space.padding_key = Some(0);
    }
    let mut embedding = Embedding::new(&bridge, config)?;
    let mut layers = Layers::new(bridge.device());
    let (hidden, output) = (layers.linear(slots * (1 + DIM), HIDDEN)?, layers.linear(HIDDEN, 1)?);
    let model = DeepFm { slots, hidden, output };
    let mut optimizer = AdamW::new_lr(layers.variables, 0.003)?;

    for epoch in 1..=EPOCHS {
        let mut held_out = Metrics::new(bridge.stream())?;
        let mut batches = dataset.batches(BATCH, Holdout::new(0.2)?)?;
        while let Some(batch) = batches.next_batch()? {
            let keys = Keys::new(batch.keys(), batch.slot_lengths());
            let bags = Bags::sum(batch.offsets());
            if batch.is_held_out() {
                let logits = model.logits(&embedding.lookup_pooled(keys, bags)?)?;
                held_out.add(bridge.stream(), &bridge.buffer(&logits)?, batch.labels())?;
                continue;
            }
            let logits = model.logits(&embedding.forward_pooled(keys, bags)?)?;
            let loss = (softplus(&logits)? - (&logits * bridge.tensor(batch.labels())?)?)?;
            let gradients = loss.mean_all()?.backward()?;
            embedding.step(&gradients)?;
            optimizer.step(&gradients)?;
        }
        let keys = embedding.table().len(bridge.stream())?;
        let auc = held_out.scores(bridge.stream())?.auc;
        let auc = auc.context("the held-out rows do not have both labels")?;
        println!("epoch {epoch}: {keys} keys, held-out AUC {auc:.4}");
    }
    Ok(())
}
