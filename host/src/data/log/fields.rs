//! The fields of one file, and how they line up with a schema's slots.

use std::collections::HashMap;

use super::schema::{Column, Columns, KeyRules, MAX_COLUMNS, Schema};
use crate::data::error::{Cause, listing};

/// What a field of one file is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Label,
    Ignored,
    Slot(usize),
}

/// The fields of one file, as its header or layout describes them.
#[derive(Debug)]
pub struct Fields {
    pub names: Vec<String>,
    pub label: Option<usize>,
    /// Fields that the layout itself makes numeric.
    pub numeric: Vec<bool>,
    /// Fields that the layout itself leaves out.
    pub row_ids: Vec<usize>,
}

/// Finds names: by exact spelling first, then in any case.
pub struct NameIndex {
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

/// Marks those of `names` that `chosen` lists.
pub fn named<'a>(names: impl ExactSizeIterator<Item = &'a String>, chosen: &[String]) -> Vec<bool> {
    let (mut marks, index) = (vec![false; names.len()], NameIndex::new(names));
    chosen.iter().filter_map(|name| index.find(name)).for_each(|at| marks[at] = true);
    marks
}

impl Fields {
    /// Categorical fields with these names, which must be distinct.
    pub fn new(names: Vec<String>, label: Option<usize>) -> Result<Self, Cause> {
        if names.len() > MAX_COLUMNS {
            return Err(Cause::TooManyColumns { found: names.len(), limit: MAX_COLUMNS });
        }
        let index = NameIndex::new(&names);
        let repeated = |&(at, name): &(_, &String)| !name.is_empty() && index.exact[name] != at;
        if let Some((_, name)) = names.iter().enumerate().find(repeated) {
            return Err(Cause::DuplicateColumn { name: name.clone() });
        }
        Ok(Self { numeric: vec![false; names.len()], names, label, row_ids: Vec::new() })
    }

    pub fn find(&self, name: &str) -> Result<usize, Cause> {
        NameIndex::new(&self.names).find(name).ok_or_else(|| self.lacks(name))
    }

    pub fn lacks(&self, name: &str) -> Cause {
        Cause::NoSuchColumn { name: name.to_owned(), found: listing(&self.names) }
    }

    /// The fields to learn from. One without a name is a data frame's row number, or follows a
    /// trailing delimiter. pandas calls such a column `Unnamed: 0` once it has read it.
    pub fn features(&self, columns: &Columns) -> impl Iterator<Item = usize> {
        let (ignored, rules) = (named(self.names.iter(), &columns.ignore), columns.rules);
        (0..self.names.len()).filter(move |&field| {
            let name = &self.names[field];
            let unnamed = name.is_empty() || rules != KeyRules::V1 && name.starts_with("Unnamed: ");
            let structural = Some(field) == self.label || self.row_ids.contains(&field);
            !structural && !ignored[field] && !unnamed
        })
    }

    /// A column for each feature, which is numeric if the caller or the layout says so.
    pub fn columns(&self, columns: &Columns) -> Result<Vec<Column>, Cause> {
        let [numeric, categorical] =
            [&columns.numeric, &columns.categorical].map(|list| named(self.names.iter(), list));
        let column = |field: usize| {
            let name = self.names[field].clone();
            if numeric[field] && categorical[field] {
                return Err(Cause::NumericAndCategorical { name });
            }
            let numeric = numeric[field] || self.numeric[field] && !categorical[field];
            Ok(Column { name, numeric, ..Column::default() })
        };
        self.features(columns).map(column).collect()
    }

    /// The role of each field. There must be one for every slot.
    pub fn roles(&self, schema: &Schema) -> Result<Vec<Role>, Cause> {
        let index = NameIndex::new(&self.names);
        let mut roles = vec![Role::Ignored; self.names.len()];
        if let Some(label) = self.label {
            roles[label] = Role::Label;
        }
        for (slot, Column { name, .. }) in schema.slots.iter().enumerate() {
            let field = index.find(name).filter(|&field| roles[field] == Role::Ignored);
            roles[field.ok_or_else(|| self.lacks(name))?] = Role::Slot(slot);
        }
        Ok(roles)
    }
}
