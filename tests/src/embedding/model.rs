//! A plain model of the table, in `f64`, written from the documented rules.

use std::collections::BTreeMap;

use warpstore::Stream;
use warpstore::embedding::{
    Accessor, Clip, Ctr, CtrOptimizer, CtrRule, Initializer, Optimizer, Store, TableConfig, TableOf,
};

use super::assert_close;

#[derive(Clone, Default)]
pub struct Row {
    pub values: Vec<f64>,
    state: Vec<f64>,
    tags: Vec<u32>,
}

/// Needs constant initializers, since it does not know the table's random numbers.
pub struct Model {
    pub config: TableConfig,
    pub rows: BTreeMap<(usize, u64), Row>,
    /// For each key space, the pushes that Adam has counted.
    steps: BTreeMap<usize, i32>,
}

impl Model {
    pub fn new(config: TableConfig) -> Self {
        Self { config, rows: BTreeMap::new(), steps: BTreeMap::new() }
    }

    pub fn is_padding(&self, slot: usize, key: u64) -> bool {
        let is_ctr = matches!(self.config.accessor, Accessor::Ctr(_));
        self.config.spaces[self.config.slots[slot]].padding_key == Some(key) || (is_ctr && key == 0)
    }

    /// Leading columns that pooling does not scale.
    pub fn counters(&self) -> usize {
        if matches!(self.config.accessor, Accessor::Ctr(_)) { 2 } else { 0 }
    }

    fn initial(&self, space: usize) -> f64 {
        let Some(Initializer::Constant(value)) = self.config.spaces[space].initializer else {
            panic!("not constant")
        };
        value.into()
    }

    /// What a training pull does for a key.
    pub fn create(&mut self, slot: usize, key: u64) {
        if !self.config.spaces[self.config.slots[slot]].frozen {
            self.insert(slot, key);
        }
    }

    fn insert(&mut self, slot: usize, key: u64) {
        let space = self.config.slots[slot];
        let own = self.config.spaces[space].optimizer;
        let dim = self.config.spaces[space].dim;
        let plain = |state| Row { values: vec![self.initial(space); dim], state, tags: vec![] };
        let row = match self.config.accessor {
            Accessor::Plain { optimizer, .. } => plain(match own.unwrap_or(optimizer) {
                Optimizer::Adagrad { initial_accumulator, .. } => {
                    vec![initial_accumulator.into(); dim]
                }
                Optimizer::RowwiseAdagrad { initial_accumulator, .. } => {
                    vec![initial_accumulator.into()]
                }
                Optimizer::Adam { .. } => vec![0.0; 2 * dim],
                _ => vec![],
            }),
            Accessor::Ctr(ctr) => Row {
                values: vec![0.0; 3 + dim],
                state: [vec![0.0], fresh_state(&ctr.weight, 1), fresh_state(&ctr.vector, dim)]
                    .concat(),
                tags: vec![u32::MAX, 0, 0],
            },
            _ => unreachable!(),
        };
        if !self.is_padding(slot, key) {
            self.rows.entry((space, key)).or_insert(row);
        }
    }

    pub fn read(&self, slot: usize, key: u64) -> Vec<f64> {
        let row = self.rows.get(&(self.config.slots[slot], key));
        row.map_or_else(|| vec![0.0; self.config.width(slot)], |row| row.values.clone())
    }

    pub fn assign(&mut self, slot: usize, key: u64, values: &[f32]) {
        self.insert(slot, key);
        if let Some(row) = self.rows.get_mut(&(self.config.slots[slot], key)) {
            row.values = values.iter().map(|&value| value.into()).collect();
            row.tags.iter_mut().skip(2).for_each(|has_vector| *has_vector = 1);
        }
    }

