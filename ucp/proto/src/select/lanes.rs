//! The transports that two workers share.

use std::sync::Arc;

use ucs::attributes::{Attributes, Capabilities, Cost, Reach};
use ucs::memory::MemoryType;

use crate::memory::{Class, Traits};

/// Where a peer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Proximity {
    /// It is this worker.
    SameWorker,
    /// It has proved to be a process of this user on this host.
    SameHost,
    /// It is on another host, or is treated so because it has not proved otherwise.
    OtherHost,
}

impl Proximity {
    fn needs(self) -> Reach {
        match self {
            Self::SameWorker => Reach::WORKER,
            Self::SameHost => Reach::HOST,
            Self::OtherHost => Reach::NETWORK,
        }
    }
}

/// All that selection knows of a transport that has opened.
#[derive(Debug)]
pub struct Transport {
    /// Its place among the transports of its context.
    pub index: usize,
    pub name: String,
    pub attributes: Attributes,
    /// Whether `UCX_TLS` lets transfers use it.
    pub is_allowed: bool,
}

/// A transport, or why the two workers cannot use it.
type Lane = Result<Arc<Transport>, String>;

#[derive(Debug)]
pub struct Lanes {
    pub proximity: Proximity,
    /// Carries every message, which is what keeps their order.
    pub message: Arc<Transport>,
    access: Lane,
    /// Those that can be used come first.
    mappers: Vec<(MemoryType, Lane)>,
    copiers: Vec<Arc<Transport>>,
}

/// The allowed transports that carry messages and could lead to such a peer, best first.
pub fn message_lanes(transports: &[Arc<Transport>], proximity: Proximity) -> Vec<&Arc<Transport>> {
    let suits = |attributes: &Attributes| {
        attributes.can(Capabilities::MESSAGES) && attributes.reach >= proximity.needs()
    };
    let mut lanes: Vec<&Arc<Transport>> = transports
        .iter()
        .filter(|transport| transport.is_allowed && suits(&transport.attributes))
        .collect();
    lanes.sort_by(|first, second| {
        first.attributes.message.seconds(4096).total_cmp(&second.attributes.message.seconds(4096))
    });
    lanes
}

impl Lanes {
    /// `peer_has` says whether the peer may use the transport of a name.
    pub fn new(
        transports: &[Arc<Transport>],
        message: &Arc<Transport>,
        proximity: Proximity,
        peer_has: impl Fn(&str) -> bool,
    ) -> Self {
        let lane = |transport: &Arc<Transport>| match transport.name.as_str() {
            name if transport.attributes.reach < proximity.needs() => Err(format!(
                "{name} does not lead to other hosts, or to a peer that cannot show that it is this user's process on this host"
            )),
            name if !transport.is_allowed => Err(format!("UCX_TLS leaves out {name}")),
            name if !peer_has(name) => {
                Err(format!("the peer lacks {name}, or its UCX_TLS leaves it out"))
            }
            _ => Ok(Arc::clone(transport)),
        };
        let playing = |role: Capabilities| {
            transports.iter().filter(move |transport| transport.attributes.can(role))
        };

        // A transport that carries messages gives access only over its own connection.
        let accessors = playing(Capabilities::PUT | Capabilities::GET).filter(|transport| {
            Arc::ptr_eq(transport, message) || !transport.attributes.can(Capabilities::MESSAGES)
        });
        let seconds = |lane: &Lane| {
            lane.as_ref()
                .map_or(f64::INFINITY, |transport| transport.attributes.access.seconds(1 << 20))
        };
        let access =
            accessors.map(lane).min_by(|first, second| seconds(first).total_cmp(&seconds(second)));

        let mut mappers: Vec<(MemoryType, Lane)> = playing(Capabilities::MAP)
            .map(|transport| (transport.attributes.memory_type, lane(transport)))
            .collect();
        mappers.sort_by_key(|(_, lane)| lane.is_err());

        Self {
            proximity,
            message: Arc::clone(message),
            access: access
                .unwrap_or_else(|| Err("no transport gives access to the peer's memory".into())),
            mappers,
            copiers: playing(Capabilities::COPY).cloned().collect(),
        }
    }

