//! CUDA graphs.

use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cust::sys;

use super::driver::warn_on_drop;
use super::{Gpu, Queue};
use crate::Result;
use crate::device::lock;

/// A stream capture in progress. Dropping it abandons the capture.
pub struct Capture<'a>(&'a Queue);

/// An executable graph.
pub struct Graph {
    gpu: Arc<Gpu>,
    raw: sys::CUgraphExec,
    /// The driver lets only one thread at a time use a graph.
    launching: Mutex<()>,
}

// SAFETY: a graph may be launched from any thread on which its context is current.
unsafe impl Send for Graph {}
// SAFETY: a shared graph can only be launched, and launches take turns.
unsafe impl Sync for Graph {}

impl<'a> Capture<'a> {
    pub fn begin(queue: &'a Queue) -> Result<Self> {
        let _context = queue.gpu.enter()?;
        // Relaxed mode lets scratch be allocated on another stream meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamBeginCapture_v2(queue.raw(), mode))? };
        Ok(Self(queue))
    }

    pub fn end(self) -> Result<Graph> {
        let capture = std::mem::ManuallyDrop::new(self);
        let mut raw = null_mut();
        // SAFETY: `finish` passes a live graph.
        let instantiate =
            |graph| unsafe { driver!(cuGraphInstantiateWithFlags(&mut raw, graph, 0)) };
        capture.finish(instantiate)?;
        Ok(Graph { gpu: capture.0.gpu.clone(), raw, launching: Mutex::new(()) })
    }

    fn finish(&self, with_graph: impl FnOnce(sys::CUgraph) -> Result<()>) -> Result<()> {
        let _context = self.0.gpu.enter()?;
        let mut graph = null_mut();
        // SAFETY: the stream is capturing, and an executable graph does not need its source.
        unsafe {
            driver!(cuStreamEndCapture(self.0.raw(), &mut graph))?;
            with_graph(graph).and(driver!(cuGraphDestroy(graph)))
        }
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        warn_on_drop(|| self.finish(|_| Ok(())));
    }
}

impl Graph {
    /// # Safety
    /// The recorded kernels must be sound with their arguments again.
    pub unsafe fn launch(&self, queue: &Queue) -> Result<()> {
        let _context = self.gpu.enter()?;
        let _turn = lock(&self.launching);
        // SAFETY: the graph and the stream are live, and our caller vouches for the kernels.
        unsafe { driver!(cuGraphLaunch(self.raw, queue.raw())) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        warn_on_drop(|| {
            let _context = self.gpu.enter()?;
            // SAFETY: the graph is ours. The driver lets a launch in flight finish.
            unsafe { driver!(cuGraphExecDestroy(self.raw)) }
        });
    }
}
