//! The factorization machine and its metrics, against plain models of both.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::data::{Batch, Batches, Columns, Dataset, Holdout};
use warpstore::embedding::{Accessor, Keys, Optimizer, Table, TableConfig, Trainable};
use warpstore::models::{
    BIAS_KEY, Coverage, Epoch, EpochError, FactorizationMachine, FmConfig, Metrics, Scores,
    predict_all, run_epoch, score,
};
use warpstore::{Device, Error, FaultKind, Stream};

use crate::cluster::ranks::{on_ranks, run_on_ranks};
use crate::files::Scratch;
use crate::support::{Rng, assert_fault};
use crate::tables::assert_error;

on_each_device!(
    training_follows_a_plain_model,
    values_of_one_change_no_bit,
    the_bias_can_be_set_and_read,
    metrics_match_their_definitions,
    metrics_take_soft_labels,
    metrics_cope_with_ties_and_extremes,
    a_steady_step_allocates_nothing,
    a_batch_with_other_slots_is_refused,
    every_table_gives_the_same_model,
    unseen_keys_are_counted_in_the_wanted_batches,
    an_epoch_in_passes_returns_its_faults,
    the_faults_of_the_whole_table_are_returned,
    a_table_of_other_rows_is_refused,
);
on_gpu!(a_table_on_another_device_is_refused);
on_ranks!(ranks_share_the_bias_and_the_scores: 3 or 2);

fn load(text: &str, batch_size: usize, holdout: f64) -> (Dataset, Vec<Batch>) {
    let scratch = Scratch::new();
    let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default()).unwrap();
    let mut stream = dataset.batches(batch_size, Holdout::new(holdout).unwrap()).unwrap();
    let batches = std::iter::from_fn(|| stream.next_batch().unwrap().cloned()).collect();
    (dataset, batches)
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// Three slots of one key.
    Table,
    /// Three slots with bags and padding.
    MultiSlot,
    /// One slot with values, and soft labels.
    Libsvm,
}

/// The last rows bring keys that training has not seen.
fn random_log(rng: &mut Rng, rows: usize, format: Format) -> String {
    let mut text = String::from(if format == Format::Table { "label,a,b,c\n" } else { "" });
    for row in 0..rows {
        let keys = 4 + 8 * row / rows;
        match format {
            Format::Table => {
                text += &rng.below(2).to_string();
                text.extend((0..3).map(|_| format!(",k{}", rng.below(keys))));
            }
            Format::MultiSlot => {
                text += &format!("1 {}", rng.below(2));
                for _ in 0..3 {
                    let count = 1 + rng.below(3);
                    text += &format!(" {count}");
                    text.extend((0..count).map(|_| format!(" {}", rng.below(keys))));
                }
            }
            Format::Libsvm => {
                text += &(rng.below(5) as f32 / 4.0).to_string();
                for (index, value) in (1..).zip(rng.floats(keys)) {
                    if row == 0 || rng.below(3) == 0 {
                        text += &format!(" {index}:{:.3}", 1.5 * value);
                    }
                }
            }
        }
        text.push('\n');
    }
    text
}

/// For each key space and key: shows, clicks, the weight and the vector.
type Rows = HashMap<(usize, u64), Vec<f64>>;

fn export(model: &FactorizationMachine) -> Rows {
    let width = model.table().config().width(0);
    let mut all = Rows::new();
    for (space, rows) in model.table().export(model.stream()).unwrap().iter().enumerate() {
        for (&key, values) in rows.keys.iter().zip(rows.values.chunks(width)) {
            all.insert((space, key), values.iter().copied().map(f64::from).collect());
        }
    }
    all
}

/// The key space, the key and the value of each of a sample's positions that is not padding.
fn features(batch: &Batch, spaces: &[usize], sample: usize) -> Vec<((usize, u64), f64)> {
    let in_slot = |(slot, &space): (usize, &usize)| {
        let bounds = &batch.offsets()[slot * batch.rows() + sample..];
        let value = |at: usize| batch.values().map_or(1.0, |values| values[at].into());
        (bounds[0] as usize..bounds[1] as usize)
            .map(move |at| ((space, batch.keys()[at]), value(at)))
    };
    spaces.iter().enumerate().flat_map(in_slot).filter(|(key, _)| key.1 != 0).collect()
}

