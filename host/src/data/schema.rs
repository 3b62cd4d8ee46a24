//! Which columns are read, and how a file's fields line up with them.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::error::{Cause, listing};

/// The most columns that a file may have.
pub const MAX_COLUMNS: usize = 10_000;

/// What the caller says about the columns of a click log. Names match in any case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Columns {
    /// The label column. By default `label`; in a Paddle file without one, `click`.
    pub label: Option<String>,
    /// Columns to leave out.
    pub ignore: Vec<String>,
    /// Columns to bucket as numbers. The others are categorical.
    pub numeric: Vec<String>,
    /// The names of a MultiSlot file's slots in order, label included. By default the first slot
    /// is the label and the others are `1`, `2` and so on.
    pub slots: Vec<String>,
}

/// The columns that a [`Dataset`](super::Dataset) reads. Keep it with a model, so that other
/// files can be read into the same slots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    /// What the caller asked for.
    pub requested: Columns,
    /// One column for each slot, in slot order.
    pub slots: Vec<Column>,
    /// Whether all slots draw on one key space, as in Paddle's formats. Only then may a slot hold
    /// several keys for one row.
    pub shared_keys: bool,
}

/// A column that feeds a slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Its name in the header, or the name that its layout gives it.
    pub name: String,
    /// Whether its cells are bucketed as numbers.
    pub numeric: bool,
}

/// What a field of one file is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Label,
    Ignored,
    Category(usize),
    Number(usize),
}

/// The fields of one file, as its header or layout describes them.
#[derive(Debug)]
pub(super) struct Fields {
    pub names: Vec<String>,
    /// Past the last field if no label is read.
    pub label: usize,
    /// Fields that the layout itself makes numeric.
    pub numeric: Vec<bool>,
    /// A field that the layout itself leaves out.
    pub row_id: Option<usize>,
}

/// Finds names: by exact spelling first, then in any case.
pub(super) struct NameIndex {
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

impl NameIndex {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        let mut index = Self { exact: HashMap::new(), folded: HashMap::new() };
        for (position, name) in names.into_iter().enumerate() {
            index.exact.entry(name.clone()).or_insert(position);
            index.folded.entry(name.to_lowercase()).or_insert(position);
        }
        index
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.folded.get(&name.to_lowercase())).copied()
    }
}

impl Fields {
    /// Categorical fields with these names, which must be distinct.
    pub fn new(names: Vec<String>, label: usize) -> Result<Self, Cause> {
        if names.len() > MAX_COLUMNS {
            return Err(Cause::TooManyColumns { found: names.len(), limit: MAX_COLUMNS });
        }
        let index = NameIndex::new(&names);
        let repeated = |&(at, name): &(_, &String)| !name.is_empty() && index.exact[name] != at;
        match names.iter().enumerate().find(repeated) {
            Some((_, name)) => Err(Cause::DuplicateColumn { name: name.clone() }),
            None => Ok(Self { numeric: vec![false; names.len()], names, label, row_id: None }),
        }
    }

    /// Marks the fields that `names` lists.
    fn named(&self, names: &[String]) -> Vec<bool> {
        let index = NameIndex::new(&self.names);
        let mut marks = vec![false; self.names.len()];
        names.iter().filter_map(|name| index.find(name)).for_each(|field| marks[field] = true);
        marks
    }

    /// The fields to learn from. One without a name is a data frame's row number, or follows a
    /// trailing delimiter.
    fn features(&self, columns: &Columns) -> impl Iterator<Item = usize> {
        let ignored = self.named(&columns.ignore);
        (0..self.names.len()).filter(move |&field| {
            let structural = field == self.label || Some(field) == self.row_id;
            !structural && !ignored[field] && !self.names[field].is_empty()
        })
    }

    /// The first field to learn from that `roles` does not read.
    pub fn unread(&self, columns: &Columns, roles: &[Role]) -> Option<&String> {
        let field = self.features(columns).find(|&field| roles[field] == Role::Ignored)?;
        Some(&self.names[field])
    }
}

impl Schema {
    /// The schema that reads every feature of `fields`.
    pub(super) fn of(fields: &Fields, columns: &Columns, shared_keys: bool) -> Result<Self, Cause> {
        let numeric = fields.named(&columns.numeric);
        let column = |field: usize| Column {
            name: fields.names[field].clone(),
            numeric: numeric[field] || fields.numeric[field],
        };
        let slots: Vec<_> = fields.features(columns).map(column).collect();
        if slots.is_empty() {
            return Err(Cause::NoFeatures);
        }
        Ok(Self { requested: columns.clone(), slots, shared_keys })
    }

    /// The role of each of `fields`, which must have a field for every slot.
    pub(super) fn roles(&self, fields: &Fields) -> Result<Vec<Role>, Cause> {
        let index = NameIndex::new(&fields.names);
        let mut roles = vec![Role::Ignored; fields.names.len()];
        if let Some(role) = roles.get_mut(fields.label) {
            *role = Role::Label;
        }
        for (slot, Column { name, numeric }) in self.slots.iter().enumerate() {
            let Some(field) = index.find(name).filter(|&field| roles[field] == Role::Ignored)
            else {
                let found = listing(&fields.names);
                return Err(Cause::NoSuchColumn { name: name.clone(), found });
            };
            roles[field] = if *numeric { Role::Number(slot) } else { Role::Category(slot) };
        }
        Ok(roles)
    }
}
