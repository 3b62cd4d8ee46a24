//! The steps that change rows.

use warpstore::Buffer;
use warpstore::embedding::{Eviction, Push};

use super::{LARGEST_SLOT, Soak};
use crate::bounded::model::{agree, whole_numbers};

impl Soak {
    pub fn prefetch(&mut self) {
        let batch = self.batch();
        self.table.prefetch(&self.streams[0], batch.keys()).unwrap();
        self.coming = Some(batch);
    }

    pub fn pull(&mut self) {
        if self.pending.len() == 3 {
            return self.push();
        }
        let batch = self.coming.take().unwrap_or_else(|| self.batch());
        let stream = &self.streams[0];
        let mut rows = Buffer::<f32>::zeroed(stream, self.model.elements(&batch)).unwrap();
        let pull = self.model.pull(&batch, self.pending.iter().map(|it| &it.1));
        let Some(both) = agree(self.table.pull(stream, batch.keys(), &mut rows), pull) else {
            return;
        };
        // Reading waits for the device, so half of the pulls let the host run ahead instead.
        if self.rng.below(2) == 0 {
            assert_eq!(rows.to_vec(stream).unwrap(), self.model.read(&batch));
        }
        self.pending.push(both);
    }

    /// Pushes some of the pending pulls, which may be none, as one step.
    pub fn push(&mut self) {
        let kept = self.rng.below(self.pending.len().max(1));
        let (handles, pulls): (Vec<_>, Vec<_>) = self.pending.drain(kept..).unzip();
        let gradients = handles.iter().map(|it| whole_numbers(&mut self.rng, it.gradient_len()));
        let gradients = Vec::from_iter(gradients);
        self.model.push(pulls.iter().zip(&gradients));
        let parts = handles.into_iter().zip(&gradients);
        let push =
            parts.fold(Push::new(), |push, (pulled, gradient)| push.pulled(pulled, gradient));
        self.table.apply(&self.streams[0], push).unwrap();
    }

    pub fn assign(&mut self) {
        let batch = self.batch();
        let values = whole_numbers(&mut self.rng, self.model.elements(&batch));
        let fits = self.model.assign(&batch, &values, self.pending.iter().map(|it| &it.1));
        agree(self.table.assign(&self.streams[0], batch.keys(), &values), fits);
    }

    pub fn erase(&mut self) {
        let batch = self.batch();
        self.table.erase(&self.streams[0], batch.keys()).unwrap();
        self.model.erase(&batch);
    }

    pub fn grow(&mut self) {
        let additional = Vec::from_iter((0..self.spaces()).map(|_| self.rng.below(LARGEST_SLOT)));
        if self.model.config.memory_limit.is_none() {
            self.table.reserve(&self.streams[0], &additional).unwrap();
        }
    }

    pub fn evict(&mut self) {
        let len = self.model.rows.len();
        let keep = len - self.rng.below(len / 3 + 1);
        self.evict_to(keep);
    }

    pub fn evict_to(&mut self, keep: usize) {
        let eviction = [Eviction::LeastRecent, Eviction::LeastFrequent][self.rng.below(2)];
        let erased = self.table.evict(&self.streams[0], eviction, keep).unwrap();
        assert_eq!(erased, self.model.evict(eviction, keep));
    }
}
