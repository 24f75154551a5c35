//! The sets of transports that two processes are checked over.

use std::fmt;

use uct::{Capabilities, Reach};

use crate::inventory::{Inventory, Transport};
use crate::partner::Override;

/// One transport that carries messages, and the helpers that go with it.
#[derive(PartialEq)]
pub struct Route(Vec<String>);

impl Route {
    /// Each messaging transport with and without those that reach into another process, such as
    /// GPU IPC. Only what `UCX_TLS` allows, and has a device, takes part.
    pub fn all(inventory: &Inventory) -> Vec<Self> {
        let usable =
            inventory.transports.iter().filter(|found| found.allowed && found.devices().is_ok());
        let (carriers, helpers): (Vec<&Transport>, Vec<&Transport>) =
            usable.partition(|transport| transport.can(Capabilities::MESSAGES));
        let copiers: Vec<&Transport> =
            helpers.iter().copied().filter(|helper| helper.can(Capabilities::COPY)).collect();

        let mut routes: Vec<Self> = (carriers.iter())
            .filter(|carrier| carrier.attributes().is_some_and(|found| found.reach >= Reach::HOST))
            .flat_map(|carrier| {
                [&helpers, &copiers].map(|helpers| {
                    Self(
                        [carrier]
                            .into_iter()
                            .chain(helpers)
                            .map(|part| part.name().into())
                            .collect(),
                    )
                })
            })
            .collect();
        routes.dedup();
        routes
    }

    /// The settings that leave the two processes this route alone.
    pub fn overrides(&self) -> [Override; 2] {
        // The backslash names a transport, and not the alias that is spelt the same.
        let names: Vec<String> = self.0.iter().map(|name| format!("\\{name}")).collect();
        // Staging is what a route without IPC is there to check.
        [("UCX_TLS", names.join(",")), ("UCX_STRICT_PATHS", "n".into())]
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join(","))
    }
}
