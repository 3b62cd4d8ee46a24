//! Finds the header and the first edge of a text file, below any titles.

use super::banner::Banner;
use super::counts::Counts;
use super::head::{Fault, Head, is_numeric, used, usual_width};
use super::layout::Layout;
use super::options::Options;
use super::signs::{
    has_known_names, has_letters, have_one_form, is_frame_header, may_be_sentence, names_columns,
};
use super::{evidence, names, row_names};
use crate::data::error::{Cause, excerpt, listing};
use crate::data::source::header::{MAX_TITLE_LINES, Row};
use crate::data::source::options::Delimiter;

#[derive(Default)]
pub struct Start {
    /// The header, with an empty name for row numbers that it leaves out.
    pub header: Option<Row>,
    /// The index of the first edge among the head's rows.
    pub first: usize,
    pub counts: Option<Counts>,
}

impl Start {
    pub fn find(head: &Head, banner: &Banner, options: &Options) -> Result<Self, Fault> {
        let (rows, finder) = (&head.rows[..], Finder { head, rows: &head.rows, options });
        if banner.is_matrix() {
            return Ok(Self { first: 1, ..Self::default() });
        }
        let commented = finder.commented_header();
        let (header, first) = match (options.has_header, finder.named_header()?) {
            (_, Some(at)) => (Some(at), at + 1),
            (Some(false), _) => (None, 0),
            // The header that the caller means is the banner.
            _ if banner.format.is_some()
                && rows.first().is_some_and(|it| is_numeric(&it.cells[0])) =>
            {
                (None, 0)
            }
            _ if !options.has_text_ids => finder.above_numbers(commented.as_ref())?,
            (None, _) if commented.is_some() || banner.format.is_some() => (None, 0),
            _ => finder.above_texts()?,
        };
        let may_count = header.is_none() && banner.format.is_none();
        let counts = may_count.then(|| Counts::at_top(&rows[first..], options)).flatten();
        let first = first + counts.as_ref().map_or(0, |counts| counts.rows);
        let header = header.map(|at| row_names::aligned(head, at, options)).transpose()?;
        Ok(Self { header: header.or(commented), first, counts })
    }
}

struct Finder<'a> {
    head: &'a Head,
    rows: &'a [Row],
    options: &'a Options,
}

