//! Batches for link prediction.

use std::collections::HashSet;

use warpstore::Stream;
use warpstore::graph::{
    EdgeList, Exclude, Fanout, GraphTable, Hop, HostGraph, LinkSeeds, Method, Negatives, Sampling,
};

use super::model::{assert_error, neighbor_rows, table};
use super::typed::{hops, sampling};
use super::typed_model::{BOUGHT_BY, BUYS, Edge, Node, Shop, Typed};

fn a_link_batch_obeys_the_model(stream: &Stream) {
    let (shop, fanouts) = (Shop::new(5, 60), [[3, 3, 1, 0], [2, 2, 0, 1]]);
    let (table, links) =
        (GraphTable::new(stream, &shop.graph()).unwrap(), &shop.edges[BUYS].1[..12]);
    let column = |get: fn(&Edge) -> u64| Vec::from_iter(links.iter().map(get));
    let (users, items, ids) =
        (column(|edge| edge.node), column(|edge| edge.neighbor), column(|edge| edge.id));
    let times = Vec::from_iter(links.iter().flat_map(|edge| edge.time));
    let plain = LinkSeeds::new(BUYS, &users, &items).negatives(Negatives::by_degree(2));

    let joins = |own, edge: &Edge| {
        let pair =
            if own == BUYS { (edge.node, edge.neighbor) } else { (edge.neighbor, edge.node) };
        own <= BOUGHT_BY && links.iter().any(|link| (link.node, link.neighbor) == pair)
    };
    let cases = [
        (plain, shop.only(|own, edge| !joins(own, edge)), false),
        (
            plain.edge_ids(&ids),
            shop.only(|own, edge| own > BOUGHT_BY || !ids.contains(&edge.id)),
            false,
        ),
        (
            plain.exclude(Exclude::LinksAndReversesIn(&[])),
            shop.only(|own, edge| own != BUYS || !joins(own, edge)),
            false,
        ),
        (plain.exclude(Exclude::Nothing), shop.clone(), false),
        (plain.at(&times), shop.clone(), true),
    ];
    let negatives = expected_negatives(stream, &table, &users);
    for (seeds, model, is_timed) in cases {
        let found = table.link_batch(stream, seeds, &hops(&fanouts), sampling(Method::Uniform));
        let mut found = Typed::of_links(stream, &found.unwrap());
        let node = |link: usize, id: u64| (id, is_timed.then(|| times[link]));
        let ends = |ids: &[u64]| Vec::from_iter((0..ids.len()).map(|link| node(link, ids[link])));
        let each_negative =
            || (0..links.len()).flat_map(|link| negatives[link].iter().map(move |&id| (link, id)));
        let others: Vec<Node> = each_negative().map(|(link, id)| node(link, id)).collect();
        let of_negatives = found.index.remove(2);
        assert!(each_negative().map(|(link, _)| found.index[0][link]).eq(of_negatives));
        model.assert_valid(
            &found,
            &[(0, ends(&users)), (1, ends(&items)), (1, others)],
            &fanouts,
            Method::Uniform,
        );
    }
}

/// The negatives that the batches above must have, which are not the same number for every user.
fn expected_negatives(stream: &Stream, table: &GraphTable, users: &[u64]) -> Vec<Vec<u64>> {
    let found = table.sample_negatives(stream, BUYS, users, Negatives::by_degree(2), 3).unwrap();
    let (ids, counts) =
        (found.neighbors.to_vec(stream).unwrap(), found.counts.to_vec(stream).unwrap());
    assert!(counts.contains(&0) && counts.contains(&2), "{counts:?}");
    ids.chunks(2).zip(counts).map(|(row, count)| row[..count as usize].to_vec()).collect()
}

/// For each edge type, the ids of the edges that stay around the link from 1 to 2 of type 0.
fn kept(stream: &Stream, types: &[&[(u64, u64, u64)]], by_id: Option<u64>) -> Vec<Vec<u64>> {
    let lists = Vec::from_iter(types.iter().map(|edges| EdgeList {
        edge_ids: Some(edges.iter().map(|edge| edge.2).collect()),
        ..EdgeList::from_pairs(edges.iter().map(|edge| (edge.0, edge.1)))
    }));
    let sources = Vec::from_iter(["a", "b", "c"].into_iter().zip(lists.iter().map(Into::into)));
    let table = GraphTable::new(stream, &HostGraph::with_edge_types(&sources).unwrap()).unwrap();
    let (links, ids) = (LinkSeeds::new(0, &[1], &[2]).negatives(0), by_id.as_slice());
    let links = if by_id.is_some() { links.edge_ids(ids) } else { links };
    let batch =
        table.link_batch(stream, links, &[Hop::new(Fanout::All)], Sampling::new(0).with_edge_ids());
    let batch = Typed::of_links(stream, &batch.unwrap());
    batch.blocks[0].edges.iter().map(|edges| edges.iter().map(|edge| edge.id).collect()).collect()
}

