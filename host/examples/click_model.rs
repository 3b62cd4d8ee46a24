//! Generates a click log, trains the factorization machine on it, and saves and reloads the model.
//!
//! `warpstore train` does the same from the command line.

use std::fs::File;

use warpstore::Device;
use warpstore::checkpoint::{Checkpoint, Writer};
use warpstore::data::{Columns, Dataset, Holdout, synthetic};
use warpstore::embedding::Table;
use warpstore::models::{FactorizationMachine, FmConfig, default_batch_size, run_epoch};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (log, saved) = (folder.path().join("clicks.tsv"), folder.path().join("model"));
    synthetic::write_click_log(File::create(&log)?, 40_000, 0)?;

    // The file's format is recognised from its first lines. Of its 39 columns, 12 affect a click.
    let columns = Columns { ignore: synthetic::noise_columns(), ..Columns::default() };
    let holdout = Holdout::new(0.2)?;
    let dataset = Dataset::open_for_training(&[log], &columns, holdout)?;
    let summary = dataset.summary(holdout)?;
    let config = FmConfig::for_data(&summary).table_with_column_rates(dataset.schema(), &summary);
    let stream = Device::auto()?.stream()?;
    // `with_shards` and `in_passes` make the same model of a table that one device cannot hold.
    let mut model = FactorizationMachine::with_table(&stream, Table::new(&stream, config)?)?;
    model.set_bias(summary.click_logit())?;

    // Each epoch trains on the first four fifths of the rows, and then scores the rest.
    let mut auc = 0.0;
    for number in 1..=3 {
        let batches = dataset.batches(default_batch_size(&summary), holdout)?;
        let scores = run_epoch(&mut model, batches, |_| {})?.held_out;
        auc = scores.auc.ok_or("the held-out rows all have one label")?;
        println!("After epoch {number}, the AUC of {} held-out rows is {auc:.3}.", scores.rows);
    }
    assert!(auc > 0.65, "guessing gives 0.5");

    // The model is all in its table, optimizer state included, so a loaded one can train on.
    // To read other files for it, keep `dataset.schema()` too.
    model.save(Some(&mut Writer::open(&saved)?))?;
    let table = Checkpoint::open(&saved)?.load_table(&stream)?;
    let (keys, digest) = FactorizationMachine::with_table(&stream, table)?.summary()?;
    println!("The saved model has {keys} keys, and the digest {digest:016x}.");
    assert_eq!((keys, digest), model.summary()?);
    Ok(())
}
