//! Writes a file of vectors.

use std::io::{self, Write};

use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::ColumnPath;

use super::fields::{Field, METADATA};
use crate::data::source::parquet::GroupWriter;
use crate::embedding::{Accessor, RowLayout, Rows, TableConfig};

/// A row group ends at this size.
const GROUP_BYTES: usize = 32 << 20;
/// The numbers that are encoded at a time.
const STEP_NUMBERS: usize = 1 << 14;

/// The optional columns of a [`VectorWriter`]'s file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VectorColumns {
    /// Names that replace the key spaces' own, such as those of the columns that feed them.
    pub names: Vec<Option<String>>,
    /// Whether rows come with their optimizer's [state](Rows::state).
    pub with_state: bool,
}

/// Writes rows to a Parquet file as they come, and holds some tens of megabytes of them at most.
///
/// A row has its key space, its key and its vector, and for `ctr` also its show, click and weight.
/// [`VectorFiles`](super::VectorFiles) reads the file, and has an example.
pub struct VectorWriter<W> {
    file: GroupWriter<W>,
    group: Group,
    bytes: usize,
}

/// The rows of the next row group, and how they are written.
struct Group {
    fields: Vec<Field>,
    layouts: Vec<RowLayout>,
    /// The values before a row's vector.
    head: usize,
    names: Vec<Option<ByteArray>>,
    blocks: Vec<(usize, Rows)>,
}

impl<W: Write> VectorWriter<W> {
    /// Starts a file for the rows of a table with these settings.
    pub fn new(out: W, config: &TableConfig, columns: &VectorColumns) -> io::Result<Self> {
        let is_ctr = matches!(config.accessor, Accessor::Ctr(_));
        let mut fields = vec![Field::Space];
        let spaces = 0..config.spaces.len();
        let name = |space: usize| {
            let given = columns.names.get(space).and_then(Option::as_deref);
            given.or(config.spaces[space].name.as_deref()).map(ByteArray::from)
        };
        let names = Vec::from_iter(spaces.clone().map(name));
        fields.extend(names.iter().any(Option::is_some).then_some(Field::Column));
        fields.extend([Field::Key, Field::Vector]);
        fields.extend(Field::HEAD.into_iter().chain([Field::HasVector]).filter(|_| is_ctr));
        fields.extend(columns.with_state.then_some(Field::State));

        let schema = String::from_iter(fields.iter().map(|&field| declaration(field)));
        let schema = parse_message_type(&format!("message schema {{ {schema} }}"))?;
        // Hashes and weights do not compress. Readers skip row groups by the other columns.
        let mut properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::PLAIN)
            .set_statistics_enabled(EnabledStatistics::None);
        for field in [Field::Space, Field::Column, Field::Show, Field::Click] {
            let path = || ColumnPath::from(field.name());
            properties = properties
                .set_column_dictionary_enabled(path(), true)
                .set_column_compression(path(), Compression::SNAPPY)
                .set_column_statistics_enabled(path(), EnabledStatistics::Chunk);
        }
        let group = Group {
            fields,
            layouts: spaces.map(|space| config.row_layout(space)).collect(),
            head: if is_ctr { Field::HEAD.len() } else { 0 },
            names,
            blocks: Vec::new(),
        };
        Ok(Self { file: GroupWriter::new(out, schema, properties.build())?, group, bytes: 0 })
    }

    /// Adds rows of a key space. They need their state only if the file has that.
    pub fn write(&mut self, space: usize, mut rows: Rows) -> io::Result<()> {
        let Group { fields, layouts, blocks, .. } = &mut self.group;
        let (len, has) = (rows.keys.len(), |field| fields.contains(&field));
        let fits = |layout: &RowLayout| {
            rows.values.len() == len * layout.values
                && (!has(Field::State) || rows.state.len() == len * layout.state)
                && (!has(Field::HasVector) || [0, len * layout.tags].contains(&rows.tags.len()))
        };
        if !layouts.get(space).is_some_and(fits) {
            let reason = format!("the rows are not those of the table's key space {space}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        if !has(Field::State) {
            rows.state = Vec::new();
        }
        self.bytes += 8 * len + 4 * (rows.values.len() + rows.state.len() + rows.tags.len());
        blocks.extend((len > 0).then_some((space, rows)));
        if self.bytes >= GROUP_BYTES { self.flush() } else { Ok(()) }
    }

    /// Ends the file, which cannot be read before. Its footer keeps `metadata`, unless that is null.
    pub fn finish(mut self, metadata: &serde_json::Value) -> io::Result<()> {
        self.flush()?;
        if !metadata.is_null() {
            self.file.note(METADATA, metadata.to_string());
        }
        self.file.finish()
    }

    fn flush(&mut self) -> io::Result<()> {
        let Self { file, group, bytes } = self;
        if !group.blocks.is_empty() {
            file.write(|column, writer| {
                let mut blocks = group.blocks.iter();
                blocks.try_for_each(|block| group.encode(group.fields[column], block, writer))
            })?;
        }
        *bytes = 0;
        group.blocks.clear();
        Ok(())
    }
}

