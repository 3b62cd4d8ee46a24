//! Edge lists, node files and matrices.

use warpstore::data::{
    Direction, EdgeReader, FeatureKind, FeatureValues, MatrixFile, NodeFormat, read_nodes,
};
use warpstore::graph::FeatureTable;

use super::{fuzz_files, mutate};
use crate::files::parquet;
use crate::support::Rng;

#[test]
fn edge_lists() {
    let samples = [
        "# a graph\n1\t2\t0.5\n18446744073709551615\t0\t3\n2\t2\t1e-3\n",
        "Export;;\r\n\"dst\";\"src\";\"w\"\r\n\"1\";2;0,5\r\n7;8;2\r\n",
        "% more\n  1   2 4\n3 1 0\n",
        "%%MatrixMarket matrix coordinate real symmetric\n% a\n4 4 2\n2 1 0.5\n4 4 1\n",
        "% bip posweighted\n% 2 2 3\n1 3 1 100\n2 1\t2 200\n",
        "\"from\" \"to\" \"at\"\n\"1\" \"ann\" \"bo\" 2024-01-31\n\"2\" \"#x\" 7 2024-02-01T09:30Z\n",
        "3 2\n1 2 5\n2 3 6\n",
        ",0,1,2\n0,1.0,2.0,3\n1,2.0,1.0,4\n",
    ];
    let fields = "optional int64 src; optional int64 dst; optional double w;";
    let typed = parquet(fields, &["1,2,0.5", "2,2,1", "7,0,3"], 2);
    let damaged = |rng: &mut Rng| match rng.below(4) {
        0 => mutate::binary(rng, &typed),
        _ => mutate::one_of(rng, &samples),
    };
    fuzz_files("readers::edge_lists", damaged, |path, rng| {
        let options: [fn(EdgeReader) -> EdgeReader; 9] = [
            |reader| reader.direction(Direction::Undirected),
            |reader| reader.weights("3"),
            |reader| reader.times("4"),
            |reader| reader.columns("2", "1"),
            |reader| reader.part(1, 2),
            EdgeReader::text_ids,
            EdgeReader::bipartite,
            EdgeReader::with_header,
            EdgeReader::without_header,
        ];
        let chosen = options.into_iter().filter(|_| rng.below(4) == 0);
        let file = chosen.fold(EdgeReader::new(), |reader, set| set(reader)).read(&[path])?;
        let count = file.edges.nodes.len();
        assert!(file.times.as_ref().is_none_or(|times| times.len() == count));
        let count = count + file.reverse.as_ref().map_or(0, |back| back.edges.nodes.len());
        assert_eq!(file.into_graph().unwrap().edge_count(), count as u64);
        Ok(())
    });
}

#[test]
fn node_files() {
    use FeatureKind::{Feasign, Float32, Float64, Int32, Int64, String};
    let kinds =
        [("k", Feasign), ("i", Int32), ("l", Int64), ("f", Float32), ("d", Float64), ("s", String)];
    let sample =
        "user\t7\tk 18 1\ti -3\ts two words\r\nitem\t4\nuser\t0\tl -9\tf 0.5 1\td 1e-300\tk\n";
    let stream = warpstore::Device::cpu().stream().unwrap();
    let damaged = |rng: &mut Rng| mutate::text(rng, sample);
    fuzz_files("readers::node_files", damaged, |path, _| {
        let nodes = read_nodes(&[path], &NodeFormat::new("user", &kinds))?;
        let FeatureValues::Feasign(feature) = &nodes.features[0] else { panic!("not as declared") };
        let rows =
            FeatureTable::new(&stream, feature).unwrap().gather(&stream, &nodes.ids).unwrap();
        assert_eq!(rows.values.to_vec(&stream).unwrap(), feature.values);
        Ok(())
    });
}

#[test]
fn matrices() {
    let samples: [&[u8]; 3] = [
        include_bytes!("../../cases/matrices/f4.npy"),
        include_bytes!("../../cases/matrices/by_column.npy"),
        include_bytes!("../../cases/matrices/one.safetensors"),
    ];
    let damaged = |rng: &mut Rng| {
        let sample = *mutate::pick(rng, &samples);
        mutate::binary(rng, sample)
    };
    fuzz_files("readers::matrices", damaged, |path, _| {
        let file = MatrixFile::open(path)?;
        assert_eq!(file.read::<f32>()?.len(), file.rows() * file.width());
        Ok(())
    });
}
