//! The `UCX_TCP_*` settings.

use std::ops::RangeInclusive;

use rustix::net::AddressFamily;
use ucs::settings::{
    Declaration, DeviceList, Limit, Lookup, Setting, SettingError, ValueError, general, parse,
};

static PORT_RANGE: Setting<Option<RangeInclusive<u16>>> = Setting::new(
    "UCX_TCP_PORT_RANGE",
    "0",
    parse::port_range,
    "The ports to listen on, such as 40000-40009, or 0 for any. Each worker takes one.",
);

static NODELAY: Setting<bool> = Setting::new(
    "UCX_TCP_NODELAY",
    "y",
    parse::switch,
    "Whether short writes leave at once. With no, Nagle's algorithm may delay and merge them.",
);

static SNDBUF: Setting<Limit<usize>> = Setting::new(
    "UCX_TCP_SNDBUF",
    "auto",
    parse::size,
    "The size of each socket's send buffer. With auto the kernel adapts it to the connection.",
);

static RCVBUF: Setting<Limit<usize>> = Setting::new(
    "UCX_TCP_RCVBUF",
    "auto",
    parse::size,
    "The size of each socket's receive buffer. With auto the kernel adapts it to the connection.",
);

static AF_PRIO: Setting<Vec<AddressFamily>> = Setting::new(
    "UCX_TCP_AF_PRIO",
    "inet,inet6",
    families,
    "The address families to use, the preferred one first: inet for IPv4, inet6 for IPv6.",
);

pub const DECLARATIONS: &[Declaration] = &[
    PORT_RANGE.declaration(),
    NODELAY.declaration(),
    SNDBUF.declaration(),
    RCVBUF.declaration(),
    AF_PRIO.declaration(),
];

/// The values in force.
#[derive(Debug)]
pub struct Options {
    pub devices: DeviceList,
    pub families: Vec<AddressFamily>,
    pub ports: Option<RangeInclusive<u16>>,
    pub nodelay: bool,
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
}

impl Options {
    pub fn read(settings: &dyn Lookup) -> Result<Self, SettingError> {
        Ok(Self {
            devices: general::NET_DEVICES.get(settings)?,
            families: AF_PRIO.get(settings)?,
            ports: PORT_RANGE.get(settings)?,
            nodelay: NODELAY.get(settings)?,
            send_buffer: buffer_size(SNDBUF.get(settings)?),
            receive_buffer: buffer_size(RCVBUF.get(settings)?),
        })
    }
}

/// The socket option takes an `int`, which the kernel then caps by its own limit.
fn buffer_size(limit: Limit<usize>) -> Option<usize> {
    match limit {
        Limit::Auto => None,
        Limit::Infinite => Some(i32::MAX as usize),
        Limit::Value(size) => Some(size.min(i32::MAX as usize)),
    }
}

fn families(text: &str) -> Result<Vec<AddressFamily>, ValueError> {
    let choices = [("inet", AddressFamily::INET), ("inet6", AddressFamily::INET6)];
    text.split(',').map(|word| parse::choice(word.trim(), &choices)).collect()
}
