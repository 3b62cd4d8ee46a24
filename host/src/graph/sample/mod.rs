//! The sampler, over any [`EdgeSource`](super::edges::EdgeSource). A function that has the name of a
//! [`GraphTable`](super::GraphTable) method does what that documents.

mod arguments;
mod hop;
mod hops;
mod link;
mod link_times;
mod mini_batch;
mod queries;
mod queued;
mod results;
mod reverse;
mod walk;

pub(super) use hop::draw_all;
pub use hop::{sample_negatives, sample_neighbors, sample_neighbors_padded, sample_nodes};
pub use link::{LinkBatch, LinkIndex, link_batch};
pub use link_times::check_links;
pub use mini_batch::{k_hop, mini_batch, mini_batch_excluding, typed_batch, typed_batch_excluding};
pub use queries::{degrees, node_list};
pub use results::{Block, Edges, KHop, MiniBatch, TypedBatch, TypedBlock, TypedEdges};
pub use reverse::reverse_of;
pub use walk::{Walks, random_walks};
