//! `warpstore lookup`, which reads a few rows of a saved table and needs no device.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use warpstore::data::{CellKeys, DecimalMark};
use warpstore::embedding::Accessor;

use crate::console::{say, write_to};
use crate::csv::write_cell;
use crate::describe::listed;
use crate::flags::{DECIMAL_MARKS, one_of};
use crate::saved::{Saved, SpaceChoice, WEIGHT};

#[derive(clap::Args)]
pub struct Arguments {
    /// Cells as the data has them. A bag gives a line for each of its values.
    #[arg(value_name = "VALUE", required = true, allow_negative_numbers = true)]
    values: Vec<OsString>,
    /// The checkpoint's folder.
    #[arg(long, value_name = "DIR")]
    model: PathBuf,
    #[command(flatten)]
    space: SpaceChoice,
    /// The values are keys, as they always are for a table without columns.
    #[arg(long)]
    keys: bool,
    /// The mark before a number's fraction, for numbers such as 1.382 and 1,382.
    #[arg(long, value_parser = one_of(DECIMAL_MARKS))]
    decimal: Option<DecimalMark>,
    /// Print a line of JSON for each value, instead of CSV.
    #[arg(long)]
    json: bool,
}

/// One value of a cell, and its key.
type KeyedValue = (Vec<u8>, u64);

/// What is printed for a value.
#[derive(Serialize)]
struct Line<'a> {
    value: &'a str,
    /// As text, since many readers of JSON round long numbers.
    key: String,
    found: bool,
    show: Option<f32>,
    click: Option<f32>,
    weight: Option<f32>,
    vector: Option<&'a [f32]>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let saved = Saved::open(&arguments.model)?;
    let (space, keys) = find_keys(arguments, &saved)?;
    let rows = saved.checkpoint.find_rows(space, &Vec::from_iter(keys.iter().map(|it| it.1)))?;
    let is_ctr = matches!(saved.config.accessor, Accessor::Ctr(_));
    let head = if is_ctr { WEIGHT + 1 } else { 0 };
    let width = head + saved.config.spaces[space].dim;
    let row = |(at, &key): (usize, _)| (key, rows.values[at * width..][..width].split_at(head));
    let rows: HashMap<u64, _> = rows.keys.iter().enumerate().map(row).collect();

    let (mut unseen, mut without_vector) = (Vec::new(), Vec::new());
    write_to(stdout().lock(), |out| {
        if !arguments.json {
            writeln!(out, "value,key,{}vector", if is_ctr { "weight," } else { "" })?;
        }
        for (text, key) in &keys {
            let (value, row) = (&*String::from_utf8_lossy(text), rows.get(key));
            let [show, click, weight] = [0, 1, WEIGHT].map(|at| row?.0.get(at).copied());
            let (key, vector) = (key.to_string(), row.map(|row| row.1));
            match vector {
                None => unseen.push(format!("`{value}`")),
                Some(all @ [_, ..]) if is_ctr && all.iter().all(|&it| it == 0.0) => {
                    without_vector.push(format!("`{value}`"))
                }
                Some(_) => {}
            }
            let line = Line { value, key, found: row.is_some(), show, click, weight, vector };
            match arguments.json {
                true => writeln!(out, "{}", serde_json::to_string(&line)?)?,
                false => write_csv(out, text, &line, is_ctr)?,
            }
        }
        Ok(())
    })?;
    let list = |values: &[String]| listed(&Vec::from_iter(values.iter().map(String::as_str)));
    if !without_vector.is_empty() {
        let values = list(&without_vector);
        say(format!("The model has seen {values} too rarely to learn a vector, which is zero."));
    }
    if !unseen.is_empty() {
        bail!("the model has never seen {}{}", list(&unseen), other_causes(&saved, space));
    }
    Ok(())
}

/// The key space, and each value of the cells with its key.
fn find_keys(arguments: &Arguments, saved: &Saved) -> Result<(usize, Vec<KeyedValue>)> {
    let Arguments { values, space: choice, keys, decimal, .. } = arguments;
    let (schema, slots) = (saved.schema(), &saved.config.slots);
    let names = Vec::from_iter(schema.iter().flat_map(|it| &it.slots).map(|it| &*it.name));
    let which = || match names.iter().any(|name| !name.is_empty()) {
        true => format!("name the values' column with --column (found: {})", listed(&names)),
        false => "name the values' key space with --space".to_owned(),
    };
    let space = choice.find(saved)?.or((saved.config.spaces.len() == 1).then_some(0));
    let space = space.with_context(which)?;
    let texts = values.iter().map(|value| value.as_encoded_bytes());
    let Some(schema) = schema.as_ref().filter(|_| !keys) else {
        let with_key = |text: &[u8]| Ok((text.to_vec(), parse_key(text)?));
        return Ok((space, texts.map(with_key).collect::<Result<_>>()?));
    };
    let cells = CellKeys::new(schema, *decimal);
    let own = Vec::from_iter((0..slots.len()).filter(|&slot| slots[slot] == space));
    let slot = match (&choice.column, &own[..]) {
        (Some(name), _) => cells.slot(name)?,
        (None, &[slot]) => slot,
        (None, _) => bail!(which()),
    };
    let keys = texts.map(|text| cells.of_text(slot, text)).collect::<Result<Vec<_>, _>>()?;
    let keys = keys.concat();
    ensure!(!keys.is_empty(), "an empty slot has no key in this kind of data");
    Ok((space, keys))
}

/// A negative key stands for the unsigned one with the same bits.
fn parse_key(text: &[u8]) -> Result<u64> {
    let text = String::from_utf8_lossy(text.trim_ascii());
    let key = text.parse().or_else(|_| text.parse().map(i64::cast_unsigned));
    key.ok().with_context(|| format!("`{}` is not a key of 64 bits", listed(&[&text])))
}

fn write_csv(out: &mut dyn Write, text: &[u8], line: &Line, is_ctr: bool) -> Result<()> {
    let spaced = |numbers: &[f32]| Vec::from_iter(numbers.iter().map(f32::to_string)).join(" ");
    write_cell(out, text)?;
    write!(out, "{},", line.key)?;
    if is_ctr {
        write!(out, "{},", spaced(line.weight.as_slice()))?;
    }
    Ok(writeln!(out, "{}", spaced(line.vector.unwrap_or_default()))?)
}

/// The other reasons for which this table may lack a key, as the end of a sentence.
fn other_causes(saved: &Saved, space: usize) -> String {
    let count = saved.config.min_count_of(space);
    let rare = (count > 1).then(|| format!(", or fewer than {count} times"));
    let left_out = saved.checkpoint.is_for_serving().then_some(", or does not serve it");
    let aged = saved.notes.has_shrunk.then_some(", or a shrink has erased it");
    [rare.as_deref(), left_out, aged].into_iter().flatten().collect()
}
