//! How a pooled pull divides its keys into bags, and what it makes of each slot's.

use warpstore_kernels::embedding::batch::Mode;

use super::request::Keys;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::rows::{Bagging, Bounds, Division, GivenBags, SlotPlan};
use crate::{Error, Input, MAX_BATCH, Result};

/// What a pooled pull makes of one slot's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Each bag gives the sum of its rows.
    Sum,
    /// Each bag gives that sum over the number of its keys, not counting padding.
    Mean,
    /// Each key gives its own row. The slot's `[keys, width]` matrix comes after the output of all
    /// summed and averaged slots, and after those of earlier sequences.
    Sequence,
}

/// How a pooled pull divides each slot's keys into one bag for each sample.
///
/// The bags are those of the call's first slot, then those of its second, and so on. A slot's bags
/// must cover exactly its keys, unless [`Keys::in_bags`] leaves its length to them. An empty bag gives zeros. Weights and means never scale the `ctr`
/// accessor's show and click.
///
/// ```
/// use warpstore::embedding::{Bags, Keys, Optimizer, Pooling, Table, TableConfig};
///
/// let stream = warpstore::Device::auto()?.stream()?;
/// let mut table = Table::new(&stream, TableConfig::plain([4, 2, 8, 3], Optimizer::Sgd, 0.1))?;
/// // Two samples, in slots 0, 1 and 3.
/// let keys = Keys::in_bags(&[5, 6, 10, 11, 12, 7, 8, 9]).only(&[0, 1, 3]);
/// let bags = Bags::from_lengths(&[1, 1, 3, 0, 2, 1])
///     .each(&[Pooling::Sum, Pooling::Mean, Pooling::Sequence])
///     .as_matrix();
/// let mut output = [0.0_f32; 2 * (4 + 2) + 3 * 3];
/// let pulled = table.pull_pooled(&stream, keys, bags, &mut output)?;
/// table.push(&stream, pulled, &output)?;
/// # Ok::<(), warpstore::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Bags<'a> {
    pub(super) given: GivenBags<'a>,
    /// For every slot, unless there is one for each.
    all: Pooling,
    each: Option<&'a [Pooling]>,
    is_matrix: bool,
}

impl<'a> Bags<'a> {
    /// Bags that are summed. `offsets` has `slots * samples + 1` positions, and bag `b` of slot `s` is
    /// the positions `offsets[s * samples + b]..offsets[s * samples + b + 1]`.
    pub fn from_offsets(offsets: impl Into<Input<'a, u32>>) -> Self {
        Self::new(Division::Offsets(offsets.into()))
    }

    /// Bags that are summed. Bag `b` of slot `s` has the next `lengths[s * samples + b]` keys.
    pub fn from_lengths(lengths: impl Into<Input<'a, u32>>) -> Self {
        Self::new(Division::Lengths(lengths.into()))
    }

    /// The same as [`from_offsets`](Bags::from_offsets).
    pub fn sum(offsets: impl Into<Input<'a, u32>>) -> Self {
        Self::from_offsets(offsets)
    }

    /// Short for `Bags::from_offsets(offsets).all(Pooling::Mean)`.
    pub fn mean(offsets: impl Into<Input<'a, u32>>) -> Self {
        Self::from_offsets(offsets).all(Pooling::Mean)
    }

    /// Pools every slot in this way.
    pub fn all(self, pooling: Pooling) -> Self {
        Self { all: pooling, each: None, ..self }
    }

    /// Pools each of the call's slots in its own way.
    pub fn each(self, poolings: &'a [Pooling]) -> Self {
        Self { each: Some(poolings), ..self }
    }

    /// Multiplies each position's row by its weight, in sequences too.
    pub fn weighted(self, weights: impl Into<Input<'a, f32>>) -> Self {
        Self { given: GivenBags { weights: Some(weights.into()), ..self.given }, ..self }
    }

    /// Lays the summed and averaged slots out as one `[samples, sum of widths]` matrix, instead of one
    /// `[samples, width]` matrix for each slot, one after another.
    pub fn as_matrix(self) -> Self {
        Self { is_matrix: true, ..self }
    }

    /// The number of bags: slots times samples.
    pub fn count(&self) -> usize {
        match self.given.division {
            Division::Offsets(offsets) => offsets.len().saturating_sub(1),
            Division::Lengths(lengths) => lengths.len(),
        }
    }

    fn new(division: Division<'a>) -> Self {
        Self {
            given: GivenBags { division, weights: None },
            all: Pooling::Sum,
            each: None,
            is_matrix: false,
        }
    }

