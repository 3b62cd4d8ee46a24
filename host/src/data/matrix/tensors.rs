//! The header of safetensors files.

use std::io::{BufReader, Read};

use safetensors::tensor::Metadata;

use super::layout::{Layout, bad_header, ensure_size};
use crate::data::error::{Cause, listing};

/// The limit of the format itself.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The header follows its own length.
pub const HEADER_START: u64 = 8;

/// The length of the header, if a file that begins so is a safetensors file.
pub fn header_bytes(start: &[u8]) -> Option<u64> {
    let (len, header) = start.split_first_chunk()?;
    Some(u64::from_le_bytes(*len))
        .filter(|&len| len <= MAX_HEADER_BYTES && header.starts_with(b"{"))
}

/// The tensor with this name, or the only one, in a file of `bytes`. `header` has `len` bytes.
pub fn layout(
    header: impl Read,
    len: u64,
    bytes: u64,
    name: Option<&str>,
) -> Result<Layout, Cause> {
    let data = HEADER_START + len;
    ensure_size(bytes.min(data), data)?;
    // This also checks that the tensors have the sizes of their shapes, and tile the data.
    let tensors: Metadata =
        serde_json::from_reader(BufReader::new(header.take(len))).map_err(bad_header)?;
    ensure_size(bytes, data.saturating_add(tensors.data_len() as u64))?;
    let mut names = tensors.offset_keys();
    names.sort();
    let name = match (name, &names[..]) {
        (Some(name), _) => name,
        (None, [only]) => only,
        (None, _) => return Err(Cause::WhichTensor { count: names.len(), found: listing(&names) }),
    };
    let missing = || Cause::NoSuchTensor { name: name.into(), found: listing(&names) };
    let tensor = tensors.info(name).ok_or_else(missing)?;
    Layout::new(data + tensor.data_offsets.0 as u64, &tensor.shape, tensor.dtype)
}
