//! Edge files as other tools write them: which lines and columns are the edges.

use warpstore::data::{DataError, EdgeFile, EdgeReader, FileNodes};

use super::model::assert_error;
use crate::files::Scratch;

pub fn read(reader: &EdgeReader, contents: impl AsRef<[u8]>) -> Result<EdgeFile, DataError> {
    reader.read(&[Scratch::new().write("edges", contents)])
}

/// The edges, as in `1>2 1>3`.
pub fn spelled(file: &EdgeFile) -> String {
    let name = |side: &FileNodes, id: u64| match &side.texts {
        Some(texts) => texts.text(id).unwrap().to_owned(),
        None => id.to_string(),
    };
    let far = file.neighbors.as_ref().unwrap_or(&file.nodes);
    let pairs = file.edges.nodes.iter().zip(&file.edges.neighbors);
    Vec::from_iter(pairs.map(|(&a, &b)| name(&file.nodes, a) + ">" + &name(far, b))).join(" ")
}

/// Checks each text also as Windows saves it.
#[track_caller]
pub fn assert_read(reader: &EdgeReader, expected: &str, texts: &[&str]) {
    for text in texts {
        for text in [text.to_string(), format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))] {
            let found = read(reader, &text).map(|file| spelled(&file));
            assert_eq!(found.map_err(|it| it.to_string()).as_deref(), Ok(expected), "{text:?}");
        }
    }
}

#[track_caller]
pub fn assert_refused(reader: &EdgeReader, message: &str, texts: &[&str]) {
    for text in texts {
        let found = read(reader, text).map_or_else(|it| it.to_string(), |file| spelled(&file));
        assert!(found.contains(message), "{text:?} gives {found}");
    }
}

#[test]
fn a_header_names_the_ends() {
    let texts = [
        "edge_id,source_id,target_id\n0,7,5\n1,7,6\n",
        "Id;Target;Source;Type\n0;5;7;Directed\n1;6;7;Directed\n",
        ":END_ID(Film),role,actor:START_ID(Person),:TYPE\n5,x,7,IN\n6,y,7,IN\n",
        "ToNodeId\tFromNodeId\n5\t7\n6\t7\n",
        "# Nodes: 3\n# ToNodeId\tFromNodeId\n5\t7\n6\t7\n",
        "DSTID SRCID\n5 7\n6 7\n",
        "to_address,from_address,value\n5,7,1\n6,7,1\n",
        "from_name,from,to_name,to\n1,7,2,5\n1,7,3,6\n",
        "from from_name to to_name\n7 1 5 2\n7 1 6 3\n",
        "head,relation,tail\n7,0,5\n7,1,6\n",
        "h r t\n7 0 5\n7 1 6\n",
        "subject\tpredicate\tobject\n7\tlikes\t5\n7\thates\t6\n",
        "user_id,item_id,start_time,end_time\n7,5,1,2\n7,6,1,2\n",
        "id,friend,weight\n7,5,1\n7,6,1\n",
        "Smith, J\tsrc\tdst\nDoe, A\t7\t5\nRoe, B\t7\t6\n",
    ];
    assert_read(&EdgeReader::new(), "7>5 7>6", &texts);
}

#[test]
fn a_header_that_leaves_the_ends_in_doubt_asks_for_columns() {
    let texts = [
        "timestamp,user_id,item_id\n9,7,5\n",
        "id,user,item\n0,7,5\n",
        "user_id,age,item_id\n7,30,5\n",
        "user,rating,item\n7,4,5\n",
        "rating_id,user_id,item_id\n0,7,5\n",
        "tail,head\n7,5\n",
        "hash,from_address,to_address\n0,7,5\n",
        "Links from users to pages\n7 5 1 1 1\n",
        "src dst\n7 5 1\n9 6 1\n",
        "0 0 1 2 2\n1 2 3 3 4\n",
        "0,1,1\n1,0,0\n1,0,0\n",
    ];
    assert_refused(&EdgeReader::new(), "--columns", &texts);
    let table = "Made 2024\n\nWhen,USER_ID,item_id\n9,7,5\n9,7,6\n";
    for (a, b) in [("user_id", "Item_Id"), ("2", "3"), ("2", " item_id")] {
        assert_read(&EdgeReader::new().columns(a, b), "7>5 7>6", &[table]);
    }
    assert_read(&EdgeReader::new().columns("2", "3"), "7>5 7>6", &["x,7,5\ny,7,6\n"]);
    for (a, b, message) in [
        ("user", "3", "line 3: there is no column `user`"),
        ("0", "1", "count from 1"),
        ("2", "user_id", "already holds node ids"),
        ("2", "4", "line 4: column 4 is missing"),
    ] {
        assert_refused(&EdgeReader::new().columns(a, b), message, &[table]);
    }
}

