//! The `UCX_*` settings: how one is declared, where values come from, and how they are read.
//!
//! ```
//! use ucs::settings::{Limit, Setting, Settings, parse};
//!
//! static SEGMENT: Setting<Limit<usize>> =
//!     Setting::new("UCX_DEMO_SEG_SIZE", "8k", parse::size, "The largest piece sent at once.");
//!
//! let mut settings = Settings::empty();
//! assert_eq!(SEGMENT.get(&settings)?, Limit::Value(8192));
//! settings.set("DEMO_SEG_SIZE", "1.5M");
//! assert_eq!(SEGMENT.get(&settings)?, Limit::Value(1_572_864));
//! # Ok::<(), ucs::settings::SettingError>(())
//! ```

mod audit;
mod conf_file;
mod devices;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod general;
mod lists;
mod machine;
pub mod parse;
mod privileged;
mod setting;
mod sources;
pub mod spelling;
mod transports;
mod values;

pub use audit::Note;
pub use devices::{HostDevices, audit_devices};
pub use error::{SettingError, ValueError};
pub use lists::{DeviceList, ModuleList};
pub use machine::Machine;
pub use setting::{Declaration, Entry, Lookup, Setting};
pub use sources::{Settings, World};
pub use transports::{Selection, TransportList};
pub use values::{Keyed, Limit, Ternary};
