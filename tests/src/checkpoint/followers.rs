//! Which tables follow a checkpoint, and what a merge reads.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};

use warpstore::checkpoint::{Checkpoint, Save, Writer};
use warpstore::embedding::{
    Ctr, HostTier, Keys, Optimizer, Push, Serving, Table, TableConfig, TableOf, Trainable,
};
use warpstore::{FaultKind, Stream};

use super::{blank, cpu, files, load, merge, numbers, parts, set, summary};
use crate::files::Scratch;
use crate::support::assert_fault;
use crate::tables::{assert_error, keys_of, show};

on_each_device!(
    a_follower_reads_only_the_new_layers,
    a_new_base_drops_what_it_lacks,
    deltas_without_a_base_add_to_the_server,
    a_folder_of_deltas_is_read_once,
    any_change_is_undone,
    a_copy_of_the_folder_is_followed,
    other_tables_keep_their_keys,
    a_table_keeps_its_settings_pushes_and_faults,
    a_handle_s_gradient_reaches_only_its_own_key,
    the_whole_table_of_a_tier_follows,
    a_table_behind_pointers_saves_and_follows,
);

/// A table whose rows are one number, and the folder that it saves to.
struct Trainer<'a> {
    stream: &'a Stream,
    table: Table,
    scratch: Scratch,
}

impl<'a> Trainer<'a> {
    /// It has saved these keys.
    fn new(stream: &'a Stream, keys: &[u64]) -> Self {
        let mut trainer = Self { stream, table: numbers(stream, 0), scratch: Scratch::new() };
        trainer.save(Save::Full, keys, &[]);
        trainer
    }

    fn folder(&self) -> PathBuf {
        self.scratch.path("model")
    }

    fn save(&mut self, save: Save, added: &[u64], erased: &[u64]) {
        added.iter().for_each(|&key| set(self.stream, &mut self.table, key, key as f32));
        self.table.erase(self.stream, Keys::even(erased)).unwrap();
        let mut writer = Writer::open(self.folder()).unwrap();
        self.table.save(self.stream, Some(&mut writer), save).unwrap();
    }

    /// Merges the folder into `server`, which must then equal the trainer's table.
    #[track_caller]
    fn lead(&self, server: &mut TableOf<dyn Trainable>) {
        merge(self.stream, self.folder(), server);
        assert_eq!(server.export(self.stream).unwrap(), self.table.export(self.stream).unwrap());
    }
}

fn a_follower_reads_only_the_new_layers(stream: &Stream) {
    let mut trainer = Trainer::new(stream, &[1, 2, 3]);
    let mut servers = [load(stream, trainer.folder()), numbers(stream, 0)];
    trainer.lead(&mut servers[1]);
    for key in 4..8 {
        let taken_up = Vec::from_iter(parts(trainer.folder()).into_iter().map(|path| {
            let bytes = fs::read(&path).unwrap();
            (path, bytes)
        }));
        trainer.save(Save::Increment, &[key], &[key - 3]);
        blank(&Vec::from_iter(taken_up.iter().map(|(path, _)| path.clone())));
        assert_error(Checkpoint::open(trainer.folder()).unwrap().verify(), "damaged");
        for server in &mut servers {
            // None of these changes a row.
            server.lookup(stream, Keys::even(&[key]), &mut [0.0_f32]).unwrap();
            server.reserve(stream, &[100 << key]).unwrap();
            server.set_learning_rate(stream, 0.5).unwrap();
            trainer.lead(server);
        }
        taken_up.into_iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
    blank(&parts(trainer.folder()));
    trainer.lead(&mut servers[0]);
}

fn a_new_base_drops_what_it_lacks(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving::default());
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    let save = |table: &mut Table, name, save| {
        Writer::open(scratch.path(name)).unwrap().save_as(stream, table, save).unwrap();
        scratch.path(name)
    };
    show(stream, &mut table, &[(1, 9.0, 9.0), (2, 9.0, 9.0), (3, 9.0, 9.0)]);
    let mut server = load(stream, save(&mut table, "monday", Save::Base(rules)));
    for (name, gone, left) in [("monday", 1, [2, 3, 11]), ("tuesday", 2, [3, 11, 12])] {
        table.erase(stream, Keys::even(&[gone])).unwrap();
        save(&mut table, name, Save::Base(rules));
        show(stream, &mut table, &[(gone + 10, 9.0, 9.0)]);
        let folder = save(&mut table, name, Save::Delta(rules));
        merge(stream, &folder, &mut server);
        assert_eq!(keys_of(stream, &server), left);
        assert_eq!(summary(stream, &server), summary(stream, &load(stream, folder)));
    }
}

