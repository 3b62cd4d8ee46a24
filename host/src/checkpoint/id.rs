//! The ids of saves, which are in the names of their files.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Tells one save from all others, in any folder. It is written as 16 hex digits.
///
/// A writer starts at a random id and counts up, so a range of ids can stand for its saves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SaveId(pub u64);

impl SaveId {
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(SystemTime::now()))
    }

    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    fn steps_from(self, earlier: Self) -> u64 {
        self.0.wrapping_sub(earlier.0)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let is_id = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(text, 16).ok().filter(|_| is_id).map(Self)
    }

    /// The save that wrote a part of this name, if it is the name of a part.
    pub fn of_part(name: &str) -> Option<Self> {
        let fields: Vec<_> = name.strip_suffix(".safetensors")?.split('-').collect();
        let ["part", id, writer, number] = fields[..] else { return None };
        let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        Self::parse(id).filter(|_| is_number(writer) && is_number(number))
    }

    /// The save that wrote a part or a draft of this name.
    pub fn of_file(name: &str) -> Option<Self> {
        let draft = name.strip_prefix("manifest-").and_then(|rest| rest.strip_suffix(".tmp"));
        draft.map_or_else(|| Self::of_part(name), Self::parse)
    }

    /// The name of a part from process number `writer`.
    pub fn part_name(self, writer: usize, number: usize) -> String {
        format!("part-{self}-{writer:03}-{number:05}.safetensors")
    }

    /// The name of the save's manifest until it is committed.
    pub fn draft_name(self) -> String {
        format!("manifest-{self}.tmp")
    }
}

/// Saves that one writer made on top of each other: the first and the last.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct IdRange(SaveId, SaveId);

impl IdRange {
    /// Saves that write no file leave gaps. Two writers' random ids are not this close.
    const MAX_GAP: u64 = 1 << 16;

    pub fn only(id: SaveId) -> Self {
        Self(id, id)
    }

    pub fn last(self) -> SaveId {
        self.1
    }

    pub fn contains(self, id: SaveId) -> bool {
        id.steps_from(self.0) <= self.1.steps_from(self.0)
    }

    /// Takes in the saves that follow its own, if the same writer made them.
    pub fn try_extend(&mut self, next: Self) -> bool {
        let is_same_writer = next.0.steps_from(self.1) <= Self::MAX_GAP;
        if is_same_writer {
            self.1 = next.1;
        }
        is_same_writer
    }
}

impl fmt::Display for SaveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<SaveId> for String {
    fn from(id: SaveId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for SaveId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("`{text}` is not the id of a save"))
    }
}
