//! The part of `import` and `export` that is for Paddle's text tables.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use warpstore::checkpoint::Checkpoint;
use warpstore::data::{PaddleExport, PaddleTable};
use warpstore::embedding::{Accessor, Ctr, CtrOptimizer, Table, TableConfig};
use warpstore::{Device, Stream};

use crate::console::{counted, say};
use crate::notes::Notes;
use crate::saved::Saved;
use crate::temporary::Temporary;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum OptimizerChoice {
    #[default]
    Adagrad,
    CoordinateAdagrad,
    AdagradV2,
    Adam,
    SharedAdam,
}

pub fn read(
    stream: &Stream,
    from: &Path,
    optimizer: OptimizerChoice,
    like: Option<Saved>,
) -> Result<(Table, Notes)> {
    let like = like.map(|Saved { config, notes, .. }| (config, notes.for_new_model()));
    let ctr = match like.as_ref().map(|(config, _)| config.accessor) {
        None => Ctr::new(optimizer.to_optimizer()),
        Some(Accessor::Ctr(ctr)) => ctr,
        Some(_) => bail!("the --like model must have `ctr` rows, as Paddle's tables do"),
    };
    let tables = PaddleTable::open_all(from, ctr)?;
    report_skipped(&tables);
    let dims: Vec<_> = tables.iter().flat_map(PaddleTable::dims).collect();
    ensure!(!dims.is_empty(), "{} has no rows", from.display());
    // A table without rows has no dim, and needs a key space only to match a model.
    let least = usize::from(like.is_some());
    let spaces: Vec<_> = tables.iter().map(|table| table.dims().len().max(least)).collect();
    let (config, notes) = like.unwrap_or_else(|| (TableConfig::ctr(dims, ctr), Notes::default()));
    let (found, wanted) = (spaces.iter().sum::<usize>(), config.spaces.len());
    ensure!(
        found == wanted,
        "the --like model has {wanted} key spaces, but the files have {found}"
    );

    let (mut table, mut space) = (Table::new(stream, config)?, 0);
    for (saved, count) in tables.iter().zip(spaces) {
        saved.load_into(stream, &mut table, space)?;
        space += count;
    }
    Ok((table, notes))
}

fn report_skipped(tables: &[PaddleTable]) {
    let files: Vec<_> = tables.iter().flat_map(PaddleTable::skipped_files).collect();
    if let Some(first) = files.first() {
        let (count, first) = (counted(files.len() as u64, "file"), first.display());
        say(format_args!("Skipped {count} not named as Paddle names a table's, such as {first}."));
    }
    let rows = tables.iter().map(PaddleTable::skipped_rows).sum();
    if rows > 0 {
        say(format_args!(
            "Skipped {} with dim -1, which Paddle never trained.",
            counted(rows, "row")
        ));
    }
}

pub fn export(model: &Path, out: &Path, files: usize) -> Result<()> {
    let stream = &Device::cpu().stream()?;
    let checkpoint = Checkpoint::open(model)?;
    let export = Temporary::new(|| Ok(PaddleExport::new(out, files)?), PaddleExport::draft)?;
    let table = checkpoint.load_table(stream)?;
    drop(checkpoint);
    export.write(stream, &table)?;
    export.keep(|export| Ok(export.finish()?))?;
    say(format_args!("Wrote {} keys to {}.", table.len(stream)?, out.display()));
    Ok(())
}

impl OptimizerChoice {
    fn to_optimizer(self) -> CtrOptimizer {
        match self {
            Self::Adagrad => CtrOptimizer::Adagrad,
            Self::CoordinateAdagrad => CtrOptimizer::CoordinateAdagrad,
            Self::AdagradV2 => CtrOptimizer::AdagradV2,
            Self::Adam => CtrOptimizer::Adam,
            Self::SharedAdam => CtrOptimizer::SharedAdam,
        }
    }
}
