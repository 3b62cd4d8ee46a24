//! Batches with node types, cut-offs and excluded edges, against the plain model.

use std::collections::HashSet;

use warpstore::embedding::{Keys, Optimizer, Table, TableConfig};
use warpstore::graph::{
    EdgeList, EdgeSet, Exclusion, Fanout, GraphTable, Hop, HostGraph, Method, Sampling, Seeds,
};
use warpstore::{Device, Stream};

use super::model::{assert_error, neighbor_rows, read, table};
use super::typed_model::{BOUGHT_BY, BUYS, FOLLOWS, Node, Shop, Typed};
use crate::support::Rng;

pub const METHODS: [Method; 5] = [
    Method::Uniform,
    Method::WithReplacement,
    Method::Weighted,
    Method::WeightedWithReplacement,
    Method::Latest,
];

/// Lists of seeds, in which ids repeat with one cut-off and with several, and some are unknown.
pub struct Lists(Vec<(usize, Vec<u64>, Option<Vec<i64>>)>);

impl Lists {
    pub fn new(shop: &Shop, len: usize, is_timed: bool) -> Self {
        let rng = &mut Rng::new(len as u64);
        Self(Vec::from_iter([(0, len), (1, len / 2), (0, len / 3)].map(|(own, len)| {
            let mut id = |at: usize| {
                if at % 9 == 8 {
                    u64::MAX
                } else {
                    rng.below(shop.sizes[own]) as u64 / (1 + at as u64 % 2 * 40)
                }
            };
            let ids = Vec::from_iter((0..len).map(&mut id));
            let cutoffs = (0..len).map(|_| [i64::MIN, -50, 0, 0, 1, 77, i64::MAX][rng.below(7)]);
            (own, ids, is_timed.then(|| cutoffs.collect()))
        })))
    }

    pub fn seeds(&self) -> Vec<Seeds<'_>> {
        let seeds = self.0.iter().map(|(own, ids, cutoffs)| (Seeds::new(*own, ids), cutoffs));
        seeds
            .map(|(seeds, cutoffs)| cutoffs.as_ref().map_or(seeds, |all| seeds.before(all)))
            .collect()
    }

    fn nodes(&self) -> Vec<(usize, Vec<Node>)> {
        let nodes = |(own, ids, cutoffs): &(usize, Vec<u64>, Option<Vec<i64>>)| {
            (
                *own,
                (0..ids.len()).map(|at| (ids[at], cutoffs.as_ref().map(|all| all[at]))).collect(),
            )
        };
        self.0.iter().map(nodes).collect()
    }
}

pub fn sampling(method: Method) -> Sampling {
    Sampling::new(3).method(method).with_edge_ids().with_times()
}

pub fn hops(fanouts: &[[u32; 4]]) -> Vec<Hop> {
    fanouts.iter().copied().map(Hop::per_type).collect()
}

