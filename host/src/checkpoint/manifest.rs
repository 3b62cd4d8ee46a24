//! The manifest: what a checkpoint holds, and the size and checksum of each of its files.
//!
//! These types are the format. A change that an older reader would misread needs a new [`VERSION`].

use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use warpstore_kernels::embedding::table::Clock;
use xxhash_rust::xxh3::xxh3_64;

use super::Problem;
use super::id::{IdRange, SaveId};
use super::part::{Part, hex, malformed, open};
use crate::device::Call;
use crate::embedding::{Clocks, Local, RowStream, TableConfig, clock};
use crate::{Result, Stream};

/// The newest format version. A checkpoint is written in the oldest version that can hold it.
pub const VERSION: u64 = 2;
pub const MANIFEST: &str = "manifest.json";
const FORMAT: &str = "warpstore";
/// Enough for some tens of terabytes of parts.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: String,
    version: u64,
    /// Of the text of `checkpoint`.
    xxh3: String,
    #[serde(borrow)]
    checkpoint: &'a RawValue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The save that wrote it. Version 0.1.0 leaves this out.
    pub save: Option<SaveId>,
    pub contents: Contents,
    pub metadata: serde_json::Value,
    /// Oldest first.
    pub layers: Vec<Layer>,
}

/// What a checkpoint holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Contents {
    /// An embedding table.
    Table(TableInfo),
    /// A graph.
    Graph(GraphInfo),
}

/// A saved table, apart from its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableInfo {
    /// Its settings.
    pub config: TableConfig,
    /// Its number of shards, to each of which the memory limit applied. Version 0.1.0 leaves this
    /// out.
    pub shards: Option<usize>,
    /// Its number of keys. A save for serving holds fewer.
    pub keys: u64,
    /// Its number of pushes.
    pub steps: u64,
    /// For the `plain` accessor's Adam, each beta to the power of `steps`.
    pub powers: [f64; 2],
    /// The count of each key space that has Adam. It is empty if all have the table's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) adam: Vec<Option<AdamCount>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct AdamCount {
    steps: u64,
    powers: [f64; 2],
}

/// A saved graph, apart from its arrays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GraphInfo {
    /// Its number of nodes, of all types.
    pub nodes: u64,
    /// Its number of edges.
    pub edges: u64,
    /// The names of its edge types.
    pub edge_types: Vec<String>,
    /// Its node types. None are listed for an untyped graph without times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_types: Vec<NodeTypeInfo>,
    /// If node types are listed, the numbers of each edge type's node type and neighbour type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edge_ends: Vec<[usize; 2]>,
}

/// A node type of a saved graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeTypeInfo {
    /// Its name.
    pub name: String,
    /// Its number of nodes.
    pub nodes: u64,
    /// Whether its ids are the numbers of texts, which are saved with it.
    pub has_texts: bool,
}

/// What one save wrote, or what several did that were folded together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    pub kind: LayerKind,
    /// For each list of a table, the rows in `parts`.
    pub rows: Vec<u64>,
    /// The keys that are gone since the layers before.
    pub erasures: Vec<Part>,
    pub parts: Vec<Part>,
    /// For a folded layer, the latest of the saves that it takes the place of, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<IdRange>,
}

/// The kinds of save that a checkpoint is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LayerKind {
    /// Everything.
    Full,
    /// What has changed since the layers before.
    Increment,
    /// The rows that are worth serving.
    Base,
    /// Those of them that have changed enough since they were last saved for serving.
    Delta,
}

/// One of the saves that a checkpoint is made of, or several small ones that were folded together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LayerInfo {
    /// Its kind.
    pub kind: LayerKind,
    /// The table rows that it wrote.
    pub rows: u64,
    /// Its files.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
}

impl TableInfo {
    /// One part of a table, as it is now.
    pub(super) fn of_part(stream: &Stream, part: &Local) -> Result<Self> {
        let (rows, clocks) =
            (RowStream::new(stream.clone(), part), part.clocks(&Call::new(stream))?);
        let (config, Clock { steps, powers, .. }) = (rows.config(), clocks.table);
        let count = |(space, &Clock { steps, powers, .. }): (usize, &Clock)| {
            config.has_adam(space).then_some(AdamCount { steps, powers })
        };
        let mut adam = Vec::from_iter(clocks.spaces.iter().enumerate().map(count));
        if adam.iter().flatten().all(|&own| own == AdamCount { steps, powers }) {
            adam.clear();
        }
        Ok(Self { config, shards: Some(1), keys: rows.size()?.keys as u64, steps, powers, adam })
    }

    pub(super) fn clocks(&self) -> Clocks {
        let table = clock(self.steps, self.powers);
        let of_space = |space| match self.adam.get(space) {
            Some(&Some(AdamCount { steps, powers })) => clock(steps, powers),
            _ => table,
        };
        Clocks { table, spaces: (0..self.config.spaces.len()).map(of_space).collect() }
    }

    /// Whether release 0.1.0, whose Adam has the table's powers in every key space, would train it alike.
    fn suits_first_release(&self) -> bool {
        self.config.suits_first_release()
            && self.adam.iter().flatten().all(|own| own.powers == self.powers)
    }

    fn validate(&self) -> Result<(), Problem> {
        self.config.validate().map_err(malformed)?;
        if ![0, self.config.spaces.len()].contains(&self.adam.len()) {
            return Err(malformed("its step counts do not fit its key spaces"));
        }
        let most = self.adam.iter().flatten().map(|own| own.steps).fold(self.steps, u64::max);
        if most > i64::MAX as u64 {
            return Err(malformed(format!("no table has had {most} pushes")));
        }
        Ok(())
    }
}

