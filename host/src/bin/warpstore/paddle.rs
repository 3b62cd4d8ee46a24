//! `warpstore import` and `warpstore export`, for Paddle's text tables. Both run on the CPU.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use warpstore::Device;
use warpstore::checkpoint::Checkpoint;
use warpstore::data::{PaddleExport, PaddleTable};
use warpstore::embedding::{Accessor, Ctr, CtrOptimizer, Table, TableConfig};

use crate::console::say;
use crate::notes::Notes;
use crate::save_folder::open_writer;
use crate::saved::Saved;
use crate::temporary::Temporary;

#[derive(clap::Args)]
pub struct ImportArguments {
    /// A folder of numbered tables, one table's folder, or one of its files.
    #[arg(long, value_name = "PATH")]
    from: PathBuf,
    /// The folder to save the checkpoint to.
    #[arg(long, alias = "save", value_name = "DIR")]
    out: PathBuf,
    /// Replace the model that --out holds.
    #[arg(long)]
    overwrite: bool,
    /// The optimizer that trained the table, which its files do not name.
    #[arg(long, value_enum, default_value_t)]
    optimizer: OptimizerChoice,
    /// Take the settings and columns from this model, instead of HeterPS's defaults.
    #[arg(long, value_name = "DIR", conflicts_with = "optimizer")]
    like: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum OptimizerChoice {
    #[default]
    Adagrad,
    CoordinateAdagrad,
    AdagradV2,
    Adam,
    SharedAdam,
}

#[derive(clap::Args)]
pub struct ExportArguments {
    /// The checkpoint's folder.
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// A new or empty folder, which gets a table for each key space.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The files of each table. Paddle loads nothing unless this is the table's `shard_num`,
    /// which in HeterPS is 37 by default.
    #[arg(long, value_name = "N")]
    files: usize,
}

pub fn import(arguments: &ImportArguments) -> Result<()> {
    let ImportArguments { from, out, overwrite, optimizer, like } = arguments;
    // A folder that exists is checked before the long read, and a new one is created only after it.
    let open = || open_writer(out, *overwrite).context("cannot use --out");
    let writer = out.exists().then(open).transpose()?;
    let like = like.as_deref().map(Saved::open).transpose()?;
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

    let stream = &Device::cpu().stream()?;
    let (mut table, mut space) = (Table::new(stream, config)?, 0);
    let mut writer = writer.map_or_else(open, Ok)?;
    for (saved, count) in tables.iter().zip(spaces) {
        saved.load_into(stream, &mut table, space)?;
        space += count;
    }
    notes.give_to(&mut writer, out);
    let keys = writer.save(stream, &table)?.rows;
    say(format_args!("Saved {keys} keys to {}.", out.display()));
    Ok(())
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

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn export(ExportArguments { model, out, files }: &ExportArguments) -> Result<()> {
    let stream = &Device::cpu().stream()?;
    let checkpoint = Checkpoint::open(model)?;
    let export = Temporary::new(|| Ok(PaddleExport::new(out, *files)?), PaddleExport::draft)?;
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