fn deltas_without_a_base_add_to_the_server(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving::default());
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    let mut save = |name, save, added, erased: &[u64]| {
        show(stream, &mut table, &[(added, 9.0, 9.0)]);
        table.erase(stream, Keys::even(erased)).unwrap();
        Writer::open(scratch.path(name)).unwrap().save_as(stream, &mut table, save).unwrap();
        scratch.path(name)
    };
    let mut server = load(stream, save("base", Save::Base(rules), 1, &[]));
    let mut take = |folder| {
        merge(stream, folder, &mut server);
        keys_of(stream, &server)
    };
    assert_eq!(take(save("first", Save::Delta(rules), 2, &[])), [1, 2]);
    assert_eq!(take(save("second", Save::Delta(rules), 3, &[])), [1, 2, 3]);
    assert_eq!(take(save("second", Save::Delta(rules), 4, &[3])), [1, 2, 4]);
    assert_eq!(take(save("base", Save::Base(rules), 5, &[1])), [2, 4, 5]);
    // The base's path now leads to something else.
    fs::remove_dir_all(scratch.path("base")).unwrap();
    assert_eq!(take(save("base", Save::Delta(rules), 6, &[])), [2, 4, 5, 6]);
}

fn a_folder_of_deltas_is_read_once(stream: &Stream) {
    let (scratch, rules) = (Scratch::new(), Serving::default());
    let (base, deltas) = (scratch.path("base"), scratch.path("deltas"));
    let mut table = Table::new(stream, TableConfig::ctr([0], Ctr::default())).unwrap();
    let mut save = |folder, save, added, erased: &[u64]| {
        show(stream, &mut table, &[(added, 9.0, 9.0)]);
        table.erase(stream, Keys::even(erased)).unwrap();
        Writer::open(folder).unwrap().save_as(stream, &mut table, save).unwrap();
    };
    save(&base, Save::Base(rules), 1, &[]);
    save(&deltas, Save::Delta(rules), 2, &[]);
    let [mut server, mut changed] = [(); 2].map(|()| load(stream, &base));
    let [mut copy, mut changed_copy] = [(); 2].map(|()| load(stream, &deltas));
    let saved = Checkpoint::open(&deltas).unwrap();
    let mut piece = saved.load_shards(std::slice::from_ref(stream), |_, _| 1).unwrap().remove(0);
    merge(stream, &deltas, &mut server);
    merge(stream, &deltas, &mut changed);
    changed.erase(stream, Keys::even(&[2])).unwrap();
    show(stream, &mut changed_copy, &[(9, 9.0, 9.0)]);
    let keys = |table: &mut Table| {
        merge(stream, &deltas, table);
        keys_of(stream, table)
    };

    let taken_up = parts(&deltas);
    save(&deltas, Save::Delta(rules), 3, &[]);
    assert_eq!(keys(&mut changed), [1, 2, 3]);
    assert_eq!([keys(&mut changed_copy), keys(&mut piece)], [[2, 3]; 2]);
    save(&deltas, Save::Delta(rules), 4, &[2]);
    blank(&taken_up);
    assert_eq!(keys(&mut server), [1, 3, 4]);
    assert_eq!(keys(&mut copy), [3, 4]);
}

fn any_change_is_undone(stream: &Stream) {
    let mut config = TableConfig::plain([1], Optimizer::Sgd, 1.0);
    config.min_count = 2;
    let (scratch, mut table) = (Scratch::new(), Table::new(stream, config).unwrap());
    drop(table.pull(stream, Keys::even(&[1, 1, 2]), &mut [0.0_f32; 3]).unwrap());
    Writer::open(scratch.path("")).unwrap().save(stream, &table).unwrap();
    type Change<'a> = &'a dyn Fn(&mut Table) -> warpstore::Result<()>;
    let changes: [Change; 6] = [
        &|server| server.assign(stream, Keys::even(&[1, 7]), &[5.0; 2]),
        &|server| server.erase(stream, Keys::even(&[1])),
        &|server| server.apply(stream, Push::new().keys(Keys::even(&[1]), &[1.0])),
        &|server| server.pull(stream, Keys::even(&[2]), &mut [0.0_f32]).map(drop),
        &|server| server.pull(stream, Keys::even(&[3]), &mut [0.0_f32]).map(drop),
        &|server| server.forget_waiting_keys(stream),
    ];
    let mut server = load(stream, scratch.path(""));
    for (number, change) in changes.iter().enumerate() {
        change(&mut server).unwrap();
        assert_ne!(summary(stream, &server), summary(stream, &table), "change {number}");
        merge(stream, scratch.path(""), &mut server);
        assert_eq!(summary(stream, &server), summary(stream, &table), "change {number}");
    }
}

fn a_copy_of_the_folder_is_followed(stream: &Stream) {
    let (mut trainer, copy) = (Trainer::new(stream, &[1, 2]), Scratch::new());
    for path in files(trainer.folder(), "") {
        fs::copy(&path, copy.path("").join(path.file_name().unwrap())).unwrap();
    }
    let [mut server, mut changed] = [(); 2].map(|()| load(stream, copy.path("")));
    set(stream, &mut changed, 9, 9.0);
    let base = parts(trainer.folder());
    trainer.save(Save::Increment, &[3], &[1]);
    trainer.lead(&mut changed);
    blank(&base);
    trainer.lead(&mut server);
}

