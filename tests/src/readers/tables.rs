//! Delimited text: delimiters, headers, quotes and encodings.

use proptest::prelude::*;
use warpstore::data::{Cause, Columns, Dataset, Delimiter, Quotes, TextFormat};

use super::{
    assert_split, batches, criteo_log, load, load_unlabelled, names, read, read_files, read_with,
    row, rows_of, seeded, written_as,
};
use crate::files::{Scratch, gzip, zstd};
use crate::tables::assert_error;

#[test]
fn every_way_to_save_a_table_reads_the_same() {
    let plain = "label,user,item\n1,ann,7\n0,,8\n";
    let utf16: Vec<_> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        plain.trim_end(),
        &plain.replace(',', "\t"),
        &plain.replace(',', ";"),
        &plain.replace(',', "|"),
        &plain.replace(',', "::"),
        &plain.replace(',', "\x01"),
        &plain.replace(',', " , "),
        "label  user item\n1 ann\t7\n 0 \"\" 8\n",
        "Unnamed: 0,label,user,item\n0,1,ann,7\n1,0,,8\n",
        &plain.replace('\n', "\r\n"),
        &plain.replace('\n', "\r"),
        &plain.replace('\n', ",\n"),
        &plain.replace('\n', "\n\n,,\n \n"),
        &format!("\u{feff}{plain}"),
        &format!("Clicks, by label\nLabel\n\n{plain}"),
        "\"LABEL\",\"user\",\"item\"\n\"1\",\"ann\",\"7\"\n\"0\",\"\",\"8\"\n",
        ",user,item,Label\n0,ann,7.0,1.0\n1,,8.0,FALSE\n",
    ];
    let two_members = [gzip(&plain[..20]), gzip(&plain[20..])].concat();
    let two_frames = [zstd(&plain[..20]), zstd(&plain[20..])].concat();
    let packed = [zstd(&utf16), utf16, gzip(plain), two_members, zstd(plain), two_frames];
    for text in texts.map(Vec::from).into_iter().chain(packed) {
        let expected = [row(1.0, &["ann", "7"]), row(0.0, &["", "8"])];
        assert_eq!(read(&text).unwrap(), expected, "{}", text.escape_ascii());
    }
}

#[test]
fn criteo_reads_the_same_with_or_without_a_header() {
    let (scratch, log) = (Scratch::new(), criteo_log(150));
    let header = (1..=13).map(|n| format!(",I{n}")).chain((1..=26).map(|n| format!(",C{n}")));
    let mut csv = format!("Id,Label{}\n", header.collect::<String>());
    csv.extend(
        log.lines().enumerate().map(|(id, row)| format!("{id},{}\n", row.replace('\t', ","))),
    );
    let files = [scratch.write("a.csv", csv), scratch.write("b.tsv.gz", gzip(&log))];
    let rows = read_files(&files, &Columns::default()).unwrap();
    assert_eq!((rows.len(), rows[0].1.len()), (300, 39));
    assert_eq!(rows[..150], rows[150..]);
    assert!(read(format!("Day 1\n{}", log.replace('\n', "\t\n"))).unwrap() == read(&log).unwrap());
    let extra_column = read(log.replace('\n', "\tx\n").replacen('x', "", 1)).unwrap_err();
    assert!(matches!(extra_column.cause, Cause::NoLabel { .. }), "{extra_column}");
    let dataset = Dataset::open(&files[1..], &Columns::default()).unwrap();
    let numeric: Vec<_> = dataset.schema().slots.iter().map(|column| column.numeric).collect();
    assert_eq!(numeric, [[true; 13], [false; 13], [false; 13]].concat());
}

fn numbered(label: Option<&str>) -> Columns {
    Columns { no_header: true, label: label.map(str::to_owned), ..Columns::default() }
}