fn declaration(field: Field) -> String {
    let name = field.name();
    match field {
        Field::Space => format!("required int32 {name};"),
        Field::Column | Field::Value => format!("optional binary {name} (STRING);"),
        Field::Key => format!("required int64 {name} (INTEGER(64, false));"),
        Field::Show | Field::Click | Field::Weight => format!("required float {name};"),
        Field::HasVector => format!("required boolean {name};"),
        Field::Vector | Field::State => {
            format!(
                "required group {name} (LIST) {{ repeated group list {{ required float element; }} }}"
            )
        }
    }
}

impl Group {
    /// Appends one column of a block.
    fn encode(
        &self,
        field: Field,
        &(space, ref rows): &(usize, Rows),
        writer: &mut ColumnWriter,
    ) -> Result<()> {
        let (len, layout) = (rows.keys.len(), self.layouts[space]);
        match (field, writer) {
            (Field::Vector, writer) => write_lists(writer, len, &rows.values, self.head)?,
            (Field::State, writer) => write_lists(writer, len, &rows.state, 0)?,
            (_, ColumnWriter::Int32ColumnWriter(writer)) => {
                _ = writer.write_batch(&vec![space as i32; len], None, None)?
            }
            (_, ColumnWriter::ByteArrayColumnWriter(writer)) => {
                let name = self.names[space].as_ref();
                let step = len.min(STEP_NUMBERS);
                let names = name.map_or_else(Vec::new, |name| vec![name.clone(); step]);
                let levels = vec![name.is_some().into(); step];
                for keys in rows.keys.chunks(step) {
                    let names = &names[..names.len().min(keys.len())];
                    writer.write_batch(names, Some(&levels[..keys.len()]), None)?;
                }
            }
            (_, ColumnWriter::Int64ColumnWriter(writer)) => {
                _ = writer.write_batch(bytemuck::cast_slice(&rows.keys), None, None)?
            }
            (_, ColumnWriter::FloatColumnWriter(writer)) => {
                let at = Field::HEAD.iter().position(|&it| it == field).expect("it is a number");
                let numbers = Vec::from_iter(rows.values.chunks(layout.values).map(|row| row[at]));
                writer.write_batch(&numbers, None, None)?;
            }
            (_, ColumnWriter::BoolColumnWriter(writer)) => {
                let exists = |row: usize| match rows.tags.get((row + 1) * layout.tags - 1) {
                    Some(&tag) => tag != 0,
                    // A vector is zero until it is created.
                    None => {
                        let values = &rows.values[row * layout.values..][..layout.values];
                        values[self.head..].iter().any(|&number| number != 0.0)
                    }
                };
                writer.write_batch(&Vec::from_iter((0..len).map(exists)), None, None)?;
            }
            _ => unreachable!("the schema has no other types"),
        }
        Ok(())
    }
}

/// Writes each of the `len` rows of `matrix` as a list, without its first `skipped` numbers.
fn write_lists(
    writer: &mut ColumnWriter,
    len: usize,
    matrix: &[f32],
    skipped: usize,
) -> Result<()> {
    let ColumnWriter::FloatColumnWriter(writer) = writer else { unreachable!("lists have floats") };
    let width = matrix.len() / len;
    let dim = width - skipped;
    if dim == 0 {
        return writer.write_batch(&[], Some(&vec![0; len]), Some(&vec![0; len])).map(drop);
    }
    let step = STEP_NUMBERS.div_ceil(dim).min(len);
    let is_present = vec![1; step * dim];
    let goes_on = Vec::from_iter((0..step * dim).map(|at| i16::from(at % dim != 0)));
    let mut numbers = Vec::new();
    for rows in matrix.chunks(step * width) {
        numbers.clear();
        rows.chunks(width).for_each(|row| numbers.extend_from_slice(&row[skipped..]));
        let count = numbers.len();
        writer.write_batch(&numbers, Some(&is_present[..count]), Some(&goes_on[..count]))?;
    }
    Ok(())
}
