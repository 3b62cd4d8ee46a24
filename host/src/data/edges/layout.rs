//! Chooses the columns that are read.

use std::path::Path;

use super::names;
use super::options::{Options, number};
use crate::data::error::{Cause, listing};
use crate::data::source::blocks::BlockReader;
use crate::data::source::number::Marks;

/// The index of each column in its file.
pub struct Layout {
    pub ends: [usize; 2],
    pub weights: Option<usize>,
    pub times: Option<usize>,
    /// How numbers are written.
    pub marks: Marks,
    /// The highest id at each end, if ids must count from 1.
    pub sizes: Option<[u64; 2]>,
    /// The header's names for the ends, which no row of text may repeat.
    pub end_names: Option<[String; 2]>,
}

impl Layout {
    /// `header` is empty if the file has none.
    pub fn new(header: &[String], options: &Options) -> Result<Self, Cause> {
        let find = |name: &String| match number(name) {
            Some(number) => number.checked_sub(1).ok_or(Cause::ColumnZero),
            None if header.is_empty() => Err(Cause::NoHeader { name: name.clone() }),
            None => names::position(header, name)
                .ok_or_else(|| Cause::NoSuchColumn { name: name.clone(), found: listing(header) }),
        };
        let ends = match &options.ends {
            Some([a, b]) if find(a)? == find(b)? => {
                return Err(Cause::ColumnTwice { name: b.clone() });
            }
            Some([a, b]) => [find(a)?, find(b)?],
            None => names::choose_ends(header).ok_or_else(|| unclear(header))?,
        };
        let further = |name: &Option<String>, taken: fn(String) -> Cause| {
            let Some(name) = name else { return Ok(None) };
            let index = find(name)?;
            if ends.contains(&index) { Err(taken(name.clone())) } else { Ok(Some(index)) }
        };
        Ok(Self {
            ends,
            weights: further(&options.weights, |name| Cause::WeightsAreIds { name })?,
            times: further(&options.times, |name| Cause::ColumnTwice { name })?,
            marks: Marks::PLAIN,
            sizes: None,
            end_names: None,
        })
    }

    /// That of the Parquet file at `path`.
    pub fn of_typed(file: &BlockReader, path: &Path, options: &Options) -> Result<Self, Cause> {
        let names = file.names();
        let folders = path.ancestors().skip(1);
        let keys =
            folders.map_while(|it| Some(it.file_name()?.to_str()?.split_once('=')?.0.into()));
        let keys = Vec::<String>::from_iter(keys);
        let has = |header: &[String], name: &str| names::position(header, name).is_some();
        if let Some(name) = options.names().find(|name| has(&keys, name) && !has(names, name)) {
            return Err(Cause::PartitionColumn { name: name.clone() });
        }
        let reason = match file.has_data_in_index() {
            true => Some("pandas has moved some columns into the index, which it stores last"),
            false => (!keys.is_empty()).then_some("partition folders are not read as columns"),
        };
        if let Some(reason) = reason.filter(|_| options.ends.is_none() && !names::are_plain(names))
        {
            let (found, example) = (listing(names), "A,B".into());
            return Err(Cause::UnclearColumns { reason, found, example });
        }
        let layout = Self::new(names, options)?;
        layout.ensure_width(names.len())?;
        Ok(layout)
    }

    /// The columns that are read: the ends, and then any weights and times.
    pub fn fields(&self) -> impl Iterator<Item = usize> + use<> {
        self.ends.into_iter().chain(self.weights).chain(self.times)
    }

    /// Fails unless a row of `found` cells has them all.
    #[inline]
    pub fn ensure_width(&self, found: usize) -> Result<(), Cause> {
        let missing = self.fields().find(|&field| field >= found);
        missing.map_or(Ok(()), |field| Err(Cause::MissingColumn { column: field + 1, found }))
    }
}

fn unclear(header: &[String]) -> Cause {
    let ids = header.iter().filter(|name| name.len() > 2 && name.to_lowercase().ends_with("id"));
    let example = match Vec::from_iter(ids)[..] {
        [a, b] => listing(&[a.clone(), b.clone()]).replace(", ", ","),
        _ => "A,B".to_owned(),
    };
    let reason = "the header does not show which columns are an edge's ends";
    Cause::UnclearColumns { reason, found: listing(header), example }
}
