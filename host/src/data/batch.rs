//! Rows of a click log, arranged slot by slot as an embedding table takes them.

/// Consecutive rows of a click log.
///
/// Each row has a *bag* of one or more keys in each slot. A bag with nothing in it holds the
/// padding key, 0.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    keys: Vec<u64>,
    slot_lengths: Vec<usize>,
    offsets: Vec<u32>,
    labels: Vec<f32>,
    pub(super) first_row: u64,
    pub(super) held_out: bool,
}

impl Batch {
    /// The number of rows, which is 0 only in a [`share`](Self::share).
    pub fn rows(&self) -> usize {
        self.labels.len()
    }

    /// How many rows of the data set come before this batch.
    pub fn first_row(&self) -> u64 {
        self.first_row
    }

    /// Whether the rows are held out. A batch never mixes training and held-out rows.
    pub fn is_held_out(&self) -> bool {
        self.held_out
    }

    /// Each row's label: 0 or 1.
    pub fn labels(&self) -> &[f32] {
        &self.labels
    }

    /// All keys of slot 0 in row order, then those of slot 1, and so on.
    pub fn keys(&self) -> &[u64] {
        &self.keys
    }

    /// The number of keys in each slot.
    pub fn slot_lengths(&self) -> &[usize] {
        &self.slot_lengths
    }

    /// Where each bag starts in [`keys`](Self::keys), and where the last one ends. The bag of row
    /// `r` in slot `s` is number `s * rows + r`.
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// Whether every bag has exactly one key, so that the offsets count from 0 in steps of 1.
    pub fn has_single_keys(&self) -> bool {
        self.keys.len() + 1 == self.offsets.len()
    }

    /// The keys of one slot. Panics if there is no such slot.
    pub fn slot(&self, slot: usize) -> &[u64] {
        &self.keys[self.offsets[slot * self.rows()] as usize..][..self.slot_lengths[slot]]
    }

    /// The keys of one row in one slot. Panics if there is no such slot or row.
    pub fn bag(&self, slot: usize, row: usize) -> &[u64] {
        let bounds = &self.offsets[slot * self.rows()..][..=self.rows()];
        &self.keys[bounds[row] as usize..bounds[row + 1] as usize]
    }

    /// Part number `rank` of `ranks` consecutive, nearly equal parts of the rows. Panics if there
    /// is no such part.
    pub fn share(&self, rank: usize, ranks: usize) -> Self {
        let [start, end] = [rank, rank + 1].map(|edge| self.rows() * edge / ranks);
        let mut share = Self {
            offsets: vec![0],
            labels: self.labels[start..end].to_vec(),
            first_row: self.first_row + start as u64,
            held_out: self.held_out,
            ..Self::default()
        };
        for slot in 0..self.slot_lengths.len() {
            let bounds = &self.offsets[slot * self.rows()..][start..=end];
            let (first, before) = (bounds[0], share.keys.len() as u32);
            let keys = &self.keys[first as usize..bounds[end - start] as usize];
            share.offsets.extend(bounds[1..].iter().map(|bound| bound - first + before));
            share.keys.extend_from_slice(keys);
            share.slot_lengths.push(keys.len());
        }
        share
    }

    /// Replaces the contents by `rows`, reusing the buffers.
    pub(super) fn fill(&mut self, rows: &mut Rows, slots: usize) {
        self.labels.clone_from(&rows.labels);
        if rows.bag_lengths.is_empty() {
            self.transpose(&rows.keys, slots);
        } else {
            self.gather_bags(rows, slots);
        }
        let (offsets, count) = (&self.offsets, self.labels.len());
        let length = |slot: usize| (offsets[(slot + 1) * count] - offsets[slot * count]) as usize;
        self.slot_lengths.clear();
        self.slot_lengths.extend((0..slots).map(length));
    }

    fn transpose(&mut self, by_row: &[u64], slots: usize) {
        // Slots lie a power of two apart, so writing one key to each in turn would make them
        // evict one another from the cache.
        const TILE_ROWS: usize = 32;
        if !self.has_single_keys() || self.keys.len() != by_row.len() {
            self.keys.resize(by_row.len(), 0);
            self.offsets.clear();
            self.offsets.extend(0..=by_row.len() as u32);
        }
        let count = self.rows();
        for (tile, keys) in by_row.chunks(TILE_ROWS * slots).enumerate() {
            for slot in 0..slots {
                let column = &mut self.keys[slot * count + tile * TILE_ROWS..];
                column
                    .iter_mut()
                    .zip(keys.chunks_exact(slots))
                    .for_each(|(to, row)| *to = row[slot]);
            }
        }
    }

    fn gather_bags(&mut self, rows: &mut Rows, slots: usize) {
        self.offsets.clear();
        let mut end = 0;
        for slot in 0..slots {
            // Each length turns into the place for its bag's next key.
            for length in rows.bag_lengths[slot..].iter_mut().step_by(slots) {
                self.offsets.push(end);
                end += std::mem::replace(length, end).max(1);
            }
        }
        self.offsets.push(end);
        self.keys.clear();
        self.keys.resize(end as usize, 0);
        for (&key, &bag) in rows.keys.iter().zip(&rows.bags) {
            let place = &mut rows.bag_lengths[bag as usize];
            self.keys[*place as usize] = key;
            *place += 1;
        }
    }
}

/// Parsed rows in the order of the file, on their way into a [`Batch`].
#[derive(Default)]
pub(super) struct Rows {
    pub labels: Vec<f32>,
    /// Without bags, one key for each slot of each row.
    pub keys: Vec<u64>,
    /// With bags, the length of each, numbered `row * slots + slot`. Otherwise empty.
    pub bag_lengths: Vec<u32>,
    /// With bags, the bag of each key.
    bags: Vec<u32>,
}

impl Rows {
    pub fn clear(&mut self) {
        self.labels.clear();
        self.keys.clear();
        self.bag_lengths.clear();
        self.bags.clear();
    }

    pub fn push_to_bag(&mut self, bag: usize, key: u64) {
        self.keys.push(key);
        self.bags.push(bag as u32);
        self.bag_lengths[bag] += 1;
    }
}
