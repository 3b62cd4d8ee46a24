//! Ways to damage text, JSON and arrays.

use serde_json::{Value, json};

use crate::files::{gzip, zstd};
use crate::support::Rng;

const NUMBERS: [u64; 12] =
    [0, 1, 2, 7, 255, 8192, 1 << 24, (1 << 31) - 1, u32::MAX as u64, 1 << 40, 1 << 63, u64::MAX];
const TOKENS: &str = "\t~,~;~|~ ~:~\"~\"\"~\n~\r~\r\n~\0~#~-~.~.0~é~\u{feff}~\u{2028}~label~NaN~inf~-1~1e999~1e-44~3e38~::~%~$~NA~qid:~18446744073709551616";

pub fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.below(choices.len())]
}

/// `text` after a few edits, at times as UTF-16 or compressed, and then at times damaged again.
pub fn text(rng: &mut Rng, text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    (0..=rng.below(3)).for_each(|_| edit(rng, &mut bytes));
    bytes = match rng.below(10) {
        0 => gzip(bytes),
        1 => {
            let marked = format!("\u{feff}{}", String::from_utf8_lossy(&bytes));
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        2 => zstd(bytes),
        _ => return bytes,
    };
    if rng.below(2) == 0 {
        edit(rng, &mut bytes);
    }
    bytes
}

/// One of `samples`, damaged as [`text`].
pub fn one_of(rng: &mut Rng, samples: &[&str]) -> Vec<u8> {
    let sample = *pick(rng, samples);
    text(rng, sample)
}

/// `file` after a few changes, of which most leave its offsets valid.
pub fn binary(rng: &mut Rng, file: &[u8]) -> Vec<u8> {
    let mut bytes = file.to_vec();
    for _ in 0..=rng.below(2) {
        let at = rng.below(bytes.len());
        match rng.below(4) {
            0 => word(rng, &mut bytes),
            1 => bytes[at] = rng.next() as u8,
            2 => bytes[at] ^= 1 << rng.below(8),
            // A large number, where one of variable length starts.
            _ => bytes[at..].iter_mut().take(1 + rng.below(4)).for_each(|byte| *byte = 0xfe),
        }
    }
    if rng.below(10) == 0 {
        edit(rng, &mut bytes);
    }
    bytes
}

pub fn edit(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let start = rng.below(bytes.len() + 1);
    let end = (start + rng.below(12)).min(bytes.len());
    let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (end, new) = match rng.below(9) {
        0 => (end, Vec::new()),
        1 => (bytes.len(), Vec::new()),
        2 => (start, vec![rng.next() as u8]),
        3 => (end, bytes[start..end].repeat(*pick(rng, &[2, 3, 100]))),
        4 | 5 => (start + digits, pick(rng, &NUMBERS).to_string().into()),
        _ => {
            let token = *pick(rng, &TOKENS.split('~').collect::<Vec<_>>());
            (*pick(rng, &[start, start + digits]), token.into())
        }
    };
    bytes.splice(start..end, new);
}

/// Changes one value anywhere within `value`.
pub fn json(rng: &mut Rng, value: &mut Value) {
    let mut all = Vec::new();
    pointers(value, String::new(), &mut all);
    let other = value.pointer(pick::<String>(rng, &all)).unwrap().clone();
    match (value.pointer_mut(pick::<String>(rng, &all)).unwrap(), rng.below(8)) {
        (value, 0) => *value = other,
        (Value::Array(items), 1..4) if !items.is_empty() => {
            drop(items.remove(rng.below(items.len())))
        }
        (Value::Array(items), _) if !items.is_empty() => items.push(pick(rng, items).clone()),
        (Value::Bool(flag), _) => *flag = !*flag,
        (value, 1) => *value = json!(pick(rng, &[-1.0, 0.5, 1e38, 1e300])),
        (value, _) => *value = json!(pick(rng, &NUMBERS)),
    }
}

fn pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        pointers(item, format!("{pointer}/{index}"), all);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        pointers(field, format!("{pointer}/{}", name.replace('/', "~1")), all);
    }
    all.push(pointer);
}

/// Overwrites one aligned word of four or eight bytes, with a notable number or another word.
pub fn word(rng: &mut Rng, bytes: &mut [u8]) {
    let size = *pick(rng, &[4, 8]);
    if bytes.len() < size {
        return;
    }
    let [from, to] = [0; 2].map(|_| size * rng.below(bytes.len() / size));
    match rng.below(3) {
        0 => bytes.copy_within(from..from + size, to),
        _ => bytes[to..to + size].copy_from_slice(&pick(rng, &NUMBERS).to_le_bytes()[..size]),
    }
}