/// Each row's logit, pair by pair, and for each key the sum of what its positions push.
fn plain_pass(rows: &Rows, batch: &Batch, spaces: &[usize], dim: usize) -> (Vec<f64>, Rows) {
    let (mut logits, mut pushed, zeros) = (Vec::new(), Rows::new(), vec![0.0; 3 + dim]);
    let bias = (*spaces.last().unwrap(), BIAS_KEY);
    for (sample, &label) in batch.labels().iter().enumerate() {
        let keys = features(batch, spaces, sample);
        let term = |at: usize, j: usize| keys[at].1 * rows.get(&keys[at].0).unwrap_or(&zeros)[j];
        let dot = |a, b| (3..3 + dim).map(|j| term(a, j) * term(b, j)).sum::<f64>();
        let own = |a| term(a, 2) + (0..a).map(|b| dot(a, b)).sum::<f64>();
        let logit = rows.get(&bias).unwrap_or(&zeros)[2] + (0..keys.len()).map(own).sum::<f64>();
        let error = f64::from(label) - 1.0 / (1.0 + f64::exp(-logit));
        let mut push = |key, gradients: Vec<f64>| {
            let sums = pushed.entry(key).or_insert_with(|| zeros.clone());
            let terms = [1.0, label.into()].into_iter().chain(gradients);
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        };
        push(bias, vec![error]);
        for (at, &(key, value)) in keys.iter().enumerate() {
            let others = |j| (0..keys.len()).filter(|&b| b != at).map(|b| term(b, j)).sum::<f64>();
            let slopes = [1.0].into_iter().chain((3..3 + dim).map(others));
            push(key, slopes.map(|slope| error * value * slope).collect());
        }
        logits.push(logit);
    }
    (logits, pushed)
}

fn training_follows_a_plain_model(stream: &Stream) {
    for (seed, dim, format, bias, weight_decay, min_count) in [
        (1, 0, Format::Table, None, 0.0, 1),
        (2, 1, Format::MultiSlot, Some(-1.5), 0.0, 1),
        (3, 8, Format::Table, Some(0.5), 0.1, 12),
        (4, 8, Format::Libsvm, None, 0.1, 1),
        (5, 45, Format::MultiSlot, None, 0.0, 40),
        (6, 35, Format::Libsvm, Some(-1.0), 0.0, 12),
    ] {
        let (dataset, batches) = load(&random_log(&mut Rng::new(seed), 330, format), 37, 0.35);
        assert_eq!(batches[0].values().is_some(), format == Format::Libsvm);
        let usual = FmConfig::for_keys_per_row(3.0);
        let config = FmConfig { dim, seed, weight_decay, min_count, ..usual };
        let mut model = FactorizationMachine::new(stream, dataset.schema(), config).unwrap();
        bias.into_iter().for_each(|logit| model.set_bias(logit).unwrap());
        let table = model.table().config().clone();
        let Accessor::Ctr(ctr) = table.accessor else { panic!("the model uses the ctr accessor") };
        let (mut squares, mut counts, mut vector_steps) = (HashMap::new(), HashMap::new(), 0);
        for batch in &batches {
            let before = export(&model);
            let (logits, pushed) = plain_pass(&before, batch, &table.slots, dim);
            let found = if batch.is_held_out() { model.predict(batch) } else { model.train(batch) };
            let found = found.unwrap().logits.to_vec(stream).unwrap();
            assert_eq!(found.len(), logits.len());
            assert!(found.iter().zip(logits).all(|(&a, b)| (f64::from(a) - b).abs() < 1e-6));

            let after = export(&model);
            if batch.is_held_out() {
                assert_eq!(after, before);
                continue;
            }
            for (key, push) in pushed {
                let count: &mut f64 = counts.entry(key).or_default();
                *count += push[0];
                if *count < min_count.into() && !before.contains_key(&key) {
                    assert!(!after.contains_key(&key));
                    continue;
                }
                let old = before.get(&key).cloned().unwrap_or(vec![0.0; 3 + dim]);
                assert_eq!(after[&key][..2], [old[0] + push[0], old[1] + push[1]]);
                // A vector appears with random values, and takes steps only from then on.
                let has_vector = old[3..].iter().any(|&value| value != 0.0);
                vector_steps += usize::from(has_vector);
                let groups = [(ctr.weight, 2..3), (ctr.vector, 3..3 + dim)];
                for (rule, columns) in groups.into_iter().take(1 + usize::from(has_vector)) {
                    let square: &mut f64 = squares.entry((key, columns.start)).or_default();
                    let initial = f64::from(rule.initial_g2sum);
                    let rate =
                        f64::from(rule.learning_rate) * (initial / (initial + *square)).sqrt();
                    for j in columns.clone() {
                        let gradient = push[j] / push[0] - f64::from(weight_decay) * old[j];
                        let miss = after[&key][j] - (old[j] + rate * gradient);
                        assert!(miss.abs() < 2e-7, "dim {dim}, key {key:?}, column {j}: {miss}");
                        *square += gradient * gradient / columns.len() as f64;
                    }
                }
            }
        }
        assert_eq!(vector_steps > 0, dim > 0);
    }
}

