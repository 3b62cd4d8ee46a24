//! Parses rows of delimited text.

use super::batch::Rows;
use super::cell;
use super::error::{Cause, excerpt};
use super::schema::{Role, Schema};
use super::text::split::Splitter;

/// Appends one row, whose fields have the given `roles`, to `rows`.
pub(super) fn parse_row(
    splitter: &mut Splitter,
    text: &[u8],
    roles: &[Role],
    schema: &Schema,
    rows: &mut Rows,
) -> Result<(), Cause> {
    // Spreadsheets write semicolons where the comma is the decimal mark, and the point is not.
    let points_may_group = splitter.delimiter() == b';';
    let cells = splitter.split(text);
    if cells.len() != roles.len() {
        return Err(Cause::FieldCount { found: cells.len(), expected: roles.len() });
    }
    let first = rows.keys.len();
    rows.keys.resize(first + schema.slots.len(), 0);
    let keys = &mut rows.keys[first..];
    for (text, &role) in cells.zip(roles) {
        match role {
            Role::Category(slot) => keys[slot] = cell::category_key(text),
            Role::Number(slot) => {
                let column = &schema.slots[slot].name;
                if points_may_group && may_be_thousands(text) {
                    let (column, value) = (column.clone(), excerpt(text));
                    return Err(Cause::AmbiguousNumber { column, value });
                }
                keys[slot] = cell::numeric_cell_key(text, column)?;
            }
            Role::Label => rows.labels.push(cell::label(text)?),
            Role::Ignored => {}
        }
    }
    Ok(())
}

/// Whether a number has the form of `1.382`: one to three digits, a point and three more.
fn may_be_thousands(number: &[u8]) -> bool {
    let digits = number.strip_prefix(b"-").unwrap_or(number);
    digits.len() <= 7 && matches!(digits, [b'1'..=b'9', .., b'.', _, _, _])
}