#[test]
fn row_numbers_counts_and_titles_are_no_edges() {
    let texts = [
        ",0,1\n0,7,5\n1,7,6\n",
        "Unnamed: 0,0,1,2\n0,7,5,1\n1,7,6,1\n",
        "\"\",\"a\",\"b\"\n\"1\",7,5\n\"2\",7,6\n",
        "\"V1\" \"V2\"\n\"4\" 7 5\n\"9\" 7 6\n",
        "\"who\"\t\"whom\"\n\"x\"\t7\t5\n\"y\"\t7\t6\n",
        "src dst\n7 5 1\n7 6 1\n",
        "2\n7 5 0\n7 6 0\n",
        "8\n2\n7 5\n7 6\n",
        "8\n7 5\n7 6\n",
        "8 2\n7 5 0.5\n7 6 0.5\n",
        "8 8 2\n7 5\n7 6\n",
        "2024 export\nid_1 id_2\n7 5\n7 6\n",
        "sep=;\nu;v\n7;5\n7;6\n",
        "Edge list\nu v\n7 5\n7 6\n",
        ";0;1;\n0;7.0;5;\n1;7;6;\n",
        "Edge list\n7 5 1\n7 6 1\n",
        "7.000000000000000000e+00 5.0e0\n0.7E1 6.\n",
        "7,5,a;b\n7,6,c;d\n",
        "7 5\n7,6\n",
        "7 5 0.5\n7 6\n",
        "7 5 # one\n7 6\n",
        "# say,\"hello\n7,5\n7,6\n",
        "note,src,dst\n\"two\nlines\",7,5\nx,7,6\n",
    ];
    assert_read(&EdgeReader::new(), "7>5 7>6", &texts);
    assert_read(&EdgeReader::new().with_header(), "7>5 7>6", &["0,1\n7,5\n7,6\n"]);
}

#[test]
fn lines_that_look_like_data_are_never_skipped() {
    let reader = EdgeReader::new();
    let names = ["ann,bo\nbo,cy\n10,20\n", "ann,bo,1\n10,20,1\n", "ann 3\n1 2\n", "ann bo 1\n"];
    assert_refused(&reader, "line 1: `ann` is not a node id", &names);
    assert_refused(&reader, "--ids text", &names);
    assert_refused(&reader, "line 3: `src` is not", &["src,dst\n1,2\nsrc,dst\n3,4\n"]);
    assert_refused(&reader, "line 2: `NaN` is not", &["who,whom\nNaN,2\n3,4\n"]);
    assert_refused(&reader, "line 2: `1.000` is ambiguous", &["1;2\n3;1.000\n"]);
    let lists =
        ["1 2 3 4\n2 5\n", "1 2\n2 3 4\n3 1 4\n", "node,next\n1,2\n2,3,4\n", "1 2 3\n2 5\n"];
    assert_refused(&reader, "the lines differ in length", &lists);
    assert_read(&reader.clone().columns("1", "2"), "1>2 2>5", &[lists[0]]);
    assert_refused(&reader, "line 1: `3` is no edge", &["3\n7 5\n7 6\n"]);
    assert_refused(
        &reader,
        "--quotes none",
        &["1\t2\tx\n1\t3\t\"a\n1\t4\tb\"\n", "1,2,\"a\n1,3,b\n"],
    );

    let counted = "4 3\n1 2\n2 3\n3 4\n";
    assert_refused(&reader, "line 1: `4 3` may be an edge or the counts", &[counted]);
    assert_read(&reader.clone().with_header(), "1>2 2>3 3>4", &[counted]);
    assert_read(&reader.without_header(), "4>3 1>2 2>3 3>4", &[counted]);
}

#[test]
fn the_first_row_of_text_ids_is_judged_by_evidence() {
    let reader = EdgeReader::new().text_ids();
    let texts = [
        "ant\tbee\nant\tcat\n",
        "source,target\nant,bee\nant,cat\n",
        "Who eats whom\nuser_name item_id\nant bee\nant cat\n",
        "eater;eaten;grams\nant;bee;2\nant;cat;3\n",
        "Who eats whom\nant,bee,2\nant,cat,3\n",
        "# a b\nant bee {'x': 1, 'y': 2}\n#a longer remark\nant cat {}\n",
        "#source target\nant bee\nant cat\n",
        "\"from\" \"to\"\n\"1\" \"ant\" \"bee\"\n\"2\" \"ant\" \"cat\"\n",
        "head\trelation\ttail\nant\teats\tbee\nant\tfears\tcat\n",
        "2\nant bee\nant cat\n",
    ];
    assert_read(&reader, "ant>bee ant>cat", &texts);
    for (text, expected) in [
        ("u1,i1\nu2,i2\n", "u1>i1 u2>i2"),
        ("node1 node2\nnode2 node3\n", "node1>node2 node2>node3"),
        ("node1 node2\nant bee\n", "ant>bee"),
        ("-1 007\n7 -7\n", "-1>007 7>-7"),
        ("Doe, J\tRoe, K\nDoe, J\tPoe\n", "Doe, J>Roe, K Doe, J>Poe"),
        ("#go\tann\n#rust\tann\n# no\tedge\n", "#go>ann #rust>ann"),
        ("A2S7M31,B0X\nA9Q,C1\n", "A2S7M31>B0X A9Q>C1"),
        ("ant bee\n", "ant>bee"),
    ] {
        assert_read(&reader, expected, &[text]);
    }

    let unclear = ["ant,bee\ncat,dog\n", "source,sink\nsource,b\n", "ant,bee\nfrom,to\nx,y\n"];
    assert_refused(&reader, "line 1: `ant, bee` may be an edge or a", &[unclear[0], unclear[2]]);
    assert_refused(&reader, "add --no-header", &[unclear[0], "user,item\nann,user\n"]);
    assert_read(&reader.clone().with_header(), "cat>dog", &unclear[..1]);
    assert_read(&reader.clone().without_header(), "ant>bee cat>dog", &unclear[..1]);
    assert_read(&reader, "source>sink source>b", &unclear[1..2]);
    assert_refused(&reader, "--columns 1,3", &["ant\teats\tbee\nant\teats\tcat\n"]);
    assert_refused(&reader, "line 3: the header is repeated", &["src,dst\na,b\nsrc,dst\n"]);
    assert_refused(&reader, "line 2: column 2 is empty", &["1,2\n3,\n"]);
    assert_refused(&reader, "differ in length", &["ant bee\nant cat dog\n"]);
    assert_error(read(&reader, b"src,dst\ncaf\xe9,b\n"), "--encoding latin1");
}