    /// One push of (slot, key, gradient).
    pub fn push(&mut self, gradients: &[(usize, u64, Vec<f64>)], batch_size: usize) {
        for (index, space) in self.config.spaces.iter().enumerate() {
            *self.steps.entry(index).or_default() += i32::from(!space.frozen);
        }
        let [factor, scale] = [self.config.rate_factor, self.config.gradient_scale].map(f64::from);
        let mut merged: BTreeMap<(usize, u64), (usize, Vec<f64>)> = BTreeMap::new();
        for (slot, key, gradient) in gradients {
            let sum = merged
                .entry((self.config.slots[*slot], *key))
                .or_insert((*slot, vec![0.0; gradient.len()]));
            sum.1.iter_mut().zip(gradient).for_each(|(sum, term)| *sum += term);
        }
        for (id, (slot, gradient)) in merged {
            let (space, initial) = (&self.config.spaces[id.0], self.initial(id.0));
            let Some(row) = self.rows.get_mut(&id).filter(|_| !space.frozen) else { continue };
            let (rate, decay) = (
                |default: f32| factor * f64::from(space.learning_rate.unwrap_or(default)),
                f64::from(space.weight_decay),
            );
            match &self.config.accessor {
                Accessor::Plain { optimizer, learning_rate } => {
                    let clipped = clip(gradient.iter().map(|g| scale * g).collect(), space.clip);
                    let g: Vec<f64> =
                        clipped.iter().zip(&row.values).map(|(g, w)| g + decay * w).collect();
                    let (rate, optimizer) =
                        (rate(*learning_rate), space.optimizer.unwrap_or(*optimizer));
                    let kept = 1.0 - rate * f64::from(space.decoupled_weight_decay);
                    row.values.iter_mut().for_each(|w| *w *= kept);
                    step_plain(row, optimizer, &g, rate, self.steps[&id.0]);
                }
                Accessor::Ctr(ctr) => {
                    let gain =
                        -(batch_size as f64) / if gradient[0] > 0.0 { gradient[0] } else { 1.0 };
                    let g: Vec<f64> = gradient
                        .iter()
                        .zip(&row.values)
                        .map(|(g, w)| gain * scale * g - decay * w)
                        .collect();
                    (row.values[0], row.values[1]) =
                        (row.values[0] + gradient[0], row.values[1] + gradient[1]);
                    row.state[0] += score(ctr, &gradient);
                    row.tags[0] = slot as u32;
                    let (of_weight, of_vector) =
                        row.state[1..].split_at_mut(fresh_state(&ctr.weight, 1).len());
                    step_ctr(
                        &ctr.weight,
                        &mut row.values[2..3],
                        of_weight,
                        &g[2..3],
                        rate(ctr.weight.learning_rate),
                    );
                    if row.tags[2] == 1 {
                        step_ctr(
                            &ctr.vector,
                            &mut row.values[3..],
                            of_vector,
                            &g[3..],
                            rate(ctr.vector.learning_rate),
                        );
                    } else if score(ctr, &row.values) >= ctr.vector_threshold.into() {
                        row.values[3..].fill(initial);
                        row.tags[2] = 1;
                    }
                }
                _ => unreachable!(),
            }
        }
    }

    #[track_caller]
    pub fn assert_matches(
        &self,
        table: &TableOf<impl Store + ?Sized>,
        stream: &Stream,
        what: &str,
    ) {
        for (space, found) in table.export(stream).unwrap().iter().enumerate() {
            let rows = || self.rows.range((space, 0)..=(space, u64::MAX));
            let narrow = |part: fn(&Row) -> &Vec<f64>| -> Vec<f32> {
                rows().flat_map(|(_, row)| part(row)).map(|&x| x as f32).collect()
            };
            assert_eq!(found.keys, rows().map(|(id, _)| id.1).collect::<Vec<_>>(), "{what}");
            assert_eq!(
                found.tags,
                rows().flat_map(|(_, row)| row.tags.clone()).collect::<Vec<_>>(),
                "{what}"
            );
            assert_close(
                &found.values,
                &narrow(|row| &row.values),
                1e-3,
                &format!("{what}, values of space {space}"),
            );
            assert_close(
                &found.state,
                &narrow(|row| &row.state),
                1e-3,
                &format!("{what}, state of space {space}"),
            );
        }
    }
}

fn score(ctr: &Ctr, counts: &[f64]) -> f64 {
    (counts[0] - counts[1]) * f64::from(ctr.show_score) + counts[1] * f64::from(ctr.click_score)
}