    /// Checks all that the host can, for a table whose slots have these key spaces and an output of
    /// `elements`. Returns each of the table's slots, and what the bags are.
    pub(super) fn plan(
        &self,
        keys: Keys,
        spaces: &[usize],
        elements: usize,
    ) -> Result<(Vec<SlotPlan>, Bagging)> {
        let (slots, len) = (keys.slot_count(spaces)?, keys.values.len());
        let may_be_spare = keys.may_be_spare() && slots > 0;
        let samples = self.samples(slots, if may_be_spare { 0 } else { len })?;
        ensure_len("the list of poolings", self.each.map_or(slots, <[_]>::len), slots)?;
        let weights = self.given.weights;
        ensure_len("the list of weights", weights.map_or(len, |weights| weights.len()), len)?;
        let (stated, found) =
            (keys.lengths(spaces)?.map(Vec::from_iter), self.slot_lengths(slots, samples)?);
        if let Some(found) = &found {
            ensure_agree(self.name(), stated.as_deref(), found, (len, samples), may_be_spare)?;
        }
        let lengths = stated.or(found).or_else(|| match samples {
            0 => Some(vec![0; slots]),
            _ => (slots == 1 && !may_be_spare).then(|| vec![len]),
        });
        let plan = |(space, own): (usize, Option<usize>)| SlotPlan {
            space,
            len: own.zip(lengths.as_ref()).map_or(0, |(own, lengths)| lengths[own]),
            mode: match own.map(|own| self.each.map_or(self.all, |each| each[own])) {
                None => Mode::LEFT_OUT,
                Some(Pooling::Sum) => Mode::SUM,
                Some(Pooling::Mean) => Mode::MEAN,
                Some(Pooling::Sequence) => Mode::SEQUENCE,
            },
        };
        let bounds = keys.is_in_bags().then_some(Bounds {
            positions: len,
            elements,
            is_open: lengths.is_none(),
            has_all_keys: !may_be_spare,
        });
        let bagging =
            Bagging { samples, is_weighted: weights.is_some(), is_matrix: self.is_matrix, bounds };
        Ok((keys.spread(spaces).map(plan).collect(), bagging))
    }

    /// What errors call the bags.
    fn name(&self) -> &'static str {
        match self.given.division {
            Division::Offsets(_) => "offsets",
            Division::Lengths(_) => "lengths",
        }
    }

    /// The bags in each slot, in a call of so many slots, and so many keys that must be in bags.
    fn samples(&self, slots: usize, keys: usize) -> Result<usize> {
        ensure_at_most("the number of bags", self.count(), MAX_BATCH)?;
        let samples = self.count().checked_div(slots).unwrap_or(0);
        let (given, more) = match self.given.division {
            Division::Offsets(offsets) => (offsets.len(), " + 1"),
            Division::Lengths(lengths) => (lengths.len(), ""),
        };
        if given != slots * samples + usize::from(!more.is_empty()) {
            let reason = format!(
                "there are {given}, but the call's {slots} slots need `{slots} * samples{more}`"
            );
            return Err(Error::invalid(self.name(), reason));
        }
        if samples == 0 && keys > 0 {
            return Err(Error::invalid(self.name(), format!("there is no bag for {keys} keys")));
        }
        Ok(samples)
    }

    /// The keys in each slot's bags, if the host can tell. The device checks its own offsets.
    fn slot_lengths(&self, slots: usize, samples: usize) -> Result<Option<Vec<usize>>> {
        let (Division::Offsets(words) | Division::Lengths(words)) = self.given.division;
        let Some(words) = words.on_host() else { return Ok(None) };
        let firsts = (0..slots).map(|slot| slot * samples);
        if let Division::Lengths(_) = self.given.division {
            let sum =
                |first: usize| words[first..first + samples].iter().map(|&len| len as usize).sum();
            return Ok(Some(firsts.map(sum).collect()));
        }
        if let Some(at) = words.windows(2).position(|pair| pair[0] > pair[1]) {
            let (from, to) = (words[at], words[at + 1]);
            let reason =
                format!("they decrease after index {at}: a bag starts at {from} and ends at {to}");
            return Err(Error::invalid("offsets", reason));
        }
        if words[0] != 0 {
            return Err(Error::invalid(
                "offsets",
                format!("index 0 holds {}, but the first bag starts at 0", words[0]),
            ));
        }
        Ok(Some(firsts.map(|first| (words[first + samples] - words[first]) as usize).collect()))
    }
}

/// Fails unless the keys that were `found` in each slot's bags are the `stated` ones or, if none were
/// stated, are the `len` that there are, or some of those if others may be spare.
fn ensure_agree(
    what: &'static str,
    stated: Option<&[usize]>,
    found: &[usize],
    (len, samples): (usize, usize),
    may_be_spare: bool,
) -> Result<()> {
    let Some(stated) = stated else {
        let held = found.iter().sum();
        if held != len && !may_be_spare {
            let reason = format!("the bags hold {held} keys, but there are {len}");
            return Err(Error::invalid(what, reason));
        }
        return ensure_at_most("the number of given keys that the bags need", held, len);
    };
    let Some(slot) = stated.iter().zip(found).position(|(stated, found)| stated != found) else {
        return Ok(());
    };
    let [edge, end] = [stated, found].map(|lengths| lengths[..=slot].iter().sum::<usize>());
    let bags = (slot + 1) * samples;
    let reason = format!(
        "the first {bags} bags end at {end}, but the slots' lengths put a slot's edge at {edge}"
    );
    Err(Error::invalid(what, reason))
}