fn reverses_are_found_without_being_declared(stream: &Stream) {
    let (forward, turned) =
        (&[(1, 2, 10), (1, 2, 11), (1, 3, 12)][..], &[(2, 1, 10), (2, 1, 11), (3, 1, 12)][..]);
    let other = &[(2, 1, 20), (2, 3, 21)][..];
    // An exact reverse is the only one, and with the same ids it keeps its parallel edges too.
    assert_eq!(kept(stream, &[forward, other, turned], None), [vec![12], vec![20, 21], vec![]]);
    assert_eq!(
        kept(stream, &[forward, other, turned], Some(10)),
        [vec![11, 12], vec![20, 21], vec![11]]
    );
    assert_eq!(kept(stream, &[&[forward, turned].concat()], Some(10)), [vec![11, 12, 11]]);
    // With other ids, no reverse can be told from its parallel edges.
    let renamed = &[(2, 1, 30), (2, 1, 31), (3, 1, 32)][..];
    assert_eq!(kept(stream, &[forward, renamed], Some(10)), [vec![11, 12], vec![]]);
    // So it is with an id that is wrong, or that is another edge's.
    assert_eq!(kept(stream, &[forward, turned], Some(99)), [vec![12], vec![]]);
    assert_eq!(kept(stream, &[forward, turned], Some(12)), [[0_u64; 0]; 2]);
    // Without an exact reverse, any type may hold one.
    let both = [forward, &[(2, 1, 13)]].concat();
    assert_eq!(kept(stream, &[&both, other], None), [vec![12], vec![21]]);
    // An undirected type may be a copy of directed links, or their reverse, but not of other undirected ones.
    let (undirected, apart) = (&[forward, turned].concat()[..], &[(1, 2, 40), (2, 1, 40)][..]);
    assert_eq!(kept(stream, &[forward, turned, undirected], None), [vec![12], vec![], vec![12]]);
    assert_eq!(
        kept(stream, &[undirected, undirected, apart], None),
        [vec![12], vec![12], vec![40, 40]]
    );
}

fn a_node_keeps_its_full_fan_out(stream: &Stream) {
    let table = table(
        stream,
        &EdgeList {
            edge_ids: Some((0..100).collect()),
            ..EdgeList::from_pairs((1..=100).map(|leaf| (0, leaf)))
        },
    );
    let leaves = Vec::from_iter(1..=90);
    let links = LinkSeeds::new(0, &[0; 90], &leaves).negatives(0);
    let batch = table.link_batch(stream, links, &[Hop::new(10)], Sampling::new(0).with_edge_ids());
    assert_eq!(Typed::of_links(stream, &batch.unwrap()).edge_ids(0), HashSet::from_iter(90..100));
}

fn negatives_are_full_while_one_node_is_left(stream: &Stream) {
    // Node 0 has every other node but 777 twice, and node 1 gives that one its only edge.
    let pairs = (1..3000).filter(|&leaf| leaf != 777).flat_map(|leaf| [(0, leaf); 2]);
    let table = table(stream, &EdgeList::from_pairs(pairs.chain([(1, 777), (1, 0)])));
    for negatives in [Negatives::uniform(3), Negatives::by_degree(3)] {
        assert_eq!(
            neighbor_rows(stream, table.sample_negatives(stream, 0, &[0, 0], negatives, 1)),
            [[777; 3]; 2]
        );
    }
}

fn a_link_that_is_not_in_the_graph_is_not_its_own_negative(stream: &Stream) {
    // Every node has edges to it. Node 0 is joined to all but 40, 50 and 60, and node 1 to all but 50.
    let joined = |node, free: &'static [u64]| {
        (0..900).filter(move |own| !free.contains(own)).map(move |own| (node, own))
    };
    let pairs = joined(0, &[0, 40, 50, 60]).chain(joined(1, &[50])).chain([(2, 50)]);
    let table = table(stream, &EdgeList::from_pairs(pairs));
    for negatives in [Negatives::uniform(30), Negatives::by_degree(30)] {
        let links =
            LinkSeeds::new(0, &[1, 0], &[50, 50]).negatives(negatives).exclude(Exclude::Nothing);
        let found = Typed::of_links(
            stream,
            &table.link_batch(stream, links, &[], Sampling::new(1)).unwrap(),
        );
        let ids =
            HashSet::from_iter(found.index[3].iter().map(|&at| found.nodes[0][at as usize].0));
        assert_eq!((&found.index[2], ids), (&vec![1; 30], HashSet::from([40, 60])));
    }
}

fn bad_links_are_refused(stream: &Stream) {
    let table = GraphTable::new(stream, &Shop::new(1, 10).graph()).unwrap();
    let run = |links| table.link_batch(stream, links, &[Hop::new(1)], Sampling::new(0));
    let link = LinkSeeds::new(BUYS, &[1], &[1]);
    assert_error(run(LinkSeeds::new(4, &[1], &[1])), "it is 4, but the graph has 4");
    assert_error(run(LinkSeeds::new(BUYS, &[1], &[1, 2])), "neighbours has length 2");
    assert_error(run(link.at(&[])), "times has length 0");
    assert_error(run(link.edge_ids(&[])), "edge ids has length 0");
    assert_error(run(link.exclude(Exclude::LinksAndReversesIn(&[2]))), "`follows` does not lead");
    assert_error(run(link.negatives(u32::MAX)), "the limit is");
    assert!(run(LinkSeeds::new(BUYS, &[], &[])).unwrap().batch.nodes.is_empty());
}

fn a_table_names_the_exact_reverse_of_a_type(stream: &Stream) {
    let table = GraphTable::new(stream, &Shop::new(1, 10).graph()).unwrap();
    let reverses = [0, 1, 2, 3].map(|own| table.reverse_of(own).unwrap());
    assert_eq!(reverses, [Some(BOUGHT_BY), Some(BUYS), None, None]);
    assert_error(table.reverse_of(4), "it is 4, but the graph has 4");
}

on_each_device!(
    a_table_names_the_exact_reverse_of_a_type,
    a_link_batch_obeys_the_model,
    reverses_are_found_without_being_declared,
    a_node_keeps_its_full_fan_out,
    negatives_are_full_while_one_node_is_left,
    a_link_that_is_not_in_the_graph_is_not_its_own_negative,
    bad_links_are_refused,
);
