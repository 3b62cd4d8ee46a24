//! How far a table has followed a folder, and which layers it has yet to apply.

use super::id::SaveId;
use super::manifest::{Layer, Manifest};

/// The rows that a checkpoint loads as. It means the same in any copy of the folder.
///
/// It is the newest save that wrote a file, if any did. Every save is made on top of one
/// checkpoint, so its id also says which saves came before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub Option<SaveId>);

/// What brings a table from an earlier position to a manifest's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    /// Apply the layers from this index on, which is past the last if no row has changed.
    FromLayer(usize),
    /// The checkpoint is not known to continue that position: drop the rows and apply every layer.
    StartAgain,
}

impl Manifest {
    /// The position of a table that has applied every layer.
    pub fn position(&self) -> Position {
        Position(self.layers.iter().rev().find_map(last_save))
    }

    /// What a table at `position` must do to hold this checkpoint's rows.
    pub fn catch_up(&self, Position(applied): Position) -> CatchUp {
        let first = self.layers.iter().enumerate().find_map(|(index, layer)| match applied {
            None if index == 0 && last_save(layer).is_none() => Some(1),
            Some(id) if last_save(layer) == Some(id) => Some(index + 1),
            Some(id) if layer.saves().iter().any(|range| range.contains(id)) => Some(index),
            _ => None,
        });
        let Some(first) = first else { return CatchUp::StartAgain };
        let empty = self.layers[first..].iter().take_while(|layer| layer.files().next().is_none());
        CatchUp::FromLayer(first + empty.count())
    }
}

fn last_save(layer: &Layer) -> Option<SaveId> {
    layer.saves().last().map(|range| range.last())
}

#[cfg(test)]
mod tests;
