//! Node ids that are text.

use std::fmt;

use indexmap::IndexSet;

/// Numbers texts from 0, in the order in which they are added. A graph knows a node by that number.
///
/// Texts are compared byte for byte, so `Ann` is not `ann`.
///
/// ```
/// use warpstore::graph::TextIds;
///
/// let mut people = TextIds::default();
/// assert_eq!(["ann", "bo", "ann"].map(|text| people.add(text)), [0, 1, 0]);
/// assert_eq!((people.id("bo"), people.text(0)), (Some(1), Some("ann")));
/// ```
#[derive(Clone, Default)]
pub struct TextIds(IndexSet<Box<str>, foldhash::fast::RandomState>);

impl TextIds {
    /// The number of `text`, which is the next one if the text is new.
    pub fn add(&mut self, text: &str) -> u64 {
        self.id(text).unwrap_or_else(|| self.0.insert_full(text.into()).0 as u64)
    }

    /// The number of `text`, if it has been added.
    pub fn id(&self, text: &str) -> Option<u64> {
        self.0.get_index_of(text).map(|id| id as u64)
    }

    /// The text with this number.
    pub fn text(&self, id: u64) -> Option<&str> {
        self.0.get_index(id.try_into().ok()?).map(AsRef::as_ref)
    }

    /// The texts, in the order of their numbers.
    pub fn texts(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(AsRef::as_ref)
    }

    /// The number of texts.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<T: AsRef<str>> FromIterator<T> for TextIds {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        Self(texts.into_iter().map(|text| text.as_ref().into()).collect())
    }
}

impl PartialEq for TextIds {
    fn eq(&self, other: &Self) -> bool {
        self.texts().eq(other.texts())
    }
}

impl fmt::Debug for TextIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TextIds({} texts)", self.len())
    }
}
