//! Says how the data is read, and what in it may spoil a model.

use std::fmt::Write;

use warpstore::data::{Column, Dataset, SlotSummary, Summary};

/// The most names on one line.
const NAMES_SHOWN: usize = 200;
/// A column with more values than this would learn better in buckets, if they are amounts.
const MANY_VALUES: usize = 50;

/// The files, their formats and the use of each column. `purpose` starts the text.
pub fn columns(purpose: &str, dataset: &Dataset) -> String {
    let (files, schema) = (Vec::from_iter(dataset.files()), dataset.schema());
    let more = match files.len() {
        1 => String::new(),
        all => format!(" and {} more", all - 1),
    };
    let formats = distinct(files.iter().map(|file| &*file.format)).join("; ");
    let rows = dataset.known_rows().map(|rows| format!(", {rows} rows")).unwrap_or_default();
    let mut text = format!("{purpose} {}{more}: {formats}{rows}.", files[0].path.display());

    let of_kind = |is_kind: fn(&Column) -> bool| {
        schema.slots.iter().filter(|column| is_kind(column)).map(|column| &*column.name).collect()
    };
    let label = files[0].label.map(|name| match schema.requested.threshold {
        Some(threshold) => format!("{name}, as 1 if it is {threshold} or more"),
        None => name.to_owned(),
    });
    let lines: [(_, Vec<&str>); 7] = [
        ("label", Vec::from_iter(label.as_deref())),
        ("categorical", of_kind(|column| !column.numeric && !column.has_bags)),
        ("bags", of_kind(|column| !column.numeric && column.has_bags)),
        ("numeric", of_kind(|column| column.numeric && !column.has_bags)),
        ("numeric bags", of_kind(|column| column.numeric && column.has_bags)),
        ("left out", distinct(files.iter().flat_map(|file| file.ignored.clone()))),
        ("left out, new to the model", distinct(files.iter().flat_map(|it| it.unknown.clone()))),
    ];
    for (kind, names) in lines.iter().filter(|(_, names)| !names.is_empty()) {
        _ = write!(text, "\n  {kind}: {}", listed(names));
    }
    text
}

/// What a user would want to change before training on this data.
pub fn advice(dataset: &Dataset, summary: &Summary, shuffles: bool) -> Vec<String> {
    let mut advice = Vec::new();
    let schema = dataset.schema();
    let categories = |is_chosen: &dyn Fn(&SlotSummary) -> bool| {
        let is_stated =
            |name| schema.requested.categorical.iter().any(|it| it.eq_ignore_ascii_case(name));
        let chosen = schema.slots.iter().zip(&summary.slots).filter(|(column, slot)| {
            !column.numeric && !column.has_bags && is_chosen(slot) && !is_stated(&column.name)
        });
        Vec::from_iter(chosen.map(|(column, _)| &*column.name))
    };
    let whole = categories(&|slot| slot.are_whole_numbers && slot.distinct > MANY_VALUES);
    if !whole.is_empty() && !schema.shared_keys {
        advice.push(format!(
            "note: whole numbers are read as categories in {}; name any amounts in --numeric",
            listed(&whole)
        ));
    }
    let unique = categories(&|slot| {
        slot.distinct > MANY_VALUES && 10 * slot.distinct >= 9 * summary.sampled_rows
    });
    if !unique.is_empty() {
        advice.push(format!(
            "warning: nearly every sampled row has its own category in {}; name ids in --ignore, \
             and amounts in --numeric",
            listed(&unique)
        ));
    }
    let lists = categories(&|slot| slot.are_like_lists);
    if !lists.is_empty() {
        advice.push(format!(
            "warning: each list in {} is read as one category; for a bag, write it as a|b or use \
             Parquet",
            listed(&lists)
        ));
    }
    if summary.is_sorted_by_label && !shuffles {
        advice.push("warning: the rows seem to be sorted by their label; add --shuffle".to_owned());
    }
    advice
}

fn distinct<'a>(all: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut seen = std::collections::HashSet::new();
    all.filter(|name| seen.insert(*name)).collect()
}

/// A name comes from a file, and must not steer the terminal.
pub fn listed(names: &[&str]) -> String {
    let shown = |&name: &&str| match name {
        "" => "a column without a name".to_owned(),
        name => name.replace(char::is_control, " "),
    };
    let mut list = Vec::from_iter(names.iter().take(NAMES_SHOWN).map(shown)).join(", ");
    if names.len() > NAMES_SHOWN {
        _ = write!(list, " and {} more", names.len() - NAMES_SHOWN);
    }
    list
}
