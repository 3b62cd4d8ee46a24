//! One file of a data set: its format, and how its fields map to slots.

use std::fmt::Write;

use encoding_rs::Encoding;

use super::fields::{Fields, Role};
use super::layout::{Layout, Request, Syntax};
use super::libsvm;
use super::multislot::{self, FieldsByName};
use super::schema::{Columns, KeyRules, Schema};
use super::table::Uses;
use super::table_layout::{Found, Head};
use crate::data::error::{Cause, DataError, excerpt};
use crate::data::source::format::{Container, Text};
use crate::data::source::header::{HeadLine, head_rules, read_head};
use crate::data::source::input::Input;
use crate::data::source::lines::Lines;
use crate::data::source::number::finite;
use crate::data::source::split::words;

/// What the reading threads share.
#[derive(Clone)]
pub struct Files {
    pub schema: Schema,
    pub files: std::sync::Arc<[LogFile]>,
}

pub struct LogFile {
    pub input: Input,
    pub layout: Layout,
    pub roles: Vec<Role>,
    pub id: Option<usize>,
    pub fields_by_name: FieldsByName,
    container: Container,
    /// The encoding that its text is converted from.
    converted: Option<&'static Encoding>,
    /// Where its text starts, if that can be read from any line.
    pub plain_start: Option<u64>,
}

impl LogFile {
    /// Recognises the file. Until it is [bound](Self::bind), no field is read.
    pub fn open(input: Input, request: Request) -> Result<Self, DataError> {
        let (container, text) = (Container::of(&input)?, &request.columns.text);
        let (layout, converted, plain_start) = if container == Container::Parquet {
            (parquet_layout(&input, request)?, None, None)
        } else {
            let Text { converted, start, .. } = Text::open(&input, text.encoding.as_deref())?;
            let head = read_head(&input, text)?;
            let checked = |(line, cause): (u64, Cause)| {
                // A name that is not UTF-8 matches none that the caller gives.
                let misread = head.iter().find(|(number, _)| *number == line);
                let misread = misread.and_then(|(_, text)| ensure_encoding(text, converted).err());
                misread.unwrap_or(cause).at(&input.name, line)
            };
            let layout = text_layout(&head, request).map_err(checked)?;
            let is_garbled = layout.fields.names.iter().any(|name| name.contains('\u{fffd}'));
            let header = head.iter().rfind(|(number, _)| *number < layout.first_line);
            if let (Some((line, header)), true) =
                (header, is_garbled && checks_encoding(request.columns))
            {
                ensure_encoding(header, converted).map_err(|cause| cause.at(&input.name, *line))?;
            }
            (layout, converted, start)
        };
        let (roles, fields_by_name) = Default::default();
        Ok(Self {
            input,
            layout,
            roles,
            id: None,
            fields_by_name,
            container,
            converted,
            plain_start,
        })
    }

    /// Gives each field its role in `schema`.
    pub fn bind(mut self, schema: &Schema) -> Result<Self, DataError> {
        let Layout { syntax, fields, .. } = &mut self.layout;
        let failed = |cause: Cause| self.input.failed(cause);
        if (syntax.has_shared_keys(), *syntax == Syntax::Libsvm)
            != (schema.shared_keys, schema.has_values)
        {
            return Err(failed(Cause::MixedKeys));
        }
        if *syntax == Syntax::Pairs {
            multislot::add_absent_slots(fields, schema);
            self.fields_by_name = multislot::by_name(&fields.names);
        }
        self.roles = fields.roles(schema).map_err(failed)?;
        self.id = match &schema.requested.id {
            Some(_) if schema.shared_keys => return Err(failed(Cause::IdOutsideTable)),
            name => name.as_ref().map(|name| fields.find(name)).transpose().map_err(failed)?,
        };
        Ok(self)
    }

    pub fn fields(&self) -> &Fields {
        &self.layout.fields
    }

    pub fn uses<'a>(&'a self, schema: &'a Schema) -> Uses<'a> {
        Uses { roles: &self.roles, id: self.id, slots: &schema.slots }
    }

    /// The rows of a text file.
    pub fn lines(&self, schema: &Schema) -> Result<Lines, DataError> {
        let encoding = schema.requested.text.encoding.as_deref();
        self.only_rows(Lines::open(&self.input, encoding)?, schema)
    }

    /// Takes `lines` past any titles and header.
    pub fn only_rows(&self, mut lines: Lines, schema: &Schema) -> Result<Lines, DataError> {
        lines.set_rules(head_rules(&schema.requested.text));
        lines.skip_to(self.layout.first_line)?;
        lines.set_rules(match self.layout.syntax {
            Syntax::Delimited(_, rules) => Some(rules),
            _ => None,
        });
        if self.layout.syntax == Syntax::Libsvm {
            lines.set_comment(b'#');
        }
        Ok(lines)
    }

