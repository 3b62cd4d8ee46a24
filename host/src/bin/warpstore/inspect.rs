//! `warpstore inspect`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use warpstore::checkpoint::{Checkpoint, Contents, GraphInfo, TableInfo};
use warpstore::embedding::Accessor;

use crate::console::print;
use crate::notes::Notes;

#[derive(clap::Args)]
pub struct Arguments {
    /// The checkpoint's folder.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Check only the files' sizes, and not their checksums.
    #[arg(long)]
    quick: bool,
    /// Print one line of JSON, which also has every setting.
    #[arg(long)]
    json: bool,
}

pub fn run(Arguments { folder, quick, json }: &Arguments) -> Result<()> {
    let checkpoint = Checkpoint::open(folder)?;
    if !quick {
        checkpoint.verify()?;
    }
    let mut facts = match checkpoint.contents() {
        // Another program may keep something else under the key of the notes.
        Contents::Table(table) => table_facts(table, &Notes::of(&checkpoint).unwrap_or_default()),
        Contents::Graph(graph) => graph_facts(graph),
        _ => Vec::new(),
    };
    let layers = checkpoint.layers();
    facts.extend([
        ("saves", json!(Vec::from_iter(layers.iter().map(|layer| layer.kind)))),
        ("saved_rows", json!(Vec::from_iter(layers.iter().map(|layer| layer.rows)))),
        ("files", json!(layers.iter().map(|layer| layer.files).sum::<usize>())),
        ("bytes", json!(layers.iter().map(|layer| layer.bytes).sum::<u64>())),
        ("verified", json!(!quick)),
    ]);
    if *json {
        facts.push(("config", json!(checkpoint.table().ok().map(|table| &table.config))));
        facts.push(("metadata", checkpoint.metadata().clone()));
        return print(Value::from_iter(facts));
    }
    for (name, value) in facts.iter().filter(|(_, value)| !value.is_null()) {
        print(format_args!("{:<12}{}", name.replace('_', " "), plain(value)))?;
    }
    Ok(())
}

fn table_facts(table: &TableInfo, notes: &Notes) -> Vec<(&'static str, Value)> {
    let TableInfo { config, keys, steps, .. } = table;
    let columns = notes.schema.as_ref().map(|schema| schema.slots.iter().map(|slot| &slot.name));
    vec![
        ("kind", json!("table")),
        ("accessor", json!(if let Accessor::Ctr(_) = config.accessor { "ctr" } else { "plain" })),
        ("keys", json!(keys.saturating_sub(notes.has_bias.into()))),
        ("key_spaces", json!(config.spaces.len())),
        ("dims", json!(BTreeSet::from_iter(config.spaces.iter().map(|space| space.dim)))),
        ("precision", json!(config.precision)),
        ("steps", json!(steps)),
        ("epochs", json!(notes.schema.is_some().then_some(notes.epochs))),
        ("last_day", json!(notes.days.last())),
        ("columns", json!(columns.map(Vec::from_iter))),
    ]
}

fn graph_facts(graph: &GraphInfo) -> Vec<(&'static str, Value)> {
    let GraphInfo { nodes, edges, edge_types, node_types, edge_ends, .. } = graph;
    let name = |node_type: usize| node_types.get(node_type).map_or("?", |own| &own.name);
    let ends = edge_ends.iter().map(|&[from, to]| format!("{} to {}", name(from), name(to)));
    let with_texts = node_types.iter().filter(|own| own.has_texts);
    let listed = |list: Value| if list == json!([]) { Value::Null } else { list };
    vec![
        ("kind", json!("graph")),
        ("nodes", json!(nodes)),
        ("node_types", listed(node_types.iter().map(|own| &*own.name).collect())),
        ("node_counts", listed(node_types.iter().map(|own| own.nodes).collect())),
        ("text_ids", listed(with_texts.map(|own| &*own.name).collect())),
        ("edges", json!(edges)),
        ("edge_types", json!(edge_types)),
        ("edge_ends", listed(ends.collect())),
    ]
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(values) => Vec::from_iter(values.iter().map(plain)).join(", "),
        other => other.to_string(),
    }
}
