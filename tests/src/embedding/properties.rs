//! Seeded sequences of mixed calls, against the plain model and against themselves.

use warpstore::embedding::{
    Bags, Ctr, CtrOptimizer, Distinct, Initializer, Keys, Merge, Optimizer, Pulled, Push, Table,
    TableConfig,
};
use warpstore::{Device, Stream};

use super::model::Model;
use super::{assert_close, pull};
use crate::support::Rng;

/// Every optimizer of both accessors, by `seed`, with random dims, sharing and per-space settings.
pub fn random_config(seed: u64, rng: &mut Rng) -> TableConfig {
    let dims: Vec<usize> = (0..1 + rng.below(3))
        .map(|_| [0, 1, 3, 4, 8, 16, 16, 33, 64, 129, 200][rng.below(11)])
        .collect();
    config_of_dims(seed, &dims, rng)
}

/// Likewise with these dims.
fn config_of_dims(seed: u64, dims: &[usize], rng: &mut Rng) -> TableConfig {
    use CtrOptimizer::{Adagrad, AdagradV2, Adam, CoordinateAdagrad, SharedAdam};
    // A large epsilon keeps a sum that is nearly zero from magnifying rounding errors.
    let (initial_accumulator, epsilon) = (0.1, 0.01);
    let plain = |optimizer| TableConfig::plain(dims.to_vec(), optimizer, 0.05);
    let mut config = match seed % 9 {
        0 => plain(Optimizer::Sgd),
        1 => plain(Optimizer::Adagrad { initial_accumulator, epsilon }),
        2 => plain(Optimizer::RowwiseAdagrad { initial_accumulator, epsilon }),
        3 => plain(Optimizer::Adam { betas: [0.9, 0.99], epsilon }),
        other => {
            let all = [Adagrad, CoordinateAdagrad, AdagradV2, Adam, SharedAdam];
            let mut ctr = Ctr::new(all[other as usize - 4]);
            ctr.weight = Ctr::new(all[rng.below(5)]).weight;
            (ctr.weight.epsilon, ctr.vector.epsilon, ctr.vector_threshold) =
                (epsilon, epsilon, 2.05);
            (ctr.vector.learning_rate, ctr.vector.bounds) = (0.1, [-0.9, 0.9]);
            TableConfig::ctr(dims.to_vec(), ctr)
        }
    };
    config.slots.extend((0..rng.below(3)).map(|_| rng.below(dims.len())));
    for space in &mut config.spaces {
        space.initializer = Some(Initializer::Constant(rng.floats(1)[0] / 2.0));
        space.learning_rate = [None, Some(0.02)][rng.below(2)];
        space.weight_decay = [0.0, 0.1][rng.below(2)];
        space.padding_key = [None, Some(0)][rng.below(2)];
    }
    config
}

/// A batch: (slot, key) for each position.
struct Batch {
    positions: Vec<(usize, u64)>,
    keys: Vec<u64>,
    lengths: Vec<usize>,
}

impl Batch {
    fn random(rng: &mut Rng, slots: usize) -> Self {
        let lengths: Vec<usize> =
            (0..slots).map(|_| [0, 1, 7, 32, 45, 150][rng.below(6)]).collect();
        let range = [2, 12, 90][rng.below(3)];
        let slot_of = lengths.iter().enumerate().flat_map(|(slot, &len)| vec![slot; len]);
        let positions: Vec<_> =
            slot_of.map(|slot| (slot, (rng.below(range) as u64).wrapping_neg())).collect();
        Self { keys: positions.iter().map(|position| position.1).collect(), positions, lengths }
    }

    /// So many keys that a push lists its work in several sections. Most are in the first slot.
    fn large(rng: &mut Rng, slots: usize, has_hot_keys: bool) -> Self {
        let lengths = Vec::from_iter(
            (0..slots).map(|slot| if slot == 0 { 41_000 } else { 1 + rng.below(2000) }),
        );
        let slot_of = lengths.iter().enumerate().flat_map(|(slot, &len)| vec![slot; len]);
        let mut key = || if has_hot_keys { rng.next() >> (63 - rng.below(20)) } else { rng.next() };
        let positions = Vec::from_iter(slot_of.map(|slot| (slot, key())));
        Self { keys: positions.iter().map(|position| position.1).collect(), positions, lengths }
    }

