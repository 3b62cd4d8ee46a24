//! Keeps the number of layers bounded, by folding small ones into one, file to file.
//!
//! A folded layer has the last row or erasure of every key that the replaced layers have. So it
//! gives the same table whether it is applied on top of none of them, or some, or all.
//!
//! A save folds the layers under its own and never its own, so that a follower that is up to date
//! has only the new layer to apply. The first layer is never folded.

use std::path::Path;

use foldhash::HashSet;

use super::block::{Block, BlockWriter};
use super::id::{IdRange, SaveId};
use super::manifest::Layer;
use super::part::{Extent, PartWriter, read_parts};
use crate::Result;
use crate::embedding::RowLayout;

/// A save on top of this many layers folds some.
const MAX_LAYERS: usize = 32;
/// The most bytes that a fold reads, which bounds its time and the keys that it holds in memory.
const MAX_BYTES: u64 = 64 << 20;
/// The most ranges of ids that a folded layer keeps. The oldest are forgotten.
const MAX_RANGES: usize = 128;

/// The size of each layer.
pub fn sizes(layers: &[Layer]) -> Vec<u64> {
    layers.iter().map(|layer| layer.info().bytes).collect()
}

/// If it is time to fold layers of these sizes, the first to take along with all later ones.
///
/// That is the oldest which is no larger than the later ones together. A row is thus copied again
/// only with twice as many bytes, and so a logarithmic number of times.
pub fn first_to_fold(sizes: &[u64]) -> Option<usize> {
    if sizes.len() < MAX_LAYERS {
        return None;
    }
    let (mut first, mut later) = (None, sizes[sizes.len() - 1]);
    for index in (1..sizes.len() - 1).rev() {
        if later.saturating_add(sizes[index]) > MAX_BYTES {
            break;
        }
        if sizes[index] <= later {
            first = Some(index);
        }
        later += sizes[index];
    }
    first
}

/// Whether the layers on top of the first are many, too large to fold, and larger than the first.
/// A full save then costs about as much as they did, and later saves have less to read.
pub fn needs_full_save(sizes: &[u64]) -> bool {
    let later = sizes.iter().skip(1).copied().fold(0, u64::saturating_add);
    sizes.len() >= MAX_LAYERS && later > sizes[0].max(MAX_BYTES)
}

/// Writes one layer, with files named after `id`, that can take the place of `layers`.
pub fn fold(folder: &Path, id: SaveId, layers: &[Layer], layouts: &[RowLayout]) -> Result<Layer> {
    let _span = tracing::debug_span!("fold", layers = layers.len()).entered();
    let mut blocks = BlockWriter::new(PartWriter::new(folder, id, 0));
    let mut rows = vec![0; layouts.len()];
    let mut erased = vec![Vec::new(); layouts.len()];
    let mut seen = vec![HashSet::default(); layouts.len()];
    // Newest first, so the first mention of a key is the one that counts.
    let parts = layers.iter().flat_map(Layer::files).rev();
    read_parts(folder, parts, Extent::All, |path, tensors| {
        for (list, block) in Block::of(tensors, layouts, Extent::All).map_err(|why| why.at(path))? {
            let mut latest = block.filter(layouts[list], |key| seen[list].insert(key));
            erased[list].append(&mut latest.erased);
            if !latest.rows.keys.is_empty() {
                rows[list] += latest.rows.keys.len() as u64;
                blocks.add(list, latest)?;
            }
        }
        Ok(())
    })?;
    drop(seen);
    let parts = blocks.finish()?;
    let erasures = blocks.write_erasures(erased)?;
    Ok(Layer { kind: layers[0].kind, rows, erasures, parts, replaces: saves_of(layers) })
}

/// What a layer that takes the place of `layers` [replaces](Layer::replaces).
fn saves_of(layers: &[Layer]) -> Vec<IdRange> {
    let mut ranges = Vec::<IdRange>::new();
    for range in layers.iter().flat_map(Layer::saves) {
        if !ranges.last_mut().is_some_and(|last| last.try_extend(range)) {
            ranges.push(range);
        }
    }
    ranges.split_off(ranges.len().saturating_sub(MAX_RANGES))
}

#[cfg(test)]
mod tests {
    use warpstore_kernels::hash::splitmix64;

    use super::*;

    /// Makes saves of these sizes on a huge first layer, with no key in common. Returns the most
    /// layers that there were, and the bytes that folds copied for each byte saved.
    fn simulate(saves: impl Iterator<Item = u64>) -> (usize, u64) {
        let (mut sizes, mut most, mut saved, mut copied) = (vec![1 << 50], 0, 0, 0);
        for size in saves {
            if let Some(first) = first_to_fold(&sizes) {
                let folded = sizes.drain(first..).sum();
                assert!(first > 0 && folded <= MAX_BYTES);
                sizes.push(folded);
                copied += folded;
            }
            sizes.push(size);
            (most, saved) = (most.max(sizes.len()), saved + size);
        }
        (most, copied / saved.max(1))
    }

    #[test]
    fn layers_stay_few_and_are_copied_a_logarithmic_number_of_times() {
        let shapes: [fn(u64) -> u64; 6] = [
            |_| 0,
            |_| 400,
            |save| save % 2 * 400,
            |save| 5000 - save,
            |save| 1 << (17 - save % 18),
            |save| 1 << (splitmix64(save) % 18),
        ];
        for (shape, size) in shapes.into_iter().enumerate() {
            let (most, copies) = simulate((0..1 << 12).map(size));
            assert!(most == MAX_LAYERS && copies <= 12, "shape {shape}: {most}, {copies}");
        }
    }

    #[test]
    fn large_layers_stay_as_they_are() {
        assert_eq!(simulate([MAX_BYTES; 40].into_iter()), (41, 0));
        let (most, _) = simulate([MAX_BYTES; 40].into_iter().chain([400; 1000]));
        assert!(most <= 41 + 11, "{most}");
    }

    #[test]
    fn a_full_save_is_needed_only_when_many_large_layers_outweigh_the_first() {
        let needs =
            |first, later, count| needs_full_save(&[vec![first], vec![later; count]].concat());
        assert!(needs(MAX_BYTES, MAX_BYTES, MAX_LAYERS));
        assert!(!needs(MAX_BYTES, MAX_BYTES, 5));
        assert!(!needs(100 * MAX_BYTES, MAX_BYTES, MAX_LAYERS));
        assert!(!needs(400, 400, MAX_LAYERS));
        assert!(!needs_full_save(&[]));
    }
}
