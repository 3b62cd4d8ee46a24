//! Reads numbers as programs and spreadsheets write them.

use super::options::{DecimalMark, Delimiter};

/// What stands for no value, in any case.
const MISSING: [&str; 12] =
    ["", "na", "n/a", "nan", "null", "none", r"\n", "<na>", "#n/a", "?", ".", "-"];
const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];

/// What a cell is as a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// Never NaN.
    Number(f64),
    Missing,
    /// A number whose mark may come before its fraction or its last three digits.
    Ambiguous,
    Other,
}

impl Reading {
    #[inline]
    pub fn of(value: f64) -> Self {
        if value.is_nan() { Self::Missing } else { Self::Number(value) }
    }

    pub fn has_fraction(self) -> bool {
        matches!(self, Self::Number(value) if value.is_finite() && value.fract() != 0.0)
    }
}

/// The decimal mark by which one file's `1.382` is read, and that for its `1,382`, if they are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    with_point: Option<DecimalMark>,
    with_comma: Option<DecimalMark>,
    /// Whether `3,17` is surely a number, and not a list.
    pub expects_commas: bool,
}

impl Marks {
    /// Those of a file that programs write.
    pub const PLAIN: Self =
        Self { with_point: Some(DecimalMark::Point), with_comma: None, expects_commas: false };

    pub fn stated(mark: DecimalMark) -> Self {
        Self { with_point: Some(mark), with_comma: Some(mark), expects_commas: true }
    }

    /// Those of a table that starts with `cells`. A cell such as `2,5` settles what the delimiter
    /// leaves open, and puts in doubt what the delimiter suggests.
    pub fn shown_by<'a>(delimiter: Delimiter, cells: impl Iterator<Item = &'a str>) -> Self {
        let (mut points, mut commas) = (false, false);
        for cell in cells.filter(|cell| cell.contains(['.', ','])) {
            match by_each_mark(cell) {
                [Some(_), None] => points |= cell.contains('.'),
                [None, Some(_)] => commas |= cell.contains(','),
                _ => {}
            }
        }
        // Spreadsheets write semicolons where the comma is the decimal mark.
        let semicolons = delimiter == Delimiter::Byte(b';');
        let (point, comma) = (Some(DecimalMark::Point), Some(DecimalMark::Comma));
        let (with_point, with_comma) = match (points, commas) {
            (true, false) => (point, point.filter(|_| !semicolons)),
            (false, true) => (comma.filter(|_| semicolons), comma),
            _ => (point.filter(|_| !semicolons), comma.filter(|_| semicolons)),
        };
        Self { with_point, with_comma, expects_commas: semicolons }
    }

    /// `text` may have white space around it.
    pub fn read(self, text: &[u8]) -> Reading {
        let Ok(text) = str::from_utf8(text.trim_ascii()) else { return Reading::Other };
        let may_group = self.with_point != Some(DecimalMark::Point) && text.contains('.');
        if let (false, Ok(value)) = (may_group, text.parse()) {
            return Reading::of(value);
        }
        if MISSING.iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Reading::Missing;
        }
        match (
            by_each_mark(text),
            if text.contains('.') { self.with_point } else { self.with_comma },
        ) {
            ([Some(one), Some(other)], None) if one != other => Reading::Ambiguous,
            ([_, Some(value)], Some(DecimalMark::Comma)) => Reading::of(value),
            ([Some(value), _] | [_, Some(value)], _) => Reading::of(value),
            _ => Reading::Other,
        }
    }
}

/// The value of `text` if the point is its decimal mark, and if the comma is. It may have
/// separators between thousands, and a sign for its currency or for percent.
fn by_each_mark(text: &str) -> [Option<f64>; 2] {
    if text.bytes().any(|byte| byte.is_ascii_alphabetic() && !byte.eq_ignore_ascii_case(&b'e')) {
        return [None; 2];
    }
    let is_unit = |c: char| CURRENCIES.contains(&c) || c.is_whitespace();
    let (text, divisor) = text.strip_suffix('%').map_or((text, 1.0), |rest| (rest, 100.0));
    let text = text.trim_matches(is_unit);
    let (text, sign) = text.strip_prefix(['-', '−']).map_or((text, ""), |rest| (rest, "-"));
    [['.', ','], [',', '.']].map(|[mark, other]| {
        let text = text.trim_matches(is_unit);
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let groups: Vec<_> = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3);
        let value = format!("{sign}{}.{fraction}", groups.concat()).parse::<f64>().ok();
        value.filter(|_| groups.len() == 1 || is_grouped).map(|value| value / divisor)
    })
}

/// The value of the last `length` of these bytes, if they are up to eight digits. It takes the same
/// steps for any number of them, since a branch on that would often be mispredicted.
#[inline(always)]
pub fn last_digits(bytes: [u8; 8], length: usize) -> Option<u32> {
    const ONES: u64 = u64::MAX / 255;
    let own = !u64::MAX.unbounded_shr(8 * length as u32);
    let digits = (u64::from_le_bytes(bytes) ^ (0x30 * ONES)) & own;
    let are_digits = (digits.wrapping_add(0x76 * ONES) | digits) & (0x80 * ONES) == 0;
    // Neighbours are joined in pairs, fours and eights.
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (are_digits & (length <= 8)).then_some((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
}

/// The value of a run of decimal digits that fits in 64 bits.
#[inline]
pub fn unsigned(text: &[u8]) -> Option<u64> {
    let append = |value: u64, byte: &u8| {
        let digit = byte.is_ascii_digit().then(|| u64::from(byte - b'0'))?;
        value.checked_mul(10)?.checked_add(digit)
    };
    text.iter().try_fold(0, append).filter(|_| !text.is_empty())
}

/// The value of a finite number as a program writes it.
pub fn finite(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}

/// The value of a whole number such as `260.0` or `1e+05`, unless a float may have rounded it.
pub fn whole(text: &[u8]) -> Option<i64> {
    finite(text).filter(|&value| is_exact(value)).map(|value| value as i64)
}

/// Whether a number such as `1.23457E+11` may have lost digits, as in a spreadsheet or with C's `%g`.
/// R's `1e+05` and Java's `1.234567E7` have not.
pub fn may_be_rounded(text: &[u8]) -> bool {
    let Some(plus) = text.iter().rposition(|&byte| byte == b'+') else { return false };
    let digits = text[..plus].iter().filter(|byte| byte.is_ascii_digit()).count() as u64;
    let is_short = unsigned(text[plus + 1..].trim_ascii()).is_some_and(|power| power >= digits);
    is_short && (text[..plus].ends_with(b"E") || digits >= 6)
}

/// Whether `value` is whole, and too small for a float to have rounded it.
pub fn is_exact(value: f64) -> bool {
    value.fract() == 0.0 && value.abs() < 2f64.powi(53)
}
