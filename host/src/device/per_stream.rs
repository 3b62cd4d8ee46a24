//! Something that each stream has to itself.

use std::sync::{Arc, Mutex};

use super::stream::Remembered;
use super::{Stream, lock};
use crate::Result;

/// A value for each stream that is in use. It must not hold its stream.
pub struct PerStream<T>(Mutex<Vec<(Remembered, Arc<T>)>>);

impl<T> Default for PerStream<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerStream<T> {
    /// The stream's value. A new stream clears away those of the streams that have finished.
    pub fn get(&self, stream: &Stream, make: impl FnOnce() -> Result<Arc<T>>) -> Result<Arc<T>> {
        let find = |all: &[(Remembered, Arc<T>)]| {
            all.iter().find(|(owner, _)| owner.is(stream)).map(|(_, own)| own.clone())
        };
        if let Some(own) = find(&lock(&self.0)) {
            return Ok(own);
        }
        // Other streams do not wait while values are made and dropped.
        let made = make()?;
        let mut all = lock(&self.0);
        let finished = Vec::from_iter(all.extract_if(.., |(owner, _)| owner.is_finished()));
        let own = find(&all).unwrap_or_else(|| {
            all.push((Remembered::new(stream), made.clone()));
            made
        });
        drop((all, finished));
        Ok(own)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.0).iter().map(|(_, own)| own.clone()).collect()
    }
}
