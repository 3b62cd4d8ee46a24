//! What a table's callers ask of its shards, and the arrays that go with it.

use crate::Stream;
use crate::cluster::message::{Payload, Received, Request};
use crate::device::{Span, SpanMut};
use crate::ops::route::RoutedKeys;

/// What the shards are asked to do with their keys.
#[derive(Clone, Copy, PartialEq)]
pub enum ShardOperation {
    /// Return their rows, and create the missing ones.
    Pull,
    /// Likewise, and say which have one.
    PullFound,
    Lookup,
    LookupFound,
    /// Only say which are stored.
    Contains,
    /// Start bringing their rows to the device.
    Prefetch,
    /// Apply a merged gradient for each.
    Push,
    Assign,
    /// Set their values and their state.
    Import,
    Erase,
}

impl ShardOperation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pull | Self::PullFound => "pull",
            Self::Lookup => "lookup",
            Self::LookupFound => "lookup_found",
            Self::Contains => "contains",
            Self::Prefetch => "prefetch",
            Self::Push => "push",
            Self::Assign => "assign",
            Self::Import => "import",
            Self::Erase => "erase",
        }
    }

    pub fn returns_rows(self) -> bool {
        matches!(self, Self::Pull | Self::PullFound | Self::Lookup | Self::LookupFound)
    }

    pub fn returns_flags(self) -> bool {
        matches!(self, Self::PullFound | Self::LookupFound | Self::Contains)
    }

    fn sends_rows(self) -> bool {
        matches!(self, Self::Push | Self::Assign | Self::Import)
    }
}

/// One caller's keys, by shard and then by slot.
pub struct KeyRequest<'a> {
    pub stream: &'a Stream,
    pub caller: usize,
    /// The key space of each slot.
    pub spaces: &'a [usize],
    pub keys: RoutedKeys<'a>,
    /// The words that go with each key: the state of an import, and otherwise its repeats, if any.
    pub words_each: usize,
}

impl<'a> KeyRequest<'a> {
    /// As a message. The key spaces have rows of these widths.
    pub fn encode(self, operation: ShardOperation, widths: &[u32]) -> Request<'a> {
        let RoutedKeys { counts, keys, repeats, rows, stored } = self.keys;
        let shards =
            || counts.chunks(self.spaces.len()).map(|counts| self.spaces.iter().zip(counts));
        let lengths = |each: usize| {
            shards().map(move |runs| each * runs.map(|(_, count)| count).sum::<usize>())
        };
        let elements = |travel: bool| {
            let width = move |space: usize| if travel { widths[space] as usize } else { 0 };
            shards().map(move |runs| runs.map(|(&space, count)| count * width(space)).sum())
        };
        let (sent, returned) = match operation.sends_rows() {
            true => (rows.into_span(), SpanMut::default()),
            false => (Span::default(), rows),
        };
        let note = |(&space, &count): (&usize, &usize)| (space as u64) << 32 | count as u64;
        Request {
            stream: self.stream,
            caller: self.caller,
            notes: shards().map(|runs| runs.map(note).collect()).collect(),
            inputs: vec![
                Payload::input(keys, lengths(1)),
                Payload::input(repeats, lengths(self.words_each)),
                Payload::input(sent, elements(operation.sends_rows())),
            ],
            outputs: vec![
                Payload::output(returned, elements(operation.returns_rows())),
                Payload::output(stored, lengths(operation.returns_flags().into())),
            ],
        }
    }
}

/// What one shard got, caller after caller.
pub struct ReceivedKeys<'a> {
    pub stream: &'a Stream,
    /// The key space and the length of each run of keys.
    pub slots: Vec<(usize, usize)>,
    pub keys: Span<'a, u64>,
    pub words: Span<'a, u32>,
    pub rows_in: Span<'a, f32>,
    pub rows_out: SpanMut<'a, f32>,
    pub stored: SpanMut<'a, u8>,
    /// The callers that sent any keys.
    pub senders: usize,
}

impl<'a> ReceivedKeys<'a> {
    pub fn decode(Received { stream, notes, inputs, outputs }: Received<'a>) -> Self {
        let mut outputs = outputs.into_iter();
        let mut output = || outputs.next().expect("`encode` makes two");
        Self {
            stream,
            slots: notes
                .iter()
                .flatten()
                .map(|&note| ((note >> 32) as usize, note as u32 as usize))
                .collect(),
            keys: inputs[0].all(),
            words: inputs[1].all(),
            rows_in: inputs[2].all(),
            rows_out: output().into_all(),
            stored: output().into_all(),
            senders: inputs[0].sizes().iter().filter(|&&bytes| bytes > 0).count(),
        }
    }
}
