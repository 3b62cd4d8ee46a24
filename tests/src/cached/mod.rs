//! Tables whose rows are in host memory, behind a cache on the device.

mod memory;
mod results;

use warpstore::embedding::TableConfig;

/// The same settings with a cache of so many bytes.
fn cached(config: &TableConfig, bytes: usize) -> TableConfig {
    let mut config = config.clone();
    config.device_memory = Some(bytes);
    config
}