/// Every method, with and without cut-offs and excluded edges, wherever the edges lie.
fn check_against_the_model(stream: &Stream, users: usize, seeds: usize, fanouts: &[[u32; 4]]) {
    let (shop, cpu) = (Shop::new(1, users), Device::cpu().stream().unwrap());
    let (graph, hops) = (shop.graph(), hops(fanouts));
    let tables = [
        (GraphTable::new(stream, &graph), stream),
        (GraphTable::limited(stream, &graph, 400 * users), stream),
        (GraphTable::new(&cpu, &graph), &cpu),
    ];
    let some = |own: usize| shop.edges[own].1.iter().step_by(3);
    let (nodes, neighbors): (Vec<_>, Vec<_>) =
        some(BUYS).map(|edge| (edge.node, edge.neighbor)).unzip();
    let (items, ids): (Vec<_>, Vec<_>) = some(BOUGHT_BY).map(|edge| (edge.node, edge.id)).unzip();
    let excluded = [
        Exclusion::pairs(BUYS, &nodes, &neighbors),
        Exclusion::edge_ids(BOUGHT_BY, &items, &ids),
        Exclusion::pairs(BOUGHT_BY, &[u64::MAX, 0], &[0, u64::MAX]),
    ];
    let pairs = HashSet::<_>::from_iter(nodes.iter().zip(&neighbors));
    let rest = shop.only(|own, edge| match own {
        BUYS => !pairs.contains(&(&edge.node, &edge.neighbor)),
        BOUGHT_BY => (edge.id - 1000) % 3 != 0,
        _ => true,
    });
    for (method, is_timed) in
        METHODS.into_iter().flat_map(|method| [(method, false), (method, true)])
    {
        let lists = Lists::new(&shop, seeds, is_timed);
        let cases = [(&[][..], &shop, false), (&excluded, &rest, false), (&excluded, &rest, true)];
        for (excluded, model, once) in cases {
            let sampling = if once { sampling(method).expand_once() } else { sampling(method) };
            let [found, limited, on_cpu] = tables.each_ref().map(|(table, stream)| {
                let batch = table.as_ref().unwrap().typed_batch_excluding(
                    stream,
                    &lists.seeds(),
                    &hops,
                    excluded,
                    sampling,
                );
                Typed::new(stream, &batch.unwrap())
            });
            model.assert_hops(&found, &lists.nodes(), fanouts, method, once);
            assert!(found == limited && found == on_cpu, "{sampling:?}, {is_timed}");
        }
    }
}

fn a_typed_batch_obeys_the_model(stream: &Stream) {
    check_against_the_model(stream, 24, 9, &[[3, 0, 2, 1], [0, 2, 1, 2]]);
}

fn large_typed_batches_obey_the_model(stream: &Stream) {
    check_against_the_model(stream, 600, 60, &[[5, 3, 2, 2], [2, 4, 0, 1], [1, 1, 1, 1]]);
    // These fan-outs take the other kernels.
    check_against_the_model(stream, 600, 12, &[[40, 33, 1, 0], [0, 1, 0, 0]]);
    check_against_the_model(stream, 600, 12, &[[130, 2, 0, 0]]);
}

fn excluding_edges_is_sampling_without_them(stream: &Stream) {
    let shop = Shop::new(2, 40);
    let (nodes, ids): (Vec<_>, Vec<_>) =
        shop.edges[BUYS].1.iter().step_by(2).map(|edge| (edge.node, edge.id)).unzip();
    let rest = shop.only(|own, edge| own != BUYS || edge.id % 2 == 1);
    let [whole, rest] = [&shop, &rest].map(|shop| GraphTable::new(stream, &shop.graph()).unwrap());
    let (lists, hops) = (Lists::new(&shop, 10, true), hops(&[[4, 2, 0, 0], [35, 0, 0, 0]]));
    let (seeds, sampling) = (lists.seeds(), sampling(Method::Uniform));
    let found = whole.typed_batch_excluding(
        stream,
        &seeds,
        &hops,
        &[Exclusion::edge_ids(BUYS, &nodes, &ids)],
        sampling,
    );
    let expected = rest.typed_batch(stream, &seeds, &hops, sampling);
    assert!(Typed::new(stream, &found.unwrap()) == Typed::new(stream, &expected.unwrap()));
}

fn every_earlier_edge_of_a_dense_graph_is_sized_exactly(stream: &Stream) {
    let shop = Shop::new(3, 1500);
    let (table, lists) =
        (GraphTable::new(stream, &shop.graph()).unwrap(), Lists::new(&shop, 30, true));
    let all = [[u32::MAX; 4]; 3];
    let batch = table.typed_batch(stream, &lists.seeds(), &hops(&all), sampling(Method::Uniform));
    shop.assert_valid(&Typed::new(stream, &batch.unwrap()), &lists.nodes(), &all, Method::Uniform);
}

