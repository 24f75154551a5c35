//! A worker's transport interfaces, and what each of their connections is for.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use ucs::memory::MemoryType;
use uct::{Capabilities, ConnectionId, Domain, Interface};

use super::PeerKey;
use super::connect::GreetingKey;
use super::poller::{Poller, Signal};
use super::teardown::RemnantKey;
use crate::domains::Domains;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PortId(pub u16);

/// One connection of one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub port: PortId,
    pub connection: ConnectionId,
}

/// Who takes the events of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder {
    Nobody,
    Greeting(GreetingKey),
    Peer(PeerKey),
    Remnant(RemnantKey),
    /// It only serves puts and gets, whose errors say all that there is to know about it.
    Access,
}

pub(super) struct Port {
    pub domain: Arc<Domain>,
    /// Absent while it reports events, and after it has failed.
    pub interface: Option<Box<Interface>>,
    /// Its connections and pending copies. A port with none is left alone until it is signalled.
    pub users: usize,
    pub signalled: bool,
    holders: Vec<Holder>,
}

impl Port {
    #[inline]
    pub fn wants_progress(&self) -> bool {
        self.users > 0 || self.signalled
    }

    pub fn interface(&mut self) -> Result<&mut Interface> {
        let name = self.domain.name();
        self.interface.as_deref_mut().ok_or_else(|| {
            Error::new(ErrorKind::Failed, format!("the transport {name} has failed"))
        })
    }
}

pub(super) struct Ports {
    ports: Vec<Port>,
    copiers: Vec<(MemoryType, PortId)>,
    /// Lines of `name: reason` for the interfaces that did not open.
    pub absent: Vec<String>,
}

impl Ports {
    pub fn open(domains: &Domains, poller: &Poller) -> Result<Self> {
        let moves_data =
            Capabilities::MESSAGES | Capabilities::PUT | Capabilities::GET | Capabilities::COPY;
        let (mut ports, mut absent) = (Vec::new(), Vec::new());
        for domain in domains
            .allowed()
            .iter()
            .filter(|domain| domain.attributes().capabilities.intersects(moves_data))
        {
            let interface = match domain.interface() {
                Ok(interface) => interface,
                Err(error)
                    if matches!(
                        error.kind(),
                        uct::ErrorKind::Setting | uct::ErrorKind::Exhausted
                    ) =>
                {
                    return Err(error.into());
                }
                Err(error) => {
                    absent.push(format!("{}: {error}", domain.name()));
                    continue;
                }
            };
            if let Some(descriptor) = interface.descriptor() {
                poller.watch(descriptor, Signal::Port(PortId(ports.len() as u16)))?;
            }
            ports.push(Port {
                domain: Arc::clone(domain),
                interface: Some(Box::new(interface)),
                users: 0,
                signalled: false,
                holders: Vec::new(),
            });
        }
        if !ports.iter().any(|port| port.domain.attributes().can(Capabilities::MESSAGES)) {
            let names: Vec<&str> = domains.allowed().iter().map(|domain| domain.name()).collect();
            let absent: String = absent.iter().map(|line| format!("; {line}")).collect();
            let message = format!(
                "none of the transports that UCX_TLS allows ({}) carries messages{absent}{}",
                names.join(", "),
                domains.absences()
            );
            return Err(Error::new(ErrorKind::Setting, message));
        }
        let copier = |(port, id): (&Port, u16)| {
            let memory_type = port.domain.attributes().memory_type;
            let chosen = domains.copier(memory_type).ok()?;
            Arc::ptr_eq(chosen, &port.domain).then_some((memory_type, PortId(id)))
        };
        let copiers = ports.iter().zip(0..).filter_map(copier).collect();
        Ok(Self { ports, copiers, absent })
    }

    #[inline]
    pub fn ids(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.ports.len() as u16).map(PortId)
    }

    pub fn of(&self, domain: &Arc<Domain>) -> Option<PortId> {
        self.ids().find(|&id| Arc::ptr_eq(&self[id].domain, domain))
    }

    /// The port that copies memory of `memory_type`, if `UCX_TLS` allows that and it has opened.
    #[inline]
    pub fn copier(&self, memory_type: MemoryType) -> Option<PortId> {
        self.copiers.iter().find(|(copied, _)| *copied == memory_type).map(|&(_, port)| port)
    }

    #[inline]
    pub fn holder(&self, route: Route) -> Holder {
        self[route.port].holders.get(route.connection.0 as usize).copied().unwrap_or(Holder::Nobody)
    }

    pub fn assign(&mut self, route: Route, holder: Holder) {
        let (port, index) = (&mut self[route.port], route.connection.0 as usize);
        if port.holders.len() <= index {
            port.holders.resize(index + 1, Holder::Nobody);
        }
        let before = std::mem::replace(&mut port.holders[index], holder);
        port.users += usize::from(matches!(before, Holder::Nobody));
        port.users -= usize::from(matches!(holder, Holder::Nobody));
    }

    /// The connections of `port` that somebody holds.
    pub fn routes(&self, port: PortId) -> Vec<Route> {
        let routes = (0..self[port].holders.len() as u32)
            .map(|index| Route { port, connection: ConnectionId(index) });
        routes.filter(|&route| !matches!(self.holder(route), Holder::Nobody)).collect()
    }

    /// Ends a connection. Its port must not be reporting events.
    pub fn disconnect(&mut self, route: Route) {
        self.assign(route, Holder::Nobody);
        if let Some(interface) = &mut self[route.port].interface {
            interface.disconnect(route.connection);
        }
    }

    pub fn arm(&mut self) -> bool {
        let mut in_use = self.ports.iter_mut().filter(|port| port.wants_progress());
        in_use.all(|port| {
            !port.signalled && port.interface.as_mut().is_none_or(|interface| interface.arm())
        })
    }
}

impl Index<PortId> for Ports {
    type Output = Port;

    #[inline]
    fn index(&self, id: PortId) -> &Port {
        &self.ports[usize::from(id.0)]
    }
}

impl IndexMut<PortId> for Ports {
    #[inline]
    fn index_mut(&mut self, id: PortId) -> &mut Port {
        &mut self.ports[usize::from(id.0)]
    }
}
