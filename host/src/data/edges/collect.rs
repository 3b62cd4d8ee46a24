//! Joins the edges of all rows and files, numbers their text ids, and keeps those of one part.

use std::mem;

use bytemuck::cast_slice;
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::banner::Banner;
use super::file::{EdgeFile, FileNodes, ReverseEdges};
use super::options::{Direction, Options};
use super::parse::Parsed;
use super::reverse::Columns;
use crate::cluster::owner;
use crate::data::error::{Cause, DataError};
use crate::data::source::input::Input;
use crate::graph::TextIds;

/// A file may declare this many nodes, and [`NODES_FOR_EDGE`] more for each of its edges.
const FREE_NODES: u64 = 1 << 22;
const NODES_FOR_EDGE: u64 = 16;
const LOOKUPS_FOR_TASK: usize = 256;

pub struct Collector<'a> {
    options: &'a Options,
    /// That of the files so far.
    kind: Option<Kind>,
    columns: Columns,
    /// The texts and the declared nodes of each column. One space of ids uses only the first.
    texts: [TextIds; 2],
    declared: [u64; 2],
    /// Whether some time has been a number, and whether some has been a date.
    time_kinds: [bool; 2],
    has_edges: bool,
    current: Tally,
    /// One for each column, so that it does not matter where rows are cut.
    hashers: [Xxh3; 4],
}

#[derive(Clone, Copy, Default)]
struct Kind {
    is_undirected: bool,
    is_bipartite: bool,
}

/// What one file has, in all parts.
#[derive(Default)]
struct Tally {
    edges: u64,
    /// The highest id that a banner allows in each column, while all ids have been from 1 to that.
    sizes: Option<[u64; 2]>,
}

impl<'a> Collector<'a> {
    pub fn new(options: &'a Options) -> Self {
        let (weights, times) = (options.weights.is_some(), options.times.is_some());
        Self {
            options,
            kind: None,
            columns: Columns {
                ends: Default::default(),
                weights: weights.then(Vec::new),
                times: times.then(Vec::new),
            },
            texts: Default::default(),
            declared: [0; 2],
            time_kinds: [false; 2],
            has_edges: false,
            current: Tally::default(),
            hashers: Default::default(),
        }
    }

    /// Starts a file.
    pub fn begin(&mut self, banner: &Banner) -> Result<(), Cause> {
        let is_undirected = banner.is_symmetric || self.options.direction == Direction::Undirected;
        let is_bipartite = banner.is_bipartite || self.options.is_bipartite;
        let kind = self.kind.get_or_insert(Kind { is_undirected, is_bipartite });
        if kind.is_bipartite != is_bipartite {
            return Err(Cause::MixedBanners { kind: "bipartite" });
        } else if kind.is_undirected != is_undirected {
            return Err(Cause::MixedBanners { kind: "undirected" });
        }
        let is_checked = !self.options.has_text_ids || banner.is_matrix();
        let sizes = banner.sizes.filter(|_| is_checked).map(|sizes| match sizes.nodes {
            [rows, columns] if !is_bipartite => [rows.max(columns); 2],
            nodes => nodes,
        });
        self.current = Tally { edges: 0, sizes };
        Ok(())
    }

    pub fn add(&mut self, input: &Input, mut parsed: Parsed) -> Result<(), DataError> {
        self.check_times(parsed.first_times).map_err(|at| Cause::MixedTimes.at(&input.name, at))?;
        let fits = |sizes: &[u64; 2]| {
            parsed
                .ends
                .iter()
                .zip(sizes)
                .all(|(ids, &size)| ids.iter().all(|it| (1..=size).contains(it)))
        };
        self.current.sizes = self.current.sizes.filter(fits);
        let kind = self.kind.unwrap_or_default();
        self.number_texts(kind, &mut parsed);
        self.current.edges += parsed.ends[0].len() as u64;
        self.has_edges |= self.current.edges > 0;
        if self.options.direction == Direction::Reverse {
            parsed.ends.swap(0, 1);
        }
        if self.options.part.is_some() {
            let [a, b] = parsed.ends.each_ref().map(|ids| cast_slice(ids));
            let columns = [a, b, cast_slice(&parsed.weights), cast_slice(&parsed.times)];
            self.hashers.iter_mut().zip(columns).for_each(|(hasher, bytes)| hasher.update(bytes));
        }
        let (weights, times) = (Some(parsed.weights), Some(parsed.times));
        let mut more = Columns { ends: parsed.ends, weights, times };
        if self.options.part.is_some() {
            let is_own = self.is_own();
            more.retain(|a, b| is_own(a) || kind.is_undirected && is_own(b));
        }
        self.columns.append(&more);
        Ok(())
    }