fn logit_bits(model: &mut FactorizationMachine, batch: &Batch) -> Vec<u32> {
    let stream = &model.stream().clone();
    let logits = model.predict(batch).unwrap().logits.to_vec(stream).unwrap();
    logits.into_iter().map(f32::to_bits).collect()
}

fn values_of_one_change_no_bit(stream: &Stream) {
    let rows = "1 1:1 2:1 3:1\n0 2:1 4:1\n1 1:1 3:1 4:1\n".repeat(10);
    let (dataset, ones) = load(&rows, 30, 0.0);
    let (_, valued) = load(&(rows + "0 1:0.5\n"), 31, 0.0);
    assert!(ones[0].values().is_none() && valued[0].values().is_some());
    let config = FmConfig::for_keys_per_row(3.0);
    let mut model = FactorizationMachine::new(stream, dataset.schema(), config).unwrap();
    (0..3).for_each(|_| _ = model.train(&ones[0]).unwrap());
    assert_eq!(logit_bits(&mut model, &valued[0])[..30], logit_bits(&mut model, &ones[0]));
}

fn the_bias_can_be_set_and_read(stream: &Stream) {
    let log = Log::new("label,a,b\n1,x,y\n0,x,z\n");
    let digests = log.models(stream).map(|mut model| {
        assert_eq!((model.bias().unwrap(), model.summary().unwrap().0), (None, 0));
        assert_eq!(log.logits(&mut model).0, [0.0; 2]);
        assert_error(model.set_bias(f32::INFINITY), "not finite");
        model.set_bias(-2.5).unwrap();
        assert_eq!((model.bias().unwrap(), model.summary().unwrap().0), (Some(-2.5), 0));
        assert_eq!(log.logits(&mut model).0, [-2.5; 2]);
        model.summary().unwrap().1
    });
    assert_eq!(digests, digests.map(|_| digests[0]));
}

#[test]
fn settings_of_the_released_version_get_the_defaults() {
    let config = FmConfig::for_keys_per_row(3.0);
    let mut json = serde_json::to_value(config).unwrap();
    json.as_object_mut().unwrap().retain(|name, _| name != "weight_decay" && name != "min_count");
    let old: FmConfig = serde_json::from_value(json).unwrap();
    assert_eq!(old, FmConfig { weight_decay: 0.0, min_count: 1, ..config });
}

fn scores(stream: &Stream, logits: &[f32], labels: &[f32]) -> Scores {
    let mut metrics = Metrics::new(stream).unwrap();
    for (logits, labels) in logits.chunks(333).zip(labels.chunks(333)) {
        metrics.add(stream, logits, labels).unwrap();
    }
    metrics.scores(stream).unwrap()
}

