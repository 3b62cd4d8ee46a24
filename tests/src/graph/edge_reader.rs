//! What an `EdgeReader` makes of edges: times, reverse edges, parts, and files of many runs.

use std::collections::HashMap;

use warpstore::cluster::owner;
use warpstore::data::{Direction, EdgeFile, EdgeReader, Time};
use warpstore::graph::EdgeList;

use super::edge_cases::{read, spelled};
use super::model::assert_error;
use crate::files::{gzip, parquet};
use crate::support::Rng;

/// A node, its neighbour and the time.
type Edge = (u64, u64, i64);

fn timed(edges: &EdgeList, times: &Option<Vec<i64>>) -> Vec<Edge> {
    let ends = edges.nodes.iter().zip(&edges.neighbors);
    ends.zip(times.as_ref().unwrap()).map(|((&a, &b), &time)| (a, b, time)).collect()
}

fn edges_of(file: &EdgeFile) -> Vec<Edge> {
    timed(&file.edges, &file.times)
}

fn random_edges(count: usize, nodes: u64) -> Vec<Edge> {
    let mut rng = Rng::new(count as u64);
    let mut below = |limit: u64| rng.below(limit as _) as u64;
    (0..count).map(|_| (below(nodes), below(nodes), below(3) as i64 - 1)).collect()
}

fn text(edges: &[Edge]) -> String {
    edges.iter().map(|(a, b, time)| format!("{a},{b},{time}\n")).collect()
}

#[test]
fn an_instant_is_the_same_in_every_spelling() {
    const NOON: i64 = 1_706_702_400_000_000_000;
    let reader = EdgeReader::new().times("at");
    for spelling in [
        "2024-01-31T12:00:00Z",
        "2024-01-31 12:00",
        "2024-01-31 13:30:00.000+01:30",
        "2024-01-31 07:00:00 -0500",
        "2024/01/31 12:00:00 UTC",
    ] {
        let file = read(&reader, format!("a,b,at\n1,2,{spelling}\n")).unwrap();
        assert_eq!(file.times, Some(vec![NOON]), "{spelling}");
        assert_eq!(file.cutoff(spelling.parse().unwrap()).unwrap(), NOON);
        assert_error(file.cutoff(Time::Number(2024)), "must be a date");
    }
    for (unit, ticks) in [("MILLIS", 1_000_000), ("MICROS", 1_000), ("NANOS", 1)] {
        let fields = format!(
            "optional int64 a; optional int64 b; optional int64 at (TIMESTAMP({unit},true));"
        );
        let file = read(&reader, parquet(&fields, &[format!("1,2,{}", NOON / ticks + 1)], 1));
        assert_eq!(file.unwrap().times, Some(vec![NOON + ticks]));
    }
    let file = read(&reader, "a b at\n1 2 -5\n1 2 1.5e3\n1 2 9223372036854775807\n").unwrap();
    assert_eq!(file.times, Some(vec![-5, 1500, i64::MAX]));
    assert_error(file.cutoff("2024-01-31".parse().unwrap()), "must be a number");
    for (time, message) in [
        ("2.5", "line 3: the time `2.5` is not exactly a whole number"),
        ("1.7e18", "not exactly a whole number"),
        ("", "the time is ``"),
        ("01/02/2024", "the time is `01/02/2024`"),
        ("9999-12-31", "a date from 1678 to 2261"),
        ("2024-01-31T12:00[Europe/Paris]", "the time is"),
        ("2024-01-31", "line 3: some times are dates and others are numbers"),
    ] {
        assert_error(read(&reader, format!("a,b,at\n1,2,7\n1,2,{time}\n")), message);
    }
}

#[test]
fn only_missing_reverse_edges_are_added() {
    let reader = EdgeReader::new().direction(Direction::Undirected);
    let file = read(&reader, "1 2\n1 3\n2 1\n1 2\n4 4\n").unwrap();
    assert_eq!(spelled(&file), "1>2 1>3 3>1 2>1 1>2 2>1 4>4");
    let weighted = read(&reader.clone().weights("3"), "1 2 5\n1 2 7\n2 1 7\n").unwrap();
    assert_eq!(weighted.edges.weights.unwrap(), [5.0, 5.0, 7.0, 7.0]);

    let edges = random_edges(80_000, 150);
    let mut unpaired = HashMap::<Edge, u32>::new();
    edges.iter().for_each(|&(a, b, time)| *unpaired.entry((b, a, time)).or_default() += 1);
    let mut expected = Vec::new();
    for &(a, b, time) in &edges {
        expected.push((a, b, time));
        match unpaired.entry((a, b, time)).or_default() {
            0 => expected.push((b, a, time)),
            left => *left -= 1,
        }
    }
    assert!(edges_of(&read(&reader.times("3"), text(&edges)).unwrap()) == expected);
}

