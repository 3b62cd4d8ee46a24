//! Damaged files, and other people's files.

use std::fs;
use std::path::Path;

use serde_json::json;
use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::{Error, Stream};

use super::{cpu, files, manifest, write_manifest};
use crate::files::Scratch;
use crate::tables::{assert_error, configs, train, trained};

on_cpu_and_gpu!(damage_is_named_and_changes_nothing);

fn damage_is_named_and_changes_nothing(stream: &Stream) {
    let (scratch, config) = (Scratch::new(), &configs()[4]);
    let (folder, mut table) = (scratch.path("model"), trained(stream, config, 1));
    let mut writer = Writer::open(&folder).unwrap();
    writer.save(stream, &table).unwrap();
    train(stream, &mut table, 1..2);
    writer.save_as(stream, &mut table, Save::Increment).unwrap();
    train(stream, &mut table, 2..3);
    let digest = table.digest(stream).unwrap();
    let mut refused = |path: &Path| {
        match Checkpoint::open(&folder).and_then(|saved| saved.merge_into(stream, &mut table)) {
            Err(Error::Checkpoint { path: named, .. }) => assert_eq!(named, path),
            other => panic!("{}: {other:?}", path.display()),
        }
        assert_eq!(table.digest(stream).unwrap(), digest);
    };
    for path in [files(&folder, ".safetensors"), files(&folder, ".json")].concat() {
        let whole = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        refused(&path);
        for bytes in [&[][..], &whole[..whole.len() - 1], &[&whole[..], b"x"].concat()] {
            fs::write(&path, bytes).unwrap();
            refused(&path);
        }
        for at in (0..80).chain((80..whole.len()).step_by(whole.len() / 60)) {
            let mut flipped = whole.clone();
            flipped[at] ^= 1 << (at % 8);
            fs::write(&path, flipped).unwrap();
            refused(&path);
        }
        fs::write(&path, whole).unwrap();
    }
    Checkpoint::open(&folder).unwrap().verify().unwrap();
}

#[test]
fn a_manifest_is_checked_before_it_is_believed() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let folder = scratch.path("model");
    Writer::open(&folder).unwrap().save(stream, &trained(stream, &configs()[0], 1)).unwrap();
    let original = manifest(&folder);
    let cases = [
        ("/checkpoint/layers/0/rows/0", json!(1_u64 << 40), "more rows than its files"),
        ("/checkpoint/layers/0/rows/0", json!(1), "rows of a list, but 1 were saved"),
        ("/checkpoint/layers/0/parts/0/bytes", json!(1_u64 << 40), "a size of"),
        ("/checkpoint/layers/0/parts/0/name", json!("../model.bin"), "not the name of a part"),
        ("/checkpoint/layers", json!([]), "more rows than its files"),
        ("/checkpoint/contents/table/steps", json!(u64::MAX), "no table has had"),
        ("/checkpoint/contents/table/keys", json!(1), "but 1 were saved"),
        ("/checkpoint/contents/table/config/spaces/0/dim", json!(1 << 30), "a dim is"),
        ("/checkpoint/contents/table/config/spaces/0/dim", json!(2), "does not fit"),
        ("/checkpoint/contents/table/config/slots/0", json!(9), "key space"),
        ("/checkpoint/save", json!("yesterday"), "not the id of a save"),
        ("/version", json!(2), "manifest.json: it has format version 2"),
    ];
    for (pointer, value, cause) in cases {
        let mut manifest = original.clone();
        *manifest.pointer_mut(pointer).unwrap() = value;
        write_manifest(&folder, manifest);
        assert_error(Checkpoint::open(&folder).and_then(|saved| saved.load_table(stream)), cause);
    }
    assert_error(Writer::open(&folder), "format version 2");
}

#[test]
fn other_files_are_left_alone() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let table = trained(stream, &configs()[0], 1);
    let mut writer = Writer::open(scratch.path("")).unwrap();
    writer.save(stream, &table).unwrap();
    let first = files(scratch.path(""), ".safetensors").remove(0);
    let backup = format!("{}.bak", first.file_name().unwrap().display());
    let names = ["part-0123456789abcdef-000-00000.safetensors", "manifest-0.tmp", "notes", &backup];
    let others = names.map(|name| scratch.write(name, "mine"));
    writer.save(stream, &table).unwrap();
    drop(writer);
    Writer::open(scratch.path("")).unwrap().save(stream, &table).unwrap();
    assert!(!first.exists() && others.iter().all(|path| fs::read(path).unwrap() == b"mine"));

    let foreign = Scratch::new();
    foreign.write("manifest.json", r#"{"name": "my web app"}"#);
    assert_error(Writer::open(foreign.path("")), "manifest.json");
    assert_eq!(files(foreign.path(""), "").len(), 1);
}