    /// Fails unless a line of this file was decoded without loss.
    pub fn ensure_encoding(&self, line: &[u8], schema: &Schema) -> Result<(), Cause> {
        if checks_encoding(&schema.requested) {
            ensure_encoding(line, self.converted)
        } else {
            Ok(())
        }
    }

    /// The format in words.
    pub fn format(&self) -> String {
        let mut format = match self.layout.syntax {
            Syntax::Delimited(delimiter, _) => format!("text with {delimiter}"),
            Syntax::Counted => "MultiSlot".to_owned(),
            Syntax::Pairs => "slot:value pairs".to_owned(),
            Syntax::Libsvm => "libsvm, libFM or libffm".to_owned(),
            Syntax::Parquet => "Parquet".to_owned(),
        };
        let compression = match self.container {
            Container::Gzip => Some("gzip"),
            Container::Zstd => Some("zstd"),
            Container::Plain | Container::Parquet => None,
        };
        for note in self.converted.map(Encoding::name).into_iter().chain(compression) {
            _ = write!(format, ", in {note}");
        }
        format
    }
}

/// The first rules hashed any bytes.
fn checks_encoding(columns: &Columns) -> bool {
    columns.rules != KeyRules::V1
}

fn ensure_encoding(line: &[u8], converted: Option<&'static Encoding>) -> Result<(), Cause> {
    let at = match str::from_utf8(line) {
        Ok(text) => converted.and_then(|_| text.find('\u{fffd}')),
        Err(error) => Some(error.valid_up_to()),
    };
    let Some(at) = at else { return Ok(()) };
    let encoding = converted.map_or("UTF-8", Encoding::name);
    Err(Cause::BadEncoding { encoding, value: excerpt(&line[at.saturating_sub(20)..]) })
}

fn text_layout(lines: &[HeadLine], request: Request) -> Found {
    let (head, (line, first)) = (Head { lines, request }, &lines[0]);
    let Request { columns, schema, is_labelled } = request;
    let is_table = schema.is_none_or(|schema| !schema.shared_keys);
    if let Some(found) = (!columns.no_header).then(|| head.with_marked_cells()).flatten() {
        return found;
    }
    if let Some(format) = other_format(lines) {
        return Err((*line, Cause::OtherFormat { format }));
    }
    if libsvm::is_format(lines, schema.is_some_and(|schema| schema.has_values)) {
        let fields = libsvm::fields(is_labelled).map_err(|cause| (*line, cause))?;
        return Ok(Layout::plain(Syntax::Libsvm, fields));
    }
    match multislot::syntax_of(first) {
        Some(Syntax::Counted) | None if columns.no_header && is_table => head.numbered(),
        Some(syntax) => Ok(Layout::plain(syntax, multislot::fields(syntax, lines, columns)?)),
        None => head.with_spaces().unwrap_or_else(|| Err(head.missing_header())),
    }
}

/// The name of a text format that is not read.
fn other_format(lines: &[HeadLine]) -> Option<&'static str> {
    let (_, first) = lines.iter().find(|(_, line)| !line.starts_with(b"%"))?;
    let starts_namespace = |word: &[u8]| match word {
        [b'\'', tag @ ..] => tag.contains(&b'|'),
        _ => matches!(word, [b'|', b'A'..=b'Z' | b'a'..=b'z', ..]),
    };
    let bars = words(first).filter(|&word| word == b"|").count();
    let has_namespace = words(first).any(starts_namespace) || bars == 1 && first.contains(&b':');
    match words(first).next()? {
        [b'{', ..] | b"[" | [b'[', b'{', ..] => Some("JSON"),
        [b'<', b'?' | b'!' | b'h', ..] => Some("XML or HTML"),
        word if word.eq_ignore_ascii_case(b"@relation") => Some("ARFF"),
        word if has_namespace && (word[0] == b'|' || finite(word).is_some()) => {
            Some("Vowpal Wabbit")
        }
        _ => None,
    }
}

#[cfg(feature = "parquet")]
fn parquet_layout(input: &Input, request: Request) -> Result<Layout, DataError> {
    use crate::data::source::parquet::ParquetFile;

    let file = ParquetFile::open(input.open()?).map_err(|error| input.failed(error))?;
    let fields = super::table_layout::named_fields(file.names().to_vec(), request);
    let mut fields = fields.map_err(|cause| input.failed(cause))?;
    fields.row_ids.extend(file.index_columns());
    Ok(Layout::plain(Syntax::Parquet, fields))
}

#[cfg(not(feature = "parquet"))]
fn parquet_layout(input: &Input, _: Request) -> Result<Layout, DataError> {
    Err(input.failed(Cause::MissingFeature { feature: "parquet" }))
}
