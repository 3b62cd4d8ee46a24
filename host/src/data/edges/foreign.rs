//! Recognises the formats of graphs that are no edge lists, so that they are refused by name.

use crate::data::source::header::{HeadLine, MAX_TITLE_LINES};

/// The format that these first lines show, if any. Each sign is one that no edge or header has.
pub fn format_of(lines: &[HeadLine]) -> Option<&'static str> {
    let texts = lines.iter().map(|(_, text)| String::from_utf8_lossy(text).trim().to_lowercase());
    // DIMACS has any number of comments above its problem.
    let texts = texts.skip_while(|text| text.split_whitespace().next() == Some("c"));
    let texts = Vec::from_iter(texts.take(MAX_TITLE_LINES));
    texts.iter().enumerate().find_map(|(at, text)| {
        let next = texts.get(at + 1).map_or("", String::as_str);
        let is_count = |word: &str| word.parse::<u64>().is_ok();
        Some(match Vec::from_iter(text.split_whitespace())[..] {
            ["*vertices" | "*arcs" | "*edges" | "*arcslist" | "*edgeslist", ..] => "Pajek",
            ["graph", "[", ..] | ["graph[", ..] => "GML",
            ["graph"] if next.starts_with('[') => "GML",
            _ if at > 0 => return None,
            ["p", kind, nodes, edges] if !is_count(kind) && is_count(nodes) && is_count(edges) => {
                "DIMACS"
            }
            ["graph" | "digraph" | "strict" | "graph{" | "digraph{", ..]
                if text.contains('{') && !text.contains("{'") && !text.ends_with("{}")
                    || next == "{" =>
            {
                "Graphviz DOT"
            }
            ["leda.graph"] => "LEDA",
            ["dl"] => "UCINET DL",
            ["dl", size, ..] if size.starts_with("n=") || size == "n" => "UCINET DL",
            _ if text.starts_with("nodedef>") => "GDF",
            _ if ["<?xml", "<graphml", "<gexf"].iter().any(|it| text.starts_with(it)) => {
                "XML, such as GraphML or GEXF"
            }
            ["{" | "[", ..] => "JSON",
            _ if ["{\"", "[{", "[[", "[\""].iter().any(|it| text.starts_with(it)) => "JSON",
            _ => return None,
        })
    })
}
