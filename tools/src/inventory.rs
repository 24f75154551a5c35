//! The transports of this machine, and why others are missing.

use std::sync::Arc;

use anyhow::Result;
use ucs::settings::{Settings, general};
use uct::{Attributes, Capabilities, Component, Device, Domain, Registry};
use ucxide::Memory;

/// This project's modules for GPUs. They are named so that one whose file is missing is missed.
const GPU_MODULES: &[&str] = &["cuda", "hip"];
/// Likewise, its modules for network cards.
const NETWORK_MODULES: &[&str] = &[RDMA];
/// The transport for RDMA, and its module.
pub const RDMA: &str = "rc_verbs";

pub struct Inventory {
    pub registry: Registry,
    pub transports: Vec<Transport>,
    pub absent_modules: Vec<AbsentModule>,
}

pub struct Transport {
    pub component: Component,
    pub domain: uct::Result<Arc<Domain>>,
    /// Whether `UCX_TLS` leaves it in use.
    pub allowed: bool,
}

pub struct Gpu {
    /// Its plain memory, with its ordinal.
    pub memory: Memory,
    pub device: Device,
}

pub struct AbsentModule {
    pub name: String,
    pub reason: String,
}

impl Inventory {
    /// Loads the modules and opens their components. No GPU driver starts until devices are listed.
    pub fn take(settings: &Settings) -> Result<Self> {
        let registry = Registry::discover(settings)?;
        let open = |component: &Component| Transport {
            component: component.clone(),
            domain: component.open(settings),
            allowed: false,
        };
        let mut transports: Vec<Transport> = registry.components().iter().map(open).collect();

        let opened = transports.iter().filter(|transport| transport.domain.is_ok());
        let opened: Vec<&str> = opened.map(Transport::name).collect();
        // A list that cannot be used allows nothing. Making a context says what is wrong with it.
        if let Ok(selection) = general::TLS.get(settings).and_then(|list| list.select(&opened)) {
            for transport in &mut transports {
                transport.allowed = selection.allows(transport.name());
            }
        }
        Ok(Self { absent_modules: absent_modules(&registry, settings)?, registry, transports })
    }

    /// The GPUs that the settings allow. This starts their drivers.
    pub fn gpus(&self) -> Vec<Gpu> {
        self.transports
            .iter()
            .filter(|transport| transport.allowed)
            .flat_map(Transport::gpus)
            .collect()
    }

    /// Why no GPU memory can be used, as lines of `name: reason`.
    pub fn gpu_absences(&self) -> Vec<String> {
        let copiers = self.transports.iter().filter(|transport| {
            transport.can(Capabilities::COPY) || GPU_MODULES.contains(&transport.component.module())
        });
        let mut lines = Vec::new();
        for transport in copiers {
            let reason = match transport.devices() {
                Err(error) => error.to_string(),
                Ok(_) if transport.allowed => continue,
                Ok(_) => format!("UCX_TLS leaves out {}", transport.name()),
            };
            lines.push(format!("{}: {reason}", transport.component.module()));
        }
        // The components of one module share a driver, and so a reason.
        lines.dedup();
        let absent =
            self.absent_modules.iter().filter(|module| GPU_MODULES.contains(&&*module.name));
        lines.extend(absent.map(|AbsentModule { name, reason }| format!("{name}: {reason}")));
        lines
    }
}

impl Transport {
    pub fn name(&self) -> &str {
        self.component.name()
    }

    pub fn attributes(&self) -> Option<&Attributes> {
        self.domain.as_deref().ok().map(Domain::attributes)
    }

    pub fn can(&self, capabilities: Capabilities) -> bool {
        self.attributes().is_some_and(|attributes| attributes.can(capabilities))
    }

    /// The GPUs whose memory it copies.
    pub fn gpus(&self) -> Vec<Gpu> {
        let Some(attributes) = self.attributes().filter(|found| found.can(Capabilities::COPY))
        else {
            return Vec::new();
        };
        let memory_type = attributes.memory_type;
        let gpu = |(index, device): (u32, Device)| {
            // Settings can leave GPUs out of the list, so a name such as cuda2 tells the ordinal.
            let digits = device.name.strip_prefix(&memory_type.to_string());
            let ordinal = digits.and_then(|digits| digits.parse().ok()).unwrap_or(index);
            Gpu { memory: Memory::new(memory_type).on_device(ordinal), device }
        };
        (0..).zip(self.devices().unwrap_or_default()).map(gpu).collect()
    }

    /// At least one device, or why there is none. This starts a GPU transport's driver.
    pub fn devices(&self) -> uct::Result<Vec<Device>> {
        let devices = self.domain.as_ref().map_err(Clone::clone)?.devices()?;
        if devices.is_empty() {
            return Err(uct::Error::new(uct::ErrorKind::NoDevice, "it lists no device"));
        }
        Ok(devices)
    }
}

/// The module files that were passed over, and this project's modules of which no file was found.
fn absent_modules(registry: &Registry, settings: &Settings) -> Result<Vec<AbsentModule>> {
    let passed_over = |failure: &uct::ModuleFailure| AbsentModule {
        name: failure.name.clone(),
        reason: match &failure.path {
            Some(path) => format!("{}: {}", path.display(), failure.reason),
            None => failure.reason.clone(),
        },
    };
    let mut absent: Vec<AbsentModule> = registry.failures().iter().map(passed_over).collect();

    let folders = search_path(settings)?.join(", ");
    for &name in GPU_MODULES.iter().chain(NETWORK_MODULES) {
        let loaded = registry.components().iter().any(|component| component.module() == name);
        if !loaded && absent.iter().all(|module| module.name != name) {
            let reason =
                format!("libuct_{name}.so is not in {folders} (add a folder with UCX_PLUGIN_PATH)");
            absent.push(AbsentModule { name: name.into(), reason });
        }
    }
    Ok(absent)
}

/// The folders that are searched for modules.
pub fn search_path(settings: &Settings) -> Result<Vec<String>> {
    Ok(ucs::module::search_path(settings)?.iter().map(|path| path.display().to_string()).collect())
}
