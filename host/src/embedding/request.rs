//! The arguments of a pull and of a push.

use bytemuck::Pod;
use half::{bf16, f16};

use super::batch::Pulled;
use super::config::Precision;
use crate::device::Call;
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::merge::Merge;
use crate::ops::rows::RowsIn;
use crate::{Error, Input, MAX_BATCH, Output, Result};

/// The keys of a batch: all keys of slot 0, then all of slot 1, and so on.
///
/// The index of a key in this order is its *position*.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub(super) values: Input<'a, u64>,
    lengths: Lengths<'a>,
    only: Only<'a>,
}

/// The slots of a call.
#[derive(Clone, Copy)]
enum Only<'a> {
    All,
    These(&'a [usize]),
    One([usize; 1]),
}

impl Only<'_> {
    /// None if the call has all.
    fn list(&self) -> Option<&[usize]> {
        match self {
            Self::All => None,
            Self::These(slots) => Some(slots),
            Self::One(slot) => Some(slot),
        }
    }
}

/// How many keys each slot of a call has.
#[derive(Clone, Copy)]
enum Lengths<'a> {
    Each(&'a [usize]),
    Even,
    InBags,
    AllInBags,
}

impl<'a> Keys<'a> {
    /// Keys of which slot `s` has `lengths[s]`. Any slot may have none.
    pub fn new(values: impl Into<Input<'a, u64>>, lengths: &'a [usize]) -> Self {
        Self { values: values.into(), lengths: Lengths::Each(lengths), only: Only::All }
    }

    /// Keys of which every slot has equally many.
    pub fn even(values: impl Into<Input<'a, u64>>) -> Self {
        Self { values: values.into(), lengths: Lengths::Even, only: Only::All }
    }

    /// The keys of one slot. The call leaves out the others, as with [`only`](Keys::only).
    pub fn slot(slot: usize, values: impl Into<Input<'a, u64>>) -> Self {
        Self { only: Only::One([slot]), ..Self::even(values) }
    }

    /// Keys for a pooled pull or lookup, of which each slot has those in its [`Bags`](super::Bags). The
    /// host need not know how many that is. Keys after the last bag are ignored, so one buffer serves
    /// for batches of any size, in a captured step too.
    ///
    /// If some slots are [sequences](super::Pooling::Sequence), the output may likewise be longer than
    /// they need, and its end is left as it is.
    pub fn in_bags(values: impl Into<Input<'a, u64>>) -> Self {
        Self { values: values.into(), lengths: Lengths::InBags, only: Only::All }
    }

    /// As [`in_bags`](Keys::in_bags), but the last bag must end where the keys do. If it does not, that
    /// is an error or, for bags on the device, a fault. With several slots, every bag then gives zeros.
    pub fn all_in_bags(values: impl Into<Input<'a, u64>>) -> Self {
        Self { lengths: Lengths::AllInBags, ..Self::even(values) }
    }

    /// Leaves out all but these slots, which must be in ascending order. The lengths, the bags and
    /// the output then have a part only for each of these.
    pub fn only(self, slots: &'a [usize]) -> Self {
        Self { only: Only::These(slots), ..self }
    }

    /// The key space and the length of each slot of a table whose slots have these spaces.
    pub(super) fn slots(self, spaces: &[usize]) -> Result<impl Iterator<Item = (usize, usize)>> {
        let mut lengths = self.lengths(spaces)?.ok_or_else(|| {
            Error::invalid(
                "keys",
                "`Keys::in_bags` and `all_in_bags` are for pooled pulls and lookups, which have bags",
            )
        })?;
        Ok(self
            .spread(spaces)
            .map(move |(space, own)| (space, own.and_then(|_| lengths.next()).unwrap_or(0))))
    }

    /// The number of slots in the call.
    pub(super) fn slot_count(self, spaces: &[usize]) -> Result<usize> {
        let Some(only) = self.only.list() else { return Ok(spaces.len()) };
        if let Some(pair) = only.windows(2).find(|pair| pair[0] >= pair[1]) {
            let reason = format!("{} comes after {}, but they must ascend", pair[1], pair[0]);
            return Err(Error::invalid("slots", reason));
        }
        match only.last().filter(|&&last| last >= spaces.len()) {
            Some(last) => Err(Error::invalid(
                "slots",
                format!("{last} is not among the table's {}", spaces.len()),
            )),
            None => Ok(only.len()),
        }
    }

    /// The length of each slot in the call, unless the bags tell them.
    pub(super) fn lengths(self, spaces: &[usize]) -> Result<Option<impl Iterator<Item = usize>>> {
        let (len, slots) = (self.values.len(), self.slot_count(spaces)?);
        ensure_at_most("the number of keys", len, MAX_BATCH)?;
        let each = match self.lengths {
            Lengths::InBags | Lengths::AllInBags => return Ok(None),
            Lengths::Even if len.is_multiple_of(slots) => None,
            Lengths::Even => {
                return Err(Error::invalid(
                    "keys",
                    format!("{len} do not divide evenly among {slots} slots"),
                ));
            }
            Lengths::Each(lengths) => {
                ensure_len("the list of slot lengths", lengths.len(), slots)?;
                ensure_len(
                    "the list of keys",
                    len,
                    lengths.iter().copied().fold(0, usize::saturating_add),
                )?;
                Some(lengths)
            }
        };
        Ok(Some((0..slots).map(move |slot| each.map_or(len / slots, |lengths| lengths[slot]))))
    }

