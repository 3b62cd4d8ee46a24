//! A point in a stream's work, which can be waited for without waiting for what follows it.

use crate::Result;

/// The end of what a stream had queued at some moment. It may outlive the stream.
#[derive(Clone)]
pub(crate) enum Mark {
    /// The work was done by then.
    Reached,
    #[cfg(feature = "lockstep")]
    Lockstep(super::lockstep::Position),
    #[cfg(feature = "cuda")]
    Cuda(std::sync::Arc<super::cuda::Event>),
}

impl Mark {
    /// Whether the work before the mark is known to be done. A failure is left for a wait to report.
    pub fn is_reached(&self) -> bool {
        match self {
            Self::Reached => true,
            #[cfg(feature = "lockstep")]
            Self::Lockstep(position) => position.is_reached(),
            #[cfg(feature = "cuda")]
            Self::Cuda(event) => matches!(event.has_fired(), Ok(true)),
        }
    }

    /// Waits until the work before the mark is done.
    pub fn wait(&self) -> Result<()> {
        match self {
            Self::Reached => {}
            #[cfg(feature = "lockstep")]
            Self::Lockstep(position) => position.wait(),
            #[cfg(feature = "cuda")]
            Self::Cuda(event) => event.synchronize()?,
        }
        Ok(())
    }
}
