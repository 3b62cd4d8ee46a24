//! Edge files that could be read in two ways: each is read rightly, or refused with the flag to add.

use std::fs;

use warpstore::data::{EdgeReader, TextFormat, Time};

use super::edge_cases::{assert_read, assert_refused, read, spelled};
use super::model::assert_error;
use crate::files::{Scratch, pandas_parquet, parquet};

/// `header` above two edges from 7, whose further cells are 9.
fn table(header: &str) -> String {
    let rest = ",9".repeat(header.matches(',').count() - 1);
    format!("{header}\n7,5{rest}\n7,6{rest}\n")
}

#[test]
fn a_date_keeps_its_time_of_day_among_spaces() {
    let Ok(Time::Date(expected)) = "2024-01-01T23:00".parse() else { panic!("it is a date") };
    for (text, column) in [
        ("1 2 2024-01-01 23:00:00\n", "3"),
        ("1 2 2024-01-01 22:00 -0100 5\n", "3"),
        ("src dst time\n1 2 2024-01-01 23:00:00\n", "time"),
        ("% asym\n1\t2\t1\t2024-01-01 23:00:00\n", "time"),
    ] {
        let file = read(&EdgeReader::new().times(column), text).unwrap();
        assert_eq!(file.times, Some(vec![expected]), "{text:?}");
    }
    assert_refused(&EdgeReader::new().times("3"), "the time is", &["1 2 2024-01-01 11:00 PM\n"]);
    let moved = "time src dst\n2024-01-01 23:00 ann bob\n";
    assert_refused(&EdgeReader::new().text_ids(), "two columns with one name", &[moved]);
}

#[test]
fn times_with_decimals_are_scaled_exactly() {
    let text = "1 2 1289241911.72836\n1 2 36\n1 2 -0.500000\n1 2 7.75e1\n";
    let reader = |decimals| EdgeReader::new().times("3").time_decimals(decimals);
    let expected = vec![128_924_191_172_836, 3_600_000, -50_000, 7_750_000];
    assert_eq!(read(&reader(5), text).unwrap().times, Some(expected));
    for decimals in [0, 4, 10] {
        assert_refused(&reader(decimals), "--time-decimals", &[text]);
    }
}

#[test]
fn a_marked_cell_starts_an_edge_unless_it_would_be_a_numeric_id() {
    let reader = EdgeReader::new();
    let texts = [
        "sku,src,dst\n#1,7,5\n# 2,8,9\n3,7,6\n",
        "color,src,dst\n#ff0000,7,5\n#remark\n%0,7,6\n",
        "title,src,dst\n\"#1 hit\",7,5\nx,7,6\n",
        "#id,src,dst\n#1,7,5\n#2,7,6\n",
        "#id,src,dst\n#1,7,5\n2,7,6\n",
        "#8,9,1\n7,5,1\n#8,9,1\n7,6,1\n",
    ];
    assert_read(&reader, "7>5 7>6", &texts);
    assert_read(&reader.clone().columns("2", "3"), "7>5 7>6", &["#a,7,5\n#b,7,6\n"]);
    let tags = "src,dst\n#_x,b\n## remark\n#remark,\n#,b\n";
    assert_read(&reader.clone().text_ids(), "#_x>b #>b", &[tags]);
    assert_read(&reader.text_ids().columns("Gene", "Drug"), "P>D", &["#Drug\tGene\nD\tP\n"]);
}

#[test]
fn a_header_with_a_name_too_few_needs_a_flag() {
    let texts = ["child,parent\n1,7,5\n2,7,6\n", "from,to\n0,7,5\n1,7,6\n", "u v\n1 7 5\n2 7 6\n"];
    let format = TextFormat { row_numbers: true, ..TextFormat::default() };
    for reader in [EdgeReader::new(), EdgeReader::new().text_ids()] {
        assert_refused(&reader, "--row-numbers", &texts);
        assert_refused(&reader.clone().columns("from", "to"), "--row-numbers", &texts[1..2]);
        assert_read(&reader.text_format(format.clone()), "7>5 7>6", &texts);
    }
    assert_read(&EdgeReader::new().columns("1", "2"), "1>7 2>7", &[texts[0], texts[2]]);
    assert_read(&EdgeReader::new(), "1>7 2>7", &["Edge list\n1 7 5\n2 7 6\n"]);
}

