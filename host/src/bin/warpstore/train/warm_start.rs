//! Puts vectors that were imported without a model into a new one.

use anyhow::{Context, Result, ensure};
use warpstore::data::{CellKeys, Schema};
use warpstore::models::FactorizationMachine;

use crate::console::{counted, say_once};
use crate::describe::listed;
use crate::notes::WarmStart;
use crate::saved::Saved;

/// `model` is empty, and is for data with this schema.
pub fn fill(model: &mut FactorizationMachine, schema: &Schema, imported: &Saved) -> Result<()> {
    let start = imported.notes.warm_start.as_ref().expect("the vectors were imported");
    let spaces = find_spaces(start, schema, &model.table().config().slots)?;
    ensure!(spaces.len() == imported.config.spaces.len(), "their notes do not fit their table");
    let (stream, table) = model.whole_mut()?;
    let (mut largest, mut keys) = (vec![None; spaces.len()], 0);
    imported.checkpoint.for_each_rows(|space, rows| {
        largest[space] = largest[space].max(rows.keys.iter().copied().max());
        keys += rows.keys.len();
        table.import(stream, spaces[space], &rows)
    })?;
    largest.into_iter().flatten().try_for_each(|key| schema.ensure_keys_fit(key))?;
    ensure!(table.len(stream)? == keys, "columns that share a key space have the same key");
    let vectors = counted(keys as u64, "imported vector");
    say_once(model.table().cluster(), format!("Starting from {vectors}."));
    Ok(())
}

/// The model's key space for each of the imported ones.
fn find_spaces(start: &WarmStart, schema: &Schema, slots: &[usize]) -> Result<Vec<usize>> {
    let (cells, count) = (CellKeys::new(schema, None), slots.iter().max().map_or(0, |it| it + 1));
    ensure!(
        !start.has_values || !schema.shared_keys || schema.has_values,
        "the values of MultiSlot data are keys already, so name the file's column `key`"
    );
    let find = |(space, name): (usize, &Option<String>)| {
        let Some(name) = name else {
            ensure!(
                start.columns.len() == count,
                "they do not say which column of the data they belong to; import them with --column"
            );
            return Ok(space);
        };
        cells.slot(name).map(|slot| slots[slot]).context("the data lacks one of their columns")
    };
    let spaces = start.columns.iter().enumerate().map(find).collect::<Result<Vec<_>>>()?;
    for (column, space) in schema.slots.iter().zip(slots) {
        ensure!(
            !((start.has_values || !schema.shared_keys)
                && column.numeric
                && spaces.contains(space)),
            "column `{}` is numeric, and only a model has its buckets; import the vectors with \
             --like, or name the column in --categorical",
            listed(&[&column.name])
        );
    }
    Ok(spaces)
}