    /// Ends a file, and returns the number of its edges in all parts.
    pub fn end(&mut self, input: &Input) -> u64 {
        let Tally { edges, sizes } = mem::take(&mut self.current);
        let sides = if self.kind.is_some_and(|kind| kind.is_bipartite) { 2 } else { 1 };
        for (declared, size) in self.declared[..sides].iter_mut().zip(sizes.unwrap_or_default()) {
            if size > FREE_NODES + NODES_FOR_EDGE * edges {
                let file = input.name.display();
                tracing::warn!(
                    "{file} claims {size} nodes for {edges} edges; only those with an edge are kept"
                );
                break;
            }
            *declared = size.max(*declared);
        }
        edges
    }

    /// It is `None` if no file had an edge.
    pub fn finish(self) -> Option<EdgeFile> {
        let (kind, is_own) = (self.kind.filter(|_| self.has_edges)?, self.is_own());
        let Self { options, mut columns, texts: [a, b], declared, .. } = self;
        let first = if kind.is_bipartite { "source" } else { "node" };
        let mut sides =
            [side(first, a, declared[0], options), side("target", b, declared[1], options)];
        if kind.is_bipartite && options.direction == Direction::Reverse {
            sides.swap(0, 1);
        }
        let mut reverse = None;
        if kind.is_undirected && kind.is_bipartite {
            let mut back = columns.clone();
            back.ends.swap(0, 1);
            [&mut columns, &mut back].into_iter().for_each(|it| it.retain(|node, _| is_own(node)));
            let (edges, times) = back.into_list();
            reverse = Some(ReverseEdges { edges, times });
        } else if kind.is_undirected {
            columns = columns.with_reverses(is_own);
        }
        let [nodes, neighbors] = sides;
        let neighbors = kind.is_bipartite.then_some(neighbors);
        let hashes = self.hashers.each_ref().map(Xxh3::digest);
        let digest = options.part.map(|_| xxh3_64(cast_slice(&hashes)));
        let ((edges, times), has_dates) = (columns.into_list(), self.time_kinds[1]);
        Some(EdgeFile { edges, times, has_dates, nodes, neighbors, reverse, digest })
    }

    /// Looking a text up mostly waits for memory, so all threads do that. Only new ones need order.
    fn number_texts(&mut self, kind: Kind, Parsed { ends, texts, .. }: &mut Parsed) {
        let text =
            |at| texts.get(at).and_then(|it| str::from_utf8(it).ok()).expect("it was checked");
        let side = |at: usize| if kind.is_bipartite { at % 2 } else { 0 };
        let cells = (0..texts.len()).into_par_iter().with_min_len(LOOKUPS_FOR_TASK);
        let known: Vec<_> = cells.map(|at| self.texts[side(at)].id(text(at))).collect();
        for (at, id) in known.into_iter().enumerate() {
            ends[at % 2].push(id.unwrap_or_else(|| self.texts[side(at)].add(text(at))));
        }
    }

    /// Fails with the first line whose time is of another kind than those before it.
    fn check_times(&mut self, first_lines: [Option<u64>; 2]) -> Result<(), u64> {
        let mut kinds = [0, 1];
        kinds.sort_by_key(|&kind| first_lines[kind]);
        for kind in kinds {
            let Some(line) = first_lines[kind] else { continue };
            if self.time_kinds[1 - kind] {
                return Err(line);
            }
            self.time_kinds[kind] = true;
        }
        Ok(())
    }

    fn is_own(&self) -> impl Fn(u64) -> bool + Sync + use<> {
        let part = self.options.part;
        move |id| part.is_none_or(|(shard, shards)| owner(0, id, shards) == shard)
    }
}

fn side(name: &'static str, mut texts: TextIds, declared: u64, options: &Options) -> FileNodes {
    if !options.has_text_ids {
        return FileNodes { name, texts: None, declared };
    }
    for id in 1..=declared {
        texts.add(itoa::Buffer::new().format(id));
    }
    FileNodes { name, texts: Some(texts), declared: 0 }
}
