//! Tables larger than the device: every row stays in host memory, and passes lend some out.

mod host_tier;
mod pass_keys;

pub use host_tier::HostTier;
pub use pass_keys::PassKeys;
