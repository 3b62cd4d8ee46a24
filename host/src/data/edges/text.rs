//! Reads the edges of a text file, a run of lines on each thread.

use std::collections::HashMap;

use super::banner::Banner;
use super::collect::Collector;
use super::counts::Counts;
use super::head::{
    Fault, Head, column, has_comment_mark, is_comment, may_mix_delimiters, starts_remark,
};
use super::layout::Layout;
use super::options::Options;
use super::parse::{Field, Parsed, Parser};
use super::start::Start;
use super::{delimiter, evidence};
use crate::data::error::{Cause, DataError, listing};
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
    input: &'a Input,
    options: &'a Options,
    banner: Banner,
    counts: Option<Counts>,
    layout: Layout,
    /// The first edge. Most rows have its delimiter and its number of cells.
    first: Row,
    /// The number of names in the header.
    named: usize,
}

impl<'a> TextFile<'a> {
    /// It is `None` if the file has no edges, and claims none.
    pub fn open(input: &'a Input, options: &'a Options) -> Result<Option<Self>, DataError> {
        let at = |(line, cause): Fault| cause.at(&input.name, line);
        let head = Head::read(input, options)?;
        let banner = Banner::of(&head, options).map_err(at)?;
        let Start { header, first, counts } = Start::find(&head, &banner, options).map_err(at)?;
        let rows = &head.rows[first..];
        let Some(mut first) = rows.first().cloned() else {
            return banner.check_edges(input, 0).map(|()| None);
        };
        let line = header.as_ref().unwrap_or(&first).number;
        let named = header.as_ref().map_or(0, |row| row.cells.len());
        let names = header.map(|row| row.cells).or(banner.names()).unwrap_or_default();
        if names.is_empty() && options.ends.is_none() {
            ensure_pairs(rows, options).map_err(|cause| at((line, cause)))?;
        }
        let mut layout = Layout::new(&names, options).map_err(|cause| at((line, cause)))?;
        let weights = layout.weights.into_iter().flat_map(|index| column(rows, index));
        let shown = || Marks::shown_by(first.delimiter, weights);
        layout.marks = options.text.decimal.map_or_else(shown, Marks::stated);
        layout.sizes = banner.sizes.filter(|_| banner.is_matrix()).map(|sizes| sizes.nodes);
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
        edges.begin(&self.banner).map_err(|cause| input.failed(cause))?;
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
        let may_miss_comment = parser.has_text_ids || !self.layout.ends.contains(&0);
        let mut parsed = parser.start(tile.rows());
        for (row, line) in (0..tile.rows()).zip(run.first_line..) {
            if may_miss_comment && has_comment_mark(tile.text(row, 0)) {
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
        let is_remark =
            has_comment_mark(line.text) && (!is_usual || is_comment(line.text, self.options));
        if is_remark || cells.are_all_empty() {
            return Ok(());
        }
        self.layout.ensure_width(cells.len())?;
        if !is_usual && self.is_adjacency(cells) {
            let (found, expected) = (cells.len(), self.first.cells.len());
            return Err(Cause::UnevenLines { found, expected });
        }
        let cell = |field| Cell::Text(cells.get(parser.index(field)).unwrap_or_default());
        parser.row(line.number, cell, to)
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

/// Fails if rows without a header seem not to start with the two ends of an edge.
fn ensure_pairs(rows: &[Row], options: &Options) -> Result<(), Cause> {
    let are_triples = options.has_text_ids && evidence::may_be_triples(rows);
    let (reason, example) = match evidence::matrix_form(rows) {
        Some(form) => (form, "1,2"),
        None if are_triples => ("the second column may be a relation", "1,3 or --columns 1,2"),
        None => return Ok(()),
    };
    Err(Cause::UnclearColumns { reason, found: listing(&rows[0].cells), example: example.into() })
}
