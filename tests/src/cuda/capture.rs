//! An application's capture of a graph.

use std::sync::mpsc;
use std::thread;

use super::driver::status;
use super::{DriverContext, Stream, call, either, get};

/// `CU_STREAM_CAPTURE_MODE_GLOBAL`, which is each thread's default and PyTorch's.
const GLOBAL: usize = 0;

/// A capture in the global mode, which forbids much to every thread of the process.
#[derive(Debug)]
pub struct Capture<'a>(&'a Stream);

impl<'a> Capture<'a> {
    /// Runs `work` while this thread captures `stream`, and checks that the capture succeeds.
    pub fn on_this_thread(stream: &'a Stream, work: impl FnOnce()) {
        let capture = Self::begin(stream);
        work();
        assert_eq!(get(Self::exchange(), &[]), GLOBAL, "the thread's capture mode was changed");
        assert_eq!(capture.end(), 0, "the capture was ruined");
    }

    /// Runs `work` while another thread captures `stream`, and checks that the capture succeeds.
    pub fn on_another_thread(stream: &'a Stream, work: impl FnOnce()) {
        let context = DriverContext::current().expect("the thread has a context");
        let ((began, has_begun), (finished, has_finished)) =
            (mpsc::channel(), mpsc::channel::<()>());
        let outcome = thread::scope(|scope| {
            let other = scope.spawn(move || {
                context.enter();
                let capture = Self::begin(stream);
                began.send(()).unwrap();
                let _ = has_finished.recv();
                capture.end()
            });
            // It is dropped by a panic too, which lets the other thread go.
            let finished = finished;
            has_begun.recv().unwrap();
            work();
            drop(finished);
            other.join().unwrap()
        });
        assert_eq!(get(Self::exchange(), &[]), GLOBAL, "the thread's capture mode was changed");
        assert_eq!(outcome, 0, "the capture was ruined");
    }

    fn exchange() -> &'static str {
        either("cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode")
    }

    fn begin(stream: &'a Stream) -> Self {
        call(either("cuStreamBeginCapture_v2", "hipStreamBeginCapture"), &[stream.raw(), GLOBAL]);
        stream.add_nothing();
        Self(stream)
    }

    /// Gives the driver's status. The graph is left to the end of the process.
    fn end(self) -> u32 {
        let mut graph = 0_usize;
        let end = either("cuStreamEndCapture", "hipStreamEndCapture");
        status(end, &[self.0.raw(), &raw mut graph as usize])
    }
}
