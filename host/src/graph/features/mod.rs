//! Node features on a device.

mod dense;
mod table;

pub use dense::DenseFeatures;
pub use table::{FeatureRows, FeatureTable, NodeFeature};
