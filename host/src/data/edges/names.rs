//! What the names in a header say about its columns.

/// Words for the two ends of an edge.
const ENDS: [&str; 2] = [
    "source src from head subject sender origin",
    "target dst to destination dest tgt trg tail object receiver recipient",
];
/// These are as often times.
const START_AND_END: [&str; 2] = ["start", "end"];
/// What may go with such a word in the name of a column of ids, as in `FromNodeId`.
const ID_WORDS: &str = "id ids idx index node nodes vertex key entity";
const RELATIONS: &str = "relation relationship rel predicate r p";
/// What describes an edge, and is no node.
const ATTRIBUTES: &str = "time timestamp ts datetime date day year month hour epoch unix created \
    at weight w rating score value count amount cost distance label type kind relation relationship \
    rel predicate edge eid link interaction event transaction since status sign step snapshot";
const TIMES: &str = "time timestamp ts datetime date day year month hour epoch";
/// Names that go together as the ends of an edge.
const PAIRS: [[&str; 2]; 5] = [
    ["u", "v i"],
    ["i", "j"],
    ["a", "b"],
    ["user customer", "item movie product book business"],
    ["source src from orig origin", "target dst to dest destination"],
];
/// Names for a node by how it stands to another.
const RELATIVES: &str = "friend parent child follower followee";
/// What numbers the rows, if the ids are in other columns.
const ROW_NUMBERS: &str = "id index idx row rowid no nr n key";
/// Usual names for nodes, beside those above.
const NODES: &str = "user item movie product customer author paper page name person follower \
    followee friend parent child citing cited gene protein drug disease account artist book";

/// The index of the column with this name. The same letter case is preferred.
pub fn position(header: &[String], name: &str) -> Option<usize> {
    let (name, lower) = (name.trim(), name.trim().to_lowercase());
    let exact = header.iter().position(|cell| cell == name);
    let bare = |cell: &String| cell.trim_start_matches(['#', '%']).to_lowercase();
    let alike = || header.iter().position(|cell| cell.to_lowercase() == lower);
    exact.or_else(alike).or_else(|| header.iter().position(|cell| bare(cell) == lower))
}

/// The columns that are plainly named as an edge's source and target.
pub fn ends(header: &[String]) -> Option<[usize; 2]> {
    let names = Vec::from_iter(header.iter().map(|name| words(name)));
    let [a, b] = [0, 1].map(|side| {
        let is_named = |words: &[String]| {
            let mut own = words.iter().filter(|word| !is_in(ID_WORDS, word));
            let is_end =
                |it: &String| is_in(ENDS[side], it) || it == START_AND_END[side] && words.len() > 1;
            own.next().is_some_and(is_end) && own.next().is_none()
        };
        // `source` outranks `origin`, and then `source_id`.
        let rank = |at: &usize| {
            let place = ENDS[side].split(' ').position(|it| names[*at].iter().any(|own| own == it));
            (place.is_some_and(|place| place > 3), names[*at].len())
        };
        (0..names.len()).filter(|&at| is_named(&names[at])).min_by_key(rank)
    });
    Some([a?, b?])
}

/// The columns of ids under this header, unless it leaves them in doubt.
pub fn choose_ends(header: &[String]) -> Option<[usize; 2]> {
    let names = Vec::from_iter(header.iter().map(|name| words(name)));
    let is = |list: &str, at: usize| names.get(at).is_some_and(|it| is_only(list, it));
    let is_id = |at: &usize| names[*at].last().is_some_and(|word| word == "id");
    let is_node = |at: &usize| is(NODES, *at) && !is("name", *at);
    let is_pair = |a: usize, b: usize| b < header.len() && are_pair(&header[a], &header[b]);
    if let Some([a, b]) = ends(header) {
        // In `person_id,company_id,from,to`, the last two may be years.
        let may_be_end =
            |at| is_node(&at) || is_id(&at) && names[at].len() > 1 && !is(ATTRIBUTES, at);
        let has_rivals = a.min(b) > 1 && !is_id(&a) && (0..2).all(may_be_end);
        // The tail of an arc is its source, but that of a triple is its target.
        let is_arc = b < a && is("tail", b) && !(0..names.len()).any(|at| is(RELATIONS, at));
        return (!is_arc && !has_rivals).then_some([a, b]);
    }
    let first = header.iter().take_while(|name| is_unnamed(name)).count();
    let first = first.min(header.len().saturating_sub(2));
    let (second, rest) = (first + 1, first + 2..names.len());
    let is_time = |at: usize| names[at].iter().any(|word| is_in(TIMES, word));
    if !rest.is_empty() && (is_time(first) || is_time(second)) {
        return None;
    }
    let side = |at: usize| {
        let word = names.get(at)?.first()?;
        (0..2).find(|&side| is_in(ENDS[side], word) || word == START_AND_END[side])
    };
    match (side(first), side(second)) {
        (Some(0), Some(1)) => return Some([first, second]),
        (Some(1), Some(0)) => return Some([second, first]),
        (Some(1), _) | (_, Some(0)) => return None,
        (Some(0), _) | (_, Some(1)) if rest.clone().any(|at| side(at).is_some()) => return None,
        _ if rest.is_empty() || is_pair(first, second) => return Some([first, second]),
        _ => {}
    }
    if is(RELATIONS, second) && !is(ATTRIBUTES, first) && !is(ATTRIBUTES, rest.start) {
        return Some([first, rest.start]);
    }
    let (both, third) = ([first, second], rest.start);
    if both.iter().all(is_node) {
        return (!is_pair(second, third)).then_some(both);
    }
    let has_other_pair = is_pair(first, third)
        || (second..names.len()).any(|at| is_pair(at, at + 1) && may_name_nodes(&names[at]));
    let only_describe = rest.clone().all(|at| is(ATTRIBUTES, at));
    let is_in_doubt = match both.iter().all(is_id) {
        true => is_id(&third) || is(ATTRIBUTES, first) && !only_describe,
        false => {
            both.iter().any(|&at| is(ATTRIBUTES, at)) || (0..names.len()).filter(is_id).count() > 1
        }
    };
    let numbers_rows = matches!(&names[first][..], [word] if is_in(ROW_NUMBERS, word))
        && !is("col column", second)
        && (!is(RELATIVES, second) || is_node(&third))
        && !only_describe;
    (!has_other_pair && !is_in_doubt && !numbers_rows).then_some(both)
}