    /// Equal for equal lanes.
    pub fn signature(&self) -> String {
        let lanes = self.mappers.iter().map(|(_, lane)| lane).chain([&self.access]);
        let names: Vec<&str> = lanes
            .map(|lane| {
                lane.as_ref().map_or_else(String::as_str, |transport| transport.name.as_str())
            })
            .collect();
        format!("{:?} {} {names:?}", self.proximity, self.message.name)
    }

    pub fn message(&self) -> &Attributes {
        &self.message.attributes
    }

    /// The transport that reads and writes the other side's memory.
    pub fn access(&self) -> Result<&Arc<Transport>, &str> {
        self.access.as_ref().map_err(String::as_str)
    }

    /// Whether there is an access lane, and it is this side's CPU that copies, with no keys.
    #[inline]
    pub fn accesses_by_cpu(&self) -> bool {
        self.access().map(|lane| &lane.attributes).is_ok_and(|lane| {
            lane.can(Capabilities::ACCESS_USES_CPU) && !lane.can(Capabilities::REGISTER)
        })
    }

    /// The access lane, if it reaches memory of `class`.
    pub fn access_to(&self, class: Class) -> Result<&Arc<Transport>, &str> {
        match self.access()? {
            _ if class.has(Traits::UNREGISTERED) => Err("the memory could not be registered"),
            lane if !class.is_host()
                && !lane.attributes.can(Capabilities::ACCESS_DEVICE_MEMORY) =>
            {
                Err("the transport reaches only host memory")
            }
            lane => Ok(lane),
        }
    }

    /// The access lane, if it reaches memory of `class` by keys.
    pub fn registrar(&self, class: Class) -> Option<&Arc<Transport>> {
        self.access_to(class).ok().filter(|lane| lane.attributes.can(Capabilities::REGISTER))
    }

    /// Whether a mapping or an unregistered access can be revoked, which takes a word of shared memory.
    pub fn leases(&self) -> Result<(), &str> {
        self.mapper(Class::LIBRARY).map(drop)
    }

    /// The transport by which one side maps memory of `class` that the other has.
    pub fn mapper(&self, class: Class) -> Result<&Arc<Transport>, &str> {
        let mapper = self.mapper_of(class.memory_type)?;
        if !class.has(Traits::EXPORTABLE) {
            return Err(if class.is_host() {
                "only host buffers that Ucxide allocated can be mapped"
            } else {
                "the allocation has no IPC handle, as is so for managed, pool and unexportable VMM memory"
            });
        }
        if !class.has(Traits::PLAIN_KEY) && !self.message().can(Capabilities::DESCRIPTORS) {
            return Err("mapping this memory needs a connection that carries file descriptors");
        }
        Ok(mapper)
    }

    /// Whether one side could reach the other's memory of `class` by itself.
    pub fn reaches(&self, class: Class) -> bool {
        self.access_to(class).is_ok() || self.mapper(class).is_ok()
    }

    pub fn mapper_of(&self, memory_type: MemoryType) -> Result<&Arc<Transport>, &str> {
        let first = self.mappers.iter().find(|(mapped, _)| *mapped == memory_type);
        let (_, lane) = first.ok_or("no transport maps this type of memory")?;
        lane.as_ref().map_err(String::as_str)
    }

    /// This side's copier for a memory type. The peer's is taken to cost the same.
    pub fn copier(&self, memory_type: MemoryType) -> Option<&Arc<Transport>> {
        self.copiers.iter().find(|transport| transport.attributes.memory_type == memory_type)
    }

    /// The cost of moving bytes between memory of `class` and a staging buffer.
    pub fn staging_cost(&self, class: Class) -> Cost {
        /// For a vendor whose module only the peer has.
        const TYPICAL: Cost = Cost::new(8.0, 25.0);
        if class.is_host() {
            return super::situation::MEMCPY;
        }
        self.copier(class.memory_type).map_or(TYPICAL, |copier| copier.attributes.host_copy)
    }
}
