//! What warpstore needs of a GPU and its driver.

use crate::{Error, Result};

/// The PTX is built for this.
const LOWEST_CAPABILITY: (i32, i32) = (7, 5);
/// The first with `cuGraphInstantiateWithFlags`, as `cuDriverGetVersion` writes it.
const OLDEST_DRIVER: i32 = 11_040;

/// What a GPU and its driver offer.
#[derive(Clone, Copy)]
pub struct Offer {
    pub driver: i32,
    pub capability: (i32, i32),
    pub unified_addressing: bool,
    pub memory_pools: bool,
    pub virtual_memory: bool,
}

impl Offer {
    /// Fails with all that is missing.
    pub fn ensure_sufficient(self, device: &str) -> Result<()> {
        let (Self { driver, capability: (major, minor), .. }, mut missing) = (self, Vec::new());
        if driver < OLDEST_DRIVER {
            let version = format!("{}.{}", driver / 1000, driver % 1000 / 10);
            missing.push(format!("a driver for CUDA 11.4 (release 470; this is for {version})"));
        }
        if self.capability < LOWEST_CAPABILITY {
            missing.push(format!("compute capability 7.5 (it has {major}.{minor})"));
        }
        let features = [
            (self.unified_addressing, "unified addressing"),
            (self.memory_pools, "memory pools"),
            (self.virtual_memory, "virtual memory management"),
        ];
        missing.extend(features.iter().filter(|(has, _)| !has).map(|(_, name)| name.to_string()));
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::Unsupported { device: device.to_owned(), missing: missing.join(", and ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_is_missing_is_named() {
        let enough = Offer {
            driver: 11_040,
            capability: (7, 5),
            unified_addressing: true,
            memory_pools: true,
            virtual_memory: true,
        };
        enough.ensure_sufficient("T4").unwrap();
        Offer { capability: (12, 0), ..enough }.ensure_sufficient("newer").unwrap();
        let said = |offer: Offer| offer.ensure_sufficient("GPU").unwrap_err().to_string();
        assert_eq!(
            said(Offer { capability: (7, 0), memory_pools: false, ..enough }),
            "GPU cannot be used: it lacks compute capability 7.5 (it has 7.0), and memory pools"
        );
        assert!(said(Offer { driver: 11_020, ..enough }).contains("this is for 11.2"));
        assert!(said(Offer { virtual_memory: false, ..enough }).contains("virtual memory"));
    }
}
