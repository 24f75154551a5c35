//! The `UCX_RC_VERBS_*` settings, which are also read as `UCX_RC_*` and `UCX_IB_*`.

use std::ops::RangeInclusive;
use std::time::Duration;

use ucs::settings::{
    Declaration, DeviceList, Limit, Lookup, Setting, SettingError, Ternary, ValueError, general,
    parse,
};

/// A registration is made on no more ports than this.
pub const MOST_RAILS: usize = 8;

/// Declares a setting under its three names.
macro_rules! setting {
    ($name:literal, $default:literal, $parse:expr, $help:literal) => {
        Setting::new(concat!("UCX_RC_VERBS_", $name), $default, $parse, $help)
            .or(&[concat!("UCX_RC_", $name), concat!("UCX_IB_", $name)])
    };
}

pub static GID_INDEX: Setting<Option<u8>> = setting!(
    "GID_INDEX",
    "auto",
    |text| automatic_or_up_to(text, 255),
    "The entry of each port's GID table to use. With auto, RoCE ports take a routable RoCE v2 \
     address, IPv4 before IPv6."
);

static SERVICE_LEVEL: Setting<Option<u8>> = setting!(
    "SL",
    "auto",
    |text| automatic_or_up_to(text, 15),
    "The InfiniBand service level, or the RoCE priority, from 0 to 15. auto means 0."
);

static TRAFFIC_CLASS: Setting<Option<u8>> = setting!(
    "TRAFFIC_CLASS",
    "auto",
    |text| automatic_or_up_to(text, 255),
    "The traffic class of RoCE packets, from 0 to 255: four times the DSCP. auto means 0."
);

static GPU_DIRECT: Setting<Ternary> = setting!(
    "GPU_DIRECT_RDMA",
    "try",
    parse::ternary,
    "Whether the NIC reads and writes GPU memory itself. With no, GPU memory is staged through \
     host buffers; with yes, it is an error if it would have to be."
);

static DMABUF: Setting<bool> = setting!(
    "DMABUF",
    "y",
    parse::switch,
    "Whether GPU memory is registered as a dma-buf, before the peer-memory module is tried."
);

static RELAXED_ORDERING: Setting<Ternary> = setting!(
    "PCI_RELAXED_ORDERING",
    "auto",
    parse::ternary,
    "Whether the NIC's writes to memory may overtake each other. With auto they may in host \
     memory that no peer writes; with yes, everywhere."
);

static TIMEOUT: Setting<Limit<Duration>> = setting!(
    "TIMEOUT",
    "1s",
    parse::time,
    "How long the NIC waits for an acknowledgement before it sends a packet again."
);

static RETRY_COUNT: Setting<u64> = setting!(
    "RETRY_COUNT",
    "6",
    |text| parse::clamped("UCX_RC_RETRY_COUNT", text, 0..=7),
    "How often the NIC sends a packet again before the connection fails, up to 7. Soft-RoCE takes \
     7 to mean for ever."
);

static RX_QUEUE_LEN: Setting<u64> = setting!(
    "RX_QUEUE_LEN",
    "512",
    |text| parse::clamped("UCX_RC_RX_QUEUE_LEN", text, 8..=16384),
    "The receive buffers of a worker, of 8 KiB each. One peer may fill half of them. There are \
     fewer if RLIMIT_MEMLOCK is low."
);

static POOL_SIZE: Setting<u64> = setting!(
    "POOL_SIZE",
    "4",
    |text| parse::clamped("UCX_RC_VERBS_POOL_SIZE", text, 1..=1024),
    "The queue pairs that a worker keeps ready for new connections, from 1 to 1024."
);

static WIREUP_DEVICES: Setting<DeviceList> = setting!(
    "WIREUP_DEVICES",
    "all",
    DeviceList::parse,
    "The IP devices, such as eth0, on which a worker listens for the TCP side channel that sets \
     up its connections."
);

static WIREUP_PORT_RANGE: Setting<Option<RangeInclusive<u16>>> = setting!(
    "WIREUP_PORT_RANGE",
    "0",
    parse::port_range,
    "The TCP ports for the side channel, such as 41000-41009, or 0 for any. Each worker that \
     listens takes one."
);

static RENDEZVOUS_RAILS: Setting<usize> = Setting::new(
    "UCX_MAX_RNDV_RAILS",
    "2",
    rails,
    "The most RDMA ports that share one long transfer. The larger of this and UCX_MAX_RMA_RAILS \
     applies to messages, puts and gets alike.",
);

static ACCESS_RAILS: Setting<usize> =
    Setting::new("UCX_MAX_RMA_RAILS", "1", rails, "See UCX_MAX_RNDV_RAILS.");

