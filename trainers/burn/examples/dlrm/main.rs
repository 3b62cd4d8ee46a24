//! DLRM-DCNv2 (Naumov et al. 2019; Wang et al. 2021), the recommendation model of MLPerf, on a
//! generated log with dense and multi-hot features.
//!
//! `dlrm` trains a narrow model that suits a CPU, and `dlrm full` one with MLPerf's widths.

mod data;
mod model;

use anyhow::{Context, Result, bail};
use burn::module::Module;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::activation::log_sigmoid;
use warpstore::embedding::{Bags, Initializer, Keys, Optimizer, TableConfig};
use warpstore::models::Metrics;
use warpstore_burn::{Bridge, Embedding};

use data::{BAGS, Batch, DENSE};
use model::{Dlrm, Widths};

const NARROW: Widths = Widths { bottom: [32, 16, 4], rank: 8, top: [32, 32, 16, 16] };
const FULL: Widths = Widths { bottom: [512, 256, 128], rank: 512, top: [1024, 1024, 512, 256] };
const STEPS: usize = 200;
const SAMPLES: usize = 128;
const HELD_OUT: usize = 8192;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (widths, rate) = match &arguments[..] {
        [] => (NARROW, 0.005),
        [size] if size == "full" => (FULL, 0.0003),
        _ => bail!("usage: dlrm [full]"),
    };
    let bridge = Bridge::auto()?;
    let (stream, seed) = (bridge.stream(), std::env::var("SEED").map_or(Ok(0), |s| s.parse())?);
    println!("Training on {}.", stream.device().name());

    let mut config = TableConfig::plain(vec![widths.dim(); BAGS.len()], Optimizer::adagrad(), 0.05);
    for (space, bag) in config.spaces.iter_mut().zip(BAGS) {
        space.initializer = Some(Initializer::Uniform { low: -0.01, high: 0.01 });
        // All the ids of a bag take the same step, and their sum would take it many times.
        space.learning_rate = Some(0.1 / bag as f32);
    }
    config.seed = seed;
    let mut embedding = Embedding::new(&bridge, config)?;
    bridge.device().seed(seed);
    let mut model = Dlrm::new(&widths, bridge.device());
    let mut optimizer = AdamConfig::new().init();

    let mut rng = fastrand::Rng::with_seed(seed);
    let held_out = Batch::draw(&mut rng, HELD_OUT);
    let dense = |batch: &Batch| -> Result<_> {
        Ok(bridge.tensor(&batch.dense)?.reshape([batch.labels.len(), DENSE]))
    };
    for step in 1..=STEPS {
        let batch = Batch::draw(&mut rng, SAMPLES);
        let (keys, bags) = (Keys::in_bags(&batch.keys), Bags::from_lengths(&batch.lengths));
        let logits = model.logits(dense(&batch)?, embedding.forward_pooled(keys, bags)?);
        let labels = bridge.tensor(&batch.labels)?;
        let loss = (logits.clone() - logits.clone() * labels - log_sigmoid(logits)).mean();

        let mut gradients = loss.backward();
        embedding.step(&mut gradients)?;
        let gradients = GradientsParams::from_grads(gradients, &model);
        model = optimizer.step(rate, model, gradients);
        if step % 50 == 0 {
            let (keys, loss) = (embedding.table().len(stream)?, loss.into_scalar::<f32>());
            println!("step {step}: {keys} keys, loss {loss:.4}");
        }
    }

    let auc = |logits: warpstore::Input<'_, f32>| -> Result<f64> {
        let mut metrics = Metrics::new(stream)?;
        metrics.add(stream, logits, &held_out.labels)?;
        metrics.scores(stream)?.auc.context("the held-out samples do not have both labels")
    };
    let (keys, bags) = (Keys::in_bags(&held_out.keys), Bags::from_lengths(&held_out.lengths));
    let pooled = embedding.lookup_pooled(keys, bags)?;
    let logits = model.valid().logits(dense(&held_out)?.without_autodiff(), pooled);
    println!("AUC of the true chances: {:.4}", auc((&held_out.logits).into())?);
    println!("AUC of their dense part: {:.4}", auc((&held_out.dense_logits).into())?);
    println!("held-out AUC {:.4}", auc((&bridge.buffer::<f32, _>(logits)?).into())?);
    Ok(())
}
