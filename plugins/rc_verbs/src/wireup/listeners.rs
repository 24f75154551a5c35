//! The sockets on which side channels arrive.

use std::net::{IpAddr, TcpListener};

use uct::{Error, ErrorKind, Result};

use super::address::MOST_ROUTES;
use crate::settings::Options;

/// Listens on each allowed address of the host, loopback first. It is an error if there is none.
pub fn listen(options: &Options) -> Result<Vec<TcpListener>> {
    let mut found =
        if_addrs::get_if_addrs().map_err(|cause| Error::system("list network devices", cause))?;
    // A link-local IPv6 address needs a scope, which means nothing on another host.
    found.retain(|device| {
        device.is_oper_up()
            && options.wireup_devices.allows(&device.name, None)
            && !matches!(device.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local())
    });
    found.sort_by_key(|device| (!device.is_loopback(), device.ip().is_ipv6()));
    let ports = options.wireup_ports.clone().unwrap_or(0..=0);
    let bind = |device: &if_addrs::Interface| {
        let listener =
            ports.clone().find_map(|port| TcpListener::bind((device.ip(), port)).ok())?;
        // Every rank of a job may call at once, and the kernel caps this by its own limit.
        rustix::net::listen(&listener, i32::MAX).ok()?;
        listener.set_nonblocking(true).ok().map(|()| listener)
    };
    let listeners: Vec<_> = found.iter().filter_map(bind).take(MOST_ROUTES).collect();
    if listeners.is_empty() {
        let reason = "cannot listen for side channels on any address that \
                      UCX_RC_VERBS_WIREUP_DEVICES and UCX_RC_VERBS_WIREUP_PORT_RANGE allow";
        return Err(Error::new(ErrorKind::Failed, reason));
    }
    Ok(listeners)
}
