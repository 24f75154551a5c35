//! Choosing a protocol from capabilities and costs.
//!
//! [`Lanes`] are the transports that two workers share. A [`Situation`] adds the two sides' memory.
//! Each protocol has an estimated cost for the pair, and the cheapest for each range of lengths
//! makes a [`Table`]. Peers with the same lanes share their tables.

mod estimates;
mod explanation;
mod lanes;
mod protocol;
pub(crate) mod race;
mod selector;
mod situation;
mod table;

pub use explanation::{Choice, Explanation, Operation, Rejection};
pub use lanes::{Lanes, Proximity, Transport, message_lanes};
pub use protocol::{Protocol, ProtocolSet, Scheme, Way};
pub use selector::{Policy, Selector};
use situation::{Estimate, Inputs, MEMCPY};
pub use situation::{Side, Situation};
pub use table::Table;