fn metrics_match_their_definitions(stream: &Stream) {
    for (seed, spread) in [(1, 0.5), (2, 4.0), (3, 15.0)] {
        let mut rng = Rng::new(seed);
        let logits: Vec<_> = rng.floats(1000).iter().map(|value| value * spread).collect();
        let noisy = |(logit, noise): (&f32, f32)| f32::from(*logit > noise * spread);
        let labels: Vec<_> = logits.iter().zip(rng.floats(1000)).map(noisy).collect();
        let with =
            |label| logits.iter().zip(&labels).filter(move |row| *row.1 == label).map(|row| *row.0);
        let right: usize =
            with(1.0).map(|click| with(0.0).filter(|&other| other < click).count()).sum();
        let auc = right as f64 / (with(1.0).count() * with(0.0).count()) as f64;
        let wrong_by = with(0.0).chain(with(1.0).map(|logit| -logit));
        let loss = wrong_by.map(|by| f64::from(by).exp().ln_1p()).sum::<f64>() / 1000.0;

        let found = scores(stream, &logits, &labels);
        assert_eq!(found.rows, 1000);
        assert!((found.auc.unwrap() - auc).abs() < 1e-4, "{found:?} against {auc}");
        assert!((found.log_loss.unwrap() - loss).abs() < 1e-6, "{found:?} against {loss}");
    }
}

fn metrics_take_soft_labels(stream: &Stream) {
    let mut rng = Rng::new(1);
    let logits = Vec::from_iter(rng.floats(1000).iter().map(|value| value * 4.0));
    let labels = Vec::from_iter(rng.floats(1000).iter().map(|value| (value + 0.5).clamp(0.0, 1.0)));
    let mean = |term: &dyn Fn(f64, f64) -> f64| {
        logits.iter().zip(&labels).map(|(&a, &b)| term(a.into(), b.into())).sum::<f64>() / 1000.0
    };
    let loss = |rate: f64, label: f64| -label * rate.ln() - (1.0 - label) * (1.0 - rate).ln();

    let found = scores(stream, &logits, &labels);
    assert_eq!((found.rows, found.auc), (1000, None));
    for (found, expected) in [
        (found.log_loss, mean(&|logit, label| loss(1.0 / (1.0 + (-logit).exp()), label))),
        (found.click_rate, mean(&|_, label| label)),
        (found.constant_log_loss(0.2), mean(&|_, label| loss(0.2, label))),
    ] {
        assert!((found.unwrap() - expected).abs() < 1e-6, "{found:?} against {expected}");
    }
    assert_eq!(scores(stream, &[0.0; 3], &[0.0, 1.0, 1e-30]).auc, None);
}

fn metrics_cope_with_ties_and_extremes(stream: &Stream) {
    let none = Scores { rows: 0, auc: None, log_loss: None, click_rate: None };
    assert_eq!((scores(stream, &[], &[]), none.constant_log_loss(0.5)), (none, None));
    let clicks = scores(stream, &[0.0, 1.0], &[1.0, 1.0]);
    assert_eq!(clicks.auc, None);
    assert_eq!([0.0, 1.0].map(|rate| clicks.constant_log_loss(rate)), [Some(32.0), Some(0.0)]);
    assert_eq!(scores(stream, &[0.3; 3], &[1.0, 0.0, 0.0]).auc, Some(0.5));
    let certain = [1e30, f32::NEG_INFINITY];
    let right = Scores { rows: 2, auc: Some(1.0), log_loss: Some(0.0), click_rate: Some(0.5) };
    assert_eq!(scores(stream, &certain, &[1.0, 0.0]), right);
    let wrong = Scores { auc: Some(0.0), log_loss: Some(32.0), ..right };
    assert_eq!(scores(stream, &certain, &[0.0, 1.0]), wrong);
}

fn a_steady_step_allocates_nothing(stream: &Stream) {
    for format in [Format::Table, Format::Libsvm] {
        let (dataset, batches) = load(&random_log(&mut Rng::new(1), 64, format), 64, 0.0);
        let config = FmConfig::for_keys_per_row(3.0);
        let mut model = FactorizationMachine::new(stream, dataset.schema(), config).unwrap();
        let mut allocations_after = |steps| {
            for _ in 0..steps {
                model.train(&batches[0]).unwrap();
                model.predict(&batches[0]).unwrap();
                // A host that runs ahead makes room for keys that may turn out not to be new.
                stream.synchronize().unwrap();
            }
            stream.device().allocations()
        };
        assert_eq!(allocations_after(4), allocations_after(4));
    }
}

