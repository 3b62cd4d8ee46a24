//! The columns of a file of vectors.

use crate::data::error::{Cause, listing};
use crate::data::log::fields::NameIndex;

/// The footer's key for what a writer was given to keep.
pub const METADATA: &str = "warpstore";

/// What a column holds. They are written in this order.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Space,
    Column,
    Key,
    /// A raw cell, in place of a key. It is only read.
    Value,
    Vector,
    Show,
    Click,
    Weight,
    HasVector,
    /// It is only written.
    State,
}

impl Field {
    /// The values of a `ctr` row before its vector.
    pub const HEAD: [Self; 3] = [Self::Show, Self::Click, Self::Weight];

    pub fn name(self) -> &'static str {
        match self {
            Self::Space => "space",
            Self::Column => "column",
            Self::Key => "key",
            Self::Value => "value",
            Self::Vector => "vector",
            Self::Show => "show",
            Self::Click => "click",
            Self::Weight => "weight",
            Self::HasVector => "has_vector",
            Self::State => "state",
        }
    }

    /// The fields that are read from a file with these columns, and the position of each.
    pub fn find_all(names: &[String]) -> Result<Vec<(Self, usize)>, Cause> {
        use Field::*;
        let index = NameIndex::new(names);
        let find = |field: Self| index.find(field.name()).map(|at| (field, at));
        let lacks =
            |names_wanted| Cause::NoVectorColumn { wanted: names_wanted, found: listing(names) };
        let key = find(Key).or_else(|| find(Value)).ok_or_else(|| lacks("`key` or `value`"))?;
        let vector = find(Vector).or_else(|| index.find("embedding").map(|at| (Vector, at)));
        let vector = vector.ok_or_else(|| lacks("`vector` or `embedding`"))?;
        let optional = [Space, Column, Show, Click, Weight, HasVector].into_iter().filter_map(find);
        let found = Vec::from_iter([key, vector].into_iter().chain(optional));
        for &(_, at) in &found {
            if names.iter().filter(|name| name.eq_ignore_ascii_case(&names[at])).count() > 1 {
                return Err(Cause::DuplicateColumn { name: names[at].clone() });
            }
        }
        Ok(found)
    }
}
