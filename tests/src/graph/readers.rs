//! Edge lists and node files.

use warpstore::data::{
    DataError, Direction, EdgeFormat, FeatureKind, FeatureValues, NodeFormat, Nodes, read_edges,
    read_nodes,
};
use warpstore::graph::{EdgeList, NodeFeature};

use super::model::assert_error;
use crate::files::{Scratch, gzip, parquet, zstd};

fn edges(contents: impl AsRef<[u8]>, weights: Option<&str>) -> Result<EdgeList, DataError> {
    let format = EdgeFormat { weights: weights.map(str::to_owned), ..EdgeFormat::default() };
    read_edges(&[Scratch::new().write("edges", contents)], &format)
}

#[test]
fn edge_lists_are_read_as_people_have_them() {
    let expected = EdgeList::from_pairs([(1, 2), (u64::MAX, 0)]);
    for text in [
        "1\t2\nMAX\t0",
        "  1   2 \r\n\r\nMAX\t0\r\n",
        "\u{feff}id_1,id_2\n1,2\n,\nMAX, 0\n",
        "# Directed graph\n# FromNodeId\tToNodeId\n1 2\n% more\nMAX 0\n",
        "Export 2024;;\n;;\n\"a\";\"b\";\"when\"\n\"1\";\"2\";0,5\nMAX;0;\"two\nlines\"\n",
        "Links from users to pages\n1 2 {'a': 1, 'b': 2}\nMAX 0 {}\n",
        ",a,b\n0,1,2\n1,MAX,0\n",
        "1.0::2e+00\nMAX::0.00\n",
        "Label,Target,Source\nx,2,1\ny,0,MAX\n",
    ] {
        let text = text.replace("MAX", &u64::MAX.to_string());
        assert_eq!(edges(&text, None).unwrap(), expected, "{text:?}");
        assert_eq!(edges(gzip(&text), None).unwrap(), expected);
        assert_eq!(edges(zstd(&text), None).unwrap(), expected);
    }
}

#[test]
fn directions_weights_and_several_files() {
    let scratch = Scratch::new();
    let files = [("a", "a,b,time,W\n1,2,99,0.5\n"), ("b", "a b w\n"), ("c", "a b w\n3 3 2e1\n")];
    let paths = files.map(|(name, text)| scratch.write(name, text));
    let read = |direction| {
        read_edges(&paths, &EdgeFormat { direction, weights: Some("w".into()) }).unwrap()
    };
    let list = |pairs: &[(u64, u64)], weights: &[f32]| EdgeList {
        weights: Some(weights.to_vec()),
        ..EdgeList::from_pairs(pairs.to_vec())
    };
    assert_eq!(read(Direction::Forward), list(&[(1, 2), (3, 3)], &[0.5, 20.0]));
    assert_eq!(read(Direction::Reverse), list(&[(2, 1), (3, 3)], &[0.5, 20.0]));
    assert_eq!(read(Direction::Undirected), list(&[(1, 2), (2, 1), (3, 3)], &[0.5, 0.5, 20.0]));
    assert_eq!(edges("1 2 7 8\n", Some("4")).unwrap(), list(&[(1, 2)], &[8.0]));
    assert_eq!(edges("1;2;0,5\n", Some("3")).unwrap(), list(&[(1, 2)], &[0.5]));
}

#[test]
fn edge_lists_are_read_from_parquet() {
    let pairs = EdgeList::from_pairs([(1, 2), (3, 4), (5, 1)]);
    let weighted = EdgeList { weights: Some(vec![0.5, 2.0, 0.0]), ..pairs.clone() };
    for (fields, rows) in [
        ("required int64 a; optional int64 b; optional double w;", ["1,2,0.5", "3,4,2", "5,1,0"]),
        ("optional double a; optional binary b; optional binary w;", ["1,2,0.5", "3,4,2", "5,1,0"]),
        (
            "optional double w; optional int64 dst; optional int64 src;",
            ["0.5,2,1", "2,4,3", "0,1,5"],
        ),
    ] {
        let file = parquet(fields, &rows, 2);
        assert_eq!(edges(&file, None).unwrap(), pairs, "{fields}");
        assert_eq!(edges(&file, Some("w")).unwrap(), weighted, "{fields}");
    }
    for (row, message) in [
        ("-1,2", "line 3: `-1` is not a node id"),
        (",2", "line 3: column 1 has a null or a list"),
        ("1,2.5", "line 3: `2.5` is not a node id"),
        ("1,9007199254740993", "line 3: `9007199254740992` is not a node id"),
    ] {
        let file = parquet("optional int64 a; optional double b;", &["1,2", "3,4", row], 2);
        assert_error(edges(file, None), message);
    }
}

