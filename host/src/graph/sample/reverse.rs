//! Which edge types are the reverses of which.

use crate::graph::edges::EdgeSource;
use crate::graph::host::of_type;
use crate::ops::sample::HopRequest;
use crate::{Error, Result};

/// As [`LinksAndReverses`](crate::graph::Exclude::LinksAndReverses) describes them.
pub(super) fn reverse_types(source: &dyn EdgeSource, edge_type: usize) -> Vec<usize> {
    let types = || 0..source.bounds().len();
    let has_mirror = |own| types().any(|other| mirrors(source, own, other));
    let (is_mirrored, is_undirected) =
        (has_mirror(edge_type), mirrors(source, edge_type, edge_type));
    let may_hold_one = |other| {
        mirrors(source, edge_type, other)
            || (!is_undirected && mirrors(source, other, other))
            || (!is_mirrored && !has_mirror(other))
    };
    types().filter(|&other| runs_back(source, edge_type, other) && may_hold_one(other)).collect()
}

/// The first type that holds exactly the edges of `edge_type`, turned round.
pub fn reverse_of(source: &dyn EdgeSource, edge_type: usize) -> Result<Option<usize>> {
    of_type(source.bounds(), edge_type)?;
    Ok((0..source.bounds().len()).find(|&other| mirrors(source, edge_type, other)))
}

/// Whether `other` holds exactly the edges of `edge_type`, turned round.
pub(super) fn mirrors(source: &dyn EdgeSource, edge_type: usize, other: usize) -> bool {
    let bounds = source.bounds();
    runs_back(source, edge_type, other) && bounds[other].pairs.is_mirror_of(bounds[edge_type].pairs)
}

pub(super) fn runs_back(source: &dyn EdgeSource, edge_type: usize, other: usize) -> bool {
    let [own, other] = [edge_type, other].map(|at| &source.nodes().schema().edge_types()[at]);
    (own.node_type, own.neighbor_type) == (other.neighbor_type, other.node_type)
}

/// Fails if a request is for a type without times that is the reverse of one with times.
pub(super) fn ensure_no_future(
    source: &dyn EdgeSource,
    requests: &[Vec<HopRequest>],
) -> Result<()> {
    let (bounds, types) = (source.bounds(), source.nodes().schema().edge_types());
    let sampled = requests.iter().flatten().filter(|own| own.fanout > 0).map(|own| own.edge_type);
    for own in sampled.filter(|&own| !bounds[own].has_times && bounds[own].max_edges > 0) {
        let is_timed_reverse =
            |&other: &usize| bounds[other].has_times && mirrors(source, own, other);
        if let Some(other) = (0..bounds.len()).find(is_timed_reverse) {
            let (own, other) = (&types[own].name, &types[other].name);
            let reason = format!(
                "`{own}` has the edges of `{other}`, turned round, but not their times, so it would show the future: give it times too"
            );
            return Err(Error::invalid("cut-offs", reason));
        }
    }
    Ok(())
}
