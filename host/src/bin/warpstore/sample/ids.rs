//! Node ids as the user writes and reads them.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;
use warpstore::graph::{NodeType, Schema, TextIds};

/// The nodes of `--nodes`, which are of the graph's first type.
pub struct StartNodes {
    pub ids: Vec<u64>,
    /// The texts that the graph lacks. Their ids follow those of its own.
    unknown: TextIds,
}

/// A node's id, as the files have it.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum Name<'a> {
    Number(u64),
    Text(&'a str),
}

impl StartNodes {
    pub fn new(lists: &[String], schema: &Schema) -> Result<Self> {
        let mut unknown = TextIds::default();
        let Some(texts) = &schema.node_types()[0].texts else {
            return Ok(Self { ids: numbers(lists)?, unknown });
        };
        // A text id may have commas of its own.
        let listed = lists.iter().flat_map(|list| {
            list.splitn(if texts.id(list.trim()).is_some() { 1 } else { usize::MAX }, ',')
        });
        let id = |text| texts.id(text).unwrap_or_else(|| texts.len() as u64 + unknown.add(text));
        Ok(Self { ids: listed.map(str::trim).map(id).collect(), unknown })
    }

    /// The name of one of these nodes, or of one of the graph's.
    pub fn name<'a>(&'a self, node_type: &'a NodeType, id: u64) -> Name<'a> {
        let text = |texts: &'a TextIds| {
            texts.text(id).or_else(|| self.unknown.text(id - texts.len() as u64))
        };
        node_type.texts.as_deref().and_then(text).map_or(Name::Number(id), Name::Text)
    }
}

pub fn numbers(lists: &[String]) -> Result<Vec<u64>> {
    let number = |text: &str| {
        text.trim().parse().ok().with_context(|| {
            let name = Name::Text(text);
            format!("--nodes has {name}; expected a whole number from 0 to 2^64 - 1, or --ids text")
        })
    };
    lists.iter().flat_map(|list| list.split(',')).map(number).collect()
}

/// A text is quoted if it has spaces, or characters that could act on a terminal.
impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |letter: char| letter != ' ' && letter.escape_debug().len() == 1;
        match *self {
            Self::Number(id) => id.fmt(f),
            Self::Text(text) if !text.is_empty() && text.chars().all(is_plain) => f.write_str(text),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}
