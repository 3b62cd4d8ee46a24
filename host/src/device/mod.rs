//! Devices, streams and memory. Everything above this module is written once for all back ends.
//!
//! A [`Call`] turns arguments and buffers into [spans](Span), and orders its stream after the earlier
//! uses of that memory. The wrappers in `ops` give spans to kernels.

#![allow(unsafe_code)]

mod account;
mod arguments;
mod backend;
mod buffer;
mod call;
mod capture;
mod counters;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod download;
#[cfg(feature = "lockstep")]
mod failures;
mod faults;
mod handover;
mod huge_pages;
mod lock;
#[cfg(feature = "lockstep")]
mod lockstep;
mod mark;
mod memory;
mod peer;
mod per_stream;
mod pinned;
mod pinned_buffer;
mod placement;
mod readers;
mod region;
#[cfg(any(feature = "cuda", test))]
mod requirements;
mod scratch;
mod span;
mod staging;
mod stream;
mod tasks;
mod upload;
mod upload_area;

pub use arguments::{Input, Output};
pub use backend::Device;
pub use buffer::Buffer;
pub(crate) use call::Call;
pub(crate) use capture::Recording;
pub(crate) use counters::Counters;
pub(crate) use faults::FaultLog;
pub(crate) use handover::{BufferList, Handover, OwnsBuffers};
pub(crate) use huge_pages::{huge_vec, zeroed_vec};
pub(crate) use lock::lock;
pub(crate) use mark::Mark;
pub(crate) use per_stream::PerStream;
pub(crate) use pinned::PinnedWords;
pub use pinned_buffer::PinnedBuffer;
pub use placement::Placement;
pub(crate) use region::Region;
pub(crate) use scratch::{CachedUpload, Scratch};
pub(crate) use span::{Span, SpanMut};
pub(crate) use staging::Staging;
pub use stream::Stream;
pub(crate) use tasks::{for_each_task, map_tasks, sort_in_tasks};