#[test]
fn columns_without_a_header_are_numbered_from_one() {
    for (text, label, slots) in [
        ("1,ann,7\n0,bob,8\n", None, ["2", "3"]),
        ("1\tann\t7\n0\tbob\t8\n", Some("1"), ["2", "3"]),
        ("ann;1;7\nbob;0;8\n", Some("2"), ["1", "3"]),
        ("ann::7::1\nbob::8::0\n", Some("3"), ["1", "2"]),
        ("1 ann  7\n 0 bob 8\n", None, ["2", "3"]),
        ("Clicks\n# more, and more\n1,ann,7\n0,bob,8\n", None, ["2", "3"]),
    ] {
        let (schema, batch) = load(text, &numbered(label)).unwrap();
        assert!(schema.slots.iter().map(|slot| &slot.name).eq(slots), "{text:?}");
        assert_eq!(rows_of(&[batch]), [row(1.0, &["ann", "7"]), row(0.0, &["bob", "8"])]);
        assert_error(
            read_with(text, &Columns { no_header: false, ..numbered(label) }),
            "--no-header",
        );
    }
    assert_error(read_with("1,ann\n", &numbered(Some("3"))), "`3`");
}

#[test]
fn rows_to_predict_may_lack_the_label() {
    let expected = [row(0.0, &["ann", "7"]), row(0.0, &["", ""]), row(0.0, &["bob", "8"])];
    let (named, _) = load("a,label,b\nx,1,1\n", &Columns::default()).unwrap();
    let (unnamed, _) = load("x,1,1\n", &numbered(Some("2"))).unwrap();
    for (schema, text) in [
        (&named, "a,label,b\nann,1,7\n,,\nbob,?,8\n"),
        (&named, "b,new,a\n7,x,ann\n,,\n\n8,y,bob\n"),
        (&unnamed, "ann,1,7\n,,\nbob,?,8\n"),
        (&unnamed, "ann,7\n,\nbob,8\n"),
    ] {
        assert_eq!(rows_of(&[load_unlabelled(text, schema).unwrap()]), expected, "{text:?}");
    }
    assert_error(load_unlabelled("a,label\nann,1\n", &named), "no column `b`");
    assert_error(load_unlabelled("ann,1,7,more\n", &unnamed), "expected 3 fields");
}

#[test]
fn row_numbers_without_a_name_must_be_declared() {
    let declared = written_as(TextFormat { row_numbers: true, ..TextFormat::default() });
    for delimiter in [",", " "] {
        let text = "\"label\",\"a\"\n\"1\",1,\"x\"\n\"2\",0,\"y\"\n".replace(',', delimiter);
        assert_error(read(&text), "--row-numbers");
        assert_eq!(read_with(&text, &declared).unwrap(), [row(1.0, &["x"]), row(0.0, &["y"])]);
    }
}

#[test]
fn a_stated_delimiter_is_the_only_one() {
    for (name, text, cell) in [
        ("~", "label~a,b\n1~x,y\n", "x,y"),
        ("tab", "label\ta\n1\tx;y\n", "x;y"),
        ("space", "label a\n1 x,y\n", "x,y"),
        ("::", "label::a\n1::x:y\n", "x:y"),
    ] {
        let columns =
            written_as(TextFormat { delimiter: name.parse().ok(), ..TextFormat::default() });
        assert_eq!(read_with(text, &columns).unwrap(), [row(1.0, &[cell])], "{name}");
    }
    for name in ["", ",,", "\"", "\n", "é"] {
        assert!(matches!(name.parse::<Delimiter>(), Err(Cause::BadDelimiter)), "{name:?}");
    }
}

#[test]
fn quotes_protect_delimiters_and_newlines() {
    let rows = read("label,a,b\n1,\"x,\"\"y\"\"\n\nz\",5\" nail\n0,p,\"\"\n").unwrap();
    assert_eq!(rows, [row(1.0, &["x,\"y\"\n\nz", "5\" nail"]), row(0.0, &["p", ""])]);
}

#[test]
fn a_quote_that_would_swallow_rows_must_be_explained() {
    let with = |quotes| written_as(TextFormat { quotes: Some(quotes), ..TextFormat::default() });
    let text = "label\ta\n1\t\"x\n0\ty\n1\tz\"\n";
    assert_error(read(text), "line 2: a quoted cell runs from here to line 4");
    let plain = [row(1.0, &["\"x"]), row(0.0, &["y"]), row(1.0, &["z\""])];
    assert_eq!(read_with(text, &with(Quotes::None)).unwrap(), plain);
    assert_eq!(read_with(text, &with(Quotes::Csv)).unwrap(), [row(1.0, &["x\n0\ty\n1\tz"])]);

    let unclosed = "label\ta\n1\t\"x\n0\ty\n";
    assert_error(read(unclosed), "--quotes none");
    assert_eq!(read_with(unclosed, &with(Quotes::None)).unwrap(), plain[..2]);
}

