//! Recording a stream's work once and replaying it: a CUDA graph, or a list of closures on the CPU.

use std::sync::Arc;

use super::memory::{Access, Memory};
use super::stream::Tape;
use super::{Device, Stream, lock};
use crate::Result;

/// Recorded work. It keeps the memory that it uses alive.
pub(crate) struct Recording {
    #[cfg(feature = "cuda")]
    graph: Option<super::cuda::Graph>,
    device: Device,
    used: Vec<Arc<Memory>>,
    host_work: Vec<Arc<dyn Fn() + Send + Sync>>,
}

/// Ends a stream's recording, also when the recorded code panics.
struct Recorder<'a>(&'a Stream);

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        let tape = lock(&self.0.0.tape).take();
        drop(tape);
    }
}

impl Stream {
    /// Records what `work` queues on the stream that it is given, without running it.
    pub(crate) fn capture(&self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<Recording> {
        self.refuse_capture("a capture")?;
        // A stream of its own keeps other threads' work out of the recording.
        let stream = self.device().stream()?;
        let _recorder = Recorder(&stream);
        *lock(&stream.0.tape) =
            Some(Tape { immediate: self.clone(), used: Vec::new(), host_work: Vec::new() });
        #[cfg(feature = "cuda")]
        let capture = stream.cuda().map(super::cuda::Capture::begin).transpose()?;
        work(&stream)?;
        #[cfg(feature = "cuda")]
        let graph = capture.map(super::cuda::Capture::end).transpose()?;
        let tape = lock(&stream.0.tape).take().expect("only this function takes the tape");
        let used = tape.used.into_iter().map(|used| used.downcast().expect("it is memory"));
        Ok(Recording {
            #[cfg(feature = "cuda")]
            graph,
            device: self.device().clone(),
            used: used.collect(),
            host_work: tape.host_work,
        })
    }
}

impl Recording {
    /// Queues the recorded work, between other threads' calls that use its buffers.
    ///
    /// # Safety
    /// The recorded kernels must be sound with whatever their buffers now hold, and the memory that
    /// they reach by other ways than a buffer must be live and ordered on `stream`.
    pub unsafe fn replay(&self, stream: &Stream) -> Result<()> {
        stream.refuse_capture("a replay")?;
        self.device.ensure_same(stream.device())?;
        let _turn = Memory::exclude_others(&self.used)?;
        for memory in &self.used {
            memory.acquire(stream, Access::Write)?;
        }
        #[cfg(feature = "cuda")]
        if let (Some(graph), Some(queue)) = (&self.graph, stream.cuda()) {
            // SAFETY: the recording keeps the buffers alive, the loop above has ordered them, and our
            // caller vouches for the rest.
            return unsafe { graph.launch(queue) };
        }
        for work in self.host_work.iter().cloned() {
            stream.run_on_host(move || work());
        }
        Ok(())
    }
}
