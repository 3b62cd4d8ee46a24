//! The factorization machine and its metrics, against plain models of both.

use std::collections::HashMap;

use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::data::{Batch, Batches, Columns, Dataset, Holdout};
use warpstore::embedding::{Accessor, Keys, Optimizer, Table, TableConfig, Trainable};
use warpstore::models::{
    Epoch, EpochError, FactorizationMachine, FmConfig, Metrics, Scores, predict_all, run_epoch,
};
use warpstore::{Device, Error, FaultKind, Stream};

use crate::files::Scratch;
use crate::support::{Rng, assert_fault};
use crate::tables::assert_error;

on_each_device!(
    training_follows_a_plain_model,
    metrics_match_their_definitions,
    metrics_cope_with_ties_and_extremes,
    a_steady_step_allocates_nothing,
    a_batch_with_other_slots_is_refused,
    every_table_gives_the_same_model,
    an_epoch_in_passes_returns_its_faults,
    the_faults_of_the_whole_table_are_returned,
    a_table_of_other_rows_is_refused,
);
on_gpu!(a_table_on_another_device_is_refused);

fn load(text: &str, batch_size: usize, holdout: f64) -> (Dataset, Vec<Batch>) {
    let scratch = Scratch::new();
    let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default()).unwrap();
    let mut stream = dataset.batches(batch_size, Holdout::new(holdout).unwrap()).unwrap();
    let batches = std::iter::from_fn(|| stream.next_batch().unwrap().cloned()).collect();
    (dataset, batches)
}