#[test]
fn a_commented_header_counts_as_one_but_a_sentence_does_not() {
    let headers = ["# time src dst\n", "# id source target\n", "#,user,item\n"];
    let texts = headers.map(|header| format!("{header}1 7 5\n2 7 6\n"));
    assert_read(&EdgeReader::new(), "7>5 7>6", &texts.each_ref().map(String::as_str));
    let texts = [
        "# head relation tail\n7 1 5\n7 2 6\n",
        "# edges to from\n7 5 1\n7 6 1\n",
        "# time series graph\n7 5 1\n7 6 1\n",
        "# Links from users to pages\n7 5 1 1 1\n7 6 1 1 1\n7 6 1 1 1\n",
    ];
    assert_read(&EdgeReader::new(), "7>5 7>6", &texts[..3]);
    assert_read(&EdgeReader::new(), "7>5 7>6 7>6", &texts[3..]);
    assert_refused(&EdgeReader::new(), "--columns", &["# time,user,item\n1,7,5\n"]);
}

#[test]
fn the_first_two_columns_are_the_ends_unless_others_may_be() {
    let unclear = "review_id,user_id,business_id,stars order_id,user_id,product_id e,u,v t,i,j \
        t,u,v time_step,a,b date_posted,user,item step,nameOrig,nameDest snapshot,node1,node2 \
        layer,node1,node2,weight start_time,end_time,start_station_id,end_station_id X,user,item \
        ...1,user,item sno,user,item person_id,company_id,from,to id,id1,id2 id,parent,child";
    for header in unclear.split(' ') {
        assert_refused(&EdgeReader::new(), "--columns", &[&table(header)]);
    }
    let clear = "id1,id2,sign id_1,id_2,sign id,friend_id,since user_id,event_id,status u,i,ts \
        user,item,user_group_id,item_cat_id node1,node2,lane_id,road_id user_id,item_id,shop_id \
        paper_id,author_id,venue_id left,right,feature1,feature2 s,t,w";
    for header in clear.split(' ') {
        assert_read(&EdgeReader::new(), "7>5 7>6", &[&table(header)]);
    }
}

