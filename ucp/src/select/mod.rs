//! Choosing a protocol from capabilities and costs.
//!
//! [`Lanes`] are the transports that two workers share. A [`Situation`] adds the two sides' memory.
//! Each protocol estimates its cost for the pair, and the cheapest for each range of lengths makes
//! a [`Table`]. Peers with the same lanes share their tables.

mod explanation;
mod lanes;
mod situation;
mod table;

use std::sync::Arc;

pub use explanation::{Choice, Explanation, Operation, Rejection};
pub use lanes::Proximity;
pub(crate) use lanes::{Lanes, message_lanes};
use rustc_hash::FxHashMap;
pub(crate) use situation::{Estimate, Inputs, MEMCPY, Side, Situation};
pub(crate) use table::Table;

use crate::config::Config;

/// The tables that one worker has needed so far.
#[derive(Default)]
pub(crate) struct Selector {
    lanes: FxHashMap<String, Arc<Lanes>>,
    /// By the address of the lanes, which the map above keeps alive.
    tables: FxHashMap<(usize, Situation), Table>,
}

impl Selector {
    /// The one copy of `lanes` that all peers which have them share.
    pub fn intern(&mut self, lanes: Lanes) -> Arc<Lanes> {
        Arc::clone(self.lanes.entry(lanes.signature()).or_insert_with(|| Arc::new(lanes)))
    }

    pub fn table(&mut self, config: &Config, lanes: &Arc<Lanes>, situation: Situation) -> &Table {
        // A peer names memory types freely, so the number of situations has no bound of its own.
        if self.tables.len() > 1 << 14 {
            self.tables.clear();
        }
        self.tables.entry((Arc::as_ptr(lanes) as usize, situation)).or_insert_with(|| {
            let inputs = Inputs { config, lanes, situation };
            let table = Table::build(&inputs);
            if config.log_tables {
                // The user asked for this by name, so it must pass the default level.
                log!(Warn, "{}", Explanation::of_table(&inputs, &table));
            }
            table
        })
    }
}
