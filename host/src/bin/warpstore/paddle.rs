//! `warpstore import` and `warpstore export`, for Paddle's text tables. Both run on the CPU.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use warpstore::Device;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::data::PaddleTable;
use warpstore::embedding::{Accessor, Ctr, CtrOptimizer, Table, TableConfig};

use crate::saved::{Notes, Saved};

#[derive(clap::Args)]
pub struct ImportArguments {
    /// A folder of numbered tables, one table's folder, or one of its files.
    #[arg(long, value_name = "PATH")]
    from: PathBuf,
    /// The folder to save the checkpoint to.
    #[arg(long, alias = "save", value_name = "DIR")]
    out: PathBuf,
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
    /// The files of each table. Paddle needs its `shard_num`.
    #[arg(long, value_name = "N", default_value_t = 1000)]
    files: usize,
}

pub fn import(ImportArguments { from, out, optimizer, like }: &ImportArguments) -> Result<()> {
    let like = like.as_deref().map(Saved::open).transpose()?;
    let like = like.map(|Saved { config, notes, .. }| (config, Notes { epochs: 0, ..notes }));
    let ctr = match like.as_ref().map(|(config, _)| config.accessor) {
        None => Ctr::new(optimizer.to_optimizer()),
        Some(Accessor::Ctr(ctr)) => ctr,
        Some(_) => bail!("the --like model must have `ctr` rows, as Paddle's tables do"),
    };
    let tables = PaddleTable::open_all(from, ctr)?;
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
    let (mut writer, mut table, mut space) = (Writer::open(out)?, Table::new(stream, config)?, 0);
    for (saved, count) in tables.iter().zip(spaces) {
        saved.load_into(stream, &mut table, space)?;
        space += count;
    }
    writer.set_metadata(notes.to_metadata());
    eprintln!("Saved {} keys to {}.", writer.save(stream, &table)?.rows, out.display());
    Ok(())
}

pub fn export(ExportArguments { model, out, files }: &ExportArguments) -> Result<()> {
    let stream = &Device::cpu().stream()?;
    let table = Checkpoint::open(model)?.load_table(stream)?;
    PaddleTable::write(stream, &table, out, *files)?;
    eprintln!("Wrote {} keys to {}.", table.len(stream)?, out.display());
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
