//! Parses the pieces of a file in parallel, and hands over the results in the file's order.

use std::{iter, mem};

use rayon::prelude::*;

use crate::data::error::DataError;

/// Reads `ahead` pieces while those before them are parsed, and those before these are taken.
/// Of several errors, it returns the one that comes first in the file.
pub fn in_order<Piece: Send, Parsed: Send>(
    ahead: usize,
    mut read: impl FnMut() -> Result<Option<Piece>, DataError> + Send,
    parse: impl Fn(Piece) -> Result<Parsed, DataError> + Sync,
    mut take: impl FnMut(Parsed) -> Result<(), DataError> + Send,
) -> Result<(), DataError> {
    let mut has_ended = false;
    let mut pieces = iter::from_fn(|| {
        let piece = if has_ended { None } else { read().transpose() };
        has_ended = !matches!(piece, Some(Ok(_)));
        piece
    });
    let (mut loaded, mut parsed) = (Vec::from_iter(pieces.by_ref().take(ahead)), Vec::new());
    while !loaded.is_empty() || !parsed.is_empty() {
        let (to_parse, to_take) = (mem::take(&mut loaded), mem::take(&mut parsed));
        let mut taken = Ok(());
        rayon::scope(|scope| {
            scope.spawn(|_| parsed = to_parse.into_par_iter().map(|it| parse(it?)).collect());
            scope.spawn(|_| {
                taken = to_take.into_iter().try_for_each(|it: Result<_, DataError>| take(it?));
            });
            loaded.extend(pieces.by_ref().take(ahead));
        });
        taken?;
    }
    Ok(())
}
