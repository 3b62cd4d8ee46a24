//! Tables that evict by themselves, eviction on request, and exports in bounded memory.

mod automatic;
mod export;
pub mod model;
mod order;
mod ranks;
mod refusals;
