//! A batch of bags, the forms in which a call can take it, and what the plain model makes of it.

use warpstore::embedding::{
    Accessor, Bags, Element, Keys, Pooling, Pulled, Push, Store, TableConfig, TableOf, Trainable,
};
use warpstore::{Buffer, Input, Stream};

use crate::embedding::model::Model;
use crate::support::Rng;

pub const POOLINGS: [Pooling; 3] = [Pooling::Sum, Pooling::Mean, Pooling::Sequence];
/// Keys that no bag has, for the end of a buffer.
pub const SPARE_KEYS: [u64; 5] = [7001, 7002, 7003, 7004, 7005];
/// Elements of the output that no sequence needs.
const SPARE_ELEMENTS: usize = 7;
/// What an output holds before its pull.
pub const JUNK: f32 = -77.0;

/// How a call is given its bags. No result depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub has_lengths: bool,
    pub is_on_device: bool,
    /// `Keys::in_bags`, with spare keys and, for sequences, spare output.
    pub is_in_bags: bool,
}

impl Form {
    /// Offsets and the slots' lengths, all on the host.
    pub const STATED: Self = Self { has_lengths: false, is_on_device: false, is_in_bags: false };
    /// Only the device knows the slots' lengths.
    pub const OPEN: Self = Self { has_lengths: true, is_on_device: true, is_in_bags: true };

    pub fn all() -> [Self; 8] {
        std::array::from_fn(|bits| Self {
            has_lengths: bits & 1 != 0,
            is_on_device: bits & 2 != 0,
            is_in_bags: bits & 4 != 0,
        })
    }
}

#[derive(Clone)]
pub struct Jagged {
    /// The table's slots that the batch has.
    pub slots: Vec<usize>,
    pub poolings: Vec<Pooling>,
    /// Of each bag.
    pub lengths: Vec<u32>,
    pub keys: Vec<u64>,
    pub weights: Option<Vec<f32>>,
    pub is_matrix: bool,
}

/// One row of the output.
struct Line {
    slot: usize,
    offset: usize,
    positions: std::ops::Range<usize>,
    is_mean: bool,
}

impl Jagged {
    /// Weighted bags of these lengths, with keys below `span`, in as many slots as there are poolings.
    pub fn new(rng: &mut Rng, poolings: &[Pooling], lengths: Vec<u32>, span: usize) -> Self {
        let len = lengths.iter().sum::<u32>() as usize;
        Self {
            slots: Vec::from_iter(0..poolings.len()),
            poolings: poolings.to_vec(),
            lengths,
            keys: (0..len).map(|_| rng.below(span) as u64).collect(),
            weights: Some(rng.floats(len)),
            is_matrix: true,
        }
    }

    /// As `new`, with mostly short bags, and a few that a warp shares.
    pub fn ragged(rng: &mut Rng, poolings: &[Pooling], samples: usize) -> Self {
        let length = |_| [0, 0, 1, 1, 2, 3, 5, 9, 35][rng.below(9)];
        let lengths = (0..poolings.len() * samples).map(length).collect();
        Self::new(rng, poolings, lengths, 30)
    }

    pub fn samples(&self) -> usize {
        self.lengths.len() / self.slots.len()
    }

    pub fn offsets(&self) -> Vec<u32> {
        let mut offsets = vec![0];
        self.lengths.iter().for_each(|len| offsets.push(offsets[offsets.len() - 1] + len));
        offsets
    }

    /// The rows of the output, and its number of elements.
    fn lines(&self, config: &TableConfig) -> (Vec<Line>, usize) {
        let (samples, offsets) = (self.samples(), self.offsets());
        let slots = || self.slots.iter().copied().zip(self.poolings.iter().copied());
        let pooled = slots().filter(|&(_, pooling)| pooling != Pooling::Sequence);
        let columns: usize = pooled.map(|(slot, _)| config.width(slot)).sum();
        let (mut lines, mut column, mut end) = (Vec::new(), 0, samples * columns);
        for (own, (slot, pooling)) in slots().enumerate() {
            let (width, is_mean) = (config.width(slot), pooling == Pooling::Mean);
            let start = |bag: usize| offsets[own * samples + bag] as usize;
            if pooling == Pooling::Sequence {
                for at in start(0)..start(samples) {
                    lines.push(Line { slot, offset: end, positions: at..at + 1, is_mean });
                    end += width;
                }
                continue;
            }
            for bag in 0..samples {
                let offset = match self.is_matrix {
                    true => bag * columns + column,
                    false => samples * column + bag * width,
                };
                lines.push(Line { slot, offset, positions: start(bag)..start(bag + 1), is_mean });
            }
            column += width;
        }
        (lines, end)
    }

    pub fn elements(&self, config: &TableConfig) -> usize {
        self.lines(config).1
    }

    /// Small random gradients, with a show and perhaps a click in each row of a `ctr` table.
    pub fn gradients(&self, rng: &mut Rng, config: &TableConfig) -> Vec<f32> {
        let (lines, elements) = self.lines(config);
        let mut gradients = Vec::from_iter(rng.floats(elements).iter().map(|x| x / 8.0));
        if matches!(config.accessor, Accessor::Ctr(_)) {
            for Line { offset, .. } in lines {
                (gradients[offset], gradients[offset + 1]) = (1.0, rng.below(2) as f32);
            }
        }
        gradients
    }

    /// The keys and the elements that a call in this form has beyond those of the bags.
    fn spare(&self, form: Form) -> (usize, usize) {
        let has_sequence = self.poolings.contains(&Pooling::Sequence);
        let elements = if has_sequence { SPARE_ELEMENTS } else { 0 };
        if form.is_in_bags { (SPARE_KEYS.len(), elements) } else { (0, 0) }
    }

