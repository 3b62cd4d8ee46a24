//! warpstore's embedding table and sampled blocks in [candle](candle_core) models.
//!
//! A [`Bridge`] joins a candle device to a warpstore stream. An [`Embedding`] is a layer over a
//! table, and a [`Block`] is one hop of a sampled mini-batch. `docs/candle.md` is the manual.

mod aggregate;
mod block;
mod bridge;
mod embedding;
mod ended;
mod error;
mod memory;
mod weights;

pub use block::Block;
pub use bridge::Bridge;
pub use embedding::Embedding;
pub use error::{Error, Result};
pub use memory::Element;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Manual;
