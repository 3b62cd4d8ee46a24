//! Loading tables.

use bytemuck::Zeroable;
use warpstore_kernels::embedding::table::Clock;

use super::block::Block;
use super::part::{Extent, malformed, read_parts};
use super::{Checkpoint, Contents, Problem, TableInfo};
use crate::device::Call;
use crate::embedding::{Scope, Table, TableConfig};
use crate::{Result, Stream};

/// # Loading tables
///
/// A load streams the rows in bounded memory, and checks each file before it uses it.
impl Checkpoint {
    /// The saved table's description. Fails if the checkpoint holds something else.
    pub fn table(&self) -> Result<&TableInfo> {
        match self.contents() {
            Contents::Table(table) => Ok(table),
            _ => Err(self.error(Problem::Unsuitable("it holds a graph, not a table".into()))),
        }
    }

    /// The saved table, on the stream's device.
    pub fn load_table(&self, stream: &Stream) -> Result<Table> {
        self.load_table_as(stream, self.table()?.config.clone())
    }

    /// Likewise with other settings, such as rates, slots, a memory limit or a precision. The rows
    /// of each key space must have as many values and as much state as the saved ones.
    pub fn load_table_as(&self, stream: &Stream, config: TableConfig) -> Result<Table> {
        let _span = tracing::info_span!("load", folder = %self.folder.display()).entered();
        let mut table = self.empty_table(stream, config)?;
        table.reserve(stream, &self.first_rows()?)?;
        self.for_each_block(|list, block| apply(stream, &mut table, list, &block))?;
        let (found, saved) = (table.len(stream)? as u64, self.table()?.keys);
        if found != saved && !self.is_for_serving() {
            let reason = format!("its files hold {found} keys, but {saved} were saved");
            return Err(self.error(malformed(reason)));
        }
        Ok(table)
    }

    /// The saved table as one shard on each of `streams`, however many it was saved from.
    ///
    /// `owner` is given a key space and a key, and returns the index of the key's shard. A key is
    /// left out if there is no such shard, so each of several processes can load its own.
    pub fn load_shards(
        &self,
        streams: &[Stream],
        owner: impl Fn(usize, u64) -> usize,
    ) -> Result<Vec<Table>> {
        self.load_shards_as(streams, &self.table()?.config, owner)
    }

    /// Likewise with other settings, as in [`load_table_as`](Checkpoint::load_table_as).
    pub fn load_shards_as(
        &self,
        streams: &[Stream],
        config: &TableConfig,
        owner: impl Fn(usize, u64) -> usize,
    ) -> Result<Vec<Table>> {
        let _span = tracing::info_span!("load", folder = %self.folder.display()).entered();
        let shards = streams.iter().map(|stream| self.empty_table(stream, config.clone()));
        let mut shards = shards.collect::<Result<Vec<_>>>()?;
        let (spaces, layouts) = (config.spaces.len(), config.list_layouts());
        self.for_each_block(|list, block| {
            for (index, (stream, shard)) in streams.iter().zip(&mut shards).enumerate() {
                let own = block.filter(layouts[list], |key| owner(list % spaces, key) == index);
                apply(stream, shard, list, &own)?;
            }
            Ok(())
        })?;
        streams.iter().zip(&shards).try_for_each(|(stream, shard)| shard.check(stream))?;
        Ok(shards)
    }

    /// Applies the checkpoint's rows and erasures to `table`, which keeps its other keys, its
    /// settings and its number of pushes. This is how a server takes up a delta.
    ///
    /// The files are read twice, so that a damaged one is found before anything changes.
    pub fn merge_into(&self, stream: &Stream, table: &mut Table) -> Result<()> {
        self.ensure_fits(table.config())?;
        table.store.admits(stream, Scope::AllRows("a load"))?;
        self.for_each_block(|_, _| Ok(()))?;
        self.for_each_block(|list, block| apply(stream, table, list, &block))?;
        table.check(stream)
    }

    /// Gives `each` every block with its list, in the order in which they must be applied.
    fn for_each_block(&self, mut each: impl FnMut(usize, Block) -> Result<()>) -> Result<()> {
        let layouts = self.table()?.config.list_layouts();
        read_parts(&self.folder, self.manifest.files(), Extent::All, |path, tensors| {
            let blocks = Block::of(tensors, &layouts, Extent::All).map_err(|why| why.at(path))?;
            blocks.into_iter().try_for_each(|(list, block)| each(list, block))
        })
    }

    fn empty_table(&self, stream: &Stream, config: TableConfig) -> Result<Table> {
        let mut table = Table::new(stream, config)?;
        self.ensure_fits(table.config())?;
        let &TableInfo { steps, powers, .. } = self.table()?;
        table.store.set_clock(&Call::new(stream), Clock { steps, powers, ..Clock::zeroed() })?;
        Ok(table)
    }

    fn ensure_fits(&self, config: &TableConfig) -> Result<()> {
        let saved = &self.table()?.config;
        if saved.spaces.len() == config.spaces.len()
            && saved.list_layouts() == config.list_layouts()
        {
            return Ok(());
        }
        let reason = "its rows differ from the table's in their key spaces, dims or optimizer";
        Err(self.error(Problem::Unsuitable(reason.into())))
    }

    /// For each key space, the rows of the first layer, if its files are large enough for them.
    fn first_rows(&self) -> Result<Vec<usize>> {
        let config = &self.table()?.config;
        let layouts = config.list_layouts();
        let plausible = self.manifest.layers.first().filter(|layer| {
            let sizes = layer.rows.iter().zip(&layouts);
            let bytes: u128 = sizes.map(|(&n, row)| u128::from(n) * row.bytes() as u128).sum();
            layer.rows.len() == layouts.len() && bytes <= u128::from(layer.info().bytes)
        });
        let layer = plausible
            .ok_or_else(|| self.error(malformed("it claims more rows than its files can hold")))?;
        Ok(layer.rows[..config.spaces.len()].iter().map(|&rows| rows as usize).collect())
    }
}

fn apply(stream: &Stream, table: &mut Table, list: usize, block: &Block) -> Result<()> {
    table.call_mut(stream, Scope::AllRows("a load"), |store, call| {
        store.restore(&call, list, &block.erased, &block.rows)
    })
}