fn a_few_late_seeds_among_many_cut_offs_obey_the_model(stream: &Stream) {
    // The fan-outs allow millions of users, and the late seeds get more than their share of them.
    let (shop, fanouts) = (Shop::new(8, 3000), [[20, 0, 0, 0], [0, 10, 0, 0]]);
    let cutoff = |at: i64| if at % 100 == 0 { 100 + at / 300 } else { -100 - at };
    let lists = Lists(vec![(
        0,
        (0..20_000).map(|at| at % 7).collect(),
        Some((0..20_000).map(cutoff).collect()),
    )]);
    let table = GraphTable::new(stream, &shop.graph()).unwrap();
    let batch =
        table.typed_batch(stream, &lists.seeds(), &hops(&fanouts), sampling(Method::Uniform));
    shop.assert_valid(
        &Typed::new(stream, &batch.unwrap()),
        &lists.nodes(),
        &fanouts,
        Method::Uniform,
    );
}

fn many_edge_types_with_cut_offs_take_little_memory(stream: &Stream) {
    // Each type has a hub, which raises the bounds and is never reached.
    let list = EdgeList::from_pairs((0..20).map(|leaf| (1000, leaf)).chain([(0, 1), (1, 2)]));
    let (names, times) = (Vec::from_iter((0..60).map(|own| own.to_string())), [0; 22]);
    let sets = names.iter().map(|name| EdgeSet::new(name, "node", "node", &list).times(&times));
    let graph = sets.fold(HostGraph::builder().nodes("node", &[]), |graph, set| graph.edges(set));
    let (table, ids) =
        (GraphTable::new(stream, &graph.build().unwrap()).unwrap(), Vec::from_iter(0..256));
    let (seeds, hops) = ([Seeds::new(0, &ids).before(&[1; 256])], [Hop::new(10), Hop::new(10)]);
    let batch = table.typed_batch(stream, &seeds, &hops, Sampling::new(0)).unwrap();
    assert_eq!((batch.nodes.len(), batch.blocks[1].edges[59].src.len()), (256, 2));
    assert!(stream.device().allocated_bytes() < 1 << 20);
}

fn users_and_items(stream: &Stream) -> GraphTable {
    let buys = EdgeList::from_pairs([(0, 0), (0, 1), (1, 1), (2, 2)]);
    let buys = EdgeSet::new("buys", "user", "item", &buys).with_reverse("bought_by");
    let graph = HostGraph::builder().nodes("user", &[0, 1, 2, 9]).nodes("item", &[]).edges(buys);
    GraphTable::new(stream, &graph.build().unwrap()).unwrap()
}

fn each_node_type_feeds_its_own_slot(stream: &Stream) {
    let hops = [Hop::new(Fanout::All), Hop::new(Fanout::All)];
    let batch = users_and_items(stream)
        .typed_batch(stream, &[Seeds::new(0, &[0])], &hops, Sampling::new(0))
        .unwrap();
    assert_eq!((read(stream, &batch.nodes), &batch.node_counts), (vec![0, 1, 0, 1], &vec![2, 2]));
    let mut embeddings =
        Table::new(stream, TableConfig::plain([4, 2], Optimizer::Sgd, 0.5)).unwrap();
    drop(
        embeddings
            .pull(stream, Keys::new(&batch.nodes, &batch.node_counts), &mut [0.0_f32; 12])
            .unwrap(),
    );
    assert_eq!(embeddings.len(stream).unwrap(), 4);
}

