//! What the tag of one of the core's active messages says here.
//!
//! The core has one connection between two workers, and UCP any number of endpoints, each with a
//! counterpart and a stream of its own. So all that is for one endpoint names it in the tag.

/// Tells apart a worker's endpoints to one peer: a count, and in the two low bits what it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EndpointId(u32);

/// How an endpoint finds its counterpart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pairing {
    /// The nth that each of two workers makes from the other's address belong together.
    ByOrder = 0,
    /// Those that a worker makes to itself with `NO_LOOPBACK` belong together in twos.
    WithNext = 1,
    /// The two ends of what came through a listener, by the client's count.
    Client = 2,
    Server = 3,
}

impl EndpointId {
    pub fn new(pairing: Pairing, count: u32) -> Self {
        Self(count << 2 | pairing as u32)
    }

    pub fn pairing(self) -> Pairing {
        [Pairing::ByOrder, Pairing::WithNext, Pairing::Client, Pairing::Server][self.0 as usize & 3]
    }

    pub fn count(self) -> u32 {
        self.0 >> 2
    }

    pub fn is_through_listener(self) -> bool {
        matches!(self.pairing(), Pairing::Client | Pairing::Server)
    }

    pub fn counterpart(self) -> Self {
        match self.pairing() {
            Pairing::ByOrder => self,
            Pairing::WithNext => Self(self.0 ^ 4),
            Pairing::Client | Pairing::Server => Self(self.0 ^ 1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// For the handler with this id, with the sender's `UCP_AM_SEND_FLAG_*`.
    Handler {
        id: u16,
        flags: u8,
    },
    Stream,
    /// A client calls on a listener.
    Call,
    /// The listener's answers. An acceptance holds the address of the worker that has the endpoint.
    Accept,
    Reject,
    /// The client has reached that worker.
    Join,
    /// The counterpart has been closed.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    pub purpose: Purpose,
    /// The endpoint, as the receiver names it.
    pub to: EndpointId,
}

impl Label {
    #[inline]
    pub fn to_tag(self) -> u64 {
        let low = match self.purpose {
            Purpose::Handler { id, flags } => u32::from(id) | u32::from(flags) << 16,
            Purpose::Stream => 1 << 24,
            Purpose::Call => 2 << 24,
            Purpose::Accept => 3 << 24,
            Purpose::Reject => 4 << 24,
            Purpose::Join => 5 << 24,
            Purpose::Close => 6 << 24,
        };
        u64::from(self.to.0) << 32 | u64::from(low)
    }

    #[inline]
    pub fn from_tag(tag: u64) -> Option<Self> {
        let purpose = match tag as u32 >> 24 {
            0 => Purpose::Handler { id: tag as u16, flags: (tag >> 16) as u8 },
            1 => Purpose::Stream,
            2 => Purpose::Call,
            3 => Purpose::Accept,
            4 => Purpose::Reject,
            5 => Purpose::Join,
            6 => Purpose::Close,
            _ => return None,
        };
        Some(Self { purpose, to: EndpointId((tag >> 32) as u32) })
    }
}
