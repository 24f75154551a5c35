//! Connecting a queue pair to another, and what each must know of the other for that.

use ibverbs_sys::{IBV_MTU_256, ibv_ah_attr, ibv_mtu};
use uct::{Error, ErrorKind, Result};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::fabric::{Link, PortAddress, PortState};
use crate::host::{Host, random};
use crate::verbs::{Path, Pinned, QueuePair};

/// One of a device's flush pages, as a peer names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RemotePage {
    pub address: U64,
    pub key: U32,
}

impl RemotePage {
    fn of(page: &Pinned) -> Self {
        Self { address: page.entry(0, 0).addr.into(), key: page.remote_key().into() }
    }
}

/// What one end of a connection tells the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct QueuePairInfo {
    pub number: U32,
    /// The sequence number of its first packet.
    pub sequence: U32,
    /// The messages that it takes ahead of its worker.
    pub window: U16,
    pub mtu: u8,
    /// The reads and atomics that it can have under way.
    pub reads: u8,
    /// Whether it wants a global route header, if it is not 0.
    pub is_global: u8,
    /// Its port's address now, which may be newer than that in the worker's.
    pub address: PortAddress,
    pub sink: RemotePage,
    pub zeros: RemotePage,
}

/// A queue pair that is yet to be connected.
pub struct Unconnected {
    queue: QueuePair,
    pub info: QueuePairInfo,
    port: u8,
    state: PortState,
}

impl Unconnected {
    /// `queue` is new, and of the device of `port`.
    pub fn new(host: &Host, port: u8, queue: QueuePair) -> Result<Self> {
        let (adapter, name) = (queue.adapter(), || host.port(port).name());
        let state = host.status.port(port);
        let state = state
            .map_err(|reason| Error::new(ErrorKind::Unreachable, format!("{} {reason}", name())))?;
        let (attributes, pages) = (adapter.port(host.port(port).number)?, host.nic(port)?.pages()?);
        let info = QueuePairInfo {
            number: queue.number.into(),
            // Random, so that late packets for an earlier holder of the number do not fit.
            sequence: (random()? as u32 & 0xff_ffff).into(),
            window: 0.into(),
            mtu: attributes.mtu.min(host.options.path_mtu.unwrap_or(ibv_mtu::MAX)) as u8,
            reads: adapter
                .limits
                .max_qp_rd_atom
                .min(adapter.limits.max_qp_init_rd_atom)
                .clamp(1, 16) as u8,
            is_global: (attributes.needs_grh || host.options.is_global).into(),
            address: state.address,
            sink: RemotePage::of(&pages.sink),
            zeros: RemotePage::of(&pages.zeros),
        };
        Ok(Self { queue, info, port, state })
    }

    /// Keeps its packets to at most `mtu`.
    pub fn limited_to(mut self, mtu: ibv_mtu) -> Self {
        self.info.mtu = mtu.min(self.info.mtu.into()) as u8;
        self
    }

    /// The longest packet on a connection to `other`.
    pub fn mtu_with(&self, other: &QueuePairInfo) -> ibv_mtu {
        IBV_MTU_256.max(self.info.mtu.min(other.mtu).into())
    }

    /// Connects it. `timeout` is as [`Options::timeout`](crate::settings::Options::timeout).
    pub fn connect(self, host: &Host, other: &QueuePairInfo, timeout: u8) -> Result<QueuePair> {
        let (port, options, here, there) =
            (host.port(self.port), &host.options, self.info.address, other.address);
        let unreachable = |cause: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::Unreachable,
                format!("{} ({here}) does not reach {there}: {cause}", port.name()),
            )
        };
        here.affinity(&there)
            .ok_or_else(|| unreachable(&"they are on different fabrics or partitions"))?;
        let mut destination = ibv_ah_attr {
            dlid: there.lid.get(),
            sl: options.service_level,
            port_num: port.number,
            ..Default::default()
        };
        if here.link != Link::INFINIBAND || self.info.is_global != 0 || other.is_global != 0 {
            destination.is_global = 1;
            destination.grh.dgid.raw = there.gid;
            destination.grh.sgid_index = self.state.gid_index;
            destination.grh.hop_limit = options.hop_limit;
            destination.grh.traffic_class = self.state.traffic_class;
        }
        let path = Path {
            pkey_index: self.state.pkey_index,
            destination,
            mtu: self.mtu_with(other),
            peer_number: other.number.get(),
            peer_sequence: other.sequence.get(),
            own_sequence: self.info.sequence.get(),
            reads: self.info.reads.min(other.reads).max(1),
            timeout,
            retry_count: options.retry_count,
        };
        self.queue.connect(&path).map_err(|cause| unreachable(&cause))?;
        Ok(self.queue)
    }
}
