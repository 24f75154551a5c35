//! A worker's transport interfaces, and whom each of their connections belongs to.

use std::net::TcpStream;
use std::ops::{Index, IndexMut};
use std::os::fd::AsFd;
use std::sync::Arc;

use ucp_proto::select::Transport;
use ucs::error::{Error, ErrorKind, Result};
use ucs::memory::MemoryType;
use uct::{Capabilities, ConnectionId, Domain, Interface, Link};

use super::{Introduction, Poller, Signal};
use crate::domains::Domains;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct InterfaceId(pub u16);

/// One connection of one interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub interface: InterfaceId,
    pub connection: ConnectionId,
}

/// One interface, whose connections have owners `O`.
pub(crate) struct Entry<O> {
    /// Absent while it reports events, and after it has failed.
    pub interface: Option<Box<Interface>>,
    /// Its connections and pending copies. One with none is left alone until it is signalled.
    pub users: usize,
    pub is_signalled: bool,
    owners: Vec<Option<O>>,
    pub domain: Arc<Domain>,
    pub transport: Arc<Transport>,
}

impl<O: Copy> Entry<O> {
    #[inline(always)]
    pub fn wants_progress(&self) -> bool {
        self.users > 0 || self.is_signalled
    }

    pub fn get(&mut self) -> Result<&mut Interface> {
        let name = &self.transport.name;
        let failed = || Error::new(ErrorKind::Failed, format!("the transport {name} has failed"));
        self.interface.as_deref_mut().ok_or_else(failed)
    }
}

pub(crate) struct Interfaces<O> {
    entries: Vec<Entry<O>>,
    /// Those that have users or are signalled, and some that were until the last poll.
    active: Vec<InterfaceId>,
    copiers: Vec<(MemoryType, InterfaceId)>,
    /// Lines of `name: reason` for the interfaces that did not open.
    pub absent: Vec<String>,
    /// The same for the allowed transports that would lead to other hosts, if they worked.
    pub faults: Vec<String>,
}