fn a_batch_with_other_slots_is_refused(stream: &Stream) {
    let (dataset, _) = load("label,a\n1,x\n", 1, 0.0);
    let (_, wider) = load("label,a,b\n1,x,y\n", 1, 0.0);
    let config = FmConfig::for_keys_per_row(1.0);
    let mut model = FactorizationMachine::new(stream, dataset.schema(), config).unwrap();
    assert!(matches!(model.train(&wider[0]), Err(Error::Length { .. })));
    assert!(model.table().is_empty(stream).unwrap());
}

/// A log in a file, whose last quarter is held out, and the settings of a table for it.
struct Log {
    scratch: Scratch,
    dataset: Dataset,
    config: TableConfig,
}

/// Device memory for all keys of a [`Log`], and for fewer than any of its batches has.
const ROOMY: usize = 1 << 20;
const TIGHT: usize = 200;

/// What an epoch has made of a model.
#[derive(Debug, PartialEq)]
struct Learned {
    epoch: Epoch,
    logits: (Vec<f32>, Coverage),
    bias: Option<f32>,
    summary: (usize, u64),
    waiting_keys: usize,
}

impl Log {
    fn new(text: &str) -> Self {
        Self::with(text, 0.0, 1)
    }

    fn with(text: &str, weight_decay: f32, min_count: u32) -> Self {
        let scratch = Scratch::new();
        let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default()).unwrap();
        let config =
            FmConfig { dim: 2, weight_decay, min_count, ..FmConfig::for_keys_per_row(3.0) };
        Self { scratch, config: config.table(dataset.schema()), dataset }
    }

    fn batches(&self) -> Batches {
        self.dataset.batches(20, Holdout::new(0.25).unwrap()).unwrap()
    }

    fn table(&self, stream: &Stream) -> Table {
        Table::new(stream, self.config.clone()).unwrap()
    }

    /// New models with each kind of table.
    fn models(&self, stream: &Stream) -> [FactorizationMachine; 4] {
        self.save(&mut FactorizationMachine::over(stream, self.table(stream)).unwrap());
        self.saved_models(stream)
    }

    fn save(&self, model: &mut FactorizationMachine<impl Trainable + 'static>) {
        model.save(Some(&mut Writer::open(self.scratch.path("saved")).unwrap())).unwrap();
    }

    fn saved(&self) -> Checkpoint {
        Checkpoint::open(self.scratch.path("saved")).unwrap()
    }

    /// The latest save as a single table, on three shards, and in roomy and in tight passes.
    fn saved_models(&self, stream: &Stream) -> [FactorizationMachine; 4] {
        let (saved, cpu) = (self.saved(), &Device::cpu().stream().unwrap());
        let cluster = Cluster::new(&vec![stream.device().clone(); 3]).unwrap();
        let models = [
            FactorizationMachine::with_table(stream, saved.load_table(stream).unwrap()),
            FactorizationMachine::with_shards(
                stream,
                ShardedTable::load(&cluster, &saved).unwrap(),
            ),
            FactorizationMachine::in_passes(stream, saved.load_table(cpu).unwrap(), ROOMY),
            FactorizationMachine::in_passes(stream, saved.load_table(cpu).unwrap(), TIGHT),
        ];
        models.map(Result::unwrap)
    }

    fn logits(
        &self,
        model: &mut FactorizationMachine<impl Trainable + 'static>,
    ) -> (Vec<f32>, Coverage) {
        let (stream, mut logits) = (&model.stream().clone(), Vec::new());
        let coverage = predict_all(model, self.batches(), |_, prediction| {
            logits.extend(prediction.logits.to_vec(stream)?);
            Ok::<_, EpochError>(())
        });
        (logits, coverage.unwrap())
    }

    /// Runs an epoch and saves the model, which must keep its digest.
    fn learn(&self, model: &mut FactorizationMachine<impl Trainable + 'static>) -> Learned {
        let epoch = run_epoch(model, self.batches(), |_| {}).unwrap();
        let (logits, summary) = (self.logits(model), model.summary().unwrap());
        self.save(model);
        let loaded = self.saved().load_table(model.stream()).unwrap();
        assert_eq!(loaded.digest(model.stream()).unwrap(), summary.1);
        let waiting_keys = loaded.waiting_keys(model.stream()).unwrap();
        Learned { epoch, logits, bias: model.bias().unwrap(), summary, waiting_keys }
    }
}

