//! What a test can learn about a process's use of a host.

use std::ops::Sub;

use crate::shared::mapping::Word;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What one process has done on one host. Subtract two to see what happened in between.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts { $($(#[$doc])* pub $name: u64,)* }

        impl Sub for Counts {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name - earlier.$name,)* }
            }
        }

        #[repr(C)]
        pub(crate) struct Counters { $(pub $name: Word,)* }

        impl Counters {
            pub fn read(&self) -> Counts {
                Counts { $($name: self.$name.get(),)* }
            }
        }
    };
}

counts! {
    /// Memory regions made.
    registrations,
    /// Memory regions destroyed.
    deregistrations,
    /// Calls of `post_send`.
    posts,
    /// Work requests that those calls accepted.
    requests,
    /// Requests that are sends.
    sends,
    /// Requests that are RDMA writes.
    writes,
    /// Requests that are RDMA reads.
    reads,
    /// Requests that are atomics.
    atomics,
    /// Requests on a queue pair that is connected to itself. They also count under their kind.
    loopback_requests,
    /// Requests with `IBV_SEND_FENCE`.
    fences,
    /// RNR NAKs that this process's sends got.
    receiver_not_ready,
    /// Queue pairs created.
    queue_pairs_made,
    /// Events that `ibv_get_async_event` returned.
    async_events_read,
    /// A Lamport clock of one-way network crossings. Polling a receive raises it to the sender's
    /// clock at the post plus 1. Polling a read, a write or an atomic raises it to its own value at
    /// the post plus 2. Loopback adds nothing, and neither does the completion of a send.
    hops,
}

/// The path of a connected queue pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathInfo {
    /// The name of its device.
    pub device: String,
    /// Whether its packets have a GRH.
    pub is_global: bool,
    /// The P_Key itself, not its index.
    pub pkey: u16,
    /// The index of its source GID.
    pub sgid_index: u8,
    /// The GRH's traffic class.
    pub traffic_class: u8,
    /// The GRH's hop limit.
    pub hop_limit: u8,
    /// The service level.
    pub service_level: u8,
    /// The path MTU in bytes.
    pub mtu: u32,
}

/// A live memory region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegistrationInfo {
    /// The verb that made it, such as `ibv_reg_mr`.
    pub verb: &'static str,
    /// The name of its device.
    pub device: String,
    /// The address by which requests name its first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: usize,
    /// Its `IBV_ACCESS_` flags.
    pub access: u32,
    /// Where it starts in its dma-buf, if it has one.
    pub dmabuf_offset: Option<u64>,
}
