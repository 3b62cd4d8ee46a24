//! A caller's end of a sharded table: its pushes, which leave as one merged row for each key.

use warpstore_kernels::Ptr;
use warpstore_kernels::cluster::partition::Positions;
use warpstore_kernels::embedding::plan::Begin;

use super::merge::{Action, Start};
use super::{Merge, Push, Ready};
use crate::embedding::batch::Kind;
use crate::embedding::front::{Front, Parcel};
use crate::embedding::{Keys, Pulled, Table};
use crate::{Result, Stream};

/// A push whose keys are listed by shard.
pub(crate) struct Outgoing<'a> {
    pub parcel: Parcel,
    parts: Vec<Ready<'a>>,
    /// Holds the keys of the parcel, unless the only part does.
    _joined: Option<Pulled>,
    merge: Merge,
    batch_size: f32,
}

impl<'a> Push<'a> {
    /// The keys of the parts that have had no pull.
    pub(crate) fn unpulled(&self) -> Vec<Keys<'a>> {
        self.first.iter().chain(&self.others).filter_map(|part| part.keys).collect()
    }

    /// Gives the first of those parts its pull.
    pub(crate) fn attach(&mut self, pulled: Pulled) {
        let mut parts = self.first.iter_mut().chain(&mut self.others);
        if let Some(part) = parts.find(|part| part.keys.is_some()) {
            (part.pulled, part.keys) = (Some(pulled), None);
        }
    }

    /// Whether it needs the rows' values, for the gradients of weights.
    pub(crate) fn reads_rows(&self) -> bool {
        self.first.iter().chain(&self.others).any(|part| part.weight_gradients.is_some())
    }

    pub(crate) fn samples(&self) -> Option<usize> {
        self.batch_size
    }
}

impl Table {
    /// A handle for a push to those of `keys` that are stored.
    pub(crate) fn locate(&self, stream: &Stream, keys: Keys<'_>) -> Result<Pulled> {
        self.enter(stream)?;
        let mut pulled = self.lay_out(&keys, Kind::Positions)?;
        // SAFETY: the workspace has room for the keys that it was laid out for.
        unsafe { keys.values.copy_to(stream, pulled.work.keys(stream)?)? };
        self.relocate(stream, &mut pulled.work).map(|()| pulled)
    }
}

impl Front {
    /// Checks every argument of a push.
    pub fn check_push(&self, stream: &Stream, push: &Push<'_>) -> Result<()> {
        self.table.check_push(stream, push).map(drop)
    }

    /// Lists the keys of a push that has no [`unpulled`](Push::unpulled) part.
    pub fn address<'a>(&mut self, stream: &Stream, push: Push<'a>) -> Result<Outgoing<'a>> {
        assert!(push.unpulled().is_empty(), "a front has no rows of its own to pull");
        let batch_size = self.table.check_push(stream, &push)?;
        let parts = push.first.into_iter().chain(push.others);
        let mut parts: Vec<Ready> =
            parts.map(|part| self.table.make_ready(stream, part)).collect::<Result<_>>()?;
        let (parcel, _joined) = match &mut parts[..] {
            [only] => (self.parcel(stream, &mut only.pulled.work.route)?, None),
            parts => self.join(stream, parts).map(|(parcel, joined)| (parcel, Some(joined)))?,
        };
        Ok(Outgoing { parcel, parts, _joined, merge: push.merge, batch_size })
    }

    /// Numbers the rows of several pulls anew, so that a key that they share has one.
    fn join(&mut self, stream: &Stream, parts: &mut [Ready<'_>]) -> Result<(Parcel, Pulled)> {
        let slots = parts.iter().flat_map(|part| &part.pulled.work.layout.slots);
        let slots = slots.map(|slot| (slot.space as usize, slot.len as usize));
        let mut joined = self.table.lay_out_slots(slots, Kind::Positions);
        let (work, count) = (&mut joined.work, self.table.config.slots.len());
        // A shard takes its keys slot by slot, whichever pull they come from.
        let (mut tiles_before, mut tiles) = (vec![0; work.layout.slots.len()], 0);
        let len = tiles_before.len();
        for at in (0..count).flat_map(|slot| (slot..len).step_by(count)) {
            tiles_before[at] = tiles;
            tiles += work.layout.slots[at].len.div_ceil(32);
        }
        let (keys, rows) = (work.keys(stream)?, work.rows(stream)?);
        let positions = Positions {
            spaces: self.table.storage.read(stream)?.spaces,
            batch: work.batch(stream)?,
            keys,
            kept_keys: Ptr::NULL,
            bags: work.bags(stream, 0)?,
            mask: rows,
            tiles_before: work.starts.set(stream, &tiles_before)?,
        };
        let starts: Vec<u32> = work.layout.slots.iter().step_by(count).map(|s| s.start).collect();

        // SAFETY: the joined batch has the positions of each part, one part after another.
        unsafe {
            for (part, &start) in parts.iter_mut().zip(&starts) {
                let (len, own) = (part.pulled.work.layout.len as usize, &mut part.pulled.work);
                stream.copy(own.keys(stream)?, keys.at(start), len)?;
                stream.copy(own.rows(stream)?, rows.at(start), len)?;
            }
            let partition = self.partition(stream, positions, &mut work.route)?;
            let parcel = self.parcel(stream, &mut work.route)?;
            let restore = self.restore(stream, &partition, &parcel, rows)?;
            stream.launch(restore, work.layout.threads())?;
            for (part, &start) in parts.iter_mut().zip(&starts) {
                let own = &mut part.pulled.work;
                stream.copy(rows.at(start), own.rows(stream)?, own.layout.len as usize)?;
            }
            Ok((parcel, joined))
        }
    }

    /// Puts the merged gradients in the parcel, which must hold the rows' values if the push
    /// [reads](Push::reads_rows) them. Returns whether some output was for the host.
    pub fn merge(&mut self, stream: &Stream, outgoing: &mut Outgoing<'_>) -> Result<bool> {
        let Outgoing { parcel, parts, merge, batch_size, .. } = outgoing;
        if parts.iter().any(|part| part.weight_gradients.is_some()) {
            parcel.unpack(stream)?;
        }
        let table = &mut self.table;
        let begin = Begin { table: table.storage.write(stream)?, betas: [0.0; 2] };
        let start = &Start { begin, touches: Vec::new() };
        let action = Action::Forward(table.config.accessor.for_kernel(*batch_size));
        let mut scratch = std::mem::take(&mut table.scratch.push);
        // SAFETY: `address` checked the parts, and gave the pools a row for each of their keys.
        let merged = unsafe { scratch.run(stream, table, start, parts, *merge, action) };
        table.scratch.push = scratch;
        merged.and_then(|()| parcel.pack(stream))?;
        let mut outputs = parts.iter_mut().filter_map(|part| part.weight_gradients.take());
        outputs.try_fold(false, |waited, output| Ok(waited | output.finish(stream)?))
    }
}
