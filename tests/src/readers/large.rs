//! Logs that are sampled, and counted in several sections, read the same however they are saved.

use std::fs;
use std::path::PathBuf;

use warpstore::data::{Batch, Columns, Dataset, Holdout, Schema, Summary, synthetic};

use super::{collect, criteo_log, read};
use crate::files::{Scratch, gzip, parquet, zstd};
use crate::support::Rng;

const ROWS: usize = 110_000;
const SECTION_BYTES: usize = 2 << 20;
const HEADER: &str = "label,user,price,tags,note";
const FIELDS: &str = "required int64 label; optional int64 user; optional double price; \
                      repeated binary tags; optional binary note;";

/// Rows without quotes, whose prices drift so that another sample would give other buckets. Every
/// `period`th note has a newline near its end, so a section that starts in it starts within quotes.
fn rows(period: usize) -> Vec<String> {
    let mut rng = Rng::new(1);
    let row = |row: usize| {
        let (label, user, price) =
            (rng.below(2), rng.below(5000), (row + rng.below(9000)) as f64 / 8.0);
        let (tags, gap) =
            (["a", "b|c", ""][rng.below(3)], if row % period == 7 % period { '\n' } else { ' ' });
        format!("{label},{user},{price},{tags},{}{gap}{}", "long ".repeat(9), rng.below(10))
    };
    (0..ROWS).map(row).collect()
}

fn csv(rows: &[String], ending: &str) -> String {
    let line = |row: &String| match row.rsplit_once(',').filter(|_| row.contains('\n')) {
        Some((cells, note)) => format!("{cells},\"{note}\"{ending}"),
        None => format!("{row}{ending}"),
    };
    format!("{HEADER}{ending}{}", String::from_iter(rows.iter().map(line)))
}

fn folder(scratch: &Scratch, parts: impl IntoIterator<Item = Vec<u8>>) -> PathBuf {
    fs::create_dir(scratch.path("parts")).unwrap();
    parts
        .into_iter()
        .enumerate()
        .for_each(|(at, part)| _ = scratch.write(&format!("parts/{at}"), part));
    scratch.path("parts")
}

fn assert_read_alike(paths: &[PathBuf], holdout: Holdout) {
    let read = |path| -> (Schema, Summary, Vec<Batch>) {
        let dataset = Dataset::open_for_training(&[path], &Columns::default(), holdout).unwrap();
        let batches = collect(dataset.batches(3000, holdout).unwrap()).unwrap();
        (dataset.schema().clone(), dataset.summary(holdout).unwrap(), batches)
    };
    assert!(paths[0].metadata().unwrap().len() > 3 * SECTION_BYTES as u64);
    let (schema, summary, batches) = read(&paths[0]);
    assert_eq!([summary.rows as usize, batches.iter().map(Batch::rows).sum()], [ROWS; 2]);
    assert!(summary.sampled_rows < ROWS / 2 && schema.numbers() > 0);
    for path in &paths[1..] {
        let found = read(path);
        assert_eq!((&found.0, &found.1), (&schema, &summary), "{}", path.display());
        assert!(found.2 == batches, "{}", path.display());
    }
}

#[test]
fn a_table_reads_the_same_however_it_is_saved() {
    let tail = Holdout::new(0.1).unwrap();
    for (period, holdout) in [(1000, tail.scattered(1)), (1, tail)] {
        let (scratch, rows) = (Scratch::new(), rows(period));
        let parts = [
            csv(&rows[..100], "\n").into(),
            zstd(csv(&rows[100..30_001], "\n")),
            parquet(FIELDS, &rows[30_001..50_000], 7000),
            csv(&rows[50_000..], "\n").into(),
        ];
        let paths = [
            scratch.write("plain", csv(&rows, "\n")),
            scratch.write("crlf", format!("\u{feff}Clicks\r\n{}", csv(&rows, "\r\n"))),
            scratch.write("cr", csv(&rows, "\r").trim_end()),
            scratch.write("gaps", csv(&rows, "\n\n")),
            scratch.write("gzip", gzip(csv(&rows, "\n"))),
            scratch.write("parquet", parquet(FIELDS, &rows, 25_001)),
            folder(&scratch, parts),
        ];
        assert_read_alike(&paths, holdout);
    }
}

#[test]
fn criteo_reads_the_same_as_text_and_as_parquet() {
    let (scratch, log, mut typed) = (Scratch::new(), criteo_log(ROWS as u64), Vec::new());
    synthetic::write_parquet_click_log(&mut typed, ROWS as u64, 3).unwrap();
    let paths = [scratch.write("plain", log), scratch.write("parquet", typed)];
    assert_read_alike(&paths, Holdout::new(0.1).unwrap());
}

#[test]
fn a_late_fault_has_its_line() {
    for (period, ending, at, bad, cause) in [
        (1000, "\n", 70_000, "2,1,1,a,BAD", "the label is `2`"),
        (1000, "\r\n", ROWS - 1, "1,BAD", "but found 2"),
        (1, "\n", 65_536, "2,1,1,a,BAD", "the label is `2`"),
        (1000, "\n\n", ROWS - 2, "1,1,1,a,\"BAD", "never closed"),
    ] {
        let mut rows = rows(period);
        rows[at] = bad.into();
        let text = csv(&rows, ending);
        let line = 1 + text[..text.find("BAD").unwrap()].matches('\n').count();
        for error in
            [read(gzip(&text)), read(text)].map(|rows| rows.map(drop).unwrap_err().to_string())
        {
            assert!(
                error.contains(&format!("line {line}: ")) && error.contains(cause),
                "{line}: {error}"
            );
        }
    }
    let mut rows = rows(1000);
    rows[70_000] = "2,1,1,a,x".into();
    assert_eq!(read(parquet(FIELDS, &rows, 25_001)).map(drop).unwrap_err().line, Some(70_001));
}
