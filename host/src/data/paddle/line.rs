//! One row as a line of text.
//!
//! A line is the key, unseen days, delta score, show, click, weight, the weight's state, slot and
//! dim, and then, if the vector exists, its state and the vector.

use std::fmt::Write;

use crate::data::error::{Cause, excerpt};
use crate::data::source::cell;
use crate::data::source::number::unsigned;
use crate::data::source::split::words;
use crate::embedding::{Ctr, MAX_DIM, Rows};

/// Floats are written with the fewest digits that read back exactly.
pub fn format(ctr: &Ctr, dim: usize, rows: &Rows, row: usize) -> String {
    let (own, of_vector) = (ctr.weight.state_words(1), ctr.vector.state_words(dim));
    let (head, vector) = rows.values[row * (3 + dim)..][..3 + dim].split_at(3);
    let state = &rows.state[row * (1 + own + of_vector)..][..1 + own + of_vector];
    let [slot, days, has_vector] = rows.tags.as_chunks().0[row];
    let slot = if slot == u32::MAX { -1 } else { i64::from(slot) };
    let mut line = format!("{} {days}", rows.keys[row]);
    let put = |line: &mut String, groups: &[&[f32]]| {
        groups.iter().copied().flatten().for_each(|float| _ = write!(line, " {float}"))
    };
    put(&mut line, &[&state[..1], head, &state[1..=own]]);
    _ = write!(line, " {slot} {dim}");
    if has_vector != 0 {
        put(&mut line, &[&state[1 + own..], vector]);
    }
    line + "\n"
}

/// Sets `row` to that of a line, and returns its dim. There is none if the line has dim -1, which
/// Paddle writes for a key that it has created but never trained.
pub fn parse(text: &[u8], ctr: &Ctr, row: &mut Rows) -> Result<Option<usize>, Cause> {
    let words: Vec<_> = words(text).collect();
    let (found, short) = (words.len(), 8 + ctr.weight.state_words(1));
    let bad = |at: usize, expected| Cause::BadTableField {
        field: at + 1,
        value: excerpt(words[at]),
        expected,
    };
    let whole = |at: usize, lowest: f64, highest: f64, expected| {
        let number = cell::parse::<f64>(words[at]);
        let fits = |number: &f64| number.fract() == 0.0 && (lowest..=highest).contains(number);
        number.filter(fits).map(|number| number as i64).ok_or_else(|| bad(at, expected))
    };
    let floats = |to: &mut Vec<f32>, mut fields: std::ops::Range<usize>| {
        fields.try_for_each(|at| {
            let float = cell::parse::<f32>(words[at]).filter(|float| float.is_finite());
            float.map(|float| to.push(float)).ok_or_else(|| bad(at, "a finite number"))
        })
    };
    if found < short {
        return Err(Cause::TableFieldCount { found, expected: format!("at least {short}") });
    }
    let key = unsigned(words[0]).ok_or_else(|| bad(0, "a key from 0 to 2^64 - 1"))?;
    let days = whole(1, 0.0, u32::MAX.into(), "a whole number of days")?;
    let slot = whole(short - 2, -1.0, f64::from(u32::MAX - 1), "a slot; is the optimizer right?")?;
    let lowest = if found == short { -1.0 } else { 0.0 };
    let dim = whole(short - 1, lowest, MAX_DIM as f64, "a dim; is the optimizer right?")?;
    let Ok(dim) = usize::try_from(dim) else {
        return floats(&mut Vec::new(), 2..short - 2).map(|()| None);
    };
    let vector = short + ctr.vector.state_words(dim);
    if found != short && found != vector + dim {
        let expected = format!("{short} or, with a vector of {dim}, {}", vector + dim);
        return Err(Cause::TableFieldCount { found, expected });
    }

    let Rows { keys, values, state, tags } = row;
    (*keys, *tags) = (vec![key], vec![slot as u32, days as u32, (found > short).into()]);
    values.clear();
    state.clear();
    floats(state, 2..3)?;
    floats(values, 3..6)?;
    floats(state, 6..short - 2)?;
    if found > short {
        floats(state, short..vector)?;
        floats(values, vector..found)?;
    } else {
        state.extend(ctr.vector.initial_state(dim));
        values.resize(3 + dim, 0.0);
    }
    Ok(Some(dim))
}
