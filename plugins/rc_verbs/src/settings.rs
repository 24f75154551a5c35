//! The `UCX_RC_VERBS_*` settings, which are also read as `UCX_RC_*` and `UCX_IB_*`.

use std::ops::RangeInclusive;
use std::time::Duration;

use ibverbs_sys::{IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096, ibv_mtu};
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

static GID_INDEX: Setting<Option<u8>> = setting!(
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
    "The traffic class of packets, from 0 to 255: four times the DSCP, plus the ECN bits. With auto, \
     RoCE v2 takes the port's global class if it has one and else 106, and other links take 0."
);

static PARTITION: Setting<Option<u16>> = setting!(
    "PKEY",
    "auto",
    partition,
    "The InfiniBand partition, such as 0x8012; the membership bit is ignored. auto means the first \
     in each port's table of which it is a full member."
);

static IS_GLOBAL: Setting<bool> = setting!(
    "IS_GLOBAL",
    "n",
    parse::switch,
    "Whether InfiniBand packets always have a global route header. They have one anyway where \
     either port needs it."
);

static HOP_LIMIT: Setting<u64> = setting!(
    "HOP_LIMIT",
    "255",
    |text| parse::clamped("UCX_IB_HOP_LIMIT", text, 0..=255),
    "The routers that a packet with a global route header may pass."
);

static PATH_MTU: Setting<Option<ibv_mtu>> = setting!(
    "PATH_MTU",
    "default",
    path_mtu,
    "The longest packet: 512, 1024, 2048 or 4096. By default it is the smaller of the two ports' \
     MTUs, or 1024 if the network between them loses longer ones."
);

static GPU_DIRECT: Setting<Ternary> = setting!(
    "GPU_DIRECT_RDMA",
    "try",
    parse::ternary,
    "Whether the NIC reads and writes GPU memory itself. With no, GPU memory is staged through \
     host buffers. With try, it is staged if the NIC cannot reach it, or if every NIC is on another \
     NUMA node than the GPU. With yes, a transfer that would need staging fails."
);

static DMABUF: Setting<bool> = setting!(
    "DMABUF",
    "y",
    parse::switch,
    "Whether GPU memory is registered as a dma-buf, before the peer-memory module is tried."
);

static RELAXED_ORDERING: Setting<Option<bool>> = setting!(
    "PCI_RELAXED_ORDERING",
    "auto",
    |text| if is_auto(text) { Ok(None) } else { Ok(Some(parse::ternary(text)? != Ternary::No)) },
    "Whether the NIC's writes to memory may overtake each other. With auto that is allowed in host \
     memory that no peer writes, in all memory on AMD processors, and in GPU memory on Intel's \
     Emerald Rapids."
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
    "4096",
    |text| parse::clamped("UCX_RC_RX_QUEUE_LEN", text, 8..=16384),
    "The most receive buffers, of 8 KiB, that a worker has on a port. It starts with 512, of which \
     one peer may fill half, and adds more as peers connect. There are fewer if RLIMIT_MEMLOCK is low."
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
    PARTITION.declaration(),
    IS_GLOBAL.declaration(),
    HOP_LIMIT.declaration(),
    PATH_MTU.declaration(),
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
    pub traffic_class: Option<u8>,
    /// Without the membership bit.
    pub partition: Option<u16>,
    pub is_global: bool,
    pub hop_limit: u8,
    pub path_mtu: Option<ibv_mtu>,
    pub gpu_direct: Ternary,
    pub dmabuf: bool,
    pub relaxed_ordering: Option<bool>,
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
            traffic_class: TRAFFIC_CLASS.get(settings)?,
            partition: PARTITION.get(settings)?,
            is_global: IS_GLOBAL.get(settings)?,
            hop_limit: HOP_LIMIT.get(settings)? as u8,
            path_mtu: PATH_MTU.get(settings)?,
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

/// A setting whose value can name what a port lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSetting {
    GidIndex,
    Partition,
}

impl PortSetting {
    pub fn refuse(self, settings: &dyn Lookup, problem: ValueError) -> SettingError {
        match self {
            Self::GidIndex => GID_INDEX.refuse(settings, problem),
            Self::Partition => PARTITION.refuse(settings, problem),
        }
    }
}

fn is_auto(text: &str) -> bool {
    text.eq_ignore_ascii_case("auto")
}

fn partition(text: &str) -> Result<Option<u16>, ValueError> {
    const MEMBERSHIP: u16 = 0x8000;
    let key = u16::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16);
    match key.map(|key| key & !MEMBERSHIP) {
        _ if is_auto(text) => Ok(None),
        Ok(partition @ 1..) => Ok(Some(partition)),
        _ => Err(ValueError::expected("auto, or a partition key in hexadecimal, such as 0x8012")),
    }
}

fn path_mtu(text: &str) -> Result<Option<ibv_mtu>, ValueError> {
    let choices = [
        ("default", None),
        ("auto", None),
        ("512", Some(IBV_MTU_512)),
        ("1024", Some(IBV_MTU_1024)),
        ("2048", Some(IBV_MTU_2048)),
        ("4096", Some(IBV_MTU_4096)),
    ];
    parse::choice(text, &choices)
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
