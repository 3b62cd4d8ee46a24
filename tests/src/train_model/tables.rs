//! Whole epochs over each kind of table: a single one, shards, ranks and passes.

use std::path::Path;
use std::time::Duration;

use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::cluster::{Cluster, ShardedTable};
use warpstore::data::{Batch, Batches, Columns, Dataset, Holdout};
use warpstore::embedding::{Accessor, Keys, Optimizer, Table, TableConfig, Trainable};
use warpstore::models::{
    Coverage, Epoch, EpochError, FactorizationMachine, FmConfig, predict_all, run_epoch, score,
};
use warpstore::{Device, Error, FaultKind, Stream};

use super::{Format, random_log};
use crate::cluster::ranks::{on_ranks, run_on_ranks};
use crate::files::Scratch;
use crate::support::{Rng, assert_fault};
use crate::tables::assert_error;

on_each_device!(
    the_bias_can_be_set_and_read,
    every_table_gives_the_same_model,
    unseen_keys_are_counted_in_the_wanted_batches,
    an_epoch_in_passes_returns_its_faults,
    the_faults_of_the_whole_table_are_returned,
    a_table_of_other_rows_is_refused,
);
on_gpu!(a_table_on_another_device_is_refused);
on_ranks!(ranks_share_the_bias_and_the_scores: 3 or 2);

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
        let mut config = config.table(dataset.schema());
        let Accessor::Ctr(ctr) = &mut config.accessor else {
            panic!("the model uses the ctr accessor")
        };
        // So that keys get vectors even in a short log.
        ctr.vector_threshold = 5.0;
        Self { scratch, config, dataset }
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
