//! warpstore's embedding table and sampled blocks in [burn] models.
//!
//! A [`Bridge`] joins a burn device to a warpstore stream. An [`Embedding`] is a layer over a
//! table, and a [`Block`] is one hop of a sampled mini-batch. `docs/burn.md` is the manual.

mod backward;
mod block;
mod bridge;
mod element;
mod embedding;
mod ended;
mod error;
mod memory;

pub use block::Block;
pub use bridge::Bridge;
pub use element::Element;
pub use embedding::Embedding;
pub use error::{Error, Result};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/burn.md")]
struct Manual;
