//! The steps that take rows out of the table: checkpoints, a server's saves, and exports.

use warpstore::checkpoint::{Checkpoint, Save};
use warpstore::embedding::{Encoding, Export, Rows, Serving};

use super::Soak;

impl Soak {
    /// Sometimes the run goes on with the loaded table.
    pub fn save(&mut self) {
        let stream = &self.streams[0];
        let save = if self.rng.below(3) == 0 { Save::Full } else { Save::Increment };
        self.writers[0].save_as(stream, &mut self.table, save).unwrap();
        let saved = Checkpoint::open(self.folder.path("model")).unwrap();
        let loaded = saved.load_table_as(stream, self.model.config.clone()).unwrap();
        self.model.assert_matches(stream, &loaded);
        if !self.is_settled && self.rng.below(2) == 0 {
            self.retire_table();
            self.table = loaded;
        }
    }

    /// The server has the key spaces that there were when it started.
    pub fn serve(&mut self) {
        let (stream, folder) = (&self.streams[0], self.folder.path("served"));
        let save = if self.rng.below(5) == 0 { Save::Base } else { Save::Delta };
        self.writers[1].save_as(stream, &mut self.table, save(Serving::default())).unwrap();
        let load = || Checkpoint::open(&folder)?.load_serving(stream, Encoding::F32);
        match &self.server {
            Some(server) => assert!(server.update(&folder).unwrap()),
            None => self.server = Some(load().unwrap()),
        }
        let served = self.server.as_ref().unwrap().export(stream).unwrap();
        for (space, rows) in served.iter().enumerate() {
            assert!(*rows == self.values_of(space), "the server differs in key space {space}");
        }
    }

    pub fn export(&mut self) {
        let (space, mut all) = (self.rng.below(self.spaces()), Rows::default());
        let append = |_, rows: &Rows| {
            assert!(rows.tags.is_empty());
            all.keys.extend(&rows.keys);
            all.values.extend(&rows.values);
            Ok(())
        };
        let export = Export::all().space(space).without_state();
        self.table.export_each(&self.streams[0], export, append).unwrap();
        assert!(all == self.values_of(space), "the export of key space {space} differs");
    }

    fn values_of(&self, space: usize) -> Rows {
        let rows = self.model.rows.range((space, 0)..=(space, u64::MAX));
        let values = rows.clone().flat_map(|(_, row)| &row.values).copied().collect();
        Rows { keys: rows.map(|(id, _)| id.1).collect(), values, ..Rows::default() }
    }
}
