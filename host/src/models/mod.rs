//! Models that train end to end on the device, and the loop that feeds them.
//!
//! ```
//! use warpstore::Device;
//! use warpstore::data::{Columns, Dataset, Holdout};
//! use warpstore::models::{FactorizationMachine, FmConfig, run_epoch};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("clicks.csv");
//! std::fs::write(&path, "label,item\n".to_owned() + &"1,hat\n0,cap\n".repeat(50))?;
//! let dataset = Dataset::open(&[path], &Columns::default())?;
//! let config = FmConfig::for_keys_per_row(dataset.keys_per_row()?);
//! let stream = Device::auto()?.stream()?;
//! let mut model = FactorizationMachine::new(&stream, dataset.schema(), config)?;
//! let epoch = run_epoch(&mut model, dataset.batches(16, Holdout::new(0.2)?)?, |_| {})?;
//! assert_eq!(epoch.held_out.auc, Some(1.0));
//! # Ok(())
//! # }
//! ```

mod bias;
mod buffers;
mod config;
mod coverage;
mod epoch;
mod error;
mod fm;
mod keys;
mod launch;
mod metrics;
mod passes;
mod predictor;
mod step;

pub use bias::BIAS_KEY;
pub use config::{FmConfig, default_batch_size};
pub use coverage::Coverage;
pub use epoch::{Epoch, predict_all, run_epoch, score};
pub use error::EpochError;
pub use fm::FactorizationMachine;
pub use metrics::{Metrics, Scores};
pub use predictor::Predictor;
pub use step::Prediction;
