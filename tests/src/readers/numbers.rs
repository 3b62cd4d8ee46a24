//! Numeric columns: their spellings, their quantile buckets and their values.

use std::collections::HashSet;

use warpstore::data::{Columns, Dataset, DecimalMark, Holdout, Schema, TextFormat, category_key};

use super::{collect, ids, load, load_unlabelled, names, written_as};
use crate::files::Scratch;
use crate::support::Rng;
use crate::tables::assert_error;

fn numeric(decimal: Option<DecimalMark>) -> Columns {
    Columns {
        numeric: names(&["n"]),
        ..written_as(TextFormat { decimal, ..TextFormat::default() })
    }
}

fn table(delimiter: char, cells: impl IntoIterator<Item: ToString>) -> String {
    let line = |cell: String| format!("1{delimiter}\"{cell}\"\n");
    let lines = String::from_iter(cells.into_iter().map(|cell| line(cell.to_string())));
    format!("label{delimiter}n\n{lines}")
}

#[test]
fn numbers_are_read_as_people_write_them() {
    use DecimalMark::{Comma, Point};
    type Case<'a> = (char, Option<DecimalMark>, &'a [&'a str], &'a [f32]);
    let cases: [Case; 13] = [
        (
            ',',
            None,
            &["7", "-7", "+7", ".5", "5.", "1e3", "-2.5E-1"],
            &[7.0, -7.0, 7.0, 0.5, 5.0, 1e3, -0.25],
        ),
        (',', None, &["1.382"], &[1.382]),
        (',', None, &["1,234.5", "1,382", "1,000,000"], &[1234.5, 1382.0, 1e6]),
        (',', None, &["$1,234.50", "-$3", "4 €", "12.5%"], &[1234.5, -3.0, 4.0, 0.125]),
        (
            ',',
            None,
            &["1 234.5", "1'234.5", "1\u{a0}000", "\u{2212}2"],
            &[1234.5, 1234.5, 1e3, -2.0],
        ),
        (
            ',',
            None,
            &["inf", "-inf", "18446744073709551616"],
            &[f32::INFINITY, -f32::INFINITY, 2f32.powi(64)],
        ),
        (',', None, &["2,5", "1,382"], &[2.5, 1.382]),
        (';', None, &["1,382", "-0,5"], &[1.382, -0.5]),
        (';', None, &["1.234,5", "1.382", "1.000.000"], &[1234.5, 1382.0, 1e6]),
        (';', None, &["2.5", "1.382"], &[2.5, 1.382]),
        (';', None, &["0.382", "1,5E-3"], &[0.382, 0.0015]),
        (';', Some(Point), &["1.382", "1,382"], &[1.382, 1382.0]),
        ('\t', Some(Comma), &["1.382", "1,382"], &[1382.0, 1.382]),
    ];
    for (delimiter, mark, cells, expected) in cases {
        let (_, batch) = load(table(delimiter, cells), &numeric(mark)).unwrap();
        assert_eq!(batch.numbers(), expected, "{cells:?}");
    }
}

#[test]
fn a_doubtful_number_is_refused() {
    let cases: [(char, &[&str], &str); 8] = [
        (';', &["1.382"], "--decimal"),
        (',', &["1,382"], "--decimal"),
        ('\t', &["2,5", "1.382"], "line 3: `1.382` in numeric column `n` is ambiguous"),
        (';', &["2.5", "1,382"], "line 3: `1,382` in numeric column `n` is ambiguous"),
        (',', &["1,23,4"], "is not a number"),
        (',', &["1 2"], "is not a number"),
        (',', &["0x10"], "is not a number"),
        (',', &["$"], "is not a number"),
    ];
    for (delimiter, cells, message) in cases {
        assert_error(load(table(delimiter, cells), &numeric(None)), message);
    }
}

#[test]
fn every_mark_of_a_missing_number_has_the_key_of_an_empty_cell() {
    let marks = ["", " ", "NA", "n/a", "NaN", "nan", "NULL", "None", r"\N", "<NA>", "#N/A", "?"];
    let text = table(',', ["0.5"].iter().chain(&marks));
    let (_, batch) = load(text, &Columns::default()).unwrap();
    assert_eq!(batch.keys()[1..], marks.map(|_| category_key(b"")));
    assert_ne!(batch.keys()[0], batch.keys()[1]);
    assert!(batch.numbers()[1..].iter().all(|number| number.is_nan()));
}

#[test]
fn a_batch_has_its_numbers_row_after_row() {
    let text = "label,price,user,vector\n1,0.5,ann,1.5|2|3\n0,,bob,4||6\n1,-7,cy,8\n";
    let (schema, batch) = load(text, &Columns::default()).unwrap();
    assert_eq!(schema.numbers(), 4);
    let shown = "[0.5, 1.5, 2.0, 3.0, NaN, 4.0, NaN, 6.0, -7.0, 8.0, NaN, NaN]";
    assert_eq!(format!("{:?}", batch.numbers()), shown);
    let longer =
        load_unlabelled("price,user,vector\n1,ann,2|3|4|5\n6,bob,7|8|9\n", &schema).unwrap();
    assert_eq!(longer.numbers(), [1.0, 2.0, 3.0, 4.0, 6.0, 7.0, 8.0, 9.0]);
    assert_eq!(longer.bag(2, 0).len(), 4);
}

