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
    tables: Vec<Table>,
    /// Each table's place, by the address of its lanes, which the map above keeps alive, and its
    /// situation.
    places: FxHashMap<(usize, u64, u64, u64), usize>,
}

impl Selector {
    /// The one copy of `lanes` that all peers which have them share.
    pub fn intern(&mut self, lanes: Lanes) -> Arc<Lanes> {
        Arc::clone(self.lanes.entry(lanes.signature()).or_insert_with(|| Arc::new(lanes)))
    }

    #[inline]
    pub fn table(&mut self, config: &Config, lanes: &Arc<Lanes>, situation: Situation) -> &Table {
        let [source, sink, rest] = situation.words();
        let key = (Arc::as_ptr(lanes) as usize, source, sink, rest);
        let known = self.places.get(&key).copied();
        let place = known.unwrap_or_else(|| {
            let place = self.build(&Inputs { config, lanes, situation });
            self.places.insert(key, place);
            place
        });
        &self.tables[place]
    }

    #[cold]
    fn build(&mut self, inputs: &Inputs<'_>) -> usize {
        // A peer names memory types freely, so the number of situations has no bound of its own.
        if self.tables.len() > 1 << 14 {
            self.tables.clear();
            self.places.clear();
        }
        let table = Table::build(inputs);
        if inputs.config.log_tables {
            // The user asked for this by name, so it must pass the default level.
            log!(Warn, "{}", Explanation::of_table(inputs, &table));
        }
        self.tables.push(table);
        self.tables.len() - 1
    }
}
