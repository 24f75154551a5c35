//! The memory domains of a context, and why others are missing.

use std::sync::Arc;

use ucp_proto::select::Transport;
use ucs::memory::MemoryType;
use ucs::settings::{Settings, general};
use uct::{Capabilities, Domain, Registry};

use crate::{Error, ErrorKind, Result};

/// Every component that opened. Detection and allocation use all of them; transfers use only
/// those that `UCX_TLS` allows.
#[derive(Debug)]
pub(crate) struct Domains {
    all: Vec<Arc<Domain>>,
    /// What selection knows of each.
    transports: Vec<Arc<Transport>>,
    /// Lines of `name: reason` for what did not load or open.
    absent: Vec<String>,
    /// Those of the lines for allowed components whose devices would lead to other hosts, if they worked.
    pub faults: Vec<String>,
    searched: String,
}

impl Domains {
    pub fn open(registry: &Registry, settings: &Settings) -> Result<Self> {
        let (mut all, mut faulty) = (Vec::new(), Vec::new());
        let mut absent: Vec<String> = registry
            .failures()
            .iter()
            .map(|failure| format!("module {}: {}", failure.name, failure.reason))
            .collect();
        for component in registry.components() {
            match component.open(settings) {
                Ok(domain) => all.push(domain),
                Err(error) if error.kind() == uct::ErrorKind::Setting => return Err(error.into()),
                Err(error) => {
                    absent.push(format!("{}: {error}", component.name()));
                    if error.kind() == uct::ErrorKind::Unreachable {
                        faulty.push((component.name(), error));
                    }
                }
            }
        }

        let names: Vec<&str> = all.iter().map(|domain| domain.name()).collect();
        let selection = general::TLS.get(settings)?.select(&names).map_err(|error| {
            Error::new(ErrorKind::Setting, format!("{error}{}", listed(&absent)))
        })?;
        if let Some(note) = selection.note() {
            log::warn!("{note}{}", listed(&absent));
        }
        let describe = |(index, domain): (usize, &Arc<Domain>)| {
            let (name, attributes) = (domain.name().into(), *domain.attributes());
            Arc::new(Transport {
                index,
                name,
                attributes,
                is_allowed: selection.allows(domain.name()),
            })
        };
        let transports = all.iter().enumerate().map(describe).collect();
        let folders: Vec<String> = ucs::module::search_path(settings)?
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        // That warning has named them already.
        faulty.retain(|(name, _)| selection.allows(name) && selection.note().is_none());
        let faults = faulty.iter().map(|(name, error)| format!("{name}: {error}")).collect();
        Ok(Self { all, transports, absent, faults, searched: folders.join(", ") })
    }

    pub fn all(&self) -> &[Arc<Domain>] {
        &self.all
    }

    pub fn transports(&self) -> &[Arc<Transport>] {
        &self.transports
    }

    #[inline]
    pub fn of(&self, transport: &Transport) -> &Arc<Domain> {
        &self.all[transport.index]
    }

    pub fn allows(&self, name: &str) -> bool {
        self.transports.iter().any(|transport| transport.is_allowed && transport.name == name)
    }

    /// The domain that plays `role` for `memory_type`, whatever `UCX_TLS` says.
    pub fn find(&self, role: Capabilities, memory_type: MemoryType) -> Result<&Arc<Domain>> {
        self.all.iter().find(|domain| plays(domain, role, memory_type)).ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                format!("no module handles {memory_type} memory: {}", self.missing_modules()),
            )
        })
    }

    /// The domain that copies `memory_type` for transfers.
    pub fn copier(&self, memory_type: MemoryType) -> Result<&Arc<Domain>> {
        let domain = self.find(Capabilities::COPY, memory_type)?;
        if self.allows(domain.name()) {
            return Ok(domain);
        }
        let message = format!(
            "{memory_type} memory needs the transport {}, which UCX_TLS leaves out",
            domain.name()
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Says where modules were looked for, and which did not load.
    pub fn missing_modules(&self) -> String {
        format!(
            "modules were looked for in {} (add a folder with UCX_PLUGIN_PATH){}",
            self.searched,
            self.absences()
        )
    }

    /// The components that did not load or open, as a tail for a message.
    pub fn absences(&self) -> String {
        listed(&self.absent)
    }
}

pub(crate) fn plays(domain: &Domain, role: Capabilities, memory_type: MemoryType) -> bool {
    domain.attributes().can(role) && domain.attributes().memory_type == memory_type
}

fn listed(lines: &[String]) -> String {
    lines.iter().map(|line| format!("; {line}")).collect()
}
