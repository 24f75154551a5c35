//! The question that each protocol answers, and the form of its answer.

use ucs::attributes::Cost;
use ucs::settings::Limit;

use super::Lanes;
use super::Policy;
use super::ProtocolSet;
use crate::memory::{Class, Traits};

/// One core's copy between host buffers.
pub const MEMCPY: Cost = Cost::new(0.02, 25.0);

/// One end of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Sender,
    Receiver,
}

/// All that a choice of protocol depends on, apart from the lanes and the length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Situation {
    pub source: Class,
    pub sink: Class,
    /// Two processes that share a GPU lose a time slice whenever they take turns at using it, so
    /// one of them is picked to do the copying both ways. This is the other.
    pub yields_gpu: Option<Side>,
    /// Whether the initiator moves the bytes with no message to the peer.
    pub one_sided: bool,
    /// Protocols that have failed, or that do not apply.
    pub excluded: ProtocolSet,
}

impl Situation {
    pub fn new(source: Class, sink: Class) -> Self {
        Self { source, sink, yields_gpu: None, one_sided: false, excluded: ProtocolSet::NONE }
    }

    /// What a sender assumes when it chooses between eager and rendezvous: a receiver like itself.
    pub fn assumed(source: Class) -> Self {
        Self::new(source, source.with(Traits::LENDABLE))
    }

    /// The memory of `side`, and that of the other.
    pub fn seen_from(&self, side: Side) -> (Class, Class) {
        match side {
            Side::Sender => (self.source, self.sink),
            Side::Receiver => (self.sink, self.source),
        }
    }

    /// All of it in three words, which hash and compare faster than its fields.
    #[inline(always)]
    pub fn words(self) -> [u64; 3] {
        let Self { source, sink, yields_gpu, one_sided, excluded } = self;
        let flags = yields_gpu.map_or(0, |side| 1 + side as u64) << 1 | u64::from(one_sided);
        let traits = u64::from(source.traits.bits()) << 16 | u64::from(sink.traits.bits());
        let name = |class: Class| u64::from_ne_bytes(class.memory_type.to_bytes());
        [name(source), name(sink), flags << 48 | u64::from(excluded.bits()) << 32 | traits]
    }

    pub fn on_host(&self) -> bool {
        self.source.is_host() && self.sink.is_host()
    }
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub policy: &'a Policy,
    pub lanes: &'a Lanes,
    pub situation: Situation,
}

/// What a protocol would cost.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub cost: Cost,
    /// The shortest transfer that it serves.
    pub shortest: usize,
    pub transports: Vec<String>,
}

impl Estimate {
    pub fn new(cost: Cost, transport: &str) -> Self {
        Self { cost, shortest: 0, transports: vec![transport.into()] }
    }

    pub fn using(mut self, transport: &str) -> Self {
        if !self.transports.iter().any(|known| known == transport) {
            self.transports.push(transport.into());
        }
        self
    }

    /// Adds a step that runs before or after all the rest.
    pub fn then(mut self, step: Cost) -> Self {
        self.cost = Cost {
            overhead: self.cost.overhead + step.overhead,
            bandwidth: (self.cost.bandwidth.recip() + step.bandwidth.recip()).recip(),
        };
        self
    }

    /// Adds a step that overlaps with the rest.
    pub fn alongside(mut self, step: Cost) -> Self {
        self.cost = Cost {
            overhead: self.cost.overhead + step.overhead,
            bandwidth: self.cost.bandwidth.min(step.bandwidth),
        };
        self
    }

    pub fn delayed(self, seconds: f64) -> Self {
        self.then(Cost { overhead: seconds, ..Cost::FREE })
    }
}

impl Inputs<'_> {
    /// The seconds that a rendezvous spends on `messages` control messages and its bookkeeping.
    pub fn negotiation(&self, messages: u32) -> f64 {
        const BOOKKEEPING: f64 = 0.5e-6;
        if self.situation.one_sided {
            0.0
        } else {
            f64::from(messages) * (self.lanes.message().message.overhead + BOOKKEEPING)
        }
    }

    /// Accounts for `side` using the copier of `class`'s memory.
    pub fn with_copier(&self, estimate: Estimate, side: Side, class: Class) -> Estimate {
        match self.lanes.copier(class.memory_type) {
            Some(copier) if self.situation.yields_gpu == Some(side) => {
                estimate.using(&copier.name).delayed(copier.attributes.turn)
            }
            Some(copier) => estimate.using(&copier.name),
            None => estimate,
        }
    }

    /// Adds, by `join`, each side's copy between its device memory and a staging buffer.
    pub fn with_device_copies(
        &self,
        estimate: Estimate,
        join: fn(Estimate, Cost) -> Estimate,
    ) -> Estimate {
        let sides = [(Side::Sender, self.situation.source), (Side::Receiver, self.situation.sink)];
        sides.into_iter().filter(|(_, class)| !class.is_host()).fold(
            estimate,
            |estimate, (side, class)| {
                self.with_copier(join(estimate, self.lanes.staging_cost(class)), side, class)
            },
        )
    }

    /// Keeps a zero-copy protocol to the lengths that `UCX_ZCOPY_THRESH` leaves it.
    pub fn zero_copy(&self, estimate: Estimate) -> Result<Estimate, String> {
        match self.policy.zero_copy_threshold {
            Limit::Auto => Ok(estimate),
            Limit::Value(shortest) => Ok(Estimate { shortest, ..estimate }),
            Limit::Infinite => Err("UCX_ZCOPY_THRESH is inf".into()),
        }
    }
}