    /// The key space of each of the table's slots, and its index among the call's if it is one of them.
    pub(super) fn spread(self, spaces: &[usize]) -> impl Iterator<Item = (usize, Option<usize>)> {
        let own =
            move |slot| self.only.list().map_or(Some(slot), |only| only.binary_search(&slot).ok());
        spaces.iter().enumerate().map(move |(slot, &space)| (space, own(slot)))
    }

    pub(super) fn is_in_bags(self) -> bool {
        matches!(self.lengths, Lengths::InBags | Lengths::AllInBags)
    }

    /// Whether keys after the last bag are ignored.
    pub(super) fn may_be_spare(self) -> bool {
        matches!(self.lengths, Lengths::InBags)
    }
}

/// The outputs of a de-duplicated pull.
///
/// Their sizes do not depend on the number of distinct keys, so the pull need not wait for it.
pub struct Distinct<'a, T> {
    pub(super) rows: Output<'a, T>,
    pub(super) restore: Output<'a, u32>,
    pub(super) counts: Output<'a, u32>,
}

impl<'a, T> Distinct<'a, T> {
    /// - `rows` is as large as the output of a pull by position. Each slot's part begins with the
    ///   rows of its distinct keys, in first-appearance order, and the rest of it is zeros.
    /// - `restore` gets, for each position, the index of its row within its slot's part.
    /// - `counts` gets each slot's number of distinct keys.
    pub fn new(
        rows: impl Into<Output<'a, T>>,
        restore: impl Into<Output<'a, u32>>,
        counts: impl Into<Output<'a, u32>>,
    ) -> Self {
        Self { rows: rows.into(), restore: restore.into(), counts: counts.into() }
    }
}

/// One optimizer step, made of the gradients of any number of pulls. See
/// [`TableOf::apply`](super::TableOf::apply).
///
/// A gradient has the layout of its pull's output, and is of any [`Element`] type that is the same for
/// the whole push. For the `ctr` accessor, its first two columns
/// are not gradients but the shows and clicks to add.
#[derive(Default)]
#[must_use = "a push does nothing until a table applies it"]
pub struct Push<'a> {
    pub(super) parts: Vec<PushPart<'a>>,
    pub(super) merge: Merge,
    pub(super) batch_size: Option<usize>,
}

pub(super) struct PushPart<'a> {
    pub subject: Subject<'a>,
    pub gradients: AnyInput<'a>,
    pub weight_gradients: Option<Output<'a, f32>>,
}

/// What some gradients belong to.
pub(super) enum Subject<'a> {
    Pulled(Pulled),
    Keys(Keys<'a>),
}

impl<'a> Push<'a> {
    /// A push without gradients. Applying even this counts as a step.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the gradients of a pull.
    pub fn pulled<T: Element>(self, pulled: Pulled, gradients: impl Into<Input<'a, T>>) -> Self {
        self.with(Subject::Pulled(pulled), gradients.into(), None)
    }

    /// Adds the gradients of a weighted pooled pull, and asks for the gradient of each position's
    /// weight, which is taken at the rows' values just before this push.
    pub fn weighted<T: Element>(
        self,
        pulled: Pulled,
        gradients: impl Into<Input<'a, T>>,
        weight_gradients: impl Into<Output<'a, f32>>,
    ) -> Self {
        self.with(Subject::Pulled(pulled), gradients.into(), Some(weight_gradients.into()))
    }

    /// Adds a gradient for each key, without a pull. Missing rows are created first, as by one pull
    /// of all the keys that the push is given in this way.
    pub fn keys<T: Element>(self, keys: Keys<'a>, gradients: impl Into<Input<'a, T>>) -> Self {
        self.with(Subject::Keys(keys), gradients.into(), None)
    }

    /// Chooses how duplicates are merged.
    pub fn merge(self, merge: Merge) -> Self {
        Self { merge, ..self }
    }

    /// Sets the number of samples that the loss was averaged over. The `ctr` accessor requires
    /// it, and `plain` ignores it.
    pub fn batch_size(self, samples: usize) -> Self {
        Self { batch_size: Some(samples), ..self }
    }

    fn with<T: Element>(
        mut self,
        subject: Subject<'a>,
        gradients: Input<'a, T>,
        weight_gradients: Option<Output<'a, f32>>,
    ) -> Self {
        self.parts.push(PushPart { subject, gradients: T::any(gradients), weight_gradients });
        self
    }
}

/// A type that rows can be pulled as and gradients pushed as, whatever they are stored as: `f32`, [`bf16`] or [`f16`](struct@f16).
pub trait Element: Pod + sealed::Sealed {
    /// The type, as a value.
    const PRECISION: Precision;
}

mod sealed {
    pub trait Sealed: Sized {
        fn any(input: crate::Input<'_, Self>) -> super::AnyInput<'_>;
    }
}

macro_rules! elements {
    ($($t:ty => $precision:ident),+) => {
        /// An input of any [`Element`] type.
        #[derive(Clone, Copy)]
        pub enum AnyInput<'a> {
            $($precision(Input<'a, $t>),)+
        }

        impl<'a> AnyInput<'a> {
            pub fn len(self) -> usize {
                match self { $(Self::$precision(input) => input.len(),)+ }
            }

            /// The elements in device memory.
            pub fn stage(self, call: &'a Call) -> Result<RowsIn<'a>> {
                Ok(match self {
                    $(Self::$precision(input) => RowsIn::new(call.input(input)?, Precision::$precision.format()),)+
                })
            }
        }

        $(impl sealed::Sealed for $t {
            fn any(input: Input<'_, Self>) -> AnyInput<'_> {
                AnyInput::$precision(input)
            }
        }

        impl Element for $t {
            const PRECISION: Precision = Precision::$precision;
        })+
    };
}
elements!(f32 => F32, bf16 => Bf16, f16 => F16);
