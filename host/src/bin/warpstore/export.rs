//! `warpstore export`, which runs on the CPU.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use warpstore::data::{VectorColumns, VectorWriter};
use warpstore::embedding::Rows;
use warpstore::models::BIAS_KEY;

use crate::console::{counted, say};
use crate::footer::Footer;
use crate::output::Output;
use crate::paddle;
use crate::saved::{Saved, SpaceChoice, is_model_file};

#[derive(clap::Args)]
pub struct Arguments {
    /// The checkpoint's folder.
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    /// A Parquet file, or for Paddle a new or empty folder, which gets a table for each key space.
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// What to write [default: paddle with --files, and parquet if --out ends in .parquet]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    only: SpaceChoice,
    /// Add each row's optimizer state to the Parquet file.
    #[arg(long)]
    with_state: bool,
    /// The files of each of Paddle's tables. Paddle loads nothing unless this is the table's
    /// `shard_num`, which in HeterPS is 37 by default.
    #[arg(long, value_name = "N", conflicts_with_all = ["with_state", "column", "space"])]
    files: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Parquet,
    Paddle,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { model, out, format, files, .. } = arguments;
    if out == "-" {
        bail!("--out needs a path, since an export does not go to standard output");
    }
    let named = out.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet"));
    match (format.or(named.then_some(Format::Parquet)), files) {
        (Some(Format::Parquet), None) => to_parquet(arguments),
        (Some(Format::Parquet), Some(_)) => bail!("--files is for --format paddle, not Parquet"),
        (_, Some(files)) => paddle::export(model, out, *files),
        (Some(Format::Paddle), None) => bail!("Paddle's tables need --files, their `shard_num`"),
        (None, None) => bail!(
            "for Parquet, end --out in .parquet or add --format parquet; for Paddle's tables, add \
             --files"
        ),
    }
}

fn to_parquet(Arguments { model, out, only, with_state, .. }: &Arguments) -> Result<()> {
    let saved = Saved::open(model)?;
    let (column, only) = (&only.column, only.find(&saved)?);
    let names = saved.space_names();
    ensure!(
        column.is_none() || saved.schema().is_none() || only.is_some_and(|it| names[it].is_some()),
        "the model's columns share their keys, so --column cannot tell them apart"
    );
    ensure!(!is_model_file(out, model), "--out is one of a saved model's own files");
    ensure!(!out.is_dir(), "--out is a folder, but Parquet is written as one file");
    ensure!(
        !(*with_state && saved.checkpoint.is_for_serving()),
        "--with-state needs a full checkpoint, and this is a base or delta save"
    );
    let mut columns = VectorColumns::default();
    (columns.names, columns.with_state) = (names, *with_state);
    let mut keys = 0;
    Output::at(out)?.swap(|out| {
        keys = write(&saved, only, VectorWriter::new(out, &saved.config, &columns)?)?;
        Ok(())
    })?;
    say(format_args!("Wrote {} to {}.", counted(keys, "key"), out.display()));
    Ok(())
}

/// Returns the number of rows. The bias is no column's key, so it goes to the footer.
fn write(saved: &Saved, only: Option<usize>, mut writer: VectorWriter<impl Write>) -> Result<u64> {
    let (mut keys, mut failure) = (0, None::<io::Error>);
    let read = saved.checkpoint.for_each_rows(|space, mut rows| {
        if only.is_some_and(|only| only != space) {
            return Ok(());
        }
        if saved.bias_space() == Some(space) {
            remove(&mut rows, BIAS_KEY);
        }
        keys += rows.keys.len() as u64;
        writer.write(space, rows).map_err(|error| {
            let reason = failure.insert(error).to_string();
            warpstore::Error::Invalid { what: "output", reason }
        })
    });
    failure.map_or(Ok(()), Err)?;
    read.context("cannot read the model")?;
    writer.finish(&serde_json::to_value(Footer::of(saved)?)?)?;
    Ok(keys)
}

fn remove(rows: &mut Rows, key: u64) {
    fn cut<T>(matrix: &mut Vec<T>, at: usize, len: usize) {
        let width = matrix.len() / len;
        matrix.drain(at * width..(at + 1) * width);
    }
    let Some(at) = rows.keys.iter().position(|&own| own == key) else { return };
    let len = rows.keys.len();
    cut(&mut rows.keys, at, len);
    cut(&mut rows.values, at, len);
    cut(&mut rows.state, at, len);
    cut(&mut rows.tags, at, len);
}