impl<O: Copy> Interfaces<O> {
    pub fn open(domains: &Domains, poller: &Poller) -> Result<Self> {
        let moves_data =
            Capabilities::MESSAGES | Capabilities::PUT | Capabilities::GET | Capabilities::COPY;
        let allowed = || domains.transports().iter().filter(|transport| transport.is_allowed);
        let (mut entries, mut absent, mut faults) =
            (Vec::new(), Vec::new(), domains.faults.clone());
        for transport in allowed().filter(|it| it.attributes.capabilities.intersects(moves_data)) {
            let domain = domains.of(transport);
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
                    absent.push(format!("{}: {error}", transport.name));
                    faults.extend(
                        absent
                            .last()
                            .filter(|_| error.kind() == uct::ErrorKind::Unreachable)
                            .cloned(),
                    );
                    continue;
                }
            };
            if let Some(descriptor) = interface.descriptor() {
                poller.watch(descriptor, Signal::Interface(InterfaceId(entries.len() as u16)))?;
            }
            entries.push(Entry {
                interface: Some(Box::new(interface)),
                users: 0,
                is_signalled: false,
                owners: Vec::new(),
                domain: Arc::clone(domain),
                transport: Arc::clone(transport),
            });
        }
        if !entries.iter().any(|entry| entry.transport.attributes.can(Capabilities::MESSAGES)) {
            let names: Vec<&str> = allowed().map(|transport| &*transport.name).collect();
            let absent: String = absent.iter().map(|line| format!("; {line}")).collect();
            let message = format!(
                "none of the transports that UCX_TLS allows ({}) carries messages{absent}{}",
                names.join(", "),
                domains.absences()
            );
            return Err(Error::new(ErrorKind::Setting, message));
        }
        let copier = |(entry, index): (&Entry<O>, u16)| {
            let memory_type = entry.transport.attributes.memory_type;
            let chosen = domains.copier(memory_type).ok()?;
            Arc::ptr_eq(chosen, &entry.domain).then_some((memory_type, InterfaceId(index)))
        };
        let copiers = entries.iter().zip(0..).filter_map(copier).collect();
        Ok(Self { entries, active: Vec::new(), copiers, absent, faults })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry<O>> {
        self.entries.iter()
    }

    pub fn of(&self, transport: &Transport) -> Option<InterfaceId> {
        let index = self.entries.iter().position(|it| it.transport.index == transport.index)?;
        Some(InterfaceId(index as u16))
    }

    /// The interface that copies `memory_type`, if `UCX_TLS` allows that and it has opened.
    #[inline]
    pub fn copier(&self, memory_type: MemoryType) -> Option<InterfaceId> {
        self.copiers.iter().find(|(copied, _)| *copied == memory_type).map(|&(_, id)| id)
    }

    /// The interface at `position` among those that may want progress. That list only grows until
    /// [`Interfaces::forget_idle`].
    #[inline(always)]
    pub fn active(&self, position: usize) -> Option<InterfaceId> {
        self.active.get(position).copied()
    }

    pub fn forget_idle(&mut self) {
        self.active.retain(|id| self.entries[usize::from(id.0)].wants_progress());
    }

    fn activate(&mut self, id: InterfaceId) {
        if !self.active.contains(&id) {
            self.active.push(id);
        }
    }

    pub fn signal(&mut self, id: InterfaceId) {
        self[id].is_signalled = true;
        self.activate(id);
    }

    pub fn add_user(&mut self, id: InterfaceId) {
        self[id].users += 1;
        self.activate(id);
    }

    #[inline(always)]
    pub fn owner(&self, route: Route) -> Option<O> {
        *self[route.interface].owners.get(route.connection.0 as usize)?
    }

    /// Has `owner` take the events of a connection.
    pub fn assign(&mut self, route: Route, owner: O) {
        let (owners, index) = (&mut self[route.interface].owners, route.connection.0 as usize);
        if owners.len() <= index {
            owners.resize(index + 1, None);
        }
        if owners[index].replace(owner).is_none() {
            self.add_user(route.interface);
        }
    }

    /// The connections of an interface that have an owner.
    pub fn routes(&self, interface: InterfaceId) -> Vec<Route> {
        let indexes = 0..self[interface].owners.len() as u32;
        let routes = indexes.map(|index| Route { interface, connection: ConnectionId(index) });
        routes.filter(|&route| self.owner(route).is_some()).collect()
    }

    /// Starts a connection over `transport`, which must not be reporting events.
    pub fn connect(&mut self, transport: &Transport, address: &[u8], link: &Link) -> Result<Route> {
        let interface = self.find(transport)?;
        Ok(Route { interface, connection: self[interface].get()?.connect(address, link)? })
    }

    /// As [`Interfaces::connect`], with the socket that has fetched the address from a listener.
    pub fn connect_with_socket(
        &mut self,
        transport: &Transport,
        address: &[u8],
        Introduction { socket, preamble }: Introduction,
    ) -> Result<Route> {
        let interface = self.find(transport)?;
        let connection =
            self[interface].get()?.connect_with_socket(address, socket.as_fd(), preamble)?;
        Ok(Route { interface, connection })
    }

    fn find(&self, transport: &Transport) -> Result<InterfaceId> {
        self.of(transport).ok_or_else(|| Error::new(ErrorKind::Unsupported, self.absent.join("; ")))
    }

    /// Passes a socket that a listener has accepted to the transport that can use it, if there is one.
    pub fn accept_socket(&mut self, socket: TcpStream) {
        let mut entries = self.entries.iter_mut();
        let entry = entries.find(|it| it.transport.attributes.can(Capabilities::SOCKETS));
        if let Some(interface) = entry.and_then(|entry| entry.interface.as_mut()) {
            interface.accept_socket(socket.as_fd());
        }
    }

    /// A count that changes when the peer's process shows life on a connection.
    pub fn bytes_moved(&mut self, route: Route) -> u64 {
        self[route.interface].get().map_or(0, |it| it.bytes_moved(route.connection))
    }

    /// What a connection that is not ready has tried, if its transport says.
    pub fn describe_attempt(&self, route: Route) -> String {
        let interface = self[route.interface].interface.as_ref();
        interface.map(|it| it.describe_attempt(route.connection)).unwrap_or_default()
    }

    /// Ends a connection. Its interface must not be reporting events.
    pub fn disconnect(&mut self, route: Route) {
        let entry = &mut self[route.interface];
        let owner = entry.owners.get_mut(route.connection.0 as usize).and_then(Option::take);
        entry.users -= usize::from(owner.is_some());
        if let Some(interface) = &mut entry.interface {
            interface.disconnect(route.connection);
        }
    }

    /// Lets an interface's held-back messages go, and says whether that takes a progress call.
    pub fn needs_progress_to_flush(&mut self, id: InterfaceId) -> bool {
        self[id].users > 0 && self[id].interface.as_mut().is_some_and(|it| !it.flush())
    }

    /// Prepares for sleep; false if there is work to do first.
    pub fn arm(&mut self) -> bool {
        self.entries.iter_mut().filter(|entry| entry.wants_progress()).all(|entry| {
            !entry.is_signalled && entry.interface.as_mut().is_none_or(|interface| interface.arm())
        })
    }
}

impl<O> Index<InterfaceId> for Interfaces<O> {
    type Output = Entry<O>;

    #[inline(always)]
    fn index(&self, id: InterfaceId) -> &Entry<O> {
        &self.entries[usize::from(id.0)]
    }
}

impl<O> IndexMut<InterfaceId> for Interfaces<O> {
    #[inline(always)]
    fn index_mut(&mut self, id: InterfaceId) -> &mut Entry<O> {
        &mut self.entries[usize::from(id.0)]
    }
}