fn encoded(name: &str) -> Columns {
    written_as(TextFormat { encoding: Some(name.into()), ..TextFormat::default() })
}

#[test]
fn other_encodings_give_the_same_keys_or_name_the_flag() {
    let table = |cell: &[u8]| [b"label,a\n1,", cell, b"\n"].concat();
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter("label,a\n1,Köln\n".encode_utf16().flat_map(bytes))
    };
    for (encoding, text, cell) in [
        ("latin1", table(b"K\xf6ln"), "Köln"),
        ("latin-1", gzip(table(b"K\xf6ln")), "Köln"),
        ("latin1", b"label,St\xe4dte\n1,x\n".into(), "x"),
        ("cp1252", table(b"5 \x80"), "5 €"),
        ("shift_jis", table(b"\x93\x8c\x8b\x9e"), "東京"),
        // The second byte is a bar, which must not make a bag.
        ("shift_jis", table(b"\x83\x7c"), "ポ"),
        ("utf-16", utf16(u16::to_le_bytes), "Köln"),
        ("utf-16be", utf16(u16::to_be_bytes), "Köln"),
    ] {
        assert_error(read(&text), "--encoding");
        assert_eq!(
            read_with(&text, &encoded(encoding)).unwrap(),
            [row(1.0, &[cell])],
            "{encoding}"
        );
    }
    let marked = read_with("\u{feff}label,a\n1,Köln\n", &encoded("latin1"));
    assert_eq!(marked.unwrap(), [row(1.0, &["Köln"])]);
    assert_error(read_with(table(b"\x83 x"), &encoded("shift_jis")), "is not Shift_JIS text");
    assert_error(read_with(table(b"x"), &encoded("klingon")), "`klingon` is not known");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_table_survives_being_written_and_read(
        table in prop::collection::vec((0..2u8, ["[ab1,;\t\"\n\r é]{0,6}"; 3]), 0..60),
        delimiter in prop::sample::select(&[",", "\t", ";"]),
        ending in prop::sample::select(&["\n", "\r\n", "\n\n"]),
        size in 1..20usize,
        percent in 0..100usize,
    ) {
        let write = |cell: &String| match cell.contains(['"', '\n', '\r']) || cell.contains(delimiter) {
            true => format!("{delimiter}\"{}\"", cell.replace('"', "\"\"")),
            false => format!("{delimiter}{cell}"),
        };
        let mut text = ["label", "a", "b", "c"].join(delimiter);
        for (label, cells) in &table {
            text += &format!("{ending}{label}{}", cells.iter().map(write).collect::<String>());
        }
        let scratch = Scratch::new();
        let quoted = written_as(TextFormat { quotes: Some(Quotes::Csv), ..TextFormat::default() });
        let columns = Columns { categorical: names(&["a", "b", "c"]), ..quoted };
        let dataset = Dataset::open(&[scratch.write("log", text)], &columns)?;
        let batches = batches(&dataset, size, percent as f64 / 100.0)?;
        let expected: Vec<_> = table
            .iter()
            .map(|(label, cells)| row(f32::from(*label), &cells.each_ref().map(|cell| cell.trim())))
            .collect();
        prop_assert_eq!(rows_of(&batches), expected);
        assert_split(&batches, size, table.len() * (100 - percent) / 100, table.len());
    }
}

#[test]
fn rows_may_end_in_a_delimiter_that_the_header_lacks() {
    let expected = [row(1.0, &["0"]), row(1.0, &["1"]), row(0.0, &["1"])];
    assert_eq!(read("label,mobile\n1,0,\n1,1,\n0,1,\n").unwrap(), expected);
}

#[test]
fn a_backslash_escapes_a_quote_on_request() {
    let columns =
        written_as(TextFormat { quotes: Some(Quotes::Backslash), ..TextFormat::default() });
    let text = [r"label,a,b", r#"1,"5\" x,"#, r#"y",z"#, r#"0,"c:\\",w"#].join("\n");
    let expected = [row(1.0, &["5\" x,\ny", "z"]), row(0.0, &[r"c:\", "w"])];
    assert_eq!(read_with(text, &columns).unwrap(), expected);
}