fn the_other_calls_keep_the_types_apart(stream: &Stream) {
    let (table, sampling) = (users_and_items(stream), Sampling::new(0));
    assert_eq!(table.node_count(), 7);
    assert_eq!(
        neighbor_rows(stream, table.sample_neighbors(stream, 1, &[1, 9], 5, sampling)),
        [vec![0, 1], vec![]]
    );
    assert_eq!(read(stream, &table.degrees(stream, 0, &[0, 9, 1]).unwrap()), [2, 0, 1]);
    // Item 2 is the only one that user 0 has not bought, and user 2 may get item 0.
    let negatives = neighbor_rows(stream, table.sample_negatives(stream, 0, &[0, 2], 40, 0));
    let distinct = Vec::from_iter(negatives.into_iter().map(HashSet::<u64>::from_iter));
    assert_eq!(distinct, [HashSet::from([2]), HashSet::from([0, 1])]);
    let walks = table.random_walks(stream, &[2, 9], &[0, 1, 0], sampling).unwrap();
    assert_eq!(
        (read(stream, &walks.paths), read(stream, &walks.lengths)),
        (vec![2, 2, 2, 2, 9, 0, 0, 0], vec![4, 1])
    );

    assert_error(table.random_walks(stream, &[0], &[0, 0], sampling), "`buys` does not start at");
    assert_error(table.mini_batch(stream, &[0], &[], sampling), "`typed_batch`");
    assert_error(table.k_hop(stream, 0, &[0], &[], sampling), "`buys` joins two node types");
    assert_error(table.sample_nodes(stream, 1, 0), "2 node types");
}

fn bad_seeds_and_exclusions_are_refused(stream: &Stream) {
    let (shop, plain) = (
        GraphTable::new(stream, &Shop::new(1, 10).graph()).unwrap(),
        table(stream, &EdgeList::from_pairs([(1, 2)])),
    );
    let (hops, sampling, seed) = ([Hop::new(1)], Sampling::new(0), Seeds::new(0, &[1]));
    let run =
        |table: &GraphTable, seeds: &[Seeds]| table.typed_batch(stream, seeds, &hops, sampling);
    assert_error(run(&shop, &[Seeds::new(3, &[1])]), "it is 3, but the graph has 3");
    assert_error(run(&shop, &[seed, seed.before(&[5])]), "only some of the lists have cut-offs");
    assert_error(run(&shop, &[seed.before(&[5, 6])]), "cut-offs has length 2");
    assert_error(run(&plain, &[seed.before(&[5])]), "no edge type has times");
    assert_error(
        plain.typed_batch(stream, &[seed], &hops, sampling.method(Method::Latest)),
        "has no times",
    );
    assert_error(
        shop.sample_neighbors(stream, FOLLOWS, &[1], 1, sampling.method(Method::Latest)),
        "has no times",
    );
    let by_id = [Exclusion::edge_ids(0, &[1], &[1])];
    assert_error(
        plain.typed_batch_excluding(stream, &[seed], &hops, &by_id, sampling),
        "has no edge ids",
    );
    assert_eq!(run(&shop, &[]).unwrap().node_counts, [0; 3]);
}

fn a_limited_table_holds_no_more_and_gives_the_graph_back(stream: &Stream) {
    let graph = Shop::new(4, 2000).graph();
    let bytes = |limit| GraphTable::limited(stream, &graph, limit).unwrap().bytes();
    let (none, some) = (bytes(0), bytes(500_000));
    assert!((450_000..=500_000).contains(&(some - none)), "{none}, {some}");
    assert_eq!(bytes(usize::MAX), GraphTable::new(stream, &graph).unwrap().bytes());
    let back = GraphTable::limited(stream, &graph, 500_000).unwrap().to_host(stream).unwrap();
    assert_eq!(back.schema(), graph.schema());
    for own in 0..4 {
        assert!(back.to_csr(own).unwrap() == graph.to_csr(own).unwrap());
        assert!(back.times(own).unwrap() == graph.times(own).unwrap());
    }
}

on_each_device!(
    a_typed_batch_obeys_the_model,
    excluding_edges_is_sampling_without_them,
    each_node_type_feeds_its_own_slot,
    the_other_calls_keep_the_types_apart,
    bad_seeds_and_exclusions_are_refused,
);
on_cpu_and_gpu!(
    large_typed_batches_obey_the_model,
    many_edge_types_with_cut_offs_take_little_memory,
    a_few_late_seeds_among_many_cut_offs_obey_the_model,
    every_earlier_edge_of_a_dense_graph_is_sized_exactly,
    a_limited_table_holds_no_more_and_gives_the_graph_back,
);
