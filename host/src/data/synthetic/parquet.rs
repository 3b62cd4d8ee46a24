//! The made-up click log as a Parquet file.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::Type;

use super::{CHUNK_ROWS, Generator};
use crate::data::log::criteo;
use crate::data::source::parquet::GroupWriter;

/// As pyarrow has it.
const GROUP_ROWS: u64 = 1 << 20;
/// The field of `C1`, after the label and the numbers.
const FIRST_CATEGORY: usize = 1 + criteo::NUMBERS;

/// Writes the rows of [`write_click_log`](super::write_click_log) as Parquet, with the columns
/// `label`, `I1` to `I13` and `C1` to `C26`.
pub fn write_parquet_click_log(out: impl Write, rows: u64, seed: u64) -> io::Result<()> {
    let generator = Generator::new(seed);
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .build();
    let mut file = GroupWriter::new(out, schema()?, properties)?;
    for first in (0..rows).step_by(GROUP_ROWS as usize) {
        let rows = first..rows.min(first + GROUP_ROWS);
        file.write(|field, writer| encode(&generator, field, rows.clone(), writer))?;
    }
    file.finish()
}

fn schema() -> Result<Type> {
    let names = ["label".to_owned()].into_iter().chain(criteo::features());
    let fields = names.enumerate().map(|(field, name)| {
        let (physical, logical, repetition) = match field {
            0 => (Physical::INT32, None, Repetition::REQUIRED),
            1..FIRST_CATEGORY => (Physical::INT32, None, Repetition::OPTIONAL),
            _ => (Physical::BYTE_ARRAY, Some(LogicalType::String), Repetition::REQUIRED),
        };
        let leaf = Type::primitive_type_builder(&name, physical);
        leaf.with_logical_type(logical).with_repetition(repetition).build().map(Arc::new)
    });
    Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build()
}

/// One column of one row group.
fn encode(
    generator: &Generator,
    field: usize,
    rows: Range<u64>,
    writer: &mut ColumnWriter,
) -> Result<()> {
    for first in rows.clone().step_by(CHUNK_ROWS as usize) {
        let rows = first..rows.end.min(first + CHUNK_ROWS);
        match writer {
            ColumnWriter::Int32ColumnWriter(writer) if field == 0 => {
                let clicked = |row| generator.clicked(row, |at| generator.category(at, row));
                let labels: Vec<_> = rows.map(|row| i32::from(clicked(row))).collect();
                writer.write_batch(&labels, None, None)?
            }
            ColumnWriter::Int32ColumnWriter(writer) => {
                let cells: Vec<_> = rows.map(|row| generator.number(field - 1, row)).collect();
                let levels: Vec<_> = cells.iter().map(|cell| i16::from(cell.is_some())).collect();
                let numbers: Vec<_> = cells.iter().flatten().map(|&it| it as i32).collect();
                writer.write_batch(&numbers, Some(&levels), None)?
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let at = field - FIRST_CATEGORY;
                let ids: Vec<_> =
                    rows.map(|row| generator.spelling(at, generator.category(at, row))).collect();
                let text = Bytes::copy_from_slice(ids.as_flattened());
                let cells: Vec<ByteArray> =
                    text.as_chunks::<8>().0.iter().map(|id| text.slice_ref(id).into()).collect();
                writer.write_batch(&cells, None, None)?
            }
            _ => unreachable!("the schema has no other types"),
        };
    }
    Ok(())
}