#[test]
fn a_bad_edge_names_its_file_line_and_cause() {
    for (text, weights, message) in [
        ("1 2\n\n3\n", None, "edges, line 3: column 2 is missing"),
        ("1 2\nx 3\n", None, "line 2: `x` is not a node id"),
        ("x 3\n1 2\n", None, "line 1: `x` is not a node id"),
        ("3 x\n1 2\n", None, "line 1: `x` is not a node id"),
        ("1,2\n#N/A,3\n", None, "line 2: `#N/A` is not a node id"),
        ("-1,2\n", None, "line 1: `-1` is not a node id"),
        ("1,,2\n", None, "line 1: `` is not a node id"),
        ("1 18446744073709551616\n", None, "is not a node id"),
        ("a,b\nann,bob\n", None, "line 2: `ann` is not a node id"),
        ("a,b\n", None, "there are no edges"),
        ("", None, "there are no edges"),
        ("\0\0\0", None, "not text"),
        ("%%MatrixMarket matrix\n3 3 1\n1 2\n", None, "Matrix Market"),
        ("% bip unweighted\n1 1\n", None, "the graph is bipartite"),
        ("1 2 -1\n", Some("3"), "line 1: the weight is `-1`"),
        ("1\t2\t1,500\n", Some("3"), "`1,500` is ambiguous"),
        ("1 2 NaN\n", Some("3"), "the weight is `NaN`"),
        ("1 2 1\n1 2\n", Some("3"), "line 2: column 3 is missing"),
        ("1 2 1\n", Some("2"), "holds node ids"),
        ("1 2 1\n", Some("w"), "no header"),
        ("a b c\n1 2 1\n", Some("w"), "no column `w` (found: a, b, c)"),
    ] {
        assert_error(edges(text, weights), message);
    }
}

fn nodes(text: &str, format: &NodeFormat) -> Result<Nodes, DataError> {
    read_nodes(&[Scratch::new().write("nodes", text)], format)
}

fn feature<T: Clone>(rows: &[(u64, &[T])]) -> NodeFeature<T> {
    let mut feature = NodeFeature::default();
    rows.iter().for_each(|&(id, values)| feature.push(id, values.to_vec()));
    feature
}

#[test]
fn node_files_give_their_declared_features() {
    use FeatureKind::*;
    let kinds =
        [("k", Feasign), ("i", Int32), ("l", Int64), ("f", Float32), ("d", Float64), ("s", String)];
    let text = "user\t7\tk 18446744073709551615 1\ti -3\tother x\ts two words\r\n\nitem\tx\tk no\nuser\t0\tl -9\tf 0.5 1\td 1e-300\tk\n";
    let expected = Nodes {
        ids: vec![7, 0],
        features: vec![
            FeatureValues::Feasign(feature(&[(7, &[u64::MAX, 1]), (0, &[])])),
            FeatureValues::Int32(feature(&[(7, &[-3])])),
            FeatureValues::Int64(feature(&[(0, &[-9])])),
            FeatureValues::Float32(feature(&[(0, &[0.5, 1.0])])),
            FeatureValues::Float64(feature(&[(0, &[1e-300])])),
            FeatureValues::String(feature(&[(7, b"two words")])),
        ],
    };
    assert_eq!(nodes(text, &NodeFormat::new("user", &kinds)).unwrap(), expected);
    let commas = NodeFormat { separator: b',', ..NodeFormat::new("user", &kinds[1..2]) };
    assert_eq!(
        nodes("user\t1\ti,4,5", &commas).unwrap().features,
        [FeatureValues::Int32(feature(&[(1, &[4, 5])]))]
    );
}

