//! A table's rows as tensors.
//!
//! A table has a *list* of rows for each key space, and as many again if keys wait for a minimum
//! count. A part holds at most one block of each list.

use std::collections::BTreeMap;

use super::Problem;
use super::part::{Data, Extent, PART_BYTES, Part, PartWriter, Tensor, malformed};
use crate::Result;
use crate::embedding::{RowLayout, Rows, TableConfig};

/// The layout of each list in the files of a table. A `plain` table's saves for serving have only values.
pub fn file_layouts(config: &TableConfig, is_for_serving: bool) -> Vec<RowLayout> {
    let (layouts, has_state) =
        (config.list_layouts(), !is_for_serving || config.ensure_ctr().is_ok());
    layouts.into_iter().map(|whole| if has_state { whole } else { whole.without_state() }).collect()
}

/// Some rows and erased keys of one list.
#[derive(Default)]
pub struct Block {
    pub rows: Rows,
    /// One for each row, or none in a `ctr` table's save for serving.
    pub fingerprints: Vec<u64>,
    pub erased: Vec<u64>,
}

impl Block {
    /// The blocks among the tensors of a part, by list.
    pub fn of(
        tensors: Vec<Tensor>,
        layouts: &[RowLayout],
        extent: Extent,
    ) -> Result<BTreeMap<usize, Self>, Problem> {
        let mut blocks = BTreeMap::<usize, Self>::new();
        for Tensor { name, data, .. } in tensors {
            let unknown = || malformed(format!("it has an unknown tensor, `{name}`"));
            let (list, field) = name.split_once('.').ok_or_else(unknown)?;
            let list =
                list.parse().ok().filter(|&list| list < layouts.len()).ok_or_else(unknown)?;
            let block = blocks.entry(list).or_default();
            match (field, data) {
                ("keys", Data::U64(keys)) => block.rows.keys = keys,
                ("fingerprints", Data::U64(fingerprints)) => block.fingerprints = fingerprints,
                ("erased", Data::U64(erased)) => block.erased = erased,
                ("values", Data::F32(values)) => block.rows.values = values,
                ("state", Data::F32(state)) => block.rows.state = state,
                ("tags", Data::U32(tags)) => block.rows.tags = tags,
                _ => return Err(unknown()),
            }
        }
        for (&list, Self { rows, fingerprints, .. }) in &blocks {
            let (len, RowLayout { values, state, tags }) = (rows.keys.len(), layouts[list]);
            let found = [rows.values.len(), rows.state.len(), rows.tags.len()];
            let fits = extent == Extent::Keys || found == [values, state, tags].map(|n| n * len);
            if !fits || ![0, len].contains(&fingerprints.len()) {
                return Err(malformed(format!("list {list} does not fit the table's settings")));
            }
        }
        Ok(blocks)
    }

    /// The rows and erased keys for which `keep` is true. It is asked about the rows first.
    pub fn filter(&self, layout: RowLayout, mut keep: impl FnMut(u64) -> bool) -> Self {
        let (from, mut rows, mut fingerprints) = (&self.rows, Rows::default(), Vec::new());
        for (at, _) in from.keys.iter().enumerate().filter(|&(_, &key)| keep(key)) {
            rows.push(from, at, layout);
            fingerprints.extend(self.fingerprints.get(at));
        }
        let erased = self.erased.iter().copied().filter(|&key| keep(key)).collect();
        Self { rows, fingerprints, erased }
    }

    fn append(&mut self, Self { rows, fingerprints, erased }: Self) {
        fn join<T>(to: &mut Vec<T>, from: Vec<T>) {
            if to.is_empty() { *to = from } else { to.extend(from) }
        }
        join(&mut self.rows.keys, rows.keys);
        join(&mut self.rows.values, rows.values);
        join(&mut self.rows.state, rows.state);
        join(&mut self.rows.tags, rows.tags);
        join(&mut self.fingerprints, fingerprints);
        join(&mut self.erased, erased);
    }

    /// An upper bound on its size in a file.
    fn bytes(&self) -> usize {
        const HEADER: usize = 600;
        let Rows { keys, values, state, tags } = &self.rows;
        let long = keys.len() + self.fingerprints.len() + self.erased.len();
        HEADER + 8 * long + 4 * (values.len() + state.len() + tags.len())
    }

    /// Empty tensors are left out.
    fn into_tensors(self, list: usize) -> impl Iterator<Item = Tensor> {
        let Self { rows: Rows { keys, values, state, tags }, fingerprints, erased } = self;
        let len = keys.len();
        let matrix = |elements: usize| vec![len, elements / len.max(1)];
        let fields = [
            ("keys", vec![len], Data::U64(keys)),
            ("fingerprints", vec![fingerprints.len()], Data::U64(fingerprints)),
            ("erased", vec![erased.len()], Data::U64(erased)),
            ("values", matrix(values.len()), Data::F32(values)),
            ("state", matrix(state.len()), Data::F32(state)),
            ("tags", matrix(tags.len()), Data::U32(tags)),
        ];
        let fields = fields.into_iter().filter(|(_, shape, _)| !shape.contains(&0));
        fields.map(move |(field, shape, data)| Tensor {
            name: format!("{list}.{field}"),
            shape,
            data,
        })
    }
}

/// Packs blocks of up to [`PART_BYTES`] into parts.
pub struct BlockWriter {
    parts: PartWriter,
    pending: BTreeMap<usize, Block>,
    bytes: usize,
}

impl BlockWriter {
    pub fn new(parts: PartWriter) -> Self {
        Self { parts, pending: BTreeMap::new(), bytes: 0 }
    }

    pub fn add(&mut self, list: usize, block: Block) -> Result<()> {
        if self.bytes + block.bytes() > PART_BYTES {
            self.flush()?;
        }
        self.bytes += block.bytes();
        self.pending.entry(list).or_default().append(block);
        Ok(())
    }

    /// Writes the erased keys of each list to parts of their own. No rows may be pending.
    pub fn write_erasures(
        &mut self,
        lists: Vec<impl IntoIterator<Item = u64>>,
    ) -> Result<Vec<Part>> {
        for (list, keys) in lists.into_iter().enumerate() {
            for erased in Vec::from_iter(keys).chunks(PART_BYTES / 8) {
                self.add(list, Block { erased: erased.to_vec(), ..Block::default() })?;
            }
        }
        self.finish()
    }

    /// As [`PartWriter::finish`].
    pub fn finish(&mut self) -> Result<Vec<Part>> {
        self.flush()?;
        self.parts.finish()
    }

    fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.bytes = 0;
        let blocks = std::mem::take(&mut self.pending).into_iter();
        self.parts.write(blocks.flat_map(|(list, block)| block.into_tensors(list)).collect())
    }
}