impl LayerKind {
    pub(super) fn is_for_serving(self) -> bool {
        matches!(self, Self::Base | Self::Delta)
    }
}

impl Layer {
    pub fn new(kind: LayerKind) -> Self {
        Self {
            kind,
            rows: Vec::new(),
            erasures: Vec::new(),
            parts: Vec::new(),
            replaces: Vec::new(),
        }
    }

    /// Its parts, in the order in which they are applied.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.erasures.iter().chain(&self.parts)
    }

    /// The saves whose rows and erasures it has, as far as they are known.
    pub fn saves(&self) -> Vec<IdRange> {
        if !self.replaces.is_empty() {
            return self.replaces.clone();
        }
        let own = self.files().next().and_then(|part| SaveId::of_part(&part.name));
        Vec::from_iter(own.map(IdRange::only))
    }

    pub fn info(&self) -> LayerInfo {
        LayerInfo {
            kind: self.kind,
            rows: self.rows.iter().copied().fold(0, u64::saturating_add),
            files: self.files().count(),
            bytes: self.files().map(|part| part.bytes).fold(0, u64::saturating_add),
        }
    }
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        Self::from_text(folder, &Self::read_text(folder)?)
    }

    /// The first half of [`read`](Manifest::read).
    pub fn read_text(folder: &Path) -> Result<Vec<u8>> {
        let path = folder.join(MANIFEST);
        let text = open(&path).and_then(|mut file| {
            if file.metadata()?.len() > MAX_BYTES {
                return Err(malformed(format!("it is larger than {MAX_BYTES} bytes")));
            }
            let mut text = Vec::new();
            file.read_to_end(&mut text)?;
            Ok(text)
        });
        text.map_err(|problem| problem.at(&path))
    }

    /// The second half of [`read`](Manifest::read).
    pub fn from_text(folder: &Path, text: &[u8]) -> Result<Self> {
        Self::parse(text).map_err(|problem| problem.at(&folder.join(MANIFEST)))
    }

    /// Whether the folder's manifest is the one that this save wrote.
    pub fn is_from(folder: &Path, save: SaveId) -> bool {
        Self::read(folder).is_ok_and(|manifest| manifest.save == Some(save))
    }

    fn parse(text: &[u8]) -> Result<Self, Problem> {
        /// All that a later version promises to keep.
        #[derive(Deserialize)]
        struct Label {
            format: String,
            version: u64,
        }
        let Label { format, version } = serde_json::from_slice(text).map_err(malformed)?;
        if format != FORMAT || version == 0 {
            return Err(Problem::Malformed(format!("its format is `{format}`, version {version}")));
        }
        if version > VERSION {
            return Err(Problem::Version { found: version, newest: VERSION });
        }
        let Envelope { xxh3, checkpoint, .. } = serde_json::from_slice(text).map_err(malformed)?;
        if hex(xxh3_64(checkpoint.get().as_bytes())) != xxh3 {
            return Err(Problem::Checksum);
        }
        let manifest: Self = serde_json::from_str(checkpoint.get()).map_err(malformed)?;
        let needed = manifest.version();
        if version < needed {
            let lacks = match manifest.contents {
                Contents::Graph(_) => "node types",
                Contents::Table(_) => "such table",
            };
            return Err(malformed(format!("version {version} has no {lacks}")));
        }
        if let Contents::Table(table) = &manifest.contents {
            if version > needed {
                return Err(Problem::Version { found: version, newest: needed });
            }
            table.validate()?;
        }
        manifest.files().try_for_each(Part::validate)?;
        Ok(manifest)
    }

    /// The format version that it is written in.
    fn version(&self) -> u64 {
        let suits_first_release = match &self.contents {
            Contents::Graph(graph) => graph.node_types.is_empty(),
            // A `plain` table's saves for serving have no state.
            Contents::Table(table) => {
                table.suits_first_release()
                    && (!self.is_for_serving() || table.config.ensure_ctr().is_ok())
            }
        };
        if suits_first_release { 1 } else { 2 }
    }

    /// One line with no ending, which no conversion of line endings can change.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Problem> {
        let checkpoint = &*serde_json::value::to_raw_value(self).map_err(malformed)?;
        let xxh3 = hex(xxh3_64(checkpoint.get().as_bytes()));
        let version = self.version();
        let envelope = Envelope { format: FORMAT.to_owned(), version, xxh3, checkpoint };
        let text = serde_json::to_vec(&envelope).map_err(malformed)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(Problem::Unsuitable(format!("it would be larger than {MAX_BYTES} bytes")));
        }
        // Metadata can be nested more deeply than the parser goes.
        serde_json::from_str::<Self>(checkpoint.get()).map_err(malformed)?;
        Ok(text)
    }

    pub fn files(&self) -> impl Iterator<Item = &Part> {
        self.layers.iter().flat_map(Layer::files)
    }

    /// The ids in the names of its files, oldest first.
    pub fn ids(&self) -> Vec<SaveId> {
        let mut ids = Vec::from_iter(self.files().filter_map(|part| SaveId::of_part(&part.name)));
        ids.dedup();
        ids
    }

    pub fn is_for_serving(&self) -> bool {
        self.layers.iter().any(|layer| layer.kind.is_for_serving())
    }

    /// Whether it has only deltas, which say nothing of the keys that they lack.
    pub fn lacks_base(&self) -> bool {
        self.layers.first().is_some_and(|layer| layer.kind == LayerKind::Delta)
    }
}
