//! Loads a device's gather kernel in a thread of its own.
//!
//! Compiling it takes up to seconds, and loading it waits for the application's kernels. Until that is
//! done, each piece is a copy call. NVIDIA's driver holds those up while it waits, so the kernel is
//! loaded ahead of any transfer where it can be: on allocating and on registering.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uct::{Error, ErrorKind};

use super::kernel::Gather;
use crate::driver::exit;
use crate::runtime::{Background, Device};

/// How long after the start of loading a caller may still wait for its end.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Loader {
    /// `None` if no thread could be started. It is dropped first, which waits for the thread.
    loading: OnceLock<Option<Loading>>,
    kernel: Arc<OnceLock<Gather>>,
}

struct Loading {
    _thread: Background,
    deadline: Instant,
    /// Nothing is sent. The thread drops the sender as it ends.
    ended: Mutex<Receiver<()>>,
}

impl Loader {
    /// The kernel, once it has been loaded and has passed its trial.
    pub fn kernel(&self) -> Option<&Gather> {
        self.kernel.get()
    }

    /// Starts loading, unless that has been done.
    pub fn start(&self, device: &Device) {
        self.loading.get_or_init(|| {
            let (context, streams) = (Arc::clone(device.context()), Arc::clone(device.streams()));
            let (ordinal, lists) = (context.ordinal(), device.sizes.lists);
            let (kernel, (sender, ended)) = (Arc::clone(&self.kernel), mpsc::channel());
            static HANDLER: Once = Once::new();
            HANDLER.call_once(exit::register_handler);
            let load = move || {
                let (_sender, Some(_call)) = (sender, exit::Call::begin()) else { return };
                match Gather::load(&context, &streams, lists) {
                    Ok(loaded) => drop(kernel.set(loaded)),
                    Err(error) => report(ordinal, &error),
                }
            };
            let thread = Background::spawn("ucxide-gpu-load", load);
            Some(Loading {
                _thread: thread.inspect_err(|error| report(ordinal, error)).ok()?,
                deadline: Instant::now() + TIMEOUT,
                ended: Mutex::new(ended),
            })
        });
    }

    /// Blocks until loading has ended, or has taken too long.
    pub fn wait(&self) {
        if let Some(Some(Loading { deadline, ended, .. })) = self.loading.get() {
            let _ = ended.lock().recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

fn report(ordinal: u32, error: &Error) {
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::Closed => {
            log::debug!("GPU {ordinal} has no gather kernel: {error}");
        }
        _ => log::warn!(
            "small copies on GPU {ordinal} will be slow, since its gather kernel did not load: {error}"
        ),
    }
}
