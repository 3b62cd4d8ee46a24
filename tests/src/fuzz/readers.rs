//! Click logs, Paddle's formats, edge lists and node files.

use std::path::Path;

use warpstore::data::{
    Columns, DataError, Dataset, Direction, EdgeFormat, FeatureKind, FeatureValues, Holdout,
    NodeFormat, read_edges, read_nodes, synthetic,
};
use warpstore::graph::{FeatureTable, HostGraph};

use super::{fuzz, mutate};
use crate::files::Scratch;
use crate::support::Rng;

/// Feeds `read` damaged copies of `samples`. A refusal must name the file.
fn fuzz_reader(
    name: &str,
    samples: &[&str],
    read: impl Fn(&Path, &mut Rng) -> Result<(), DataError>,
) {
    let scratch = Scratch::new();
    fuzz(&format!("fuzz::readers::{name}"), |rng| {
        let sample = *mutate::pick(rng, samples);
        let path = scratch.write("input", mutate::text(rng, sample));
        let result = read(&path, rng);
        result.inspect_err(|error| assert_eq!(error.file.as_ref(), Some(&path), "{error}")).is_ok()
    });
}

fn read_batches(path: &Path, rng: &mut Rng) -> Result<(), DataError> {
    let dataset = Dataset::open(&[path], &Columns::default())?;
    let mut batches =
        dataset.batches(1 + rng.below(4), Holdout::new(*mutate::pick(rng, &[0.0, 0.4]))?)?;
    while let Some(batch) = batches.next_batch()? {
        let (offsets, keys) = (batch.offsets(), batch.keys().len());
        assert_eq!(offsets.len(), dataset.schema().slots.len() * batch.rows() + 1);
        assert!(offsets.is_sorted() && offsets.last() == Some(&(keys as u32)));
        assert_eq!(batch.slot_lengths().iter().sum::<usize>(), keys);
        assert!(batch.labels().iter().all(|&label| label == 0.0 || label == 1.0));
    }
    Ok(())
}

#[test]
fn click_logs() {
    let mut criteo = Vec::new();
    synthetic::write_click_log(&mut criteo, 3, 0).unwrap();
    let samples = [
        str::from_utf8(&criteo).unwrap(),
        "label,user,item\n1,ann,260.0\n0,\"b,\"\"o\"\"\nb\",\n1,cy,7\n",
        "Export;;\r\n;Label;städte\r\n0;yes;Köln\r\n1;false;1,5\r\n",
    ];
    fuzz_reader("click_logs", &samples, read_batches);
}

#[test]
fn paddle_logs() {
    let samples = [
        "1 1 2 77 901 1 0 2 0.5 3.25\n1 0 1 18446744073709551615 3 4 5 6 2 1.0 9\n1 1 1 5 1 6 2 0 0\n",
        "click:1 dense:0.5 dense:2.0 1:77 1:901 2:0\nclick:0 2:8 dense:1 dense:7\n",
    ];
    fuzz_reader("paddle_logs", &samples, read_batches);
}

#[test]
fn edge_lists() {
    let samples = [
        "# a graph\n1\t2\t0.5\n18446744073709551615\t0\t3\n2\t2\t1e-3\n",
        "Export;;\r\n\"dst\";\"src\";\"w\"\r\n\"1\";2;0,5\r\n7;8;2\r\n",
        "% more\n  1   2 4\n3 1 0\n",
    ];
    fuzz_reader("edge_lists", &samples, |path, rng| {
        let weights = (rng.below(2) == 0).then(|| "3".to_owned());
        let edges = read_edges(&[path], &EdgeFormat { direction: Direction::Undirected, weights })?;
        assert_eq!(HostGraph::new(&edges).unwrap().edge_count(), edges.nodes.len() as u64);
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
    fuzz_reader("node_files", &[sample], |path, _| {
        let nodes = read_nodes(&[path], &NodeFormat::new("user", &kinds))?;
        let FeatureValues::Feasign(feature) = &nodes.features[0] else { panic!("not as declared") };
        let rows =
            FeatureTable::new(&stream, feature).unwrap().gather(&stream, &nodes.ids).unwrap();
        assert_eq!(rows.values.to_vec(&stream).unwrap(), feature.values);
        Ok(())
    });
}
