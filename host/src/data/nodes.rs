//! Reads Paddle's node files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::str::FromStr;

use unicode_normalization::UnicodeNormalization;

use super::error::{Cause, DataError, excerpt, listing};
use super::source::cell::{Cell, parse};
use super::source::options::Delimiter;
use super::source::paths;
use super::source::rows::Rows;
use crate::graph::NodeFeature;

/// How many of the node types that were passed over a message names.
const TYPES_NAMED: usize = 8;

/// The type of a feature's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant is named for its type")]
pub enum FeatureKind {
    Feasign,
    Int32,
    Int64,
    Float32,
    Float64,
    String,
}

/// One feature of the nodes that have it, ready for a [`FeatureTable`](crate::graph::FeatureTable).
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "each variant is named for its type")]
pub enum FeatureValues {
    Feasign(NodeFeature<u64>),
    Int32(NodeFeature<i32>),
    Int64(NodeFeature<i64>),
    Float32(NodeFeature<f32>),
    Float64(NodeFeature<f64>),
    /// The bytes after the feature's name.
    String(NodeFeature<u8>),
}

/// What to read from a node file.
#[derive(Clone, Debug)]
pub struct NodeFormat {
    /// Lines of other node types are ignored.
    pub node_type: String,
    /// The names and types of the features. Others are ignored.
    pub features: Vec<(String, FeatureKind)>,
    /// What stands between a feature's values. Its name may end in this or in another mark.
    pub separator: u8,
}

impl NodeFormat {
    /// The format that reads both `likes 5 9` and `likes:5,9`.
    pub fn new(node_type: &str, features: &[(&str, FeatureKind)]) -> Self {
        let features = features.iter().map(|&(name, kind)| (name.to_owned(), kind)).collect();
        Self { node_type: node_type.to_owned(), features, separator: b' ' }
    }
}

/// The nodes of one type.
#[derive(Clone, Debug, PartialEq)]
pub struct Nodes {
    /// Their ids, in file order.
    pub ids: Vec<u64>,
    /// Their features, in the order of [`NodeFormat::features`].
    pub features: Vec<FeatureValues>,
}

/// Reads lines of `type<TAB>id`, each followed by any number of `<TAB>name value value ...`.
///
/// Paddle has one separator after the name and another between the values. Here a declared name
/// ends at the format's [`separator`](NodeFormat::separator), a space, or any punctuation but `_`,
/// `-` and `.`. If it does not end at the separator, commas separate numbers too.
///
/// ```
/// use warpstore::data::{FeatureKind, FeatureValues, NodeFormat, read_nodes};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("nodes.txt");
/// std::fs::write(&path, "user\t7\tage 31\tlikes 5 9\nitem\t5\n")?;
/// let nodes = read_nodes(&[path], &NodeFormat::new("user", &[("likes", FeatureKind::Feasign)]))?;
/// assert_eq!(nodes.ids, [7]);
/// assert!(matches!(&nodes.features[0], FeatureValues::Feasign(likes) if likes.values == [5, 9]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_nodes(paths: &[impl AsRef<Path>], format: &NodeFormat) -> Result<Nodes, DataError> {
    let _span = tracing::info_span!("read_nodes", files = paths.len()).entered();
    let (inputs, mut reader) = (paths::inputs(paths)?, Reader::new(format)?);
    for input in &inputs {
        let mut rows = Rows::open(input, Delimiter::Byte(b'\t'), |line| line.starts_with(b"#"))?;
        while let Some(line) = rows.advance()? {
            reader.take(rows.cells()).map_err(|cause| cause.at(&input.name, line))?;
        }
    }
    if reader.nodes.ids.is_empty() {
        let found = listing(&Vec::from_iter(reader.other_types));
        return Err(inputs[0].failed(Cause::NoNodes { node_type: format.node_type.clone(), found }));
    }
    for ((name, _), owner) in format.features.iter().zip(reader.last_owner) {
        if owner.is_none() {
            tracing::warn!(feature = name, "no node has a feature that was declared");
        }
    }
    Ok(reader.nodes)
}

