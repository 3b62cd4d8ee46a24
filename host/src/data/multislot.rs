//! Parses Paddle's two text formats: MultiSlot proper, and the `slot:value` pairs it is made from.

use std::collections::HashMap;

use super::batch::Rows;
use super::cell;
use super::error::{Cause, excerpt, listing};
use super::schema::{Columns, Fields, MAX_COLUMNS, NameIndex, Role, Schema};
use super::text::header::HeadLine;
use super::text::split::{Syntax, words};

/// The field of each slot name.
pub(super) type FieldsByName = HashMap<Vec<u8>, usize>;

/// The Paddle format that a file with this first line is meant to be in, if any.
pub(super) fn syntax_of(line: &[u8]) -> Option<Syntax> {
    let mut words = words(line);
    let (first, second) = (words.next()?, words.next()?);
    if !line.contains(&b' ') {
        None
    } else if cell::unsigned(first).is_some() && !line.contains(&b'\t') {
        Some(Syntax::Counted)
    } else {
        let is_pair = |word| pair(word).is_ok_and(|(_, value)| cell::number(value).is_some());
        (is_pair(first) || is_pair(second)).then_some(Syntax::Pairs)
    }
}

/// Names the slots that `head` shows, and finds those that hold floats. An error has its line.
pub(super) fn fields(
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
            floats[field] |= value.contains(&b'.') && cell::number(value).is_some();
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
    Ok(Fields { numeric: floats, ..Fields::new(names, label).map_err(|cause| (line, cause))? })
}

pub(super) fn by_name(names: &[String]) -> FieldsByName {
    names.iter().enumerate().map(|(field, name)| (name.clone().into_bytes(), field)).collect()
}

/// Appends one line of MultiSlot to `rows`.
pub(super) fn parse_counted(
    line: &[u8],
    roles: &[Role],
    schema: &Schema,
    rows: &mut Rows,
) -> Result<(), Cause> {
    let mut row = Row::start(schema, rows);
    let found = visit_counted(line, |field, value| {
        row.add(roles.get(field).copied().unwrap_or(Role::Ignored), value)
    })?;
    if found != roles.len() {
        return Err(Cause::SlotCount { found, expected: roles.len() });
    }
    row.finish()
}

/// Appends one line of `slot:value` pairs to `rows`.
pub(super) fn parse_pairs(
    line: &[u8],
    fields: &FieldsByName,
    roles: &[Role],
    schema: &Schema,
    rows: &mut Rows,
) -> Result<(), Cause> {
    let mut row = Row::start(schema, rows);
    for word in words(line) {
        let (name, value) = pair(word)?;
        let field = fields.get(name).ok_or_else(|| Cause::UnknownSlot { name: excerpt(name) })?;
        row.add(roles[*field], value)?;
    }
    row.finish()
}

/// A row whose values are being added to [`Rows`].
struct Row<'a> {
    schema: &'a Schema,
    rows: &'a mut Rows,
    first_bag: usize,
    first_label: usize,
}

impl<'a> Row<'a> {
    fn start(schema: &'a Schema, rows: &'a mut Rows) -> Self {
        let (first_bag, first_label) = (rows.bag_lengths.len(), rows.labels.len());
        rows.bag_lengths.resize(first_bag + schema.slots.len(), 0);
        Self { schema, rows, first_bag, first_label }
    }

    fn add(&mut self, role: Role, value: &[u8]) -> Result<(), Cause> {
        let name = |slot: usize| &self.schema.slots[slot].name;
        let (slot, key) = match role {
            Role::Ignored => return Ok(()),
            Role::Label => return cell::label(value).map(|label| self.rows.labels.push(label)),
            Role::Category(slot) => {
                let bad = || Cause::BadKey { slot: name(slot).clone(), value: excerpt(value) };
                (slot, cell::unsigned(value).ok_or_else(bad)?)
            }
            Role::Number(slot) => {
                let position = self.rows.bag_lengths[self.first_bag + slot] as usize;
                let key = cell::numeric_cell_key(value, name(slot))?;
                (slot, cell::positioned_key(key, slot, position))
            }
        };
        if key != 0 {
            self.rows.push_to_bag(self.first_bag + slot, key);
        }
        Ok(())
    }

    fn finish(self) -> Result<(), Cause> {
        match self.rows.labels.len() - self.first_label {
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
        let expected = match cell::unsigned(count) {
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
