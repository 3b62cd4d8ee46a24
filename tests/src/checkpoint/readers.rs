//! Readers and a writer in the same folder.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, stdin};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use warpstore::Error;
use warpstore::checkpoint::{Checkpoint, Problem, Save, Writer};
use warpstore::embedding::Keys;

use super::spans::at_span;
use super::{cpu, files, load, manifest, numbers, parts, set, write_manifest};
use crate::files::Scratch;
use crate::support::Rng;

const READERS: &str = "warpstore-readers.lock";

/// The parts that the folder's manifest names.
fn named_parts(folder: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(folder.join("manifest.json")).unwrap();
    text.split('"').filter(|word| word.starts_with("part-")).map(|name| folder.join(name)).collect()
}

#[test]
fn one_writer_at_a_time() {
    let scratch = Scratch::new();
    let writer = Writer::open(scratch.path("")).unwrap();
    let second = Writer::open(scratch.path(""));
    assert!(matches!(second, Err(Error::Checkpoint { problem: Problem::Locked, .. })));
    drop(writer);
    Writer::open(scratch.path("")).unwrap();
}

#[test]
fn the_folder_has_exactly_the_parts_that_are_in_use() {
    let stream = &cpu();
    for seed in 0..4 {
        let (scratch, mut rng) = (Scratch::new(), Rng::new(seed));
        let (folder, mut table) = (scratch.path("model"), numbers(stream, 20));
        let (mut writer, mut readers) = (Writer::open(&folder).unwrap(), Vec::new());
        for step in 0..120 {
            match rng.below(6) {
                0 => table.erase(stream, Keys::even(&[rng.below(20) as u64])).unwrap(),
                1 => {}
                2 => {
                    drop(writer);
                    writer = Writer::open(&folder).unwrap();
                }
                _ => set(stream, &mut table, rng.below(20) as u64, step as f32),
            }
            let is_full = rng.below([2, 6, 40, 1000][seed as usize]) == 0;
            let save = if is_full { Save::Full } else { Save::Increment };
            writer.save_as(stream, &mut table, save).unwrap();
            let mut needed = BTreeSet::from_iter(named_parts(&folder));
            readers.iter().for_each(|(_, _, named)| needed.extend(Vec::clone(named)));
            assert_eq!(parts(&folder), Vec::from_iter(needed), "seed {seed}, step {step}");

            if rng.below(6) == 0 {
                let digest = table.digest(stream).unwrap();
                readers.push((Checkpoint::open(&folder).unwrap(), digest, named_parts(&folder)));
            } else if rng.below(8) == 0 && !readers.is_empty() {
                let (reader, digest, _) = readers.swap_remove(rng.below(readers.len()));
                assert_eq!(reader.load_table(stream).unwrap().digest(stream).unwrap(), digest);
            }
        }
    }
}

#[test]
fn a_reader_in_another_process_keeps_only_its_own_parts() {
    const FOLDER: &str = "WARPSTORE_TEST_READ";
    let stream = &cpu();
    if let Some(folder) = env::var_os(FOLDER) {
        let reader = Checkpoint::open(folder).unwrap();
        println!("\nopened");
        stdin().read_to_end(&mut Vec::new()).unwrap();
        return assert_eq!(reader.load_table(stream).unwrap().len(stream).unwrap(), 1);
    }
    let (scratch, mut table) = (Scratch::new(), numbers(stream, 1));
    let mut writer = Writer::open(scratch.path("")).unwrap();
    writer.save(stream, &table).unwrap();
    let mut reader = Command::new(env::current_exe().unwrap());
    reader.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    reader.env(FOLDER, scratch.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut reader = reader.spawn().unwrap();
    let mut lines = BufReader::new(reader.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "opened"));

    let mut journals = BTreeSet::new();
    for key in 1..=50 {
        set(stream, &mut table, key, 1.0);
        writer.save(stream, &table).unwrap();
        assert_eq!(parts(scratch.path("")).len(), 2);
        journals.insert(fs::read(scratch.path("warpstore-writer.lock")).unwrap());
    }
    assert_eq!(journals.len(), 1, "the journal does not grow");
    assert!(reader.wait().unwrap().success());
    writer.save(stream, &table).unwrap();
    assert_eq!(parts(scratch.path("")).len(), 1);
}

#[test]
fn a_reader_that_locks_too_late_gets_the_newer_checkpoint() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let mut writer = Writer::open(scratch.path("")).unwrap();
    writer.save(stream, &numbers(stream, 1)).unwrap();
    let save = move || {
        let stream = &cpu();
        writer.save(stream, &numbers(stream, 2)).unwrap();
    };
    let reader = at_span("lock_files", save, || Checkpoint::open(scratch.path(""))).unwrap();
    Writer::open(scratch.path("")).unwrap().save(stream, &numbers(stream, 3)).unwrap();
    assert_eq!(reader.load_table(stream).unwrap().len(stream).unwrap(), 2);
}

