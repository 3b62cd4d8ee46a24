//! What all text formats share: reading lines, splitting them, and finding where the data starts.

pub(super) mod header;
pub(super) mod lines;
pub(super) mod split;
