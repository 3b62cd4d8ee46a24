//! Negative samples and degrees, which need all of a node's edges in one place.

use warpstore_kernels::graph::walk::{Degrees, Negatives};

use super::edges::EdgeView;
use super::request::HopRequest;
use crate::Result;
use crate::device::{Call, Span, SpanMut};
use crate::error::{ensure_at_most, ensure_len};
use crate::ops::dictionary::DictionaryView;
use crate::ops::limits::{batch_len, matrix_len};

/// Writes the degree of each id.
pub fn degrees(
    call: &Call,
    (dictionary, edges): (DictionaryView, EdgeView),
    nodes: Span<u64>,
    mut degrees: SpanMut<u32>,
) -> Result<()> {
    ensure_len("the list of degrees", degrees.len(), nodes.len())?;
    let kernel = Degrees {
        dictionary: dictionary.raw(),
        adjacency: edges.raw().0,
        nodes: nodes.ptr(),
        degrees: degrees.ptr(),
        len: batch_len("the number of nodes", nodes.len())?,
    };
    // SAFETY: both spans have `len` elements, and the views vouch for their arrays.
    unsafe { call.stream().launch(kernel, nodes.len()) }
}

/// Draws for each id up to the request's fan-out of the first `candidates` vertices, other than
/// itself and its neighbours. Their ids start its row of `samples`.
pub fn negatives(
    call: &Call,
    (dictionary, edges): (DictionaryView, EdgeView),
    candidates: usize,
    request: HopRequest,
    nodes: Span<u64>,
    mut samples: SpanMut<u64>,
    mut counts: SpanMut<i32>,
) -> Result<()> {
    ensure_len("the output", samples.len(), matrix_len(nodes.len(), request.fanout)?)?;
    ensure_len("the list of counts", counts.len(), nodes.len())?;
    ensure_at_most("the number of nodes", candidates, dictionary.len())?;
    edges.assert_checked(dictionary);
    let kernel = Negatives {
        dictionary: dictionary.raw(),
        adjacency: edges.raw().0,
        nodes: nodes.ptr(),
        samples: samples.ptr(),
        counts: counts.ptr(),
        random: request.random(),
        candidates: candidates as u32,
        len: nodes.len() as u32,
        width: request.fanout,
    };
    // SAFETY: each node has a row and a count, each candidate an id, and the edges valid offsets.
    unsafe { call.stream().launch(kernel, 32 * nodes.len()) }
}
