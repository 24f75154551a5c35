//! The simulated machine, as the environment describes it.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use crate::device::Card;
use crate::work::connection::Sharing;

pub(crate) struct Settings {
    /// The cards that this process sees, indexed by device ordinal.
    pub(crate) visible: Vec<Card>,
    pub(crate) name: String,
    /// Bytes of memory on each card.
    pub(crate) memory: usize,
    pub(crate) delay: Duration,
    /// An IPC handle does not open while an older allocation at its address is mapped.
    pub(crate) already_mapped: bool,
    /// `None` gives each stream a hardware queue of its own.
    pub(crate) sharing: Option<Sharing>,
}

pub(crate) fn get() -> &'static Settings {
    static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings {
        visible: visible(variable("SIM_CUDA_DEVICES").unwrap_or(2)),
        name: variable("SIM_CUDA_NAME").unwrap_or_else(|| "Simulated CUDA device".into()),
        memory: variable("SIM_CUDA_MEMORY").unwrap_or(8 << 30),
        delay: Duration::from_micros(variable("SIM_CUDA_DELAY_US").unwrap_or(100)),
        already_mapped: variable::<String>("SIM_CUDA_ALREADY_MAPPED").is_some(),
        sharing: (variable("CUDA_DEVICE_MAX_CONNECTIONS").map(Sharing::Connections))
            .or(variable("GPU_MAX_HW_QUEUES").map(Sharing::ByPriority)),
    });
    &SETTINGS
}

/// Panics on a malformed value, since a test that ran without its setting would prove nothing.
pub(crate) fn variable<T: FromStr>(name: &str) -> Option<T> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} has the malformed value {value:?}")))
}

/// `CUDA_VISIBLE_DEVICES` lists indices or UUID prefixes, and ends at its first unknown entry.
fn visible(count: u8) -> Vec<Card> {
    let cards = || (0..count).map(Card);
    let Some(list) = variable::<String>("CUDA_VISIBLE_DEVICES") else { return cards().collect() };
    let find = |entry: &str| {
        cards().find(|card| match entry.strip_prefix("GPU-") {
            Some(prefix) => card.uuid_digits().starts_with(&prefix.replace('-', "")),
            None => entry.parse() == Ok(card.0),
        })
    };
    list.split(',').map(str::trim).map_while(find).collect()
}
