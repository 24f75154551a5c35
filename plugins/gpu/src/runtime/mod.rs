//! Each device's resources, made on first use: its context, streams, completions and buffers.

mod background;
mod buffer;
mod completion;
mod context;
mod device;
mod poller;
mod pool;
mod relays;
mod sizes;
#[cfg(test)]
mod tests;

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

pub(crate) use background::Background;
pub use buffer::Buffer;
pub use completion::Completion;
pub use context::Context;
pub use device::Device;
use parking_lot::Mutex;
pub use pool::{Counts, Lease, StreamPool, Ticket};
pub(crate) use sizes::Sizes;
use uct::{Error, ErrorKind, Result};

pub use crate::driver::Entered as Guard;
use crate::driver::{Driver, Properties};

/// Which devices a [`Runtime`] uses, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The ordinals of the devices that may be used, or `None` for all.
    pub devices: Option<Vec<u32>>,
    /// The device for work that names none, or `None` to follow the application.
    pub default_device: Option<u32>,
    /// The most streams in each device's pool.
    pub max_streams: NonZeroUsize,
    /// Whether those streams are ordered with the application's default stream.
    pub blocking_streams: bool,
    /// What errors call `devices`.
    pub devices_setting: &'static str,
    /// What errors call `default_device`.
    pub default_device_setting: &'static str,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            devices: None,
            default_device: None,
            max_streams: const { NonZeroUsize::new(8).unwrap() },
            blocking_streams: false,
            devices_setting: "the set of devices",
            default_device_setting: "the default device",
        }
    }
}

impl Options {
    pub(crate) fn allows(&self, ordinal: u32) -> bool {
        self.devices.as_ref().is_none_or(|devices| devices.contains(&ordinal))
    }
}

/// The devices of one driver.
pub struct Runtime {
    driver: &'static dyn Driver,
    options: Options,
    slots: Vec<Slot>,
}

#[derive(Default)]
struct Slot {
    properties: OnceLock<Properties>,
    device: OnceLock<Arc<Device>>,
    opening: Mutex<()>,
}

impl Runtime {
    /// Checks `options` against the devices that exist. It makes no context.
    pub fn new(driver: &'static dyn Driver, options: Options) -> Result<Self> {
        let count = driver.device_count()?;
        if count == 0 {
            return Err(Error::new(ErrorKind::NoDevice, "the GPU driver reports no device"));
        }
        let listed = options.devices.iter().flatten().map(|&one| (one, options.devices_setting));
        let default = options.default_device.map(|one| (one, options.default_device_setting));
        if let Some((ordinal, setting)) = listed.chain(default).find(|&(one, _)| one >= count) {
            let reason = format!("{setting} names GPU {ordinal}, but this process sees {count}");
            return Err(Error::new(ErrorKind::NoDevice, reason + ", numbered from 0"));
        }
        Ok(Self { driver, options, slots: (0..count).map(|_| Slot::default()).collect() })
    }

    /// The driver.
    pub fn driver(&self) -> &'static dyn Driver {
        self.driver
    }

    /// The ordinals of the devices that may be used.
    pub fn ordinals(&self) -> impl Iterator<Item = u32> {
        (0..self.slots.len() as u32).filter(|&ordinal| self.options.allows(ordinal))
    }

    /// Describes a device, even one that may not be used. It makes no context.
    pub fn properties(&self, ordinal: u32) -> Result<&Properties> {
        let known = &self.slot(ordinal)?.properties;
        match known.get() {
            Some(properties) => Ok(properties),
            None => self.driver.properties(ordinal).map(|found| known.get_or_init(|| found)),
        }
    }

    /// The ordinal that the device with this UUID has in this process, if it is visible here.
    pub fn ordinal_of(&self, uuid: [u8; 16]) -> Option<u32> {
        (0..self.slots.len() as u32)
            .find(|&ordinal| self.properties(ordinal).is_ok_and(|found| found.uuid == uuid))
    }

    /// A device's resources, which the first call makes.
    pub fn device(&self, ordinal: u32) -> Result<&Arc<Device>> {
        let slot = self.slot(ordinal)?;
        if let Some(device) = slot.device.get() {
            return Ok(device);
        }
        if !self.options.allows(ordinal) {
            let reason = format!("{} leaves out GPU {ordinal}", self.options.devices_setting);
            return Err(Error::new(ErrorKind::NoDevice, reason));
        }
        let _opening = slot.opening.lock();
        if let Some(device) = slot.device.get() {
            return Ok(device);
        }
        let properties = self.properties(ordinal)?.clone();
        let device = Device::open(self.driver, ordinal, properties, &self.options)?;
        Ok(slot.device.get_or_init(|| Arc::new(device)))
    }

    /// The device for an allocation that names none.
    pub fn default_device(&self) -> Result<&Arc<Device>> {
        self.options.default_device.map_or_else(|| self.any_device(), |one| self.device(one))
    }

    /// A device for work that any can do. A context takes much time and memory, so this is one
    /// that has a context already, if there is such a one.
    pub fn any_device(&self) -> Result<&Arc<Device>> {
        let ordinal = (self.driver.current_device())
            .filter(|&ordinal| self.options.allows(ordinal))
            .or_else(|| self.ordinals().find(|&ordinal| self.driver.is_active(ordinal)))
            .or(self.options.default_device)
            .or_else(|| self.ordinals().next());
        self.device(ordinal.unwrap_or(0))
    }

    /// How many [`Buffer`]s exist, on all devices.
    pub fn live_allocations(&self) -> usize {
        let devices = self.slots.iter().filter_map(|slot| slot.device.get());
        devices.map(|device| device.context().live_allocations()).sum()
    }

    /// Whether the application has reset a device since this began to use it.
    pub(crate) fn has_reset_device(&self) -> bool {
        let mut devices = self.slots.iter().filter_map(|slot| slot.device.get());
        devices.any(|device| device.context().was_reset())
    }

    fn slot(&self, ordinal: u32) -> Result<&Slot> {
        self.slots.get(ordinal as usize).ok_or_else(|| {
            let count = self.slots.len();
            let reason = format!("there is no GPU {ordinal}: this process sees {count}");
            Error::new(ErrorKind::NoDevice, reason + ", numbered from 0")
        })
    }
}