struct Reader<'a> {
    format: &'a NodeFormat,
    by_name: HashMap<&'a [u8], usize>,
    longest_name: usize,
    /// The declared names, by their loose spelling.
    loose_names: HashMap<String, &'a str>,
    nodes: Nodes,
    seen: HashSet<u64>,
    /// The last node that had each feature.
    last_owner: Vec<Option<u64>>,
    other_types: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    fn new(format: &'a NodeFormat) -> Result<Self, Cause> {
        let mut by_name = HashMap::new();
        for (index, (name, _)) in format.features.iter().enumerate() {
            if by_name.insert(name.as_bytes(), index).is_some() {
                return Err(Cause::RepeatedFeature { name: name.clone() });
            }
        }
        let features = format.features.iter().map(|&(_, kind)| FeatureValues::new(kind)).collect();
        let (nodes, last_owner) = (Nodes { ids: Vec::new(), features }, vec![None; by_name.len()]);
        Ok(Self {
            format,
            longest_name: by_name.keys().map(|name| name.len()).max().unwrap_or(0),
            by_name,
            loose_names: format.features.iter().map(|(name, _)| (loosely(name), &**name)).collect(),
            nodes,
            seen: HashSet::new(),
            last_owner,
            other_types: BTreeSet::new(),
        })
    }

    fn take<'c>(&mut self, mut cells: impl Iterator<Item = Cell<'c>>) -> Result<(), Cause> {
        let (node_type, id) = cells.next().zip(cells.next()).ok_or(Cause::NotANodeLine)?;
        if !node_type.with_text(|text| text == self.format.node_type.as_bytes()) {
            return node_type.with_text(|text| self.pass_type(text));
        }
        let id = id.node_id()?;
        if !self.seen.insert(id) {
            return Err(Cause::RepeatedNode { id });
        }
        self.nodes.ids.push(id);
        cells.try_for_each(|cell| cell.with_text(|text| self.take_feature(id, text)))
    }

    /// Fails if the line's node type is more likely a misspelling of ours.
    fn pass_type(&mut self, found: &[u8]) -> Result<(), Cause> {
        let found = excerpt(found);
        if self.other_types.contains(&found) {
            return Ok(());
        } else if loosely(&found) == loosely(&self.format.node_type) {
            return Err(Cause::NearName { found, declared: self.format.node_type.clone() });
        }
        self.other_types.extend((self.other_types.len() < TYPES_NAMED).then_some(found));
        Ok(())
    }

    /// Likewise for a feature that is not declared.
    fn pass_feature(&self, cell: &[u8]) -> Result<(), Cause> {
        let start = excerpt(cell);
        let is_end = |c: char| c.is_whitespace() || c.is_ascii() && ends_name(c as u8);
        let name = loosely(start.trim_start().split(is_end).next().unwrap_or_default());
        match self.loose_names.get(&name) {
            Some(&declared) => Err(Cause::NearName { found: start, declared: declared.to_owned() }),
            None => Ok(()),
        }
    }

    fn take_feature(&mut self, id: u64, cell: &[u8]) -> Result<(), Cause> {
        let Some(Feature { index, values, separators }) = self.feature(cell) else {
            return self.pass_feature(cell);
        };
        let name = || self.format.features[index].0.clone();
        if self.last_owner[index].replace(id) == Some(id) {
            return Err(Cause::RepeatedFeature { name: name() });
        }
        (self.nodes.features[index].push(id, values, separators))
            .map_err(|(value, kind)| Cause::BadFeature { name: name(), value, kind })
    }

    /// The declared feature that `cell` holds, if any.
    fn feature<'c>(&self, cell: &'c [u8]) -> Option<Feature<'c>> {
        let separator = self.format.separator;
        let named = |end: usize, separators| {
            let values = cell.get(end + 1..).unwrap_or_default();
            Some(Feature { index: *self.by_name.get(&cell[..end])?, values, separators })
        };
        let first = cell.iter().position(|&byte| byte == separator).unwrap_or(cell.len());
        named(first, [separator; 2]).or_else(|| {
            // A declared name may itself hold a mark, so the longest match wins.
            let ends = (0..first.min(self.longest_name + 1)).rev();
            ends.filter(|&end| ends_name(cell[end])).find_map(|end| named(end, [separator, b',']))
        })
    }
}

/// One cell of a node's line.
struct Feature<'a> {
    /// Its place in [`NodeFormat::features`].
    index: usize,
    values: &'a [u8],
    separators: [u8; 2],
}

/// A name without what typing or a spreadsheet may have changed.
fn loosely(name: &str) -> String {
    name.trim().trim_end_matches('.').nfkc().flat_map(char::to_lowercase).collect()
}

fn ends_name(byte: u8) -> bool {
    byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"_-.".contains(&byte)
}

impl FeatureValues {
    fn new(kind: FeatureKind) -> Self {
        match kind {
            FeatureKind::Feasign => Self::Feasign(NodeFeature::default()),
            FeatureKind::Int32 => Self::Int32(NodeFeature::default()),
            FeatureKind::Int64 => Self::Int64(NodeFeature::default()),
            FeatureKind::Float32 => Self::Float32(NodeFeature::default()),
            FeatureKind::Float64 => Self::Float64(NodeFeature::default()),
            FeatureKind::String => Self::String(NodeFeature::default()),
        }
    }

    /// Fails with the value that does not parse and the name of its type.
    fn push(
        &mut self,
        id: u64,
        text: &[u8],
        separators: [u8; 2],
    ) -> Result<(), (String, &'static str)> {
        match self {
            Self::Feasign(feature) => feature.push(id, numbers(text, separators)?),
            Self::Int32(feature) => feature.push(id, numbers(text, separators)?),
            Self::Int64(feature) => feature.push(id, numbers(text, separators)?),
            Self::Float32(feature) => feature.push(id, numbers(text, separators)?),
            Self::Float64(feature) => feature.push(id, numbers(text, separators)?),
            Self::String(feature) => feature.push(id, text.iter().copied()),
        }
        Ok(())
    }
}

fn numbers<T: FromStr>(text: &[u8], separators: [u8; 2]) -> Result<Vec<T>, (String, &'static str)> {
    let values = text.split(|byte| separators.contains(byte)).map(<[u8]>::trim_ascii);
    values
        .filter(|value| !value.is_empty())
        .map(|value| parse(value).ok_or_else(|| (excerpt(value), std::any::type_name::<T>())))
        .collect()
}