    fn keys(&self) -> Keys<'_> {
        Keys::new(&self.keys, &self.lengths)
    }
}

/// How one position feeds the output: its row, times `scale`, is added at `offset`.
struct Term {
    slot: usize,
    key: u64,
    offset: usize,
    scale: f64,
}

struct Trial<'a> {
    stream: &'a Stream,
    table: Table,
    model: Model,
    rng: Rng,
    name: String,
}

impl Trial<'_> {
    fn batch(&mut self) -> Batch {
        Batch::random(&mut self.rng, self.model.config.slots.len())
    }

    /// The terms of an output with one row for each position, and its length.
    fn by_position(&self, batch: &Batch) -> (Vec<Term>, usize) {
        let mut len = 0;
        let mut term = |&(slot, key): &(usize, u64)| {
            len += self.model.config.width(slot);
            Term { slot, key, offset: len - self.model.config.width(slot), scale: 1.0 }
        };
        (batch.positions.iter().map(&mut term).collect(), len)
    }

    fn scaled(&self, term: &Term, row: impl IntoIterator<Item = f64>) -> Vec<f64> {
        row.into_iter()
            .enumerate()
            .map(|(column, x)| if column < self.model.counters() { x } else { x * term.scale })
            .collect()
    }

    /// Pulls or looks up a batch in a random form, and checks the output.
    fn read(&mut self, trains: bool) -> (Option<Pulled>, Vec<Term>, usize) {
        let (batch, stream) = (self.batch(), self.stream);
        let (mut terms, len) = self.by_position(&batch);
        let mut output = vec![f32::NAN; len];
        let pulled = match self.rng.below(3) {
            0 if trains => self.table.pull(stream, batch.keys(), &mut output).map(Some),
            0 => self.table.lookup(stream, batch.keys(), &mut output).map(|()| None),
            1 => self.read_distinct(trains, &batch, &mut terms, &mut output),
            _ => self.read_pooled(trains, &batch, &mut terms, &mut output),
        };
        let mut expected = vec![0.0; output.len()];
        for term in &terms {
            if trains {
                self.model.create(term.slot, term.key);
            }
            let row = self.scaled(term, self.model.read(term.slot, term.key));
            expected[term.offset..].iter_mut().zip(row).for_each(|(sum, x)| *sum += x as f32);
        }
        assert_close(&output, &expected, 2e-3, &self.name);
        (pulled.unwrap(), terms, output.len())
    }

    fn read_distinct(
        &mut self,
        trains: bool,
        batch: &Batch,
        terms: &mut Vec<Term>,
        output: &mut Vec<f32>,
    ) -> warpstore::Result<Option<Pulled>> {
        let (mut restore, mut counts) =
            (vec![u32::MAX; batch.keys.len()], vec![u32::MAX; batch.lengths.len()]);
        let distinct = Distinct::new(output, &mut restore, &mut counts);
        let pulled = match trains {
            true => Some(self.table.pull_distinct(self.stream, batch.keys(), distinct)?),
            false => {
                self.table.lookup_distinct(self.stream, batch.keys(), distinct).map(|()| None)?
            }
        };
        let (mut places, mut start) = (std::mem::take(terms).into_iter(), 0);
        for (slot, &len) in batch.lengths.iter().enumerate() {
            let mut seen = Vec::new();
            for (key, &index) in batch.keys[start..start + len].iter().zip(&restore[start..]) {
                if !seen.contains(key) {
                    seen.push(*key);
                }
                assert_eq!(seen[index as usize], *key, "{}", self.name);
            }
            assert_eq!(counts[slot] as usize, seen.len(), "{}", self.name);
            let of_slot: Vec<Term> = places.by_ref().take(len).collect();
            terms.extend(of_slot.into_iter().zip(seen).map(|(place, key)| Term { key, ..place }));
            start += len;
        }
        Ok(pulled)
    }

    fn read_pooled(
        &mut self,
        trains: bool,
        batch: &Batch,
        terms: &mut [Term],
        output: &mut Vec<f32>,
    ) -> warpstore::Result<Option<Pulled>> {
        let (samples, slots) = (1 + self.rng.below(40), batch.lengths.len());
        let [is_mean, is_weighted, is_matrix] = [(); 3].map(|()| self.rng.below(2) == 0);
        let weights = self.rng.floats(terms.len());
        let mut offsets = vec![0_u32];
        for &len in &batch.lengths {
            let mut cuts: Vec<usize> =
                (1..samples).map(|_| self.rng.below(len + 1)).chain([len]).collect();
            cuts.sort_unstable();
            let start = offsets[offsets.len() - 1];
            offsets.extend(cuts.iter().map(|&cut| start + cut as u32));
        }
        let before =
            |slot: usize| (0..slot).map(|slot| self.model.config.width(slot)).sum::<usize>();
        for (bag, ends) in offsets.windows(2).enumerate() {
            let (slot, sample, range) =
                (bag / samples, bag % samples, ends[0] as usize..ends[1] as usize);
            let size = batch.keys[range.clone()]
                .iter()
                .filter(|&&key| !self.model.is_padding(slot, key))
                .count();
            for position in range {
                let term = &mut terms[position];
                term.offset = match is_matrix {
                    true => sample * before(slots) + before(slot),
                    false => samples * before(slot) + sample * self.model.config.width(slot),
                };
                term.scale = f64::from(if is_weighted { weights[position] } else { 1.0 })
                    / if is_mean { size.max(1) as f64 } else { 1.0 };
            }
        }
        *output = vec![f32::NAN; samples * before(slots)];
        let bags = if is_mean { Bags::mean(&offsets) } else { Bags::sum(&offsets) };
        let bags = if is_weighted { bags.weighted(&weights) } else { bags };
        let bags = if is_matrix { bags.as_matrix() } else { bags };
        match trains {
            true => self.table.pull_pooled(self.stream, batch.keys(), bags, output).map(Some),
            false => {
                self.table.lookup_pooled(self.stream, batch.keys(), bags, output).map(|()| None)
            }
        }
    }

    fn erase(&mut self) {
        let batch = self.batch();
        self.table.erase(self.stream, batch.keys()).unwrap();
        for &(slot, key) in &batch.positions {
            self.model.rows.remove(&(self.model.config.slots[slot], key));
        }
    }

    fn assign(&mut self) {
        let batch = self.batch();
        let (terms, len) = self.by_position(&batch);
        let values = self.columns(&terms, len);
        self.table.assign(self.stream, batch.keys(), &values).unwrap();
        for term in terms {
            self.model.assign(
                term.slot,
                term.key,
                &values[term.offset..][..self.model.config.width(term.slot)],
            );
        }
    }

    /// Random rows, with one show and perhaps a click in the counting columns.
    fn columns(&mut self, terms: &[Term], len: usize) -> Vec<f32> {
        let mut columns = self.rng.floats(len);
        for term in terms.iter().filter(|_| self.model.counters() > 0) {
            columns[term.offset..][..2].copy_from_slice(&[1.0, self.rng.below(2) as f32]);
        }
        columns
    }

    /// Pushes random gradients by keys.
    fn push(&mut self, batch: &Batch) {
        let (terms, len) = self.by_position(batch);
        let (gradients, mut expected) = (self.columns(&terms, len), Vec::new());
        self.table
            .apply(self.stream, Push::new().batch_size(2).keys(batch.keys(), &gradients))
            .unwrap();
        for Term { slot, key, offset, .. } in terms {
            self.model.create(slot, key);
            let row = &gradients[offset..][..self.model.config.width(slot)];
            expected.push((slot, key, row.iter().map(|&x| x.into()).collect()));
        }
        self.model.push(&expected, 2);
    }

    /// Up to two pulls, with other changes before their push, and perhaps a push by keys.
    fn train(&mut self) {
        let mut parts: Vec<_> =
            (0..[0, 1, 1, 1, 2][self.rng.below(5)]).map(|_| self.read(true)).collect();
        match self.rng.below(6) {
            0 => self.erase(),
            1 => self.assign(),
            _ => {}
        }
        // A key that is erased loses its gradients, even if the push by keys brings it back.
        let Model { config, rows, .. } = &self.model;
        for (_, terms, _) in &mut parts {
            terms.retain(|term| rows.contains_key(&(config.slots[term.slot], term.key)));
        }
        let unpulled = self.batch();
        if self.rng.below(4) == 0 {
            unpulled.positions.iter().for_each(|&(slot, key)| self.model.create(slot, key));
            let (terms, len) = self.by_position(&unpulled);
            parts.push((None, terms, len));
        }
        let gradients: Vec<Vec<f32>> =
            parts.iter().map(|(_, terms, len)| self.columns(terms, *len)).collect();
        let merge = [Merge::Deterministic, Merge::Deterministic, Merge::Atomic][self.rng.below(3)];
        let (mut push, mut expected) = (Push::new().merge(merge).batch_size(2), Vec::new());
        for ((pulled, terms, _), gradient) in parts.into_iter().zip(&gradients) {
            push = match pulled {
                Some(pulled) => push.pulled(pulled, gradient),
                None => push.keys(unpulled.keys(), gradient),
            };
            for term in terms {
                let row = gradient[term.offset..][..self.model.config.width(term.slot)]
                    .iter()
                    .map(|&x| x.into());
                expected.push((term.slot, term.key, self.scaled(&term, row)));
            }
        }
        self.table.apply(self.stream, push).unwrap();
        self.model.push(&expected, 2);
    }
}