pub const DECLARATIONS: &[Declaration] = &[
    GID_INDEX.declaration(),
    SERVICE_LEVEL.declaration(),
    TRAFFIC_CLASS.declaration(),
    GPU_DIRECT.declaration(),
    DMABUF.declaration(),
    RELAXED_ORDERING.declaration(),
    TIMEOUT.declaration(),
    RETRY_COUNT.declaration(),
    RX_QUEUE_LEN.declaration(),
    POOL_SIZE.declaration(),
    WIREUP_DEVICES.declaration(),
    WIREUP_PORT_RANGE.declaration(),
    RENDEZVOUS_RAILS.declaration(),
    ACCESS_RAILS.declaration(),
];

/// The values in force.
#[derive(Debug)]
pub struct Options {
    pub devices: DeviceList,
    pub gid_index: Option<u8>,
    pub service_level: u8,
    pub traffic_class: u8,
    pub gpu_direct: Ternary,
    pub dmabuf: bool,
    pub relaxed_ordering: Ternary,
    /// As a queue pair takes it: 4.096 µs times 2 to this power, or 0 for no time-out.
    pub timeout: u8,
    pub retry_count: u8,
    pub receive_buffers: usize,
    pub pool_size: usize,
    pub wireup_devices: DeviceList,
    pub wireup_ports: Option<RangeInclusive<u16>>,
    pub rails: usize,
}

impl Options {
    pub fn read(settings: &dyn Lookup) -> Result<Self, SettingError> {
        Ok(Self {
            devices: general::NET_DEVICES.get(settings)?,
            gid_index: GID_INDEX.get(settings)?,
            service_level: SERVICE_LEVEL.get(settings)?.unwrap_or(0),
            traffic_class: TRAFFIC_CLASS.get(settings)?.unwrap_or(0),
            gpu_direct: GPU_DIRECT.get(settings)?,
            dmabuf: DMABUF.get(settings)?,
            relaxed_ordering: RELAXED_ORDERING.get(settings)?,
            timeout: timeout_exponent(TIMEOUT.get(settings)?),
            retry_count: RETRY_COUNT.get(settings)? as u8,
            receive_buffers: RX_QUEUE_LEN.get(settings)? as usize,
            pool_size: POOL_SIZE.get(settings)? as usize,
            wireup_devices: WIREUP_DEVICES.get(settings)?,
            wireup_ports: WIREUP_PORT_RANGE.get(settings)?,
            rails: RENDEZVOUS_RAILS.get(settings)?.max(ACCESS_RAILS.get(settings)?),
        })
    }
}

fn automatic_or_up_to(text: &str, most: u8) -> Result<Option<u8>, ValueError> {
    match parse::count(text) {
        Ok(Limit::Auto) => Ok(None),
        Ok(Limit::Value(value)) if value <= most.into() => Ok(Some(value as u8)),
        _ => Err(ValueError::expected(format_args!("auto, or a whole number from 0 to {most}"))),
    }
}

fn rails(text: &str) -> Result<usize, ValueError> {
    Ok(match parse::count(text)? {
        Limit::Auto => 2,
        Limit::Infinite => MOST_RAILS,
        Limit::Value(count) => count.clamp(1, MOST_RAILS),
    })
}

fn timeout_exponent(timeout: Limit<Duration>) -> u8 {
    let seconds = match timeout {
        Limit::Infinite => return 0,
        Limit::Auto => 1.0,
        Limit::Value(time) => time.as_secs_f64(),
    };
    (seconds / 4.096e-6).log2().round().clamp(1.0, 31.0) as u8
}

#[cfg(test)]
pub mod tests {
    use ucs::settings::Settings;

    use super::*;

    pub fn options(values: &[(&str, &str)]) -> Options {
        read(values).unwrap()
    }

    fn read(values: &[(&str, &str)]) -> Result<Options, SettingError> {
        let mut settings = Settings::empty();
        for (name, value) in values {
            settings.set(name, value);
        }
        Options::read(&settings)
    }

    #[test]
    fn the_most_specific_name_wins() {
        assert_eq!(options(&[("IB_SL", "1")]).service_level, 1);
        assert_eq!(options(&[("IB_SL", "1"), ("RC_SL", "2")]).service_level, 2);
        assert_eq!(options(&[("RC_SL", "2"), ("RC_VERBS_SL", "3")]).service_level, 3);
    }

    #[test]
    fn a_time_out_becomes_the_nearest_that_a_queue_pair_takes() {
        for (text, exponent) in [("1s", 18), ("67ms", 14), ("0", 1), ("9999m", 31), ("inf", 0)] {
            assert_eq!(options(&[("RC_TIMEOUT", text)]).timeout, exponent, "{text}");
        }
    }

    #[test]
    fn counts_are_held_to_their_range_and_a_bad_service_level_is_refused() {
        assert_eq!(options(&[("RC_RETRY_COUNT", "100")]).retry_count, 7);
        assert_eq!(options(&[("RC_VERBS_POOL_SIZE", "0")]).pool_size, 1);
        assert_eq!(options(&[("RC_VERBS_POOL_SIZE", "5000")]).pool_size, 1024);
        let refusal = read(&[("IB_SL", "16")]).unwrap_err().to_string();
        assert!(refusal.contains("UCX_IB_SL") && refusal.contains("0 to 15"), "{refusal}");
    }
}