#[test]
#[cfg(unix)]
fn a_folder_is_known_by_either_of_its_paths() {
    let (stream, scratch) = (&cpu(), Scratch::new());
    let (mut first, second) = (Trainer::new(stream, &[1]), Trainer::new(stream, &[2]));
    let link = scratch.path("current");
    std::os::unix::fs::symlink(first.folder(), &link).unwrap();
    let [mut by_target, mut by_link] = [(); 2].map(|()| load(stream, &link));
    first.save(Save::Full, &[3], &[1]);
    first.lead(&mut by_target);

    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(second.folder(), &link).unwrap();
    merge(stream, &link, &mut by_link);
    assert_eq!(keys_of(stream, &by_link), [2]);
}

fn other_tables_keep_their_keys(stream: &Stream) {
    let (mut first, mut second) = (Trainer::new(stream, &[1, 2, 10]), Trainer::new(stream, &[]));
    first.save(Save::Increment, &[], &[1, 2]);
    first.save(Save::Increment, &[2], &[]);
    let mut own = numbers(stream, 4);
    merge(stream, first.folder(), &mut own);
    let rows = own.export(stream).unwrap().remove(0);
    assert_eq!((rows.keys, rows.values), (vec![0, 2, 3, 10], vec![0.0, 2.0, 0.0, 10.0]));

    second.save(Save::Increment, &[20], &[]);
    let mut both = load(stream, first.folder());
    for trainer in [&second, &first, &second] {
        merge(stream, trainer.folder(), &mut both);
        assert_eq!(keys_of(stream, &both), [2, 10, 20]);
    }

    // That two checkpoints both started empty does not relate them.
    let mut grown = load(stream, Trainer::new(stream, &[]).folder());
    set(stream, &mut grown, 5, 5.0);
    merge(stream, second.folder(), &mut grown);
    assert_eq!(keys_of(stream, &grown), [5, 20]);
    // From now on it follows that folder.
    second.lead(&mut grown);
}

fn a_table_keeps_its_settings_pushes_and_faults(stream: &Stream) {
    let trainer = Trainer::new(stream, &[1, 2]);
    let mut server = load(stream, trainer.folder());
    server.set_learning_rate(stream, 0.25).unwrap();
    server.apply(stream, Push::new().keys(Keys::even(&[1, 2]), &[1.0, f32::NAN])).unwrap();
    merge(stream, trainer.folder(), &mut server);
    assert_fault(server.check(stream), FaultKind::NonFinite, 1, 1);
    assert_eq!(summary(stream, &server), summary(stream, &trainer.table));
    assert_eq!(server.stats(stream).unwrap().steps, 1);
    assert_eq!(server.config().accessor.learning_rate(), 0.25);
}

fn a_handle_s_gradient_reaches_only_its_own_key(stream: &Stream) {
    let mut trainer = Trainer::new(stream, &[1, 2, 3]);
    let mut server = load(stream, trainer.folder());
    let pulled = server.pull(stream, Keys::even(&[1, 2, 3]), &mut [0.0_f32; 3]).unwrap();
    // Key 3 comes back as a new key, and key 4 takes the row of key 1.
    server.erase(stream, Keys::even(&[3])).unwrap();
    trainer.save(Save::Increment, &[4], &[1]);
    trainer.lead(&mut server);
    server.push(stream, pulled, &[0.5; 3]).unwrap();
    assert_eq!(server.export(stream).unwrap()[0].values, [1.5, 3.0, 4.0]);
}

fn the_whole_table_of_a_tier_follows(stream: &Stream) {
    let host = cpu();
    let mut trainer = Trainer::new(&host, &[1, 2]);
    let (mut tier, mut table) =
        HostTier::new(stream, load(&host, trainer.folder()), 1 << 20).unwrap();
    let mut keys = tier.pass_keys();
    assert!(keys.add(&[2], &[1]).unwrap());
    tier.begin_pass(stream, &mut table, &keys).unwrap();
    table.apply(stream, Push::new().keys(Keys::even(&[2]), &[1.0])).unwrap();
    let saved = Checkpoint::open(trainer.folder()).unwrap();
    assert_error(saved.merge_into(stream, &mut table), "only a pass");
    tier.end_pass(stream, &mut table).unwrap();
    trainer.save(Save::Increment, &[3], &[1]);
    trainer.lead(tier.whole_mut().unwrap().1);
}

fn a_table_behind_pointers_saves_and_follows(stream: &Stream) {
    let (scratch, config) = (Scratch::new(), TableConfig::plain([1], Optimizer::Sgd, 0.1));
    let mut writer = Writer::open(scratch.path("model")).unwrap();
    let mut trainer = Box::new(Table::new(stream, config.clone()).unwrap());
    trainer.assign(stream, Keys::even(&[7]), &[1.0]).unwrap();
    writer.save_as(stream, &mut trainer, Save::Increment).unwrap();
    writer.save(stream, &Arc::new(trainer)).unwrap();

    let server = RwLock::new(Table::new(stream, config).unwrap());
    let saved = Checkpoint::open(scratch.path("model")).unwrap();
    saved.merge_into(stream, &mut server.write().unwrap()).unwrap();
    assert_eq!(server.read().unwrap().export(stream).unwrap()[0].values, [1.0]);
}
