//! The component: its settings, devices and costs.

use std::sync::Arc;

use ucs::settings::Declaration;
use uct::plugin::{Domain, Services};
use uct::{Attributes, Capabilities, Cost, Device, Reach, Result};

use crate::frame::MAX_MESSAGE;
use crate::interface::TcpInterface;
use crate::network::Network;
use crate::settings::{self, Options};

/// Microseconds one way through two kernels, with no wire between them.
const LATENCY: f64 = 6.0;
/// The gigabytes a second that one core moves through a socket, and through `memcpy`.
const SOCKET_BANDWIDTH: f64 = 5.0;
const COPY_BANDWIDTH: f64 = 20.0;

pub struct Tcp {
    options: Arc<Options>,
    network: Arc<Network>,
}

impl Domain for Tcp {
    const NAME: &str = "tcp";
    const SETTINGS: &[Declaration] = settings::DECLARATIONS;
    type Interface = TcpInterface;

    fn open(services: &Services<'_>) -> Result<Self> {
        let options = Options::read(services)?;
        Ok(Self { network: Arc::new(Network::discover(&options)?), options: Arc::new(options) })
    }

    fn attributes(&self) -> Attributes {
        let fastest = self.network.allowed.iter().map(|local| local.megabits).max();
        let link =
            fastest.filter(|&megabits| megabits > 0).map(|megabits| f64::from(megabits) / 8000.0);
        let bandwidth = SOCKET_BANDWIDTH.min(link.unwrap_or(f64::INFINITY));
        let capabilities = Capabilities::MESSAGES | Capabilities::BULK | Capabilities::SOCKETS;
        let mut attributes = Attributes::new(capabilities, Reach::NETWORK);
        attributes.max_message = MAX_MESSAGE;
        attributes.access = Cost::new(LATENCY, bandwidth);
        // A message is copied once more, from the inbox to the receiver's buffer.
        attributes.message =
            Cost::new(LATENCY, (bandwidth.recip() + COPY_BANDWIDTH.recip()).recip());
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.network.devices())
    }

    fn interface(&self) -> Result<TcpInterface> {
        TcpInterface::open(Arc::clone(&self.options), Arc::clone(&self.network))
    }
}
