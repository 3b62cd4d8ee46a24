//! The library's imports point one way, as `docs/architecture.md` draws them.

mod sources;

use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use sources::Sources;

/// A module may use those of earlier layers, and none of its own layer.
const LAYERS: [&[&str]; 8] = [
    &["error"],
    &["device"],
    &["ops"],
    &["map", "embedding", "graph"],
    &["checkpoint", "aggregate"],
    &["cluster"],
    &["data"],
    &["models"],
];

fn library() -> Sources {
    Sources::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../host/src"))
}

fn imports_against_the_layers(sources: &Sources) -> Vec<String> {
    let layer = |module: &str| {
        let found = LAYERS.iter().position(|layer| layer.contains(&module));
        found.unwrap_or_else(|| panic!("`{module}` is in no layer"))
    };
    let imports = sources.imports().into_iter();
    imports
        .filter(|(from, to)| match (from.first(), to.first()) {
            (Some(from), Some(to)) => from != to && layer(from) <= layer(to),
            _ => false,
        })
        .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
        .collect()
}

/// The sets of files that use each other.
fn circles(sources: &Sources) -> Vec<Vec<String>> {
    let graph: DiGraphMap<_, ()> = sources.imports().into_iter().collect();
    let circles = tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1);
    circles.map(|files| files.iter().map(|file| file.join("::")).collect()).collect()
}

#[test]
fn imports_follow_the_layers() {
    assert_eq!(imports_against_the_layers(&library()), [""; 0]);
}

#[test]
fn no_files_import_each_other() {
    assert_eq!(circles(&library()), [[""; 0]; 0]);
}

#[test]
fn a_circle_is_found_through_other_names() {
    let files = [
        ("lib.rs", "mod graph; mod map; pub use map::Map;"),
        ("graph.rs", "use crate::Map as Renamed; pub struct Graph(Renamed);"),
        ("map/mod.rs", "mod inner; pub use inner::Map;"),
        (
            "map/inner.rs",
            "pub struct Map; mod nested { fn f(_: super::super::super::graph::Graph) {} }",
        ),
    ];
    let sources = Sources::parse(files.map(|(path, text)| (path.into(), text.into())));
    assert_eq!(
        imports_against_the_layers(&sources),
        ["graph -> map::inner", "map::inner -> graph"]
    );
    let mut found = circles(&sources).concat();
    found.sort();
    assert_eq!(found, ["graph", "map::inner"]);
}