/// Whether the header shows its ends by their names, and not just by their places.
pub fn are_plain(header: &[String]) -> bool {
    ends(header).is_some() || matches!(header, [a, b, ..] if are_pair(a, b))
}

/// Whether two names go together, as `node1,node2`, `u,v`, `userA,userB` and `user_id,item_id` do.
pub fn are_pair(a: &str, b: &str) -> bool {
    let are_numbered = [a, b].iter().all(|name| name.contains(|c: char| c.is_ascii_digit()));
    let [a, b] = [a, b].map(words);
    if a == b {
        return are_numbered && !a.is_empty();
    }
    let mut differing = a.iter().zip(&b).filter(|(a, b)| a != b);
    let is_known =
        |(a, b): (&String, &String)| PAIRS.iter().any(|it| is_in(it[0], a) && is_in(it[1], b));
    a.len() == b.len() && differing.next().is_some_and(is_known) && differing.next().is_none()
}

/// Whether the first name of a pair may be that of nodes, unlike `feature1` and `from_date`.
fn may_name_nodes(words: &[String]) -> bool {
    matches!(words, [letter] if is_in("u i a", letter))
        || words.iter().any(|word| is_in(NODES, word) || is_in(ID_WORDS, word))
}

/// Whether the cell is a usual name for a column, such as `user_id`, `weight` or `V1`.
pub fn is_usual(cell: &str) -> bool {
    let lists = [ENDS[0], ENDS[1], ID_WORDS, ATTRIBUTES, NODES];
    let is_known = |word: &String| word.len() > 1 && lists.iter().any(|list| is_in(list, word));
    let number = cell.trim_start_matches(|c: char| !c.is_ascii_digit());
    let words = words(cell);
    let is_plain = cell.chars().all(|c| c.is_alphanumeric() || " _-.:#()".contains(c));
    let is_named = words.iter().all(is_known) && !words.is_empty()
        || words.last().is_some_and(|word| word == "id")
        || matches!(&words[..], [word, _] if is_known(word) && (cell.contains('_') || words[1].len() == 1));
    is_plain && number.len() <= 1 && is_named || matches!(cell, "V1" | "V2" | "V3")
}

/// Whether the words speak of a whole file, as "Edge list" does.
pub fn is_title(cells: &[String]) -> bool {
    let known = "list edges graph network data dataset export";
    cells.iter().any(|cell| is_in(known, &cell.to_lowercase()))
}

/// Data frames write their row numbers first, under no name or one such as these.
pub fn is_unnamed(name: &str) -> bool {
    matches!(name, "" | "#") || name.starts_with("Unnamed: ") || name.starts_with("__index_level_")
}

/// Whether the name has words of `list`, and no others except those for an id.
fn is_only(list: &str, words: &[String]) -> bool {
    words.iter().any(|word| is_in(list, word))
        && words.iter().all(|word| is_in(list, word) || word == "id")
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// The words of a name such as `FromNodeId`, `srcid` or Neo4j's `:START_ID(User)`, in lower case.
fn words(name: &str) -> Vec<String> {
    let name = name.split('(').next().unwrap_or(name);
    let neo4j = [":START_ID", ":END_ID"].into_iter().find(|it| name.ends_with(it));
    let (mut spaced, mut previous) = (String::new(), ' ');
    for letter in neo4j.unwrap_or(name).chars() {
        spaced.extend((letter.is_uppercase() && previous.is_lowercase()).then_some(' '));
        spaced.extend(if letter.is_alphabetic() { letter } else { ' ' }.to_lowercase());
        previous = letter;
    }
    spaced.split_whitespace().flat_map(parted).map(str::to_owned).collect()
}

/// Parts a known word from `node` and `id` after it.
fn parted(word: &str) -> Vec<&str> {
    let lists = [ENDS[0], ENDS[1], "start end node vertex", ATTRIBUTES, NODES];
    let parts = ["nodeid", "node", "id"].into_iter().find_map(|end| {
        let stem = word.strip_suffix(end).filter(|it| it.len() > 1)?;
        let end = if end == "nodeid" { "id" } else { end };
        lists.iter().any(|list| is_in(list, stem)).then(|| vec![stem, end])
    });
    parts.unwrap_or_else(|| vec![word])
}