/// How many of the ascending `values` are in each bucket.
fn bucket_sizes(values: &[f64]) -> Vec<usize> {
    let text = table(',', values.iter().map(|value| format!("{value:e}")));
    let (schema, batch) = load(text, &numeric(None)).unwrap();
    let saved: Schema = serde_json::from_str(&serde_json::to_string(&schema).unwrap()).unwrap();
    assert_eq!(saved, schema);
    let sizes = Vec::from_iter(batch.keys().chunk_by(u64::eq).map(<[u64]>::len));
    assert_eq!(HashSet::<&u64>::from_iter(batch.keys()).len(), sizes.len());
    sizes
}

#[test]
fn buckets_are_quantiles_at_any_scale_and_sign() {
    let rising: [fn(f64) -> f64; 8] = [
        |x| x,
        |x| x * 1e-12,
        |x| x * 1e-320,
        |x| x - 2000.0,
        |x| (x - 500.0) * 3e305,
        |x| 1.7e9 + x / 1000.0,
        |x| (x / 50.0).exp(),
        |x| 1.0 + x * f64::EPSILON,
    ];
    for (case, value) in rising.into_iter().enumerate() {
        assert_eq!(
            bucket_sizes(&Vec::from_iter((0..1000).map(f64::from).map(value))),
            [100; 10],
            "{case}"
        );
    }
}

#[test]
fn ties_share_a_bucket_and_a_common_value_has_its_own() {
    let spread = |from: u32, count| Vec::from_iter((from..from + count).map(f64::from));
    let cases: [(Vec<f64>, &[usize]); 5] = [
        (vec![3.5; 1000], &[1000]),
        ([vec![0.0; 999], vec![1.0]].concat(), &[999, 1]),
        ([vec![-0.0; 500], vec![0.0; 500]].concat(), &[1000]),
        ([spread(0, 50), vec![60.0; 800], spread(70, 150)].concat(), &[50, 800, 100, 50]),
        ([spread(0, 150), spread(9000, 150), vec![9500.0; 700]].concat(), &[100, 50, 100, 50, 700]),
    ];
    for (values, sizes) in cases {
        assert_eq!(bucket_sizes(&values), sizes);
    }
}

#[test]
fn held_out_numbers_leave_no_trace_in_the_schema() {
    let (scratch, tail) = (Scratch::new(), Holdout::new(0.3).unwrap());
    let columns = Columns { id: Some("row".into()), ..Columns::default() };
    for (rows, holdout) in [(500, tail), (500, tail.scattered(4)), (40_000, tail.scattered(5))] {
        let open = |values: &[f32]| {
            let lines = values.iter().enumerate().map(|(row, value)| format!("1,{row},{value}\n"));
            let path = scratch.write("log", format!("label,row,n\n{}", String::from_iter(lines)));
            Dataset::open_for_training(&[path], &columns, holdout).unwrap()
        };
        let mut values = Rng::new(1).floats(rows);
        let dataset = open(&values);
        let batches = collect(dataset.batches(1000, holdout).unwrap()).unwrap();
        for row in batches.iter().filter(|batch| batch.is_held_out()).flat_map(ids) {
            values[row.parse::<usize>().unwrap()] += 1000.0;
        }
        assert_eq!(open(&values).schema(), dataset.schema());
        values.reverse();
        assert_ne!(open(&values).schema(), dataset.schema());
    }
}

#[test]
fn any_number_is_read_exactly_and_gets_the_schemas_key() {
    let mut rng = Rng::new(5);
    let spellings: [fn(u64, usize) -> String; 5] = [
        |digits, _| digits.to_string(),
        |digits, width| format!("{digits:0width$}"),
        |digits, width| format!("{}{digits}", ["-", " ", "+"][width % 3]),
        |digits, width| format!("{digits}e-{}", 20 * width),
        |digits, width| if width < 3 { String::new() } else { format!("37.7{digits}") },
    ];
    for spell in spellings {
        let mut cell = || {
            let (length, width) = (rng.below(11) as u32, rng.below(11));
            spell(rng.below(10_usize.pow(length)) as u64, width)
        };
        let cells = Vec::from_iter((0..3000).map(|_| cell()));
        let (schema, batch) = load(table(',', cells.iter().cloned()), &numeric(None)).unwrap();
        for (row, cell) in cells.iter().enumerate() {
            let value: f64 = cell.trim().parse().unwrap_or(f64::NAN);
            assert_eq!(batch.keys()[row], schema.number_key(0, 0, value), "{cell}");
            assert_eq!(format!("{}", batch.numbers()[row]), format!("{}", value as f32), "{cell}");
        }
    }
}