impl Finder<'_> {
    /// The row that has the names which the caller gave, or else well-known ones.
    fn named_header(&self) -> Result<Option<usize>, Fault> {
        let Self { rows, options, .. } = *self;
        if options.has_header == Some(false) {
            return Ok(None);
        }
        let is_given = options.names().next().is_some();
        for (at, row) in rows.iter().enumerate().take(MAX_TITLE_LINES + 1) {
            let is_certain = is_frame_header(row) || is_given && self.has_given_names(row);
            if is_certain || row_names::are_likely(self.head, at, options) {
                return Ok(Some(at));
            }
            let is_lettered = !options.has_text_ids && has_letters(row, rows.get(at + 1));
            if !is_given && (is_lettered || has_known_names(row, rows.get(at + 1))) {
                return self.confirm(at);
            }
            let numbers = || used(row).iter().filter(|it| !it.is_empty()).map(|it| is_numeric(it));
            let is_full = rows.get(at + 1).is_some_and(|next| have_one_form(row, next));
            if numbers().take(if is_full { usize::MAX } else { 2 }).filter(|&it| it).count() > 1 {
                break;
            }
        }
        Ok(None)
    }

    /// Well-known names may also be text ids, and so may the titles above them.
    fn confirm(&self, at: usize) -> Result<Option<usize>, Fault> {
        let (row, below) = (&self.rows[at], &self.rows[at + 1..]);
        if self.options.has_header.is_some() {
            return Ok(Some(at));
        } else if may_be_sentence(row) && self.options.ends.is_none() {
            let (reason, found) = ("this line may be a title or a header", listing(&row.cells));
            return Err((
                row.number,
                Cause::UnclearColumns { reason, found, example: "1,2".into() },
            ));
        } else if !self.options.has_text_ids {
            return Ok(Some(at));
        }
        let edge_above = self.rows[..at].iter().find(|above| have_one_form(above, row));
        let ends = names::ends(&row.cells).unwrap_or_else(|| self.ends());
        match (evidence::is_header(row, below, ends), edge_above) {
            (Some(false), _) => Ok(None),
            (Some(true), None) => Ok(Some(at)),
            (None, None) => Err(in_doubt(row, "a header")),
            (_, Some(above)) => Err(in_doubt(above, "a title")),
        }
    }

    /// The header and the first edge, where ids are numbers and the names are not known.
    fn above_numbers(&self, commented: Option<&Row>) -> Result<(Option<usize>, usize), Fault> {
        let Self { rows, options, .. } = *self;
        let named = commented.and_then(|row| Layout::new(&row.cells, options).ok());
        let named = named.map(|layout| layout.ends).filter(|ends| !ends.contains(&0));
        let is_data = |row: &Row| {
            let ends =
                options.numbered_ends().or(named).filter(|&[a, b]| a.max(b) < row.cells.len());
            let ends = ends.into_iter().flatten();
            let first = row.cells.iter().find(|cell| !cell.is_empty());
            ends.filter_map(|at| row.cells.get(at)).chain(first).any(|cell| is_numeric(cell))
        };
        let found = rows.iter().take(MAX_TITLE_LINES + 1).position(is_data);
        // Without any, the row below what may be a header will be refused as an edge.
        let is_header = |row: &Row| !row.cells.iter().any(|cell| is_numeric(cell));
        let first = found.unwrap_or(usize::from(rows.first().is_some_and(is_header)));
        if options.has_header == Some(true) && !rows.is_empty() {
            return Ok((Some(first.max(1) - 1), first.max(1)));
        }
        let Some((last, titles)) = rows[..first].split_last() else { return Ok((None, 0)) };
        let is_full = |row: &Row| rows.get(first).is_some_and(|edge| have_one_form(row, edge));
        let is_damaged = matches!(used(last), [a, b, ..] if !a.is_empty() && is_numeric(b))
            || is_full(last) && used(last).iter().any(|cell| is_numeric(cell));
        // A title may have a comma, as in "My graph, exported today".
        let has_phrase = |row: &Row| row.cells.iter().any(|cell| cell.contains(' '));
        let edge_above = match Vec::from_iter(titles.iter().filter(|row| is_full(row)))[..] {
            [title] if has_phrase(title) && !has_phrase(last) => None,
            ref full => full.first().copied(),
        };
        if let Some(row) = is_damaged.then_some(last).or(edge_above) {
            let id = row.cells.iter().find(|cell| cell.parse::<u64>().is_err());
            let value = excerpt(id.map_or(&[], |cell| cell.as_bytes()));
            return Err((row.number, Cause::BadNodeId { value }));
        }
        let is_title = last.filled() < 2
            || last.delimiter == Delimiter::Spaces
                && rows.get(first).is_some_and(|edge| used(edge).len() != used(last).len());
        Ok(((!is_title).then_some(first - 1), first))
    }

    /// Likewise, where ids are text.
    fn above_texts(&self) -> Result<(Option<usize>, usize), Fault> {
        let Self { rows, options, .. } = *self;
        let width = usual_width(rows.iter());
        if options.has_header == Some(true) || options.names().next().is_some() {
            let at = rows.iter().position(|row| Some(used(row).len()) >= width);
            return Ok((at, at.map_or(0, |at| at + 1)));
        }
        let is_title = |&(at, row): &(usize, &Row)| {
            matches!(used(row), [cell] if cell.parse::<u64>().is_err()
                && !evidence::is_among_ids(cell, &rows[at + 1..]))
        };
        let titles = rows.iter().enumerate().take_while(is_title).count();
        let first = if width > Some(1) && titles <= MAX_TITLE_LINES { titles } else { 0 };
        match &rows[first..] {
            [row, below @ ..] if row.filled() > 1 => {
                match evidence::is_header(row, below, self.ends()) {
                    Some(true) => Ok((Some(first), first + 1)),
                    Some(false) => Ok((None, first)),
                    None => Err(in_doubt(row, "a header")),
                }
            }
            _ => Ok((None, first)),
        }
    }

    /// The last comment, if it is as wide as the rows and plainly names their columns.
    fn commented_header(&self) -> Option<Row> {
        let row = self.head.commented_row().filter(|row| row.filled() > 1)?;
        let is_named = match self.options.names().next() {
            Some(_) => self.has_given_names(&row),
            None => names_columns(&row),
        };
        (is_named && Some(used(&row).len()) == usual_width(self.rows.iter())).then_some(row)
    }

    fn has_given_names(&self, row: &Row) -> bool {
        row.filled() > 1 && self.options.names().all(|it| names::position(&row.cells, it).is_some())
    }

    fn ends(&self) -> [usize; 2] {
        self.options.numbered_ends().unwrap_or([0, 1])
    }
}

fn in_doubt(row: &Row, other: &'static str) -> Fault {
    (row.number, Cause::EdgeOrHeader { line: listing(used(row)), other })
}
