//! Paddle's and DGL's own results.

use std::fmt::Debug;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use warpstore::graph::{self, BlockNodes, Id, NeighborLists, Reindexed, Relation};
use warpstore::{Buffer, Input, Stream};

use super::model::read;
use crate::support::golden;

trait GoldenId: Id + DeserializeOwned + Into<i64> + Debug {}
impl<T: Id + DeserializeOwned + Into<i64> + Debug> GoldenId for T {}

#[derive(Deserialize)]
struct Case {
    name: String,
    dtype: String,
    input: Value,
    expected: Value,
}

type Run = fn(&Stream, &Value) -> Value;

fn check(stream: &Stream, file: &str, narrow: Run, wide: Run) {
    for Case { name, dtype, input, expected } in golden(file) {
        let run = if dtype == "int32" { narrow } else { wide };
        assert!(run(stream, &input) == expected, "{file}: {name} differs");
    }
}

fn field<T: DeserializeOwned>(input: &Value, name: &str) -> T {
    T::deserialize(&input[name]).unwrap()
}

fn ids<T: GoldenId>(stream: &Stream, buffer: &Buffer<T>) -> Vec<i64> {
    read(stream, buffer).into_iter().map(Into::into).collect()
}

fn id_lists<T: GoldenId>(stream: &Stream, buffers: &[Buffer<T>]) -> Vec<Vec<i64>> {
    buffers.iter().map(|buffer| ids(stream, buffer)).collect()
}

fn inputs<T: Id>(lists: &Option<Vec<Vec<T>>>) -> Option<Vec<Input<'_, T>>> {
    lists.as_ref().map(|lists| lists.iter().map(Input::from).collect())
}

fn reindexed<T: GoldenId>(stream: &Stream, result: warpstore::Result<Reindexed<T>>) -> Value {
    let Reindexed { nodes, src, dst } = result.unwrap();
    json!({ "out_nodes": ids(stream, &nodes), "reindex_src": ids(stream, &src), "reindex_dst": ids(stream, &dst) })
}

/// Where the ids fit a buffer, that form must agree and leave the buffer as it was.
fn check_with_buffer<T: GoldenId>(
    stream: &Stream,
    x: &[T],
    lists: &[NeighborLists<T>],
    expected: &Value,
) {
    const LEN: usize = 1 << 16;
    if field::<Vec<i64>>(expected, "out_nodes").iter().all(|&id| (0..LEN as i64).contains(&id)) {
        let mut buffer = Buffer::from_slice(stream, &vec![-1; LEN]).unwrap();
        assert!(
            reindexed(stream, graph::reindex_with_buffer(stream, x, lists, &mut buffer))
                == *expected
        );
        assert!(read(stream, &buffer).iter().all(|&cell| cell == -1));
    }
}

fn reindex<T: GoldenId>(stream: &Stream, input: &Value) -> Value {
    let (x, neighbors, counts): (Vec<T>, Vec<T>, Vec<i32>) =
        (field(input, "x"), field(input, "neighbors"), field(input, "count"));
    let lists = NeighborLists::new(&neighbors, &counts);
    let result = reindexed(stream, graph::reindex(stream, &x, lists));
    check_with_buffer(stream, &x, &[lists], &result);
    result
}

fn reindex_heterogeneous<T: GoldenId>(stream: &Stream, input: &Value) -> Value {
    let (x, neighbors, counts): (Vec<T>, Vec<Vec<T>>, Vec<Vec<i32>>) =
        (field(input, "x"), field(input, "neighbors"), field(input, "count"));
    let lists: Vec<_> = neighbors
        .iter()
        .zip(&counts)
        .map(|(ids, counts)| NeighborLists::new(ids, counts))
        .collect();
    let result = reindexed(stream, graph::reindex_heterogeneous(stream, &x, &lists));
    check_with_buffer(stream, &x, &lists, &result);
    result
}

#[derive(Deserialize)]
struct Edges<T> {
    src_type: usize,
    dst_type: usize,
    src: Vec<T>,
    dst: Vec<T>,
}

fn relations<T: Id>(graph: &[Edges<T>]) -> Vec<Relation<'_, T>> {
    let relations = graph.iter().map(|Edges { src_type, dst_type, src, dst }| Relation {
        src_type: *src_type,
        dst_type: *dst_type,
        src: src.into(),
        dst: dst.into(),
    });
    relations.collect()
}

fn compact<T: GoldenId>(stream: &Stream, input: &Value) -> Value {
    let (graphs, preserved): (Vec<Vec<Edges<T>>>, _) =
        (field(input, "graphs"), field(input, "always_preserve"));
    let graphs: Vec<_> = graphs.iter().map(|graph| relations(graph)).collect();
    let graphs: Vec<&[_]> = graphs.iter().map(Vec::as_slice).collect();
    let counts: Vec<u64> = field(input, "num_nodes");
    let result =
        graph::compact_graphs(stream, &counts, &graphs, inputs(&preserved).as_deref()).unwrap();
    let edges = |edges: &graph::Renumbered<T>| json!({ "src": ids(stream, &edges.src), "dst": ids(stream, &edges.dst) });
    let graphs: Vec<Vec<_>> =
        result.graphs.iter().map(|graph| graph.iter().map(edges).collect()).collect();
    json!({ "induced_nodes": id_lists(stream, &result.induced_nodes), "graphs": graphs })
}

fn to_block<T: GoldenId>(stream: &Stream, input: &Value) -> Value {
    let (graph, counts): (Vec<Edges<T>>, Vec<u64>) =
        (field(input, "relations"), field(input, "num_nodes"));
    let (dst, src) = (field(input, "dst_nodes"), field(input, "src_nodes"));
    let (dst, src, include_dst_in_src) =
        (inputs(&dst), inputs(&src), field(input, "include_dst_in_src"));
    let nodes = BlockNodes { dst: dst.as_deref(), src: src.as_deref(), include_dst_in_src };
    let block = graph::to_block(stream, &counts, &relations(&graph), nodes).unwrap();
    let relations = block.relations.iter().map(|graph::BlockRelation { src, dst, edge_ids }| {
        json!({ "src": ids(stream, src), "dst": ids(stream, dst), "edge_ids": ids(stream, edge_ids) })
    });
    json!({
        "src_nodes": id_lists(stream, &block.src_nodes),
        "dst_nodes": id_lists(stream, &block.dst_nodes),
        "relations": relations.collect::<Vec<_>>(),
    })
}

fn golden_reindex(stream: &Stream) {
    check(stream, "reindex_graph", reindex::<i32>, reindex::<i64>);
}

fn golden_reindex_heterogeneous(stream: &Stream) {
    check(
        stream,
        "reindex_heter_graph",
        reindex_heterogeneous::<i32>,
        reindex_heterogeneous::<i64>,
    );
}

fn golden_compact_graphs(stream: &Stream) {
    check(stream, "compact_graphs", compact::<i32>, compact::<i64>);
}

fn golden_to_block(stream: &Stream) {
    check(stream, "to_block", to_block::<i32>, to_block::<i64>);
}

on_each_device!(
    golden_reindex,
    golden_reindex_heterogeneous,
    golden_compact_graphs,
    golden_to_block
);
