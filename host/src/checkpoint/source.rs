//! Rows in files, as a table takes them in.

use foldhash::HashSet;

use crate::Result;
use crate::embedding::Rows;

/// Files that give the same rows each time that they are read, in every process.
pub trait RowSource {
    /// The keys of a list that are erased. Those that also have a row come back.
    fn erased(&self, list: usize) -> HashSet<u64>;

    /// Checks the files, and gives `each` the keys of every block of rows.
    fn verify(&self, each: impl FnMut(KeyBlock) -> Result<()>) -> Result<()>;

    /// Gives `each` the blocks of rows with their list. A key's last row is the one that counts.
    fn for_each_rows(&self, each: impl FnMut(usize, Rows) -> Result<()>) -> Result<()>;
}

/// Keys of one list.
pub struct KeyBlock {
    pub list: usize,
    pub keys: Vec<u64>,
    /// Such blocks come last, and have a key once among them.
    pub is_in_oldest_layer: bool,
}

/// Counts distinct keys among blocks. Those of the oldest layer, which is the largest, need not be
/// remembered.
pub struct DistinctKeys(Vec<HashSet<u64>>);

impl DistinctKeys {
    pub fn new(lists: usize) -> Self {
        Self(vec![HashSet::default(); lists])
    }

    /// How many of these keys of `block` have not been counted yet.
    pub fn count(&mut self, block: &KeyBlock, keys: impl Iterator<Item = u64>) -> usize {
        let seen = &mut self.0[block.list];
        match block.is_in_oldest_layer {
            true => keys.filter(|key| !seen.contains(key)).count(),
            false => keys.filter(|&key| seen.insert(key)).count(),
        }
    }
}
