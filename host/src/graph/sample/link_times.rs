//! Finds links whose times would not hide them.

use std::cmp::Reverse;
use std::ops::Range;

use super::link::exclusions;
use super::mini_batch::typed_batch;
use super::queries::degrees;
use crate::device::{map_tasks, sort_in_tasks};
use crate::graph::edges::EdgeSource;
use crate::graph::options::{Fanout, Hop, Sampling};
use crate::graph::seeds::{Exclude, LinkSeeds, Seeds};
use crate::{Error, Result, Stream};

/// Whole rows come to the host together, until they have this many edges.
const EDGES_AT_ONCE: usize = 1 << 22;
const ROWS_IN_TASK: usize = 256;

#[derive(Clone, Copy)]
struct Link {
    node: u64,
    neighbor: u64,
    time: i64,
    number: usize,
}

/// The links of one node, by ascending neighbour, and where its edges lie among those read with them.
type Row<'a> = (&'a [Link], Range<usize>);
/// A link that its time does not hide, and the time of its last edge.
type Shown = (Link, i64);

pub fn check_links(source: &dyn EdgeSource, stream: &Stream, links: LinkSeeds<'_>) -> Result<()> {
    let _span = tracing::debug_span!("check_links", links = links.nodes.len()).entered();
    let LinkSeeds { edge_type, nodes, neighbors, times, exclude, .. } = links;
    // This refuses the types and lengths that a batch would.
    exclusions(source, links)?;
    let must_hide = exclude != Exclude::Nothing && source.bounds()[edge_type].has_times;
    let Some(times) = times.filter(|_| must_hide) else { return Ok(()) };
    // A reverse type needs no check: its edges have the same times, or are other events.
    let links =
        latest_links(nodes.to_vec(stream)?, neighbors.to_vec(stream)?, times.to_vec(stream)?);
    let Some((link, last)) = find_shown(source, stream, edge_type, &links)? else { return Ok(()) };
    let Link { node, neighbor, time, number } = link;
    let name = &source.nodes().schema().edge_types()[edge_type].name;
    let reason = format!(
        "link {number} has time {time}, but the last edge of `{name}` between {node} and {neighbor} has time {last}, so its batch would show it: give each link its edge's own time, or turn off `exclude` if the links are later events that the graph does not have"
    );
    Err(Error::invalid("links", reason))
}

/// The latest link of each pair, in the order of the pairs. If any link of a pair is shown, that one is.
fn latest_links(nodes: Vec<u64>, neighbors: Vec<u64>, times: Vec<i64>) -> Vec<Link> {
    let link = |(number, ((node, neighbor), time))| Link { node, neighbor, time, number };
    let mut links =
        Vec::from_iter(nodes.into_iter().zip(neighbors).zip(times).enumerate().map(link));
    sort_in_tasks(&mut links, |link| (link.node, link.neighbor, Reverse(link.time), link.number));
    links.dedup_by_key(|link| (link.node, link.neighbor));
    links
}

fn find_shown(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    links: &[Link],
) -> Result<Option<Shown>> {
    let by_node = || links.chunk_by(|a, b| a.node == b.node);
    let nodes = Vec::from_iter(by_node().map(|links| links[0].node));
    let degrees = degrees(source, stream, edge_type, (&nodes).into())?.to_vec(stream)?;
    let rows = by_node().zip(degrees).map(|(links, degree)| (links, degree as usize));
    let mut rows = rows.filter(|&(_, degree)| degree > 0).peekable();
    while rows.peek().is_some() {
        let (mut some, mut edges) = (Vec::new(), 0);
        while let Some((links, degree)) = rows.next_if(|_| edges < EDGES_AT_ONCE) {
            some.push((links, edges..edges + degree));
            edges += degree;
        }
        if let Some(shown) = find_in_rows(source, stream, edge_type, &some)? {
            return Ok(Some(shown));
        }
    }
    Ok(None)
}

/// Reads all the edges of these rows.
fn find_in_rows(
    source: &dyn EdgeSource,
    stream: &Stream,
    edge_type: usize,
    rows: &[Row],
) -> Result<Option<Shown>> {
    let types = source.nodes().schema().edge_types();
    let nodes = Vec::from_iter(rows.iter().map(|(links, _)| links[0].node));
    let fanout = |other| if other == edge_type { Fanout::All } else { Fanout::Count(0) };
    let (seeds, hop) = (
        Seeds::new(types[edge_type].node_type, &nodes),
        Hop::per_type((0..types.len()).map(fanout)),
    );
    let batch = typed_batch(source, stream, &[seeds], &[hop], Sampling::new(0).with_times())?;
    let edges = &batch.blocks[0].edges[edge_type];
    let (ids, neighbors) =
        (batch.nodes_of(edges.src_type)?.to_vec(stream)?, edges.src.to_vec(stream)?);
    let times = edges.times.as_ref().expect("the type has times").to_vec(stream)?;

    let shown = map_tasks(rows.chunks(ROWS_IN_TASK), |rows| {
        rows.iter().find_map(|(links, edges)| {
            let mut last = vec![None; links.len()];
            for edge in edges.clone() {
                let neighbor = ids[neighbors[edge] as usize];
                if let Ok(at) = links.binary_search_by_key(&neighbor, |link| link.neighbor) {
                    last[at] = last[at].max(Some(times[edge]));
                }
            }
            let mut joined = links.iter().zip(last).filter_map(|(&link, last)| Some((link, last?)));
            joined.find(|(link, last)| *last < link.time)
        })
    });
    Ok(shown.into_iter().flatten().next())
}
