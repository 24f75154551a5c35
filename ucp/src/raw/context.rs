//! What a front end may know of a context.

use std::sync::Arc;
use std::time::Duration;

use ucs::memory::MemoryType;
use ucs::settings::{SettingError, Settings, general};
use uct::{Capabilities, Domain};

use super::Gather;
use crate::config::Config;
use crate::resources::Resources;

pub struct RawContext(pub(crate) Arc<Resources>);

/// Checks the values that can be checked without loading modules.
pub fn check_settings(settings: &Settings) -> Result<(), SettingError> {
    general::TLS.get(settings)?;
    general::NET_DEVICES.get(settings)?;
    Config::read(settings).map(drop)
}

impl RawContext {
    /// An empty list of blocks.
    pub fn gather(&self) -> Gather {
        Gather::new(&self.0.memory)
    }

    /// The transports that `UCX_TLS` allows.
    pub fn transports(&self) -> impl Iterator<Item = &Arc<Domain>> {
        let domains = &self.0.memory.domains;
        domains.all().iter().filter(|domain| domains.allows(domain.name()))
    }

    /// The domains that tell a GPU's addresses from others. There are none without GPU modules.
    pub fn detectors(&self) -> impl Iterator<Item = &Arc<Domain>> {
        self.0.memory.domains.all().iter().filter(|it| it.attributes().can(Capabilities::DETECT))
    }

    /// Whether transfers can move this type of memory.
    pub fn can_move(&self, memory_type: MemoryType) -> bool {
        memory_type == MemoryType::HOST || self.0.memory.domains.copier(memory_type).is_ok()
    }

    /// `UCX_CONNECT_TIMEOUT`.
    pub fn connect_timeout(&self) -> Duration {
        self.0.config.connect_timeout
    }

    /// `UCX_CLOSE_TIMEOUT`.
    pub fn close_timeout(&self) -> Duration {
        self.0.config.close_timeout
    }

    /// `UCX_MAX_UNRECEIVED`.
    pub fn max_unreceived(&self) -> usize {
        self.0.config.max_unreceived
    }
}
