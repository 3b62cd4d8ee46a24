//! Reads the edges of a text file, a run of lines on each thread.

use std::borrow::Cow;
use std::collections::HashMap;

use super::banner::Banner;
use super::collect::Collector;
use super::comments::{FirstCell, has_comment_mark};
use super::counts::Counts;
use super::doubts::{ensure_aligned, ensure_pairs};
use super::head::{Fault, Head, column, may_mix_delimiters, starts_remark};
use super::layout::Layout;
use super::options::Options;
use super::parse::{Field, Parsed, Parser};
use super::start::Start;
use super::{delimiter, time};
use crate::data::error::{Cause, DataError};
use crate::data::source::cell::{Cell, CellTexts};
use crate::data::source::header::Row;
use crate::data::source::input::Input;
use crate::data::source::lines::{Line, Lines, RowRules, Run};
use crate::data::source::number::{Marks, finite};
use crate::data::source::options::Delimiter;
use crate::data::source::pipeline;
use crate::data::source::split::Splitter;
use crate::data::source::tile::Tile;

/// The runs that are parsed at once.
const RUNS_AHEAD: usize = 64;

pub struct TextFile<'a> {
    pub input: &'a Input,
    pub options: &'a Options,
    pub banner: Banner,
    counts: Option<Counts>,
    pub layout: Layout,
    /// The first edge. Most rows have its delimiter and its number of cells.
    pub first: Row,
    /// The number of names in the header.
    pub named: usize,
}

impl<'a> TextFile<'a> {
    /// It is `None` if the file has no edges, and claims none.
    pub fn open(input: &'a Input, options: &'a Options) -> Result<Option<Self>, DataError> {
        let at = |(line, cause): Fault| cause.at(&input.name, line);
        let (head, banner, Start { header, first, counts }) = read_top(input, options)?;
        let rows = &head.rows[first..];
        let Some(mut first) = rows.first().cloned() else {
            return head.fault.map_or_else(|| banner.check_edges(input, 0).map(|()| None), Err);
        };
        let line = header.as_ref().unwrap_or(&first).number;
        let named = header.as_ref().map_or(0, |row| row.cells.len());
        let names = header.map(|row| row.cells).or(banner.names()).unwrap_or_default();
        if options.ends.is_none() {
            ensure_pairs(&names, rows, options).map_err(|cause| at((line, cause)))?;
        }
        let mut layout = Layout::new(&names, options).map_err(|cause| at((line, cause)))?;
        ensure_aligned(&first, named, &layout, options).map_err(|cause| at((line, cause)))?;
        let weights = layout.weights.into_iter().flat_map(|index| column(rows, index));
        let shown = || Marks::shown_by(first.delimiter, weights);
        layout.marks = options.text.decimal.map_or_else(shown, Marks::stated);
        let sizes = banner.for_ends(layout.ends).sizes;
        layout.sizes = sizes.filter(|_| banner.is_matrix()).map(|sizes| sizes.nodes);
        if let (Some(a), Some(b)) = layout.ends.map(|end| names.get(end).cloned()).into() {
            layout.end_names = (options.has_header.is_none() && named > 0).then_some([a, b]);
        }
        // These formats part their cells by any white space.
        let has_tabs = first.delimiter == Delimiter::Byte(b'\t');
        if banner.format.is_some() && has_tabs && may_mix_delimiters(options) {
            first.delimiter = Delimiter::Spaces;
        }
        Ok(Some(Self { input, options, banner, counts, layout, first, named }))
    }

    pub fn read(&self, edges: &mut Collector) -> Result<(), DataError> {
        let Self { input, options, first, .. } = self;
        edges
            .begin(&self.banner.for_ends(self.layout.ends))
            .map_err(|cause| input.failed(cause))?;
        let mut lines = Lines::open(input, options.text.encoding.as_deref())?;
        lines.skip_to(first.number)?;
        let (delimiter, width) = (Some(first.delimiter), Some(first.cells.len()));
        let rules = RowRules { delimiter, quotes: options.text.quotes, width, keeps_empty: false };
        lines.set_rules((first.delimiter != Delimiter::Spaces).then_some(rules));
        let parser = Parser::new(&self.layout, options);
        let parse = |run: Run| match self.parse_plain(&parser, &run) {
            Some(parsed) => Ok(parsed),
            None => self.parse_lines(&parser, run.into_lines(input)),
        };
        pipeline::in_order(RUNS_AHEAD, || lines.next_run(), parse, |it| edges.add(input, it))?;
        let found = edges.end(input);
        if let Some(counts) = &self.counts {
            counts.check(found).map_err(|cause| cause.at(&input.name, counts.line))?;
        }
        self.banner.check_edges(input, found)
    }

    /// Gives up unless every line is an edge with the form of the first.
    fn parse_plain(&self, parser: &Parser, run: &Run) -> Option<Parsed> {
        let (text, width) = (run.plain()?, self.first.cells.len());
        let mut tile = Tile::new(Splitter::new(self.first.delimiter, None), width);
        if self.layout.ensure_width(width).is_err() || !tile.fill(text) {
            return None;
        }
        // A comment is no number, so it can only be missed where the first cell need not be one.
        let may_miss_comment = FirstCell::of(self.layout.ends, self.options) != FirstCell::Number;
        let time = self.spaced_time().filter(|at| at + 1 < width);
        let mut parsed = parser.start(tile.rows());
        for (row, line) in (0..tile.rows()).zip(run.first_line..) {
            let is_parted = |at| time::continues(tile.text(row, at), tile.text(row, at + 1), true);
            if may_miss_comment && has_comment_mark(tile.text(row, 0))
                || time.is_some_and(is_parted)
            {
                return None;
            }
            let cell = |field| match field {
                Field::End(_) if parser.has_text_ids => {
                    Cell::Text(tile.text(row, parser.index(field)))
                }
                _ => tile.integer(row, parser.index(field)),
            };
            parser.row(line, cell, &mut parsed).ok()?;
        }
        Some(parsed)
    }

