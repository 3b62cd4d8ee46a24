//! The sampler, over any [`EdgeSource`](super::edges::EdgeSource). A function that has the name of a
//! [`GraphTable`](super::GraphTable) method does what that documents.

mod hop;
mod mini_batch;
mod queries;
mod results;
mod walk;

pub(super) use hop::draw_all;
pub use hop::{sample_neighbors, sample_neighbors_padded, sample_nodes};
pub use mini_batch::{k_hop, mini_batch, mini_batch_excluding};
pub use queries::{degrees, node_list, sample_negatives};
pub use results::{Block, Edges, KHop, MiniBatch};
pub use walk::{Walks, random_walks};
