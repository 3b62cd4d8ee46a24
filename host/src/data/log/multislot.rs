//! Parses Paddle's two text formats: MultiSlot proper, and the `slot:value` pairs it is made from.

use std::collections::HashMap;

use super::fields::{Fields, NameIndex, Role};
use super::layout::Syntax;
use super::schema::{Columns, MAX_COLUMNS, Schema};
use super::sink::{Place, Sink};
use crate::data::error::{Cause, excerpt, listing};
use crate::data::source::cell::Cell;
use crate::data::source::header::HeadLine;
use crate::data::source::number::{finite, unsigned};
use crate::data::source::split::words;

/// The field of each slot name.
pub type FieldsByName = HashMap<Vec<u8>, usize>;

/// The Paddle format that a file with this first line is meant to be in, if any.
pub fn syntax_of(line: &[u8]) -> Option<Syntax> {
    let mut words = words(line);
    let (first, second) = (words.next()?, words.next()?);
    if !line.contains(&b' ') {
        None
    } else if unsigned(first).is_some() && !line.contains(&b'\t') {
        Some(Syntax::Counted)
    } else {
        let is_pair = |word| pair(word).is_ok_and(|(_, value)| finite(value).is_some());
        (is_pair(first) || is_pair(second)).then_some(Syntax::Pairs)
    }
}

/// Names the slots that `head` shows, and finds those that hold floats. An error has its line.
pub fn fields(
    syntax: Syntax,
    head: &[HeadLine],
    columns: &Columns,
) -> Result<Fields, (u64, Cause)> {
    let mut names = columns.slots.clone();
    let mut by_name = by_name(&names);
    let mut floats = Vec::new();
    for (at, (number, line)) in head.iter().enumerate() {
        let mut note = |field: usize, value: &[u8]| {
            if field >= MAX_COLUMNS {
                return Err(Cause::TooManyColumns { found: field + 1, limit: MAX_COLUMNS });
            }
            floats.resize(floats.len().max(field + 1), false);
            // Only a point marks a float: a negative or oversized key is a mistake to report.
            floats[field] |= value.contains(&b'.') && finite(value).is_some();
            Ok(())
        };
        let seen = if syntax == Syntax::Counted {
            visit_counted(line, note).map(|slots| {
                if at == 0 && names.is_empty() {
                    names = (0..slots).map(|slot| slot.to_string()).collect();
                    if columns.label.as_ref().is_none_or(|label| !names.contains(label)) {
                        names[0] = "label".to_owned();
                    }
                }
            })
        } else {
            words(line).try_for_each(|word| {
                let (name, value) = pair(word)?;
                let field = *by_name.entry(name.to_vec()).or_insert_with(|| {
                    names.push(String::from_utf8_lossy(name).into_owned());
                    names.len() - 1
                });
                note(field, value)
            })
        };
        seen.map_err(|cause| (*number, cause))?;
    }
    let (line, index) = (head[0].0, NameIndex::new(&names));
    let label = match &columns.label {
        Some(label) => index.find(label),
        None => index.find("label").or_else(|| index.find("click")),
    };
    let Some(label) = label else {
        let label = columns.label.clone().unwrap_or_else(|| "label".to_owned());
        return Err((line, Cause::NoLabel { label, found: listing(&names) }));
    };
    floats.resize(names.len(), false);
    Ok(Fields {
        numeric: floats,
        ..Fields::new(names, Some(label)).map_err(|cause| (line, cause))?
    })
}

pub fn by_name(names: &[String]) -> FieldsByName {
    names.iter().enumerate().map(|(field, name)| (name.clone().into_bytes(), field)).collect()
}

/// A row of pairs leaves out its empty slots, so the first rows of a file need not show them all.
pub fn add_absent_slots(fields: &mut Fields, schema: &Schema) {
    let index = NameIndex::new(&fields.names);
    for column in schema.slots.iter().filter(|column| index.find(&column.name).is_none()) {
        fields.names.push(column.name.clone());
        fields.numeric.push(column.numeric);
    }
}

/// Parses the lines of one file.
pub struct Parser<'a> {
    schema: &'a Schema,
    roles: &'a [Role],
    /// How many values each field has had in the current row.
    counts: Vec<usize>,
    labels: usize,
}

impl<'a> Parser<'a> {
    pub fn new(schema: &'a Schema, roles: &'a [Role]) -> Self {
        Self { schema, roles, counts: vec![0; roles.len()], labels: 0 }
    }

    /// One line of MultiSlot.
    pub fn counted(&mut self, line: &[u8], row: usize, sink: &mut impl Sink) -> Result<(), Cause> {
        let found = visit_counted(line, |field, value| self.add(field, value, row, sink))?;
        if found != self.roles.len() {
            return Err(Cause::SlotCount { found, expected: self.roles.len() });
        }
        self.end_row()
    }

    /// One line of `slot:value` pairs.
    pub fn pairs(
        &mut self,
        line: &[u8],
        fields: &FieldsByName,
        row: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Cause> {
        for word in words(line) {
            let (name, value) = pair(word)?;
            let unknown = || Cause::UnknownSlot { name: excerpt(name) };
            self.add(*fields.get(name).ok_or_else(unknown)?, value, row, sink)?;
        }
        self.end_row()
    }

    fn add(
        &mut self,
        field: usize,
        value: &[u8],
        row: usize,
        sink: &mut impl Sink,
    ) -> Result<(), Cause> {
        match self.roles.get(field).copied().unwrap_or(Role::Ignored) {
            Role::Ignored => Ok(()),
            Role::Label => {
                self.labels += 1;
                sink.label(row, Cell::Text(value))
            }
            Role::Slot(slot) if self.schema.slots[slot].numeric => {
                self.counts[field] += 1;
                sink.item(Place { slot, row }, self.counts[field] - 1, Cell::Text(value))
            }
            Role::Slot(slot) => {
                let name = &self.schema.slots[slot].name;
                let bad = || Cause::BadKey { slot: name.clone(), value: excerpt(value) };
                if let key @ 1.. = unsigned(value).ok_or_else(bad)? {
                    sink.key(Place { slot, row }, key, None);
                }
                Ok(())
            }
        }
    }

    fn end_row(&mut self) -> Result<(), Cause> {
        self.counts.fill(0);
        match std::mem::take(&mut self.labels) {
            1 => Ok(()),
            found => Err(Cause::LabelCount { found }),
        }
    }
}

/// Calls `visit` with each value of a MultiSlot line and its field. Returns the number of fields.
fn visit_counted(
    line: &[u8],
    mut visit: impl FnMut(usize, &[u8]) -> Result<(), Cause>,
) -> Result<usize, Cause> {
    let (mut words, mut field) = (words(line), 0);
    while let Some(count) = words.next() {
        let expected = match unsigned(count) {
            Some(expected @ 1..) => expected as usize,
            _ => return Err(Cause::BadCount { value: excerpt(count) }),
        };
        for found in 0..expected {
            let Some(value) = words.next() else {
                return Err(Cause::ShortSlot { found, expected });
            };
            visit(field, value)?;
        }
        field += 1;
    }
    Ok(field)
}

fn pair(word: &[u8]) -> Result<(&[u8], &[u8]), Cause> {
    match word.iter().position(|&byte| byte == b':') {
        Some(colon @ 1..) => Ok((&word[..colon], &word[colon + 1..])),
        _ => Err(Cause::BadPair { value: excerpt(word) }),
    }
}
