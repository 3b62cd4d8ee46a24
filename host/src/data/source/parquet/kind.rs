//! What a column's stored values mean.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::schema::types::ColumnDescriptor;

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Signed,
    Unsigned,
    Half,
    Single,
    Double,
    Decimal {
        scale: i32,
    },
    Date,
    /// Counted in `1 / per_second` seconds, as is a timestamp.
    Time {
        per_second: i64,
    },
    Timestamp {
        per_second: i64,
    },
    Uuid,
}

impl Kind {
    /// The crate has checked that the annotation fits the physical type, and derived the older
    /// "converted" type from the logical one where there is such a type.
    pub fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType::*;
        let per_second = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000,
            TimeUnit::MICROS => 1_000_000,
            TimeUnit::NANOS => 1_000_000_000,
        };
        match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            (Some(LogicalType::Uuid), ..) => Self::Uuid,
            (Some(LogicalType::Float16), ..) => Self::Half,
            (Some(LogicalType::Time(it)), ..) => Self::Time { per_second: per_second(&it.unit) },
            (Some(LogicalType::Timestamp(it)), ..) => {
                Self::Timestamp { per_second: per_second(&it.unit) }
            }
            (_, TIME_MILLIS, _) => Self::Time { per_second: 1_000 },
            (_, TIME_MICROS, _) => Self::Time { per_second: 1_000_000 },
            (_, TIMESTAMP_MILLIS, _) => Self::Timestamp { per_second: 1_000 },
            (_, TIMESTAMP_MICROS, _) => Self::Timestamp { per_second: 1_000_000 },
            (_, DATE, _) => Self::Date,
            (_, DECIMAL, _) => Self::Decimal { scale: column.type_scale() },
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64, _) => Self::Unsigned,
            (.., Type::INT32 | Type::INT64) => Self::Signed,
            (.., Type::FLOAT) => Self::Single,
            (.., Type::DOUBLE) => Self::Double,
            _ => Self::Text,
        }
    }
}
