//! Folders, pipes, and the formats that are only named.

use std::fs;

use warpstore::data::{Cause, Columns, Dataset};

use super::{batches, names, read, read_files, row, rows_of};
use crate::files::{Scratch, gzip, parquet, zstd};

fn part(cell: &str) -> Vec<u8> {
    format!("label,a\n1,{cell}\n").into()
}

fn parquet_part(cell: &str) -> Vec<u8> {
    parquet("required int64 label; optional binary a;", &[format!("1,{cell}")], 1)
}

#[test]
fn a_folder_is_read_in_natural_order_without_its_markers() {
    let scratch = Scratch::new();
    for (name, contents) in [
        ("day=10/part-1", part("f")),
        ("day=9/part-10.zst", zstd(part("d"))),
        ("day=9/part-100.parquet", parquet_part("e")),
        ("day=9/part-1", part("b")),
        ("day=9/part-2.gz", gzip(part("c"))),
        ("day=9/part-3", Vec::new()),
        ("day=9/part-4", "label,a\n".into()),
        ("day=9/.part-1.crc", vec![0; 8]),
        ("_SUCCESS", "{}".into()),
        ("_temporary/part-0", part("x")),
    ] {
        let name = format!("_logs/{name}");
        fs::create_dir_all(scratch.path(&name).parent().unwrap()).unwrap();
        scratch.write(&name, contents);
    }
    let paths = [scratch.write("z", part("a")), scratch.path("_logs")];
    let expected = ["a", "b", "c", "d", "e", "f"].map(|cell| row(1.0, &[cell]));
    assert_eq!(read_files(&paths, &Columns::default()).unwrap(), expected);

    let bad = scratch.write("_logs/day=10/part-2", "label,a\n1,g\n2,h\n");
    let error = read_files(&paths, &Columns::default()).unwrap_err();
    assert_eq!((error.file, error.line), (Some(bad), Some(3)));
}

#[test]
fn a_compressed_part_without_rows_is_passed_over() {
    for empty in [gzip(""), zstd("")] {
        let scratch = Scratch::new();
        scratch.write("part-0", empty);
        scratch.write("part-1", gzip(part("a")));
        assert_eq!(
            read_files(&[scratch.path("")], &Columns::default()).unwrap(),
            [row(1.0, &["a"])]
        );
    }
}

#[test]
fn a_folder_without_data_is_refused() {
    let scratch = Scratch::new();
    for (name, contents) in [("part-0", ""), ("_SUCCESS", "done")] {
        scratch.write(name, contents);
        let error = read_files(&[scratch.path("")], &Columns::default()).unwrap_err();
        assert!(matches!(error.cause, Cause::EmptyFolder), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn a_pipe_can_be_read_many_times() {
    for contents in [part("x"), gzip(part("x")), zstd(part("x")), parquet_part("x")] {
        let scratch = Scratch::new();
        let pipe = scratch.path("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let writer = std::thread::spawn({
            let pipe = pipe.clone();
            || fs::write(pipe, contents).unwrap()
        });
        let dataset = Dataset::open(&[&pipe], &Columns::default()).unwrap();
        writer.join().unwrap();
        assert_eq!(dataset.files().next().unwrap().path, pipe);
        for _ in 0..2 {
            assert_eq!(rows_of(&batches(&dataset, 4, 0.0).unwrap()), [row(1.0, &["x"])]);
        }
    }
}

#[test]
fn each_file_says_how_it_is_read() {
    let scratch = Scratch::new();
    let columns = Columns { ignore: names(&["note"]), ..Columns::default() };
    let first =
        Dataset::open(&[scratch.write("first", "label,a,note\n1,x,y\n")], &columns).unwrap();
    let later = scratch.write("later", zstd("Label\tnew\tnote\ta\n1\tx\ty\tz\n"));
    let dataset = Dataset::with_schema(&[later], first.schema()).unwrap();
    let file = dataset.files().next().unwrap();
    assert_eq!((&*file.format, file.label), ("text with tabs, in zstd", Some("Label")));
    assert_eq!((file.ignored, file.unknown), (vec!["note"], vec!["new"]));
}

#[test]
fn any_other_format_is_named() {
    let zip = |name: &str| {
        let lengths = [name.len() as u8, 0, 0, 0];
        [&b"PK\x03\x04\x14\0"[..], &[0; 20], &lengths, name.as_bytes(), &[0; 64]].concat()
    };
    let cases: [(&[u8], &str); 16] = [
        (&zip("clicks.csv"), "zip or xlsx"),
        (&zip("xl/workbook.xml"), "xlsx"),
        (b"\xfd7zXZ\0\0\x04\xe6\xd6\xb4\x46", "xz"),
        (b"BZh91AY&SY\x8a\x12\0\0\x04\xd9", "bz2"),
        (b"ARROW1\0\0\xff\xff\xff\xff", "Arrow or Feather"),
        (b"\x93NUMPY\x01\0v\0", "NumPy"),
        (&gzip(parquet_part("x")), "compressed Parquet"),
        (b"{\"label\": 1, \"a\": \"x\"}\n{\"label\": 0, \"a\": \"y\"}\n", "JSON"),
        (b"{\"a\":\"x\",\"label\":1}\n", "JSON"),
        (b"[\n  {\n    \"label\": 1\n  }\n]\n", "JSON"),
        (&gzip("[{\"label\":1}]"), "JSON"),
        (b"<?xml version=\"1.0\"?>\n<rows/>\n", "XML or HTML"),
        (b"% clicks\n@RELATION clicks\n@attribute label {0,1}\n@data\n1\n", "ARFF"),
        (b"1 |user ann |item 7:0.5\n-1 |user bob\n", "Vowpal Wabbit"),
        (b"1 | price:0.5 size:2\n", "Vowpal Wabbit"),
        (b"-1 2.0 'tag|user ann\n", "Vowpal Wabbit"),
    ];
    for (contents, name) in cases {
        let error = read(contents).unwrap_err();
        assert!(
            matches!(error.cause, Cause::OtherFormat { format } if format == name),
            "{name}: {error}"
        );
    }
    for start in ["PAR1", "BZh", "ORC", "PK", "{a}"] {
        assert_eq!(read(format!("{start},label\nx,1\n")).unwrap(), [row(1.0, &["x"])], "{start}");
    }
}
