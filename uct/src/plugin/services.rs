//! What the program lends to a module, which has its own copy of every static.

use std::sync::OnceLock;

use ucs::memory::PciAddress;
use ucs::settings::{Entry, Lookup};

use crate::abi::{self, Array, Output};

/// The context's settings and the host's topology. Read a setting with `SETTING.get(services)`.
#[derive(Debug)]
pub struct Services<'a>(&'a abi::Services);

impl<'a> Services<'a> {
    /// # Safety
    /// The table's functions may be called for `'a`.
    pub(super) unsafe fn new(table: &'a abi::Services) -> Self {
        Self(table)
    }

    /// A function that says how far apart two PCI devices are; lower is nearer.
    pub fn distance(&self) -> impl Fn(PciAddress, PciAddress) -> u32 + Copy + Send + Sync + use<> {
        let distance = self.0.distance;
        move |from, to| distance(from, to)
    }
}

impl Lookup for Services<'_> {
    fn lookup(&self, name: &str) -> Option<Entry> {
        let (mut value, mut origin) = (Vec::new(), Vec::new());
        // SAFETY: by the contract of `new`, with arguments that outlive the call.
        let found = unsafe {
            (self.0.setting)(
                self.0.context,
                Array::from_text(name),
                Output::to(&mut value),
                Output::to(&mut origin),
            )
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        found.then(|| Entry { value: text(&value), origin: text(&origin) })
    }
}

/// Sends a loaded module's `log` records to the program's logger.
struct Forwarder(abi::Logger);

impl log::Log for Forwarder {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        let message = record.args().to_string();
        // SAFETY: the logger lives for ever, and the arguments outlive the call.
        unsafe {
            (self.0.log)(
                record.level() as u32,
                Array::from_text(record.target()),
                Array::from_text(&message),
            )
        }
    }

    fn flush(&self) {}
}

pub(super) unsafe extern "C" fn set_logger(logger: *const abi::Logger, level: u32) {
    static FORWARDER: OnceLock<Forwarder> = OnceLock::new();
    // SAFETY: the program passes a valid table, and this version's fields are in every version.
    let forwarder = FORWARDER.get_or_init(|| Forwarder(unsafe { *logger }));
    // Only the first call installs the logger; later ones change the level.
    let _ = log::set_logger(forwarder);
    log::set_max_level(
        log::LevelFilter::iter().nth(level as usize).unwrap_or(log::LevelFilter::Trace),
    );
}