fn mixed_calls_match_the_model(stream: &Stream) {
    for seed in 0..45 {
        let mut rng = Rng::new(seed);
        let config = random_config(seed, &mut rng);
        let table = Table::new(stream, config.clone()).unwrap();
        let mut trial =
            Trial { stream, table, model: Model::new(config), rng, name: String::new() };
        for round in 0..10 {
            trial.name = format!("seed {seed}, round {round}");
            match trial.rng.below(8) {
                0 => trial.erase(),
                1 => trial.assign(),
                2 => _ = trial.read(false),
                _ => trial.train(),
            }
            trial.model.assert_matches(&trial.table, stream, &trial.name);
        }
    }
}

fn large_pushes_of_mixed_dims_match_the_model(stream: &Stream) {
    for seed in 0..8 {
        let mut rng = Rng::new(seed);
        // In the first two mixes, the narrower row takes more lanes.
        let dims = match seed {
            0 => vec![50, 64],
            1 => vec![127, 128],
            _ => Vec::from_iter((0..2 + rng.below(3)).map(|_| 1 + rng.below(299))),
        };
        let config = config_of_dims(seed, &dims, &mut rng);
        let batch = Batch::large(&mut rng, config.slots.len(), seed > 0 && seed % 2 == 0);
        let (table, name) =
            (Table::new(stream, config.clone()).unwrap(), format!("seed {seed}, dims {dims:?}"));
        let mut trial = Trial { stream, table, model: Model::new(config), rng, name };
        trial.push(&batch);
        trial.model.assert_matches(&trial.table, stream, &trial.name);
    }
}