#[test]
fn a_part_has_the_edges_of_its_own_nodes() {
    let text = text(&random_edges(500, 20));
    let plain = EdgeReader::new().times("3");
    let readers = [plain.clone(), plain.clone().text_ids(), plain.text_ids().bipartite()];
    for direction in [Direction::Forward, Direction::Reverse, Direction::Undirected] {
        for reader in readers.clone().map(|reader| reader.direction(direction)) {
            let whole = read(&reader, &text).unwrap();
            for shard in 0..3 {
                let part = read(&reader.clone().part(shard, 3), &text).unwrap();
                let own = |mut edges: Vec<Edge>| {
                    edges.retain(|edge| owner(0, edge.0, 3) == shard);
                    edges
                };
                let back =
                    |file: &EdgeFile| file.reverse.as_ref().map(|it| timed(&it.edges, &it.times));
                assert_eq!(
                    part.digest,
                    read(&reader.clone().part(0, 3), gzip(&text)).unwrap().digest
                );
                assert_eq!(edges_of(&part), own(edges_of(&whole)));
                assert_eq!(back(&part), back(&whole).map(own));
                assert_eq!((&part.nodes, &part.neighbors), (&whole.nodes, &whole.neighbors));
            }
        }
    }
    let digest = |text| read(&EdgeReader::new().part(0, 2), text).unwrap().digest;
    assert_ne!(digest("1 2\n"), digest("1 3\n"));
    assert_error(read(&EdgeReader::new().part(3, 3), text), "no shard 3");
}

#[test]
fn the_sides_of_a_bipartite_graph_follow_the_direction() {
    let reader = EdgeReader::new().text_ids().bipartite();
    let text = "user,item\nann,hat\nhat,cap\n";
    let file = read(&reader, text).unwrap();
    assert_eq!((&file.edges, file.reverse), (&EdgeList::from_pairs([(0, 0), (1, 1)]), None));
    let reversed = read(&reader.clone().direction(Direction::Reverse), text).unwrap();
    assert_eq!(spelled(&reversed), "hat>ann cap>hat");
    let both = read(&reader.direction(Direction::Undirected), "7,7\n7,8\n").unwrap();
    assert_eq!(both.edges, EdgeList::from_pairs([(0, 0), (0, 1)]));
    assert_eq!(both.reverse.unwrap().edges, EdgeList::from_pairs([(0, 0), (1, 0)]));
}

#[test]
fn long_files_are_read_alike_in_every_form() {
    let mut edges = random_edges(70_000, 1000);
    // Ids of every length.
    edges.iter_mut().zip(0..).for_each(|(edge, at)| edge.1 = (u64::MAX - edge.0) >> (at % 64));
    let (plain, reader) = (text(&edges), EdgeReader::new().times("3"));
    let rows = Vec::from_iter(plain.lines());
    let every = |step: usize, change: fn(&str) -> String| {
        let row = |(at, row): (usize, &&str)| {
            if at % step == 1 { change(row) } else { format!("{row}\n") }
        };
        rows.iter().enumerate().map(row).collect::<String>()
    };
    let forms = [
        plain.replace(',', " "),
        plain.replace(',', "\t").replace('\n', "\r\n"),
        plain.replace(',', " ").replace('\n', " \r"),
        plain.replace(',', "::"),
        every(9000, |row| format!("#,1,2\n\n,,\n{}\n", row.replace(',', "  "))),
        every(3, |row| format!("{row},\"a\n\"\"b\"\n")),
    ];
    for (at, form) in forms.iter().enumerate() {
        assert!(edges_of(&read(&reader, form).unwrap()) == edges, "form {at}");
        let line = form.replace("\r\n", "\n").matches(['\n', '\r']).count() + 1;
        let damaged = format!("{form}{}", "1,x,1\n".repeat(20_000));
        assert_error(read(&reader, damaged), &format!("line {line}: `x`"));
    }
    let fields = "optional binary a; optional binary b; optional int64 time;";
    for file in [gzip(&plain), parquet(fields, &rows, 30_000)] {
        assert!(edges_of(&read(&reader, file).unwrap()) == edges);
    }
}

mod real_data {
    use super::*;
    use crate::files::real_data;

    #[test]
    #[cfg_attr(not(real_data), ignore = "needs WARPSTORE_DATA")]
    fn published_graphs_have_their_published_sizes() {
        let plain = EdgeReader::new();
        for (name, reader, edges, declared) in [
            ("CollegeMsg.txt.gz", plain.clone().times("time"), 59_835, 0),
            ("citeseer/citeseer.cites", plain.clone().text_ids(), 4732, 0),
            ("dblp/paper_author.dat.gz", plain.clone().bipartite(), 41_794, 0),
            ("github/edges.csv.gz", plain.clone().direction(Direction::Undirected), 578_006, 0),
            ("movielens/u.data.gz", plain.clone().bipartite().weights("3").times("4"), 100_000, 0),
            ("mtx/chesapeake.mtx", plain.clone(), 340, 39),
            ("mtx/Ragusa16.mtx", plain.clone().weights("3"), 81, 24),
            ("mtx/foodweb-baydry.konect.gz", plain.weights("weight"), 2137, 128),
        ] {
            let file = reader.read(&[real_data(name)]).unwrap();
            assert_eq!((file.edges.nodes.len(), file.nodes.declared), (edges, declared), "{name}");
        }
    }
}
