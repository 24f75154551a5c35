//! Writing a transport in Rust.
//!
//! Implement [`Domain`] and, if the transport moves data, [`Interface`]. Each further role is a
//! trait of its own, which those two hand out and which [`crate::Capabilities`] announces. Then
//! [`module!`](crate::module) makes the C tables. A panic in a plugin becomes an error of the call.
//!
//! ```
//! use uct::plugin::{Domain, NoInterface, Services};
//! use uct::{Attributes, Capabilities, Device, Reach};
//!
//! struct Idle;
//!
//! impl Domain for Idle {
//!     const NAME: &str = "idle";
//!     type Interface = NoInterface;
//!
//!     fn open(_: &Services<'_>) -> uct::Result<Self> {
//!         Ok(Self)
//!     }
//!     fn attributes(&self) -> Attributes {
//!         Attributes::new(Capabilities::empty(), Reach::WORKER)
//!     }
//!     fn devices(&self) -> uct::Result<Vec<Device>> {
//!         Ok(vec![Device::new("nothing")])
//!     }
//! }
//!
//! // SAFETY: it plays no role, and reports nothing.
//! uct::module!(unsafe "example": Idle);
//! # fn main() {}
//! ```

mod domain;
mod domain_table;
mod events;
mod guard;
mod interface;
mod interface_table;
mod services;

pub use domain::{Allocator, Detector, Domain, Mapper, Registrar};
pub use events::Events;
pub use interface::{Bulk, DeviceCopy, Interface, Messaging, NoInterface, RemoteAccess};
pub use services::Services;

#[doc(inline)]
pub use crate::abi::Registered;

#[doc(hidden)]
pub mod for_macro {
    pub use inventory;

    pub use super::domain_table::{component, module};
}

/// Makes the module `NAME` from [`Domain`] types: `module!(unsafe "host": Loopback, Shm, Cma)`.
///
/// Linked into a program, the module registers itself. Built as `libuct_NAME.so`, it exports the
/// symbol `uct_module_NAME`.
///
/// # Safety
/// Ucxide frees and reuses memory on a module's word, so whoever writes `unsafe` here vouches that
/// each domain and its interfaces keep these rules, also when a call panics:
///
/// - Their attributes are true, and each role that they hand out is the same one every time.
/// - They report only tokens that they were given and that are pending, each of them once.
/// - What they deliver on a connection is what its peer sent, and its `Link` is true.
///
/// ```compile_fail
/// # use uct::{Attributes, Device, Result, plugin::*};
/// # struct Idle;
/// # impl Domain for Idle {
/// #     const NAME: &str = "idle";
/// #     type Interface = NoInterface;
/// #     fn open(_: &Services<'_>) -> Result<Self> { Ok(Self) }
/// #     fn attributes(&self) -> Attributes { unreachable!() }
/// #     fn devices(&self) -> Result<Vec<Device>> { Ok(Vec::new()) }
/// # }
/// uct::module!("unvouched": Idle); // `unsafe` is missing
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! module {
    (unsafe $name:literal: $($domain:ty),+ $(,)?) => {
        const _: () = {
            const COMPONENTS: &[*const $crate::abi::Component] =
                &[$($crate::plugin::for_macro::component::<$domain>()),+];

            #[unsafe(export_name = concat!("uct_module_", $name))]
            static MODULE: $crate::abi::Module = $crate::plugin::for_macro::module(COMPONENTS);

            $crate::plugin::for_macro::inventory::submit! {
                // SAFETY: the tables were generated from the plugin traits, and the caller vouches
                // for what implements them.
                unsafe { $crate::abi::Linked::new($name, &MODULE) }
            }
        };
    };
}