fn every_table_gives_the_same_model(stream: &Stream) {
    // The last case makes the bias itself wait.
    for (format, bias, weight_decay, min_count) in [
        (Format::Table, None, 0.0, 1),
        (Format::Libsvm, Some(-1.0), 0.1, 9),
        (Format::MultiSlot, None, 0.0, 30),
    ] {
        let log = Log::with(&random_log(&mut Rng::new(1), 120, format), weight_decay, min_count);
        let mut single = FactorizationMachine::over(stream, log.table(stream)).unwrap();
        assert_eq!(single.table().device().name(), stream.device().name());
        bias.into_iter().for_each(|logit| single.set_bias(logit).unwrap());
        let [first, second] = [(); 2].map(|()| log.learn(&mut single));
        assert!(first.logits.0.len() == 120 && first.logits.0.iter().any(|&logit| logit != 0.0));
        assert!(first.bias.is_some() && first.bias != bias && first.epoch.coverage.unseen > 0);
        assert_eq!(first.waiting_keys > 0, min_count > 1);

        for (mut model, shards) in log.models(stream).into_iter().zip([1, 3, 1, 1]) {
            assert_eq!(model.table().cluster().shard_count(), shards);
            bias.into_iter().for_each(|logit| model.set_bias(logit).unwrap());
            assert_eq!(log.learn(&mut model), first);
        }
        for mut resumed in log.saved_models(stream) {
            assert_eq!(log.learn(&mut resumed), second);
        }
    }
}

fn unseen_keys_are_counted_in_the_wanted_batches(stream: &Stream) {
    // Key 1 is trained, key 2 has only a vector, key 3 a row of zeros, and key 4 no row.
    let log =
        Log::new(&("1 1 1 1 1 0\n".repeat(60) + &"1 0 3 1 2 3 1 4\n1 1 1 1 1 0\n".repeat(10)));
    let mut table = log.table(stream);
    let rows = [[0.0, 0.0, 0.0, 0.0, 0.5], [0.0; 5]];
    table.assign(stream, Keys::new(&[2, 3], &[2, 0]), rows.as_flattened()).unwrap();
    log.save(&mut FactorizationMachine::over(stream, table).unwrap());
    for mut model in log.saved_models(stream) {
        let epoch = run_epoch(&mut model, log.batches(), |_| {}).unwrap();
        assert_eq!(epoch.coverage, Coverage { keys: 50, unseen: 20 });
        assert_eq!(epoch.coverage.unseen_share(), Some(0.4));
        assert_eq!(log.logits(&mut model).1, Coverage { keys: 110, unseen: 20 });

        let mut score_of = |wanted: fn(&Batch) -> bool| {
            let mut rows = 0;
            let found = score(&mut model, log.batches(), wanted, |batch| rows += batch.rows());
            assert_eq!(rows, 80);
            found.unwrap()
        };
        assert_eq!(score_of(Batch::is_held_out), (epoch.held_out, epoch.coverage));
        let (scores, coverage) = score_of(|batch| batch.first_row() == 20);
        assert_eq!((scores.rows, coverage), (20, Coverage { keys: 20, unseen: 0 }));
        let (scores, coverage) = score_of(|_| false);
        assert_eq!((scores.rows, coverage.unseen_share()), (0, None));
    }
}