#[test]
fn readers_that_open_during_saves_get_whole_checkpoints() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let (folder, mut table) = (&scratch.path("model"), numbers(stream, 0));
    let mut writer = Writer::open(folder).unwrap();
    writer.save(stream, &table).unwrap();
    thread::scope(|scope| {
        let saves = scope.spawn(|| {
            for key in 0..300 {
                set(stream, &mut table, key, 1.0);
                let save = if key % 3 == 0 { Save::Increment } else { Save::Full };
                writer.save_as(stream, &mut table, save).unwrap();
            }
        });
        loop {
            Checkpoint::open(folder).unwrap().verify().unwrap();
            if saves.is_finished() {
                break;
            }
        }
    });
    writer.save(stream, &table).unwrap();
    assert_eq!(parts(folder).len(), 1);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_reader_of_many_parts_holds_one_descriptor() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let (mut writer, mut table) = (Writer::open(scratch.path("")).unwrap(), numbers(stream, 0));
    for key in 0..20 {
        set(stream, &mut table, key, 1.0);
        writer.save_as(stream, &mut table, Save::Increment).unwrap();
    }
    drop(writer);
    let _reader = Checkpoint::open(scratch.path("")).unwrap();
    let folder = scratch.path("").canonicalize().unwrap();
    let open = files("/proc/self/fd", "").into_iter().filter_map(|link| link.read_link().ok());
    assert_eq!(open.filter(|path| path.starts_with(&folder)).count(), 1);
}

#[test]
fn a_read_only_copy_without_lock_files_is_read_and_kept() {
    let (original, copy, stream) = (Scratch::new(), Scratch::new(), &cpu());
    Writer::open(original.path("")).unwrap().save(stream, &numbers(stream, 3)).unwrap();
    for path in [parts(original.path("")), files(original.path(""), ".json")].concat() {
        let name = path.file_name().unwrap().to_str().unwrap();
        let mut permissions = path.metadata().unwrap().permissions();
        permissions.set_readonly(true);
        fs::set_permissions(copy.write(name, fs::read(&path).unwrap()), permissions).unwrap();
    }
    let reader = Checkpoint::open(copy.path("")).unwrap();
    assert_eq!(files(copy.path(""), "").len(), 2, "a reader creates nothing");

    let mut writer = Writer::open(copy.path("")).unwrap();
    (0..3).for_each(|_| _ = writer.save(stream, &numbers(stream, 5)).unwrap());
    assert_eq!(reader.load_table(stream).unwrap().len(stream).unwrap(), 3);
    assert_eq!(parts(copy.path("")).len(), 2);
}

#[test]
fn the_lock_of_a_reader_of_version_0_1_keeps_every_part() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let (mut writer, table) = (Writer::open(scratch.path("")).unwrap(), numbers(stream, 3));
    writer.save(stream, &table).unwrap();
    let lock = File::open(scratch.path(READERS)).unwrap();
    lock.lock_shared().unwrap();
    (0..3).for_each(|_| _ = writer.save(stream, &table).unwrap());
    assert_eq!(parts(scratch.path("")).len(), 4);
    lock.unlock().unwrap();
    writer.save(stream, &table).unwrap();
    assert_eq!(parts(scratch.path("")).len(), 1);
}

#[test]
fn a_reader_of_a_save_by_version_0_1_takes_the_lock_that_it_knows() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    Writer::open(scratch.path("")).unwrap().save(stream, &numbers(stream, 3)).unwrap();
    let mut old = manifest(scratch.path(""));
    old["checkpoint"].as_object_mut().unwrap().remove("save").unwrap();
    write_manifest(scratch.path(""), old);

    let reader = Checkpoint::open(scratch.path("")).unwrap();
    let lock = File::open(scratch.path(READERS)).unwrap();
    assert!(lock.try_lock().is_err());
    drop(reader);
    lock.try_lock().unwrap();
}

#[test]
fn a_file_that_cannot_be_removed_is_tried_again_and_stops_no_other() {
    let (scratch, stream) = (Scratch::new(), &cpu());
    let (mut writer, table) = (Writer::open(scratch.path("")).unwrap(), numbers(stream, 3));
    writer.save(stream, &table).unwrap();
    let stuck = parts(scratch.path("")).remove(0);
    fs::remove_file(&stuck).unwrap();
    fs::create_dir(&stuck).unwrap();
    (0..3).for_each(|_| _ = writer.save(stream, &table).unwrap());
    assert_eq!(parts(scratch.path("")).len(), 2);

    fs::remove_dir(&stuck).unwrap();
    fs::write(&stuck, "").unwrap();
    writer.save(stream, &table).unwrap();
    assert_eq!(parts(scratch.path("")).len(), 1);
    assert_eq!(load(stream, scratch.path("")).len(stream).unwrap(), 3);
}
