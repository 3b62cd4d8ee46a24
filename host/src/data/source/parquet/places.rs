//! Reads a column of strings as a column of integers that say where each string is.
//!
//! The crate's own strings each hold a counted reference to their page, which costs more than all
//! the rest of reading them.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::{self, ColumnDescPtr, ColumnDescriptor};

use super::super::block::{Dictionary, Values};
use super::damage::ensure;
use super::values::append_texts;

/// The bytes of the length that precedes each string.
const PREFIX: usize = 4;
/// Shorter strings are copied with the bytes after them, since a fixed size needs no call.
const SHORT: usize = 16;

#[derive(Clone)]
pub struct Places(Arc<Mutex<Kept>>);

/// A place is an index in the dictionary, or has the number of a page, from 1, in its upper half
/// and an offset in its lower half.
#[derive(Default)]
struct Kept {
    dictionary: Arc<Dictionary>,
    pages: Vec<Bytes>,
}

impl Places {
    /// `None` unless the chunk has byte arrays that are stored whole.
    pub fn for_chunk(chunk: &ColumnChunkMetaData) -> Option<Self> {
        let is_delta =
            |it| matches!(it, Encoding::DELTA_BYTE_ARRAY | Encoding::DELTA_LENGTH_BYTE_ARRAY);
        (chunk.column_type() == Type::BYTE_ARRAY && !chunk.encodings().any(is_delta))
            .then(|| Self(Arc::default()))
    }

    /// A column of places that is nested as `strings` is.
    pub fn column(strings: &ColumnDescriptor) -> Result<ColumnDescPtr> {
        let leaf = types::Type::primitive_type_builder(strings.name(), Type::INT64).build()?;
        let (definition, repetition) = (strings.max_def_level(), strings.max_rep_level());
        Ok(ColumnDescriptor::new(leaf.into(), definition, repetition, strings.path().clone())
            .into())
    }

    /// Keeps the strings of `page`, which begin at `start`, and puts their places there.
    pub fn replace_texts(&self, page: &mut Page, start: usize) -> Result<()> {
        let (is_dictionary, encoding) = (page.is_dictionary_page(), page.encoding());
        if !is_dictionary && encoding != Encoding::PLAIN {
            let has_indices =
                matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY);
            ensure!(has_indices, "a page has the unexpected encoding {encoding}");
            return Ok(());
        }
        let count = page.num_values() as usize;
        let (Page::DictionaryPage { buf, .. }
        | Page::DataPage { buf, .. }
        | Page::DataPageV2 { buf, .. }) = page;
        let mut kept = self.0.lock();
        let index = if is_dictionary { 0 } else { kept.pages.len() + 1 };
        let texts = buf.slice(start..);
        let count = count.min(texts.len() / PREFIX);
        let mut replaced = Vec::with_capacity(start + count * size_of::<u64>());
        replaced.extend_from_slice(&buf[..start]);
        let (mut offset, mut dictionary) = (0, Dictionary::default());
        for code in 0..count {
            // The count includes nulls. If strings are lacking, the crate runs out of places.
            let Some((length, text)) = text_at(&texts, offset) else { break };
            let place = if is_dictionary { code } else { offset };
            replaced.extend_from_slice(&((index as u64) << 32 | place as u64).to_le_bytes());
            if is_dictionary {
                dictionary.texts.push(&text[..length]);
            }
            offset += PREFIX + length;
        }
        *buf = replaced.into();
        if is_dictionary {
            kept.dictionary = Arc::new(dictionary);
        } else if !texts.is_empty() {
            kept.pages.push(texts);
        }
        Ok(())
    }

    /// Appends the strings at `places`. They stay coded for as long as all are in the dictionary.
    pub fn append(&self, places: &[i64], out: &mut Values) -> Result<()> {
        let Kept { dictionary, pages } = &*self.0.lock();
        // A writer that gives up its dictionary never returns to it, but a file need not obey.
        let are_coded = places.iter().fold(0, |all, place| all | place) >> 32 == 0;
        let as_codes = places.iter().map(|&place| place as u32);
        match out {
            _ if places.is_empty() => return Ok(()),
            Values::Coded(own, codes)
                if are_coded && (codes.is_empty() || Arc::ptr_eq(own, dictionary)) =>
            {
                own.clone_from(dictionary);
                codes.extend(as_codes);
                return Ok(());
            }
            Values::Text(texts) if are_coded && texts.bounds.len() == 0 => {
                *out = Values::Coded(Arc::clone(dictionary), as_codes.collect());
                return Ok(());
            }
            _ => {}
        }
        append_texts(places, out, |text, &place| {
            let Some(page) = ((place >> 32) as usize).checked_sub(1) else {
                text.extend_from_slice(dictionary.texts.get(place as usize));
                return Ok(());
            };
            let (length, bytes) = text_at(&pages[page], place as u32 as usize)
                .expect("places are made only for whole strings");
            match bytes.first_chunk::<SHORT>() {
                Some(padded) if length <= SHORT => {
                    let end = text.len() + length;
                    text.extend_from_slice(padded);
                    text.truncate(end);
                }
                _ => text.extend_from_slice(&bytes[..length]),
            }
            Ok(())
        })
    }

    /// Frees all but the dictionary and the page that is being read.
    pub fn release(&self) {
        let mut kept = self.0.lock();
        let passed = kept.pages.iter_mut().rev().skip(1);
        passed.take_while(|texts| !texts.is_empty()).for_each(|texts| *texts = Bytes::new());
    }
}

/// The length of a string, and the bytes from its start on.
#[inline]
fn text_at(texts: &[u8], offset: usize) -> Option<(usize, &[u8])> {
    let (length, bytes) = texts.get(offset..)?.split_first_chunk::<PREFIX>()?;
    let length = u32::from_le_bytes(*length) as usize;
    (length <= bytes.len()).then_some((length, bytes))
}
