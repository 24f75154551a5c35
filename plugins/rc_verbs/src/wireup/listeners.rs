//! The sockets on which side channels arrive. There are none until an address is given out.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use uct::{Error, ErrorKind, Result};

use super::address::MOST_SOCKETS;
use crate::host::Host;

/// Where an interface listens.
#[derive(Default)]
pub struct Listeners {
    open: Vec<SocketAddr>,
    /// The sockets on all the allowed addresses, once those have been asked for.
    everywhere: Option<Vec<SocketAddr>>,
}

impl Listeners {
    /// Fails if the settings leave nowhere to listen now. It takes no port.
    pub fn new(host: &Host) -> Result<Self> {
        let is_free = |ip| bound_sockets(ip, host).next().is_some();
        allowed(host)?.into_iter().any(is_free).then(Self::default).ok_or_else(nowhere)
    }

    /// Listens on each allowed address of the host, and gives the sockets, loopback first. New
    /// sockets go to `serve`.
    pub fn everywhere(
        &mut self,
        host: &Host,
        serve: impl Fn(TcpListener),
    ) -> Result<Vec<SocketAddr>> {
        if self.everywhere.is_none() {
            let listen = |ip| self.listen(ip, host, &serve);
            let sockets = allowed(host)?.into_iter().filter_map(listen).take(MOST_SOCKETS);
            self.everywhere =
                Some(sockets.collect()).filter(|sockets: &Vec<_>| !sockets.is_empty());
        }
        self.everywhere.clone().ok_or_else(nowhere)
    }

    /// The same for `ip` alone. Settings that rule it out say that side channels go by other devices,
    /// but they never take one that was asked for on loopback further.
    pub fn at(
        &mut self,
        ip: IpAddr,
        host: &Host,
        serve: impl Fn(TcpListener),
    ) -> Result<Vec<SocketAddr>> {
        let ip = ip.to_canonical();
        // The loopback device has all of 127.0.0.0/8, though it lists one address.
        let covers = |own: IpAddr| own == ip || own.is_loopback() && ip.is_loopback();
        if !allowed(host)?.into_iter().any(covers) {
            let is_own = |found: Vec<if_addrs::Interface>| found.iter().any(|it| it.ip() == ip);
            let elsewhere = !ip.is_loopback() && if_addrs::get_if_addrs().is_ok_and(is_own);
            return if elsewhere { self.everywhere(host, serve) } else { Ok(Vec::new()) };
        }
        Ok(vec![self.listen(ip, host, serve).ok_or_else(nowhere)?])
    }

    fn listen(
        &mut self,
        ip: IpAddr,
        host: &Host,
        serve: impl Fn(TcpListener),
    ) -> Option<SocketAddr> {
        if let Some(&address) = self.open.iter().find(|address| address.ip() == ip) {
            return Some(address);
        }
        // Every rank of a job may call at once, and the kernel caps this by its own limit. Another
        // worker may have bound the same port, and the first to listen keeps it.
        let listener = TcpListener::from(
            bound_sockets(ip, host).find(|socket| net::listen(socket, i32::MAX).is_ok())?,
        );
        let address = listener.local_addr().ok()?;
        self.open.push(address);
        serve(listener);
        Some(address)
    }
}

/// The host's addresses that the settings allow. Loopback is first, and those of the fastest RDMA ports are
/// last, since a side channel should outlive a rail.
fn allowed(host: &Host) -> Result<Vec<IpAddr>> {
    let mut found =
        if_addrs::get_if_addrs().map_err(|cause| Error::system("list network devices", cause))?;
    // A link-local IPv6 address needs a scope, which means nothing on another host.
    found.retain(|device| {
        device.is_oper_up()
            && host.options.wireup_devices.allows(&device.name, None)
            && !matches!(device.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local())
    });
    let rail_rate = |name: &String| {
        let port = host.ports.iter().find(|port| port.state.network_device.as_ref() == Some(name));
        // IPoIB devices have such names.
        port.or(name.starts_with("ib").then(|| &host.ports[0])).map_or(0, |port| port.rate as u32)
    };
    found.sort_by_key(|device| {
        (!device.is_loopback(), rail_rate(&device.name), device.ip().is_ipv6())
    });
    Ok(found.iter().map(if_addrs::Interface::ip).collect())
}

/// A socket for each allowed port of `ip` on which nothing listens, made as it is asked for.
fn bound_sockets(ip: IpAddr, host: &Host) -> impl Iterator<Item = OwnedFd> {
    let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    host.options.wireup_ports.clone().unwrap_or(0..=0).filter_map(move |port| {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None).ok()?;
        sockopt::set_socket_reuseaddr(&socket, true).ok()?;
        net::bind(&socket, &SocketAddr::new(ip, port)).ok().map(|()| socket)
    })
}

fn nowhere() -> Error {
    let reason = "cannot listen for side channels on any address that \
                  UCX_RC_VERBS_WIREUP_DEVICES and UCX_RC_VERBS_WIREUP_PORT_RANGE allow";
    Error::new(ErrorKind::Failed, reason)
}