#[test]
fn columns_that_pandas_has_moved_must_be_named() {
    let (fields, rows) = ("optional int64 item; optional int64 n; optional int64 user;", ["5,1,7"]);
    let (reader, named) = (EdgeReader::new(), EdgeReader::new().columns("user", "item"));
    for index in [r#""user""#, r#""user", "n""#, r#"{"kind": "range", "name": "shop"}"#] {
        let file = pandas_parquet(fields, &rows, index);
        assert_error(read(&reader, &file), "into the index");
        assert_eq!(spelled(&read(&named, file).unwrap()), "7>5");
    }
    let unmoved = pandas_parquet(fields, &rows, r#"{"kind": "range", "name": null}"#);
    assert_eq!(spelled(&read(&reader, unmoved).unwrap()), "5>1");

    let scratch = Scratch::new();
    fs::create_dir(scratch.path("user=7")).unwrap();
    scratch.write("user=7/part", parquet("optional int64 item; optional int64 r;", &["5,1"], 1));
    for reader in [reader, named] {
        assert_error(reader.read(&[scratch.path("")]), "partition folders are not read as columns");
    }
}

#[test]
fn matrices_are_no_edges() {
    let row = |at: usize| Vec::from_iter((0..10).map(|it| (at * it % 7).to_string())).join(",");
    let frame = |rows| String::from_iter((0..rows).map(|at| format!("{at},{}\n", row(at + 1))));
    let (header, square) = (",0,1,2,3,4,5,6,7,8,9\n", Vec::from_iter((1..11).map(row)).join("\n"));
    for (text, form) in [
        (&square[..], "adjacency matrix"),
        (&(header.to_owned() + &frame(10)), "adjacency matrix"),
        (",0,1,2\n0,0,1,1\n1,1,0,0\n2,1,0,0\n", "adjacency matrix"),
        ("0 2 0 1\n2 0 3 0\n0 3 0 1\n1 0 1 0\n", "adjacency matrix"),
        (&(header.to_owned() + &frame(2)), "all sources and all targets"),
        ("0,1,2,3,4\n7,7,8,8,9\n5,6,5,6,5\n", "all sources and all targets"),
        ("1,2,3,4\n2,3,,\n3,4,5,\n", "adjacency list"),
    ] {
        assert_refused(&EdgeReader::new(), form, &[text]);
    }
    assert_read(
        &EdgeReader::new(),
        "1>2 2>3 3>1",
        &["1,2,5\n2,3,\n3,1,4\n", "1 2 3\n2 3 1\n3 1 2\n"],
    );
}

#[test]
fn text_ids_are_not_taken_from_relations_or_names() {
    let reader = EdgeReader::new().text_ids();
    let triples = [
        "ann\tlikes\tpizza\nann\thates\tpizza\nbob\tcooks\tpasta\n",
        "1\tlives_in\tcity1\n2\tlives_in\tcity1\n",
        "e1\t1\te2\ne2\t1\te3\n",
    ];
    assert_refused(&reader, "--columns 1,3", &triples);
    assert_read(&reader, "u1>v1 u2>v1", &["u,v\nu1,v1\nu2,v1\n"]);
    assert_read(&reader, "customer1>sku1", &["customer,sku\ncustomer1,sku1\n"]);
    let unclear = ["node_1,node_2\nnode_10,node_11\n", "ann,bob\nann2,bob7\ncy,di\n"];
    assert_refused(&reader, "--header", &unclear);
}

#[test]
fn rounded_ids_are_refused() {
    let texts = ["1,1.23457E+11\n", "1;1.2E+11\n", "1 1.23457e+06\n"];
    assert_refused(&EdgeReader::new(), "may have been rounded", &texts);
    assert_read(&EdgeReader::new(), "10>100000", &["1.0e+01 1e+05\n", "1.0E1 1.00000000E+05\n"]);
}

#[test]
fn parts_without_the_header_of_the_first_must_be_given_columns() {
    let scratch = Scratch::new();
    let paths = [scratch.write("a", "id,dst,src\n1,5,7\n"), scratch.write("b", "2,6,7\n")];
    assert_error(EdgeReader::new().read(&paths), "only some files have a header");
    assert_eq!(spelled(&EdgeReader::new().columns("3", "2").read(&paths).unwrap()), "7>5 7>6");
}

#[test]
fn edges_are_found_below_any_number_of_comments_and_a_title_with_a_comma() {
    for filler in ["# c\n", "#c\n", ",\n"] {
        let text = format!("dst,src\n{}5,7\n6,7\n", filler.repeat(3000));
        for reader in [EdgeReader::new(), EdgeReader::new().text_ids()] {
            assert_read(&reader, "7>5 7>6", &[&text]);
        }
    }
    assert_read(&EdgeReader::new(), "1>2", &["My graph, exported today\nkunde,artikel\n1,2\n"]);
    assert_refused(&EdgeReader::new(), "never closed", &["src,dst\n\"1,2\n"]);
}

#[test]
fn a_banner_follows_the_flags() {
    let matrix = "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n";
    for text in [matrix, "% bip\n% 1 2 3\n1 3\n"] {
        let file = read(&EdgeReader::new().columns("2", "1").with_header(), text).unwrap();
        assert_eq!(spelled(&file), "3>1");
        assert_eq!((file.nodes.declared, file.neighbors.unwrap().declared), (3, 2));
    }
}