    /// Makes a call that writes an output, and returns what it gave and the output.
    fn call<R>(
        &self,
        stream: &Stream,
        (config, form): (&TableConfig, Form),
        call: impl for<'a> FnOnce(Keys<'a>, Bags<'a>, &'a mut Buffer<f32>) -> R,
    ) -> (R, Vec<f32>) {
        let ((spare_keys, spare_elements), elements) = (self.spare(form), self.elements(config));
        let keys = [&self.keys, &SPARE_KEYS[..spare_keys]].concat();
        let words = if form.has_lengths { self.lengths.clone() } else { self.offsets() };
        let weights = self.weights.iter().flatten().copied();
        let weights = Vec::from_iter(weights.chain(vec![f32::NAN; spare_keys]));
        let buffers = (
            Buffer::from_slice(stream, &keys).unwrap(),
            Buffer::from_slice(stream, &words).unwrap(),
            Buffer::from_slice(stream, &weights).unwrap(),
        );
        let (keys, words, weights): (Input<u64>, Input<u32>, Input<f32>) = match form.is_on_device {
            true => ((&buffers.0).into(), (&buffers.1).into(), (&buffers.2).into()),
            false => ((&keys).into(), (&words).into(), (&weights).into()),
        };
        let of_slots = self.lengths.chunks(self.samples());
        let lengths = Vec::from_iter(of_slots.map(|own| own.iter().sum::<u32>() as usize));
        let keys = if form.is_in_bags { Keys::in_bags(keys) } else { Keys::new(keys, &lengths) };
        let keys =
            if self.slots.len() < config.slots.len() { keys.only(&self.slots) } else { keys };
        let bags =
            if form.has_lengths { Bags::from_lengths(words) } else { Bags::from_offsets(words) };
        let bags = if self.weights.is_some() { bags.weighted(weights) } else { bags };
        let bags = if self.is_matrix { bags.as_matrix() } else { bags };

        let mut output =
            Buffer::from_slice(stream, &vec![JUNK; elements + spare_elements]).unwrap();
        let result = call(keys, bags.each(&self.poolings), &mut output);
        let mut output = output.to_vec(stream).unwrap();
        assert_eq!(output.split_off(elements), vec![JUNK; spare_elements], "{form:?}");
        (result, output)
    }

    pub fn lookup(
        &self,
        stream: &Stream,
        table: &TableOf<impl Store + ?Sized>,
        form: Form,
    ) -> Vec<f32> {
        let ((), output) = self.call(stream, (table.config(), form), |keys, bags, output| {
            table.lookup_pooled(stream, keys, bags, output).unwrap()
        });
        output
    }

    pub fn pull(
        &self,
        stream: &Stream,
        table: &mut TableOf<impl Trainable + ?Sized>,
        form: Form,
    ) -> (Pulled, Vec<f32>) {
        let config = table.config().clone();
        self.call(stream, (&config, form), |keys, bags, output| {
            table.pull_pooled(stream, keys, bags, output).unwrap()
        })
    }

    /// Pulls and pushes. Returns the output, and the gradients of the weights if there are any.
    pub fn step<T: Element>(
        &self,
        stream: &Stream,
        table: &mut TableOf<impl Trainable + ?Sized>,
        form: Form,
        gradients: &[T],
    ) -> [Vec<f32>; 2] {
        let ((pulled, output), (spare_keys, spare)) =
            (self.pull(stream, table, form), self.spare(form));
        // All ones is a NaN in every type, so the push would report reading it.
        let nan: T = bytemuck::pod_read_unaligned(&[0xff; 4][..size_of::<T>()]);
        let gradients = [gradients, &vec![nan; spare]].concat();
        let push = Push::new().batch_size(self.samples());
        if self.weights.is_none() {
            table.apply(stream, push.pulled(pulled, &gradients)).unwrap();
            return [output, vec![]];
        }
        let mut of_weights = vec![JUNK; self.keys.len() + spare_keys];
        table.apply(stream, push.weighted(pulled, &gradients, &mut of_weights)).unwrap();
        assert_eq!(of_weights.split_off(self.keys.len()), vec![0.0; spare_keys], "{form:?}");
        [output, of_weights]
    }

    /// As `step`, for the model.
    pub fn step_model(&self, model: &mut Model, gradients: &[f32]) -> [Vec<f32>; 2] {
        let (lines, elements) = self.lines(&model.config);
        let (mut output, mut of_weights) = (vec![0.0; elements], vec![0.0; self.keys.len()]);
        let (mut pushed, counters) = (Vec::new(), model.counters());
        for Line { slot, offset, positions, is_mean } in lines {
            let real =
                Vec::from_iter(positions.filter(|&at| !model.is_padding(slot, self.keys[at])));
            let share = if is_mean { 1.0 / real.len() as f64 } else { 1.0 };
            for at in real {
                model.create(slot, self.keys[at]);
                let weight = self.weights.as_ref().map_or(1.0, |weights| f64::from(weights[at]));
                let mut own = Vec::new();
                for (column, value) in model.read(slot, self.keys[at]).into_iter().enumerate() {
                    let (mut scale, gradient) = (1.0, f64::from(gradients[offset + column]));
                    if column >= counters {
                        scale = weight * share;
                        of_weights[at] += share * gradient * value;
                    }
                    output[offset + column] += scale * value;
                    own.push(scale * gradient);
                }
                pushed.push((slot, self.keys[at], own));
            }
        }
        model.push(&pushed, self.samples());
        of_weights.truncate(self.weights.as_ref().map_or(0, Vec::len));
        [output, of_weights].map(|all| all.into_iter().map(|x| x as f32).collect())
    }
}

pub fn bits(floats: &[f32]) -> Vec<u32> {
    floats.iter().map(|x| x.to_bits()).collect()
}
