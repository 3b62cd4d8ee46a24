//! `warpstore import`, which runs on the CPU.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use warpstore::data::{CellKeys, Column, Schema, VectorFiles};
use warpstore::embedding::{Keys, Table};
use warpstore::models::{BIAS_KEY, FmConfig};
use warpstore::{Device, Stream};

use crate::console::{counted, say};
use crate::describe::listed;
use crate::footer::Footer;
use crate::notes::{Notes, WarmStart};
use crate::paddle::{self, OptimizerChoice};
use crate::save_folder::open_writer;
use crate::saved::{Saved, WEIGHT};

#[derive(clap::Args)]
pub struct Arguments {
    /// Parquet files of vectors, or folders of them. For Paddle: a folder of numbered tables, one
    /// table's folder, or one of its files.
    #[arg(long, value_name = "PATH", required = true, num_args = 1..)]
    from: Vec<PathBuf>,
    /// The folder to save the checkpoint to.
    #[arg(long, alias = "save", value_name = "DIR")]
    out: PathBuf,
    /// Replace the model that --out holds.
    #[arg(long)]
    overwrite: bool,
    /// Take the settings and columns from this model, but none of its rows.
    #[arg(long, value_name = "DIR")]
    like: Option<PathBuf>,
    /// The column that the vectors belong to, if the Parquet files do not say.
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The optimizer that trained Paddle's table, which its files do not name [default: adagrad]
    #[arg(long, value_enum, conflicts_with_all = ["like", "column"])]
    optimizer: Option<OptimizerChoice>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { from, out, overwrite, like, column, optimizer } = arguments;
    // A folder that exists is checked before the long read, and a new one is created only after it.
    let open = || open_writer(out, *overwrite).context("cannot use --out");
    let writer = out.exists().then(open).transpose()?;
    let like = like.as_deref().map(Saved::open).transpose()?;
    let stream = &Device::cpu().stream()?;
    let (table, notes) = match &from[..] {
        [path] if !is_for_vectors(path) && column.is_none() => {
            paddle::read(stream, path, optimizer.unwrap_or_default(), like)?
        }
        _ if optimizer.is_some() => bail!("--optimizer is for one of Paddle's models, not Parquet"),
        _ => read_vectors(stream, from, column.as_deref(), like)?,
    };
    let mut writer = writer.map_or_else(open, Ok)?;
    notes.give_to(&mut writer, out);
    let keys = writer.save(stream, &table)?.rows.saturating_sub(notes.has_bias.into());
    say(format_args!("Saved {} to {}.", counted(keys, "key"), out.display()));
    Ok(())
}

fn is_for_vectors(path: &Path) -> bool {
    path == "-"
        || VectorFiles::are_at(path)
        || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet"))
}

fn read_vectors(
    stream: &Stream,
    paths: &[PathBuf],
    column: Option<&str>,
    like: Option<Saved>,
) -> Result<(Table, Notes)> {
    let mut files = VectorFiles::open(paths)?;
    column.map_or(Ok(()), |name| files.set_column(name))?;
    ensure!(files.rows() > 0, "--from has no rows");
    if let unused @ [_, ..] = &files.unused_columns()[..] {
        say(format_args!("Left out: {}.", listed(unused)));
    }
    let Footer { config, mut notes, bias } = match (like, Footer::in_files(&files)) {
        (Some(like), own) => {
            let (like, own) = (Footer::of(&like)?, own.ok().flatten());
            let schemas = own
                .as_ref()
                .and_then(|own| own.notes.schema.as_ref())
                .zip(like.notes.schema.as_ref());
            if let Some((own, like)) = schemas {
                ensure_same_keys(&files, own, like)?;
            }
            let own = own.and_then(|own| own.bias);
            Footer { bias: like.bias.map(|bias| own.unwrap_or(bias)), ..like }
        }
        (None, own) => own?.map_or_else(|| without_model(&files), Ok)?,
    };
    notes.warm_start.iter_mut().for_each(|start| start.has_values |= files.has_values());
    let schema =
        notes.schema.clone().or_else(|| notes.warm_start.as_ref().map(WarmStart::stand_in));
    let mut table = files.load_table(stream, &config, schema.as_ref())?;
    notes.has_bias = bias.is_some();
    if let Some(bias) = bias {
        let slot = [table.config().slots.len() - 1];
        let mut row = vec![0.0; table.config().width(slot[0])];
        *row.get_mut(WEIGHT).context("the model has a bias, but no `ctr` rows")? = bias;
        table.assign(stream, Keys::even(&[BIAS_KEY]).only(&slot), &row)?;
    }
    Ok((table, notes))
}

/// Fails if a column of the files, which have the `own` schema, would give its keys to other cells.
fn ensure_same_keys(files: &VectorFiles, own: &Schema, like: &Schema) -> Result<()> {
    ensure!(
        own.requested.rules == like.requested.rules,
        "the --like model makes its keys by other rules than the exported one"
    );
    let cells = CellKeys::new(like, None);
    let differs = |column: &&Column| {
        let other = cells.slot(&column.name).map(|at| &like.slots[at]);
        other.is_ok_and(|it| (it.numeric, &it.bounds) != (column.numeric, &column.bounds))
    };
    let differing = Vec::from_iter(own.slots.iter().filter(differs));
    if differing.is_empty() {
        return Ok(());
    }
    // If not every row names its column, any may be meant.
    let exported = files.spaces().unwrap_or(vec![None]);
    for Column { name, .. } in differing {
        ensure!(
            exported.iter().all(|own| own.as_ref().is_some_and(|own| own != name)),
            "column `{}` has other buckets in the --like model, so its keys stand for other \
             numbers; leave out --like, or export only other columns",
            listed(&[name])
        );
    }
    Ok(())
}

/// A table that only holds the vectors, until `train` makes a model for its data.
fn without_model(files: &VectorFiles) -> Result<Footer> {
    let dim = files.first_dim()?;
    ensure!(dim > 0, "the first row's vector is null or empty");
    let start = WarmStart { columns: files.spaces()?, has_values: false };
    let settings = FmConfig { dim, ..FmConfig::for_keys_per_row(1.0) };
    let config = settings.table(&Schema { shared_keys: false, ..start.stand_in() });
    Ok(Footer { config, notes: Notes { warm_start: Some(start), ..Notes::default() }, bias: None })
}