    fn parse_lines(&self, parser: &Parser, mut lines: Lines) -> Result<Parsed, DataError> {
        let (mut parsed, mut cells) = (Parsed::default(), CellTexts::default());
        let (usual, quotes) = (self.first.delimiter, self.options.text.quotes);
        let (mut splitter, mut others) = (Splitter::new(usual, quotes), HashMap::new());
        while let Some(line) = lines.next_line()? {
            let mut parse_with = |splitter: &mut Splitter| {
                cells.clear();
                splitter.split(line.text).for_each(|cell| cells.push(cell));
                self.parse_line(parser, line, &cells, &mut parsed)
            };
            let parsed = parse_with(&mut splitter).or_else(|cause| {
                match delimiter::of_line(line.text, usual) {
                    own if own == usual || !may_mix_delimiters(self.options) => Err(cause),
                    own => parse_with(others.entry(own).or_insert(Splitter::new(own, quotes))),
                }
            });
            parsed.map_err(|cause| cause.at(&self.input.name, line.number))?;
        }
        Ok(parsed)
    }

    fn parse_line(
        &self,
        parser: &Parser,
        line: Line,
        cells: &CellTexts,
        to: &mut Parsed,
    ) -> Result<(), Cause> {
        let is_usual = cells.len() == self.first.cells.len();
        let is_remark = has_comment_mark(line.text)
            && (!is_usual
                || (1..cells.len()).all(|at| cells.get(at) == Some(b""))
                || FirstCell::of(self.layout.ends, self.options).is_comment(line.text));
        if is_remark || cells.are_all_empty() {
            return Ok(());
        }
        self.layout.ensure_width(cells.len())?;
        if !is_usual && self.is_adjacency(cells) {
            let (found, expected) = (cells.len(), self.first.cells.len());
            return Err(Cause::UnevenLines { found, expected });
        }
        let time = self.spaced_time().map(|at| self.whole_time(cells, at));
        let cell = |field| match (field, &time) {
            (Field::Time, Some(time)) => Cell::Text(time),
            _ => Cell::Text(cells.get(parser.index(field)).unwrap_or_default()),
        };
        parser.row(line.number, cell, to)
    }

    /// The column of times, if the spaces within a date would part it.
    fn spaced_time(&self) -> Option<usize> {
        self.layout.times.filter(|_| self.first.delimiter == Delimiter::Spaces)
    }

    fn whole_time<'c>(&self, cells: &'c CellTexts, at: usize) -> Cow<'c, [u8]> {
        let mut time = Cow::Borrowed(cells.get(at).unwrap_or_default());
        for next in (at + 1..).map_while(|at| cells.get(at)) {
            if !time::continues(&time, next, cells.len() > self.named) {
                break;
            }
            time = [&time, next].join(&b' ').into();
        }
        time
    }

    /// Whether a row that is longer or shorter than the first differs in cells that may be ids.
    fn is_adjacency(&self, cells: &CellTexts) -> bool {
        if self.options.numbered_ends().is_some() || self.banner.format.is_some() {
            return false;
        }
        let may_be_id = |cell: &&[u8]| {
            let is_word = !cell.is_empty() && !starts_remark(cell) && finite(cell).is_none();
            Cell::Text(cell).integer::<i128>().is_some() || self.options.has_text_ids && is_word
        };
        let own = (2..).map_while(|at| cells.get(at)).take_while(may_be_id).count();
        let first = self.first.cells.iter().skip(2).map(String::as_bytes).take_while(may_be_id);
        let first = first.count();
        own != first && 2 + own.max(first) > self.named.max(cells.len().min(self.first.cells.len()))
    }
}

/// Only the header shows whether the first column has ids, and so whether `#1,2,3` is a comment.
fn read_top(input: &Input, options: &Options) -> Result<(Head, Banner, Start), DataError> {
    let judge = |head: Head| {
        let at = |(line, cause): Fault| cause.at(&input.name, line);
        let banner = Banner::of(&head, options).map_err(at)?;
        let start = Start::find(&head, &banner, options).map_err(at)?;
        Ok((head, banner, start))
    };
    let first_cell = FirstCell::of(options.numbered_ends().unwrap_or([1, 2]), options);
    let head = Head::read(input, first_cell, options)?;
    if !head.has_tags || options.has_text_ids || options.numbered_ends().is_some() {
        return judge(head);
    }
    let has_later_ends = |(_, _, start): &(Head, Banner, Start)| {
        let layout = start.header.as_ref().and_then(|row| Layout::new(&row.cells, options).ok());
        layout.is_some_and(|layout| !layout.ends.contains(&0))
    };
    match judge(head).ok().filter(has_later_ends) {
        Some(top) => Ok(top),
        None => judge(Head::read(input, FirstCell::Number, options)?),
    }
}