#[test]
fn a_features_name_and_values_may_have_different_separators() {
    use FeatureKind::{Feasign, Int32, String};
    let kinds = [("age", Int32), ("slot", Feasign), ("slot:name", String)];
    let expected = [
        FeatureValues::Int32(feature(&[(1, &[20])])),
        FeatureValues::Feasign(feature(&[(1, &[1, 2, 3])])),
        FeatureValues::String(feature(&[(1, b"a,b")])),
    ];
    for (separator, cells) in [
        (b' ', "age:20\tslot:1,2,3\tslot:name:a,b\tage_group:4\tages:5"),
        (b' ', "age=20\tslot: 1 2 3\tslot:name a,b"),
        (b',', "age 20\tslot 1,2,3\tslot:name a,b"),
        (b';', "age|20\tslot|1;2;3\tslot:name|a,b"),
    ] {
        let format = NodeFormat { separator, ..NodeFormat::new("user", &kinds) };
        assert_eq!(nodes(&format!("user\t1\t{cells}"), &format).unwrap().features, expected);
    }
}

#[test]
fn a_bad_node_names_its_file_line_and_cause() {
    for (text, message) in [
        ("user 1\n", "nodes, line 1: the line has no tab"),
        ("user\t1\nuser\t1\n", "line 2: node 1 is listed twice"),
        ("user\tann\n", "`ann` is not a node id"),
        ("user\t1\tage 1.5\n", "`1.5` in feature `age` is not of type i32"),
        ("user\t1\tage:1;2\n", "`1;2` in feature `age`"),
        ("user\t1\tage 1,200\n", "`1,200` in feature `age`"),
        ("user\t1\tage 1\tage 2\n", "feature `age` is given twice"),
        ("item\t1\n", "no node of type `user` (found: item)"),
        ("user\t1\nUser\t2\n", "line 2: `User` is nearly `user`"),
        ("user\t1\nｕｓｅｒ.\t2\n", "is nearly `user`"),
        ("user\t1\tAge:3\n", "`Age:3` is nearly `age`"),
        ("user\t1\tage\u{a0}3\n", "is nearly `age`"),
        ("user\t9007199254740993.0\n", "is not a node id"),
    ] {
        assert_error(
            nodes(text, &NodeFormat::new("user", &[("age", FeatureKind::Int32)])),
            message,
        );
    }
}

mod real_data {
    use std::collections::HashSet;

    use warpstore::Device;
    use warpstore::graph::{GraphTable, Hop, HostGraph, Sampling};

    use super::super::model::Batch;
    use super::*;
    use crate::files::real_data;

    #[test]
    #[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
    fn cora_and_facebook_load_and_give_only_real_edges() {
        let stream = Device::auto().unwrap().stream().unwrap();
        for (file, nodes, lines) in
            [("cora.cites", 2708, 5429), ("facebook_edges.csv.gz", 22_470, 171_002)]
        {
            let read = |direction| {
                read_edges(&[real_data(file)], &EdgeFormat { direction, weights: None }).unwrap()
            };
            let (listed, graph) =
                (read(Direction::Forward), HostGraph::new(&read(Direction::Undirected)).unwrap());
            assert_eq!((graph.nodes().len(), listed.nodes.len()), (nodes, lines));
            let real: HashSet<(u64, u64)> =
                listed.nodes.into_iter().zip(listed.neighbors).collect();
            let (table, hops) =
                (GraphTable::new(&stream, &graph).unwrap(), [Hop::new(15), Hop::new(10)]);
            let batch = Batch::new(
                &stream,
                table.mini_batch(&stream, &graph.nodes()[..500], &hops, Sampling::new(1)),
            );
            for (src, dst, _) in batch.blocks.iter().map(|block| &block.edges[0]) {
                let mut ends = src
                    .iter()
                    .zip(dst)
                    .map(|(&a, &b)| (batch.nodes[a as usize], batch.nodes[b as usize]));
                assert!(
                    src.len() >= 500
                        && ends.all(|(a, b)| real.contains(&(a, b)) || real.contains(&(b, a)))
                );
            }
        }
    }
}