fn ranks_share_the_bias_and_the_scores(device: &Device, _: &Path) {
    let cluster = Cluster::mpi(device, Duration::from_secs(60)).unwrap();
    // The last training batch has one row, so some ranks have none of it.
    let log = Log::with(&random_log(&mut Rng::new(1), 82, Format::Libsvm), 0.1, 3);
    let (stream, table) = (&cluster.callers()[0], ShardedTable::new(&cluster, log.config.clone()));
    let models = [
        FactorizationMachine::with_shards(stream, table.unwrap()),
        FactorizationMachine::with_table(stream, log.table(stream)),
    ];
    let [among_ranks, alone] = models.map(|model| {
        let mut model = model.unwrap();
        model.set_bias(-1.0).unwrap();
        let start = model.summary().unwrap();
        let Epoch { training, held_out, coverage } =
            run_epoch(&mut model, log.batches(), |_| {}).unwrap();
        assert_eq!(training.rows, 61);
        let scored = score(&mut model, log.batches(), Batch::is_held_out, |_| {}).unwrap();
        assert_eq!(scored, (held_out, coverage));
        let exact = (start, coverage, log.logits(&mut model).1, held_out.click_rate);
        (exact, [held_out.log_loss.unwrap(), model.bias().unwrap().unwrap().into()])
    });
    assert_eq!(among_ranks.0, alone.0);
    // Ranks add up a key's gradients in another order.
    assert!(among_ranks.1.iter().zip(alone.1).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[track_caller]
fn device_result<T>(result: Result<T, EpochError>) -> warpstore::Result<T> {
    result.map_err(|error| match error {
        EpochError::Device(error) => error,
        other => panic!("{other}"),
    })
}

fn an_epoch_in_passes_returns_its_faults(stream: &Stream) {
    // The gradients of the first three keys overflow, in each of the three training batches.
    let log = Log::new(&"1 0 3 1 2 3\n1 1 2 8 9\n".repeat(40));
    let table = |stream: &Stream| {
        let (mut table, row) = (log.table(stream), [100.0, 50.0, 0.0, 3e38, 3e38]);
        table.assign(stream, Keys::even(&[1, 2, 3]), &row.repeat(3)).unwrap();
        table
    };
    let cpu = &Device::cpu().stream().unwrap();
    let models = [
        FactorizationMachine::with_table(stream, table(stream)),
        FactorizationMachine::in_passes(stream, table(cpu), ROOMY),
        FactorizationMachine::in_passes(stream, table(cpu), TIGHT),
    ];
    let summaries = models.map(|model| {
        let mut model = model.unwrap();
        let epoch = run_epoch(&mut model, log.batches(), |_| {});
        assert_fault(device_result(epoch), FaultKind::NonFinite, 9, 0);
        model.summary().unwrap()
    });
    assert_eq!(summaries, [(5, summaries[0].1); 3]);
}

fn the_faults_of_the_whole_table_are_returned(stream: &Stream) {
    let (log, cpu) = (Log::new(&"1 1 3 1 2 3\n".repeat(40)), &Device::cpu().stream().unwrap());
    for memory in [ROOMY, TIGHT] {
        let faulty = || {
            let mut whole = log.table(cpu);
            whole.assign(cpu, Keys::even(&[7]), &[f32::NAN; 5]).unwrap();
            FactorizationMachine::in_passes(stream, whole, memory).unwrap()
        };
        let results = [
            device_result(run_epoch(&mut faulty(), log.batches(), |_| {}).map(drop)),
            device_result(predict_all(&mut faulty(), log.batches(), |_, _| Ok(())).map(drop)),
            faulty().summary().map(drop),
            faulty().check(),
        ];
        results.into_iter().for_each(|result| assert_fault(result, FaultKind::NonFinite, 1, 0));
    }
}

fn a_table_of_other_rows_is_refused(stream: &Stream) {
    let mut uneven = Log::new("label,a,b\n1,x,y\n").config;
    uneven.spaces[1].dim += 1;
    for config in [uneven, TableConfig::plain([2], Optimizer::Sgd, 0.1)] {
        let model = FactorizationMachine::over(stream, Table::new(stream, config).unwrap());
        assert_error(model.map(drop), "`ctr` rows that all have one dim");
    }
}

fn a_table_on_another_device_is_refused(stream: &Stream) {
    let on_cpu = Log::new("label,a\n1,x\n").table(&Device::cpu().stream().unwrap());
    let model = FactorizationMachine::with_table(stream, on_cpu);
    assert!(matches!(model, Err(Error::WrongDevice { .. })));
}