#[test]
fn banners_are_obeyed() {
    let reader = EdgeReader::new();
    let matrix = |kind: &str, rest: &str| format!("%%MatrixMarket matrix {kind}\n%\n{rest}");
    for kind in ["real symmetric", "integer skew-symmetric", "complex Hermitian"] {
        let text = matrix(&format!("coordinate {kind}"), "5 5 2\n2 1 -1\n3\t3 1\n");
        assert_read(&reader, "2>1 1>2 3>3", &[&text, &text[1..], &text.to_uppercase()]);
        assert_eq!(read(&reader, text).unwrap().nodes.declared, 5);
    }
    let general = |rest| matrix("coordinate pattern general", rest);
    let wide = read(&reader, general("2 9 1\n2 1\n")).unwrap();
    assert_eq!((wide.nodes.declared, wide.neighbors.unwrap().declared), (2, 9));
    let huge = read(&reader, general("99999999999 99999999999 1\n2 1\n")).unwrap();
    assert_eq!((huge.nodes.declared, spelled(&huge).as_str()), (0, "2>1"));
    for (text, message) in [
        (matrix("array real general", "2 2\n1\n2\n3\n4\n"), "a Matrix Market array"),
        (general("3 3 2\n1 2\n"), "line 3: `3 3 2` is no edge, and as a count"),
        (general("3 3 1\n"), "line 3: `3 3 1`"),
        (general("3 3 1\n0 2\n"), "line 4: id 0 is outside the matrix"),
        (general("1 2\n"), "line 3: a Matrix Market file starts"),
    ] {
        assert_refused(&reader, message, &[&text]);
    }

    assert_read(&reader, "1>2 2>1", &["% sym unweighted\n% 1 2 2\n1 2\n", "%sym\n1\t2 1\n"]);
    let reader = reader.weights("weight").times("time");
    let file = read(&reader, "% bip posweighted\n% 2 4 3\n1 1 .5\t100\n2\t3  2 50 \n").unwrap();
    assert_eq!((file.edges.weights, file.times), (Some(vec![0.5, 2.0]), Some(vec![100, 50])));
    assert_eq!((file.nodes.declared, file.neighbors.unwrap().declared), (4, 3));
    assert_eq!(read(&reader, "% asym x\n% 1 2 2\n0 9 1 1\n").unwrap().nodes.declared, 0);

    assert_refused(&EdgeReader::new().bipartite(), "cannot be --bipartite", &["% sym\n1 2\n"]);
    let scratch = Scratch::new();
    let paths = [scratch.write("a", "% sym\n1 2\n"), scratch.write("b", "3 4\n")];
    assert_error(EdgeReader::new().read(&paths), "add --undirected");
}

#[test]
fn other_formats_are_refused_by_name() {
    for (text, name) in [
        ("c roads\nc\np sp 2 1\na 1 2 5\n", "DIMACS"),
        ("*Vertices 2\n1 \"a\"\n2 \"b\"\n*Edges\n1 2\n", "Pajek"),
        ("Creator \"me\"\ngraph\n[\n node [ id 1 ]\n]\n", "GML"),
        ("graph [\n directed 1\n]\n", "GML"),
        ("digraph G {\n 1 -> 2;\n}\n", "DOT"),
        ("<?xml version=\"1.0\"?>\n<graphml/>\n", "GraphML"),
        ("{\"nodes\": [1, 2], \"links\": []}", "JSON"),
    ] {
        assert_refused(&EdgeReader::new(), name, &[text]);
        assert_refused(&EdgeReader::new().text_ids(), name, &[text]);
    }
}
