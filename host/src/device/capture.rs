//! Recording a stream's work once and replaying it: a CUDA graph, or a list of closures on the CPU.

use std::sync::Arc;

use super::memory::{Access, Memory};
use super::{Stream, lock};
use crate::Result;

/// What a capturing stream has collected.
pub(super) struct Tape {
    /// Runs what must happen now, such as allocations.
    immediate: Stream,
    used: Vec<Arc<Memory>>,
    pub host_work: Vec<Box<dyn Fn() + Send + Sync>>,
}

impl Tape {
    pub fn keep(&mut self, memory: &Arc<Memory>) {
        if !self.used.iter().any(|used| Arc::ptr_eq(used, memory)) {
            self.used.push(memory.clone());
        }
    }
}

/// Recorded work. It keeps the memory that it uses alive.
pub(crate) struct Recording {
    #[cfg(feature = "cuda")]
    graph: Option<super::cuda::Graph>,
    tape: Tape,
}

impl Stream {
    /// Records what `work` queues on the stream that it is given, without running it.
    pub(crate) fn capture(&self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<Recording> {
        self.refuse_capture("a capture")?;
        // A stream of its own keeps other threads' work out of the recording.
        let recorder = self.device().stream()?;
        #[cfg(feature = "cuda")]
        let capture = recorder.0.cuda.as_ref().map(super::cuda::Capture::begin).transpose()?;
        *lock(&recorder.0.tape) =
            Some(Tape { immediate: self.clone(), used: Vec::new(), host_work: Vec::new() });
        let result = work(&recorder);
        let tape = lock(&recorder.0.tape).take().expect("only this function takes the tape");
        result?;
        Ok(Recording {
            #[cfg(feature = "cuda")]
            graph: capture.map(super::cuda::Capture::end).transpose()?,
            tape,
        })
    }

    /// This stream or, during a capture, one whose work really runs.
    pub(super) fn immediate(&self) -> Stream {
        lock(&self.0.tape).as_ref().map_or(self, |tape| &tape.immediate).clone()
    }
}

impl Recording {
    /// Queues the recorded work.
    ///
    /// # Safety
    /// The contracts of the recorded kernels must hold again.
    pub unsafe fn replay(&self, stream: &Stream) -> Result<()> {
        stream.refuse_capture("a replay")?;
        self.tape.immediate.device().ensure_same(stream.device())?;
        for memory in &self.tape.used {
            memory.acquire(stream, Access::Write)?;
        }
        #[cfg(feature = "cuda")]
        if let Some(graph) = &self.graph {
            // SAFETY: the caller's contract; the tape keeps the memory alive.
            return unsafe { graph.launch(stream.cuda()) };
        }
        self.tape.host_work.iter().for_each(|work| work());
        Ok(())
    }
}