fn clip(g: Vec<f64>, clip: Option<Clip>) -> Vec<f64> {
    let norm = g.iter().map(|g| g * g).sum::<f64>().sqrt();
    let clipped = |g: f64| match clip {
        Some(Clip::Value(bound)) => g.clamp((-bound).into(), bound.into()),
        Some(Clip::Norm(bound)) => g * (f64::from(bound) / (norm + 1e-6)).min(1.0),
        _ => g,
    };
    g.into_iter().map(clipped).collect()
}

fn mean_square(g: &[f64]) -> f64 {
    g.iter().map(|g| g * g).sum::<f64>() / g.len().max(1) as f64
}

fn step_plain(
    Row { values, state, .. }: &mut Row,
    optimizer: Optimizer,
    g: &[f64],
    rate: f64,
    t: i32,
) {
    if let Optimizer::RowwiseAdagrad { .. } = optimizer {
        state[0] += mean_square(g);
    }
    for (i, (w, g)) in values.iter_mut().zip(g).enumerate() {
        *w -= rate
            * match optimizer {
                Optimizer::RowwiseAdagrad { epsilon, .. } => {
                    g / (state[0].sqrt() + f64::from(epsilon))
                }
                Optimizer::Adagrad { epsilon, .. } => {
                    state[i] += g * g;
                    g / (state[i].sqrt() + f64::from(epsilon))
                }
                Optimizer::Adam { betas: [b1, b2], epsilon } => {
                    let j = state.len() / 2 + i;
                    (state[i], state[j]) =
                        (b1 * state[i] + (1.0 - b1) * g, b2 * state[j] + (1.0 - b2) * g * g);
                    (1.0 - b2.powi(t)).sqrt() / (1.0 - b1.powi(t)) * state[i]
                        / (state[j].sqrt() + f64::from(epsilon))
                }
                _ => *g,
            };
    }
}

fn fresh_state(rule: &CtrRule, n: usize) -> Vec<f64> {
    let with_powers = |zeros| [vec![0.0; zeros], rule.betas.map(f64::from).to_vec()].concat();
    match rule.optimizer {
        CtrOptimizer::CoordinateAdagrad => vec![0.0; n],
        CtrOptimizer::Adam => with_powers(2 * n),
        CtrOptimizer::SharedAdam => with_powers(2),
        _ => vec![0.0],
    }
}

fn step_ctr(rule: &CtrRule, weights: &mut [f64], state: &mut [f64], g: &[f64], rate: f64) {
    let (n, old) = (weights.len(), state.to_vec());
    let (g0, epsilon, [b1, b2]) =
        (f64::from(rule.initial_g2sum), f64::from(rule.epsilon), rule.betas.map(f64::from));
    for (i, w) in weights.iter_mut().enumerate() {
        *w += rate
            * match rule.optimizer {
                CtrOptimizer::Adagrad => {
                    state[0] = old[0] + mean_square(g);
                    (g0 / (g0 + old[0])).sqrt() * g[i]
                }
                CtrOptimizer::CoordinateAdagrad => {
                    state[i] += g[i] * g[i];
                    (g0 / (g0 + old[i])).sqrt() * g[i]
                }
                CtrOptimizer::AdagradV2 => {
                    state[0] = old[0] + mean_square(g);
                    g[i] / (state[0].sqrt() + epsilon)
                }
                optimizer => {
                    let (at_m, at_v, share) = if optimizer == CtrOptimizer::Adam {
                        (i, n + i, 1.0)
                    } else {
                        (0, 1, n as f64)
                    };
                    let (m, v) = (
                        b1 * old[at_m] + (1.0 - b1) * g[i],
                        b2 * old[at_v] + (1.0 - b2) * g[i] * g[i],
                    );
                    state[at_m] += (m - old[at_m]) / share;
                    state[at_v] += (v - old[at_v]) / share;
                    let at = old.len() - 2;
                    (state[at], state[at + 1]) = (old[at] * b1, old[at + 1] * b2);
                    (1.0 - old[at + 1]).sqrt() / (1.0 - old[at]) * m / (v.sqrt() + epsilon)
                }
            };
        *w = w.clamp(rule.bounds[0].into(), rule.bounds[1].into());
    }
}