/// Rows of three slots: as MultiSlot with bags and padding, or as a table.
fn random_log(rng: &mut Rng, rows: usize, bags: bool) -> String {
    let mut text = String::from(if bags { "" } else { "label,a,b,c" });
    for row in 0..rows {
        text += &format!("\n{}{}", if bags { "1 " } else { "" }, rng.below(2));
        // The last rows bring keys that training has not seen.
        let keys = 4 + 3 * row / rows;
        for _ in 0..3 {
            let count = if bags { 1 + rng.below(3) } else { 1 };
            text += &if bags { format!(" {count}") } else { ",".to_owned() };
            text.extend((0..count).map(|_| format!(" {}", rng.below(keys))));
        }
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

/// Each row's logit, pair by pair, and for each key the sum of what its positions push.
fn plain_pass(rows: &Rows, batch: &Batch, spaces: &[usize], dim: usize) -> (Vec<f64>, Rows) {
    let (mut logits, mut pushed, zeros) = (Vec::new(), Rows::new(), vec![0.0; 3 + dim]);
    for (sample, &label) in batch.labels().iter().enumerate() {
        let in_slot = |(slot, &space)| batch.bag(slot, sample).iter().map(move |&key| (space, key));
        let keys: Vec<_> =
            spaces.iter().enumerate().flat_map(in_slot).filter(|key| key.1 != 0).collect();
        let row = |at: usize| rows.get(&keys[at]).unwrap_or(&zeros);
        let dot = |a, b| (3..3 + dim).map(|j| row(a)[j] * row(b)[j]).sum::<f64>();
        let logit: f64 =
            (0..keys.len()).map(|a| row(a)[2] + (0..a).map(|b| dot(a, b)).sum::<f64>()).sum();
        let error = f64::from(label) - 1.0 / (1.0 + f64::exp(-logit));
        for (at, key) in keys.iter().enumerate() {
            let others =
                |j: usize| (0..keys.len()).filter(|&b| b != at).map(|b| row(b)[j]).sum::<f64>();
            let push = [1.0, label.into(), error]
                .into_iter()
                .chain((3..3 + dim).map(|j| error * others(j)));
            let sums = pushed.entry(*key).or_insert_with(|| zeros.clone());
            sums.iter_mut().zip(push).for_each(|(sum, term)| *sum += term);
        }
        logits.push(logit);
    }
    (logits, pushed)
}

fn training_follows_a_plain_model(stream: &Stream) {
    for (seed, dim, bags) in
        [(1, 0, false), (2, 1, true), (3, 8, false), (4, 8, true), (5, 45, true)]
    {
        let (dataset, batches) = load(&random_log(&mut Rng::new(seed), 330, bags), 37, 0.35);
        let config = FmConfig { dim, seed, ..FmConfig::for_keys_per_row(3.0) };
        let mut model = FactorizationMachine::new(stream, dataset.schema(), config).unwrap();
        let table = model.table().config().clone();
        let Accessor::Ctr(ctr) = table.accessor else { panic!("the model uses the ctr accessor") };
        let (mut squares, mut vector_steps) = (HashMap::new(), 0);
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
                let old = before.get(&key).cloned().unwrap_or(vec![0.0; 3 + dim]);
                assert_eq!(after[&key][..2], [old[0] + push[0], old[1] + push[1]]);
                // A vector appears with random values, and takes steps only from then on.
                let has_vector = old[3..].iter().any(|&value| value != 0.0);
                vector_steps += usize::from(has_vector);
                let groups = [(ctr.weight, 2..3), (ctr.vector, 3..3 + dim)];
                for (rule, columns) in groups.into_iter().take(1 + usize::from(has_vector)) {
                    let square: &mut f64 = squares.entry((key, columns.start)).or_default();
                    let initial = f64::from(rule.initial_g2sum);
                    let rate = f64::from(config.rate) * (initial / (initial + *square)).sqrt();
                    for j in columns.clone() {
                        let gradient = push[j] / push[0];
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

fn metrics_cope_with_ties_and_extremes(stream: &Stream) {
    assert_eq!(scores(stream, &[], &[]), Scores { rows: 0, auc: None, log_loss: None });
    assert_eq!(scores(stream, &[0.0, 1.0], &[1.0, 1.0]).auc, None);
    assert_eq!(scores(stream, &[0.3; 3], &[1.0, 0.0, 0.0]).auc, Some(0.5));
    let certain = [1e30, f32::NEG_INFINITY];
    let right = Scores { rows: 2, auc: Some(1.0), log_loss: Some(0.0) };
    assert_eq!(scores(stream, &certain, &[1.0, 0.0]), right);
    let wrong = Scores { rows: 2, auc: Some(0.0), log_loss: Some(32.0) };
    assert_eq!(scores(stream, &certain, &[0.0, 1.0]), wrong);
}

fn a_steady_step_allocates_nothing(stream: &Stream) {
    let (dataset, batches) = load(&random_log(&mut Rng::new(1), 64, false), 64, 0.0);
    let config = FmConfig::for_keys_per_row(3.0);
    let mut model = FactorizationMachine::new(stream, dataset.schema(), config).unwrap();
    let mut allocations_after = |steps| {
        for _ in 0..steps {
            model.train(&batches[0]).unwrap();
            // A host that runs ahead makes room for keys that may turn out not to be new.
            stream.synchronize().unwrap();
        }
        stream.device().allocations()
    };
    assert_eq!(allocations_after(4), allocations_after(4));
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

impl Log {
    fn new(text: &str) -> Self {
        let scratch = Scratch::new();
        let dataset = Dataset::open(&[scratch.write("log", text)], &Columns::default()).unwrap();
        let config = FmConfig { dim: 2, ..FmConfig::for_keys_per_row(3.0) }.table(dataset.schema());
        Self { scratch, dataset, config }
    }

    fn batches(&self) -> Batches {
        self.dataset.batches(20, Holdout::new(0.25).unwrap()).unwrap()
    }

    fn table(&self, stream: &Stream) -> Table {
        Table::new(stream, self.config.clone()).unwrap()
    }

    /// The scores of an epoch, then every logit, and the summary, which a save must keep.
    fn learn(
        &self,
        mut model: FactorizationMachine<impl Trainable + 'static>,
    ) -> (Epoch, Vec<f32>, (usize, u64)) {
        let (stream, mut logits) = (&model.stream().clone(), Vec::new());
        let epoch = run_epoch(&mut model, self.batches(), |_| {}).unwrap();
        predict_all(&mut model, self.batches(), |_, prediction| {
            logits.extend(prediction.logits.to_vec(stream)?);
            Ok::<_, EpochError>(())
        })
        .unwrap();
        let (folder, summary) = (self.scratch.path("saved"), model.summary().unwrap());
        model.save(Some(&mut Writer::open(&folder).unwrap())).unwrap();
        let loaded = Checkpoint::open(&folder).unwrap().load_table(stream).unwrap();
        assert_eq!(loaded.digest(stream).unwrap(), summary.1);
        (epoch, logits, summary)
    }
}

fn every_table_gives_the_same_model(stream: &Stream) {
    let (log, cpu) =
        (Log::new(&random_log(&mut Rng::new(1), 160, false)), &Device::cpu().stream().unwrap());
    let cluster = Cluster::new(&vec![stream.device().clone(); 3]).unwrap();
    let sharded = || ShardedTable::new(&cluster, log.config.clone()).unwrap();
    let single = FactorizationMachine::over(stream, log.table(stream)).unwrap();
    assert_eq!(single.table().device().name(), stream.device().name());
    let expected = log.learn(single);
    assert!(expected.1.len() == 160 && expected.1.iter().any(|&logit| logit != 0.0));

    let of_one_type: [FactorizationMachine; 5] = [
        FactorizationMachine::with_table(stream, log.table(stream)).unwrap(),
        FactorizationMachine::with_shards(stream, sharded()).unwrap(),
        FactorizationMachine::over(stream, sharded()).unwrap(),
        FactorizationMachine::in_passes(stream, log.table(cpu), ROOMY).unwrap(),
        FactorizationMachine::in_passes(stream, log.table(cpu), TIGHT).unwrap(),
    ];
    for (model, shards) in of_one_type.into_iter().zip([1, 3, 3, 1, 1]) {
        assert_eq!(model.table().cluster().shard_count(), shards);
        assert_eq!(log.learn(model), expected);
    }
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
            device_result(predict_all(&mut faulty(), log.batches(), |_, _| Ok(()))),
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
