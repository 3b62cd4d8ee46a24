//! Single steps, against a plain model.

use std::collections::HashMap;

use warpstore::data::Batch;
use warpstore::embedding::Accessor;
use warpstore::models::{BIAS_KEY, FactorizationMachine, FmConfig};
use warpstore::{Error, Stream};

use super::{Format, load, random_log};
use crate::support::Rng;

on_each_device!(
    training_follows_a_plain_model,
    values_of_one_change_no_bit,
    a_steady_step_allocates_nothing,
    a_batch_with_other_slots_is_refused,
);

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
        let value = |at: usize| batch.scaled_values().map_or(1.0, |values| values[at].into());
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
        let (dataset, batches) = load(&random_log(&mut Rng::new(seed), 1100, format), 111, 0.2);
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
                vector_steps += usize::from(has_vector && key.1 != BIAS_KEY);
                let groups = [(ctr.weight, 2..3), (ctr.vector, 3..3 + dim)];
                for (rule, columns) in groups.into_iter().take(1 + usize::from(has_vector)) {
                    let square: &mut f64 = squares.entry((key, columns.start)).or_default();
                    let is_bias = key.1 == BIAS_KEY && columns.start == 2;
                    let decay = if is_bias { 0.0 } else { f64::from(weight_decay) };
                    let gradient = |j: usize| push[j] / push[0] - decay * old[j];
                    *square += columns.clone().map(|j| gradient(j).powi(2)).sum::<f64>()
                        / columns.len() as f64;
                    let rate =
                        f64::from(rule.learning_rate) / (square.sqrt() + f64::from(rule.epsilon));
                    for j in columns {
                        let miss = after[&key][j] - (old[j] + rate * gradient(j));
                        assert!(miss.abs() < 2e-7, "dim {dim}, key {key:?}, column {j}: {miss}");
                    }
                }
            }
        }
        assert_eq!(vector_steps > 10, dim > 0, "{vector_steps} steps of vectors");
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
    (0..12).for_each(|_| _ = model.train(&ones[0]).unwrap());
    assert!(export(&model).values().all(|row| row[3] != 0.0), "every key has a vector");
    assert_eq!(logit_bits(&mut model, &valued[0])[..30], logit_bits(&mut model, &ones[0]));
}

#[test]
fn settings_of_the_released_version_get_the_defaults() {
    let config = FmConfig::for_keys_per_row(3.0);
    let mut json = serde_json::to_value(config).unwrap();
    let added = ["weight_decay", "min_count", "vector_damping"];
    json.as_object_mut().unwrap().retain(|name, _| !added.contains(&name.as_str()));
    let old: FmConfig = serde_json::from_value(json).unwrap();
    assert_eq!(old, FmConfig { weight_decay: 0.0, min_count: 1, ..config });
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
