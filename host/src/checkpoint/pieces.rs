//! Tables that the caller has cut out of one, by a rule of its own.

use crate::embedding::{Local, Parts, PartsMut, Scope, Table, TableConfig};
use crate::{Error, Result, Stream};

/// Such tables as the parts of a store.
pub struct Pieces<'a> {
    tables: Vec<(&'a Stream, &'a mut Table)>,
    /// The index of a key's table, by key space and key. There may be no such table.
    owner: &'a dyn Fn(usize, u64) -> usize,
}

impl<'a> Pieces<'a> {
    /// Fails unless there is a table, and each takes a call of this scope.
    pub fn new(
        tables: Vec<(&'a Stream, &'a mut Table)>,
        scope: Scope,
        owner: &'a dyn Fn(usize, u64) -> usize,
    ) -> Result<Self> {
        if tables.is_empty() {
            return Err(Error::invalid("shards", "there are none"));
        }
        tables.iter().try_for_each(|(stream, table)| table.store.admits(stream, scope))?;
        Ok(Self { tables, owner })
    }

    /// A stream for calls on the whole. Each table works on its own.
    pub fn stream(&self) -> &'a Stream {
        self.tables[0].0
    }
}

impl Parts for Pieces<'_> {
    fn config(&self) -> &TableConfig {
        self.tables[0].1.config()
    }

    fn parts(&self, _stream: &Stream) -> Vec<(Stream, &Local)> {
        self.tables.iter().map(|(stream, table)| (Stream::clone(stream), &table.store)).collect()
    }

    fn part_count(&self) -> usize {
        self.tables.len()
    }

    fn part_of(&self, space: usize, key: u64) -> Option<usize> {
        Some((self.owner)(space, key)).filter(|&index| index < self.tables.len())
    }
}

impl PartsMut for Pieces<'_> {
    fn parts_mut(&mut self, _stream: &Stream) -> Vec<(Stream, &mut Local)> {
        let tables = self.tables.iter_mut();
        tables.map(|(stream, table)| (Stream::clone(stream), &mut table.store)).collect()
    }
}