/// Trains on skewed keys, so that there are runs of every length.
fn train_skewed(stream: &Stream, reserved: usize) -> Table {
    let mut table =
        Table::new(stream, TableConfig::plain([16, 11], Optimizer::rowwise_adagrad(), 0.1))
            .unwrap();
    table.reserve(stream, &[reserved; 2]).unwrap();
    let mut rng = Rng::new(1);
    for _ in 0..3 {
        let keys: Vec<u64> = (0..20_000).map(|_| rng.next() >> (63 - rng.below(14))).collect();
        let (pulled, rows) = pull(&mut table, stream, &keys);
        table.push(stream, pulled, &rng.floats(rows.len())).unwrap();
    }
    table
}

fn every_run_gives_the_same_bits(stream: &Stream) {
    let digest = |threads, reserved| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| train_skewed(stream, reserved).digest(stream).unwrap())
    };
    let first = digest(1, 0);
    assert_eq!([digest(2, 0), digest(7, 300_000)], [first; 2]);
}

fn devices_agree_to_rounding(stream: &Stream) {
    let cpu = Device::cpu().stream().unwrap();
    let expected = train_skewed(&cpu, 0).export(&cpu).unwrap();
    for (found, expected) in train_skewed(stream, 0).export(stream).unwrap().iter().zip(expected) {
        assert_eq!(found.keys, expected.keys);
        assert_close(&found.values, &expected.values, 1e-6, "values");
        assert_close(&found.state, &expected.state, 1e-6, "state");
    }
}

on_each_device!(
    mixed_calls_match_the_model,
    large_pushes_of_mixed_dims_match_the_model,
    every_run_gives_the_same_bits,
    devices_agree_to_rounding
);
