//! Named arrays of any length. Each is cut into pieces of the same name, in consecutive parts.

use std::collections::HashMap;
use std::path::Path;

use super::part::{Data, Extent, PART_BYTES, Part, PartWriter, Tensor, read_parts};
use crate::Result;

pub struct ArrayWriter {
    parts: PartWriter,
    pending: Vec<Tensor>,
    room: usize,
}

/// The arrays of each element type, by name.
#[derive(Default)]
pub struct Arrays {
    pub u64s: HashMap<String, Vec<u64>>,
    pub i64s: HashMap<String, Vec<i64>>,
    pub u32s: HashMap<String, Vec<u32>>,
    pub f32s: HashMap<String, Vec<f32>>,
    pub u8s: HashMap<String, Vec<u8>>,
}

impl ArrayWriter {
    pub fn new(parts: PartWriter) -> Self {
        Self { parts, pending: Vec::new(), room: PART_BYTES }
    }

    /// Even an empty array gets a piece.
    pub fn add<T: Copy>(
        &mut self,
        name: String,
        mut rest: &[T],
        wrap: fn(Vec<T>) -> Data,
    ) -> Result<()> {
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(self.room / size_of::<T>()));
            let (name, shape) = (name.clone(), vec![piece.len()]);
            self.pending.push(Tensor { name, shape, data: wrap(piece.to_vec()) });
            self.room -= size_of_val(piece);
            if rest.is_empty() {
                return Ok(());
            }
            self.parts.write(std::mem::take(&mut self.pending))?;
            self.room = PART_BYTES;
        }
    }

    /// Waits until all parts are on disk, and returns them.
    pub fn finish(mut self) -> Result<Vec<Part>> {
        self.parts.write(self.pending)?;
        self.parts.finish()
    }
}

impl Arrays {
    pub fn read<'a>(folder: &Path, parts: impl Iterator<Item = &'a Part>) -> Result<Self> {
        let mut all = Self::default();
        read_parts(folder, parts, Extent::All, |_, tensors| {
            for Tensor { name, data, .. } in tensors {
                match data {
                    Data::U64(piece) => all.u64s.entry(name).or_default().extend(piece),
                    Data::I64(piece) => all.i64s.entry(name).or_default().extend(piece),
                    Data::U32(piece) => all.u32s.entry(name).or_default().extend(piece),
                    Data::F32(piece) => all.f32s.entry(name).or_default().extend(piece),
                    Data::U8(piece) => all.u8s.entry(name).or_default().extend(piece),
                }
            }
            Ok(())
        })?;
        Ok(all)
    }
}
