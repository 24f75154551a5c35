//! Which of a peer's routes to try, and in what order.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use crate::address::{Address, Route};
use crate::network::{Local, Network, family};

/// A way to reach a peer that is worth trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub remote: SocketAddr,
    /// The address to connect from, where the settings do not leave that to the kernel.
    pub source: Option<IpAddr>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The most promising first.
    pub paths: Vec<Path>,
    /// The other routes, each with the reason.
    pub skipped: Vec<(SocketAddr, &'static str)>,
}

/// How promising a route is; the best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    Loopback,
    SameSubnet,
    Routed,
    /// This host has the same address, as with a container bridge, so it likely leads back here.
    Shadowed,
}

impl Plan {
    /// `restricted` says that `UCX_NET_DEVICES` leaves some devices out.
    pub fn new(network: &Network, restricted: bool, peer: &Address) -> Self {
        let together = network.place.zip(peer.place).map(|(ours, theirs)| ours == theirs);
        let (mut ranked, mut skipped) = (Vec::new(), Vec::new());
        for route in &peer.routes {
            match assess(network, together, route) {
                Ok((prospect, local)) => {
                    let grade = local.map_or(route.grade, |local| local.grade().min(route.grade));
                    let source = local.filter(|_| restricted).map(|local| local.ip);
                    ranked
                        .push(((prospect, Reverse(grade)), Path { remote: route.socket, source }));
                }
                Err(reason) => skipped.push((route.socket, reason)),
            }
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        Self { paths: ranked.into_iter().map(|(_, path)| path).collect(), skipped }
    }
}

/// A route's prospect and, if it leaves this host, the local address that suits it.
fn assess<'a>(
    network: &'a Network,
    together: Option<bool>,
    route: &Route,
) -> Result<(Prospect, Option<&'a Local>), &'static str> {
    let ip = route.socket.ip();
    match together {
        Some(false) if ip.is_loopback() => {
            return Err("the peer is on another host or in another network namespace");
        }
        _ if ip.is_loopback() => return Ok((Prospect::Loopback, None)),
        Some(true) => return Ok((Prospect::SameSubnet, None)),
        _ if network.own.contains(&ip) => return Ok((Prospect::Shadowed, None)),
        _ => {}
    }
    let mut outward = network
        .allowed
        .iter()
        .filter(|local| !local.ip.is_loopback() && family(local.ip) == family(ip));
    if let Some(local) = outward.clone().find(|local| local.shares_subnet(ip)) {
        return Ok((Prospect::SameSubnet, Some(local)));
    }
    let reason = "this host has no outward address of that family which UCX_NET_DEVICES \
                  and UCX_TCP_AF_PRIO allow";
    Ok((Prospect::Routed, Some(outward.next().ok_or(reason)?)))
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU64;

    use super::*;

    /// The peer's routes in the order tried, for a peer at `place`. Ours is 1.
    fn order(locals: &[(&str, u32)], place: u64, routes: &[(&str, u8)]) -> Vec<String> {
        let local = |&(ip, megabits): &(&str, u32)| Local {
            device: String::new(),
            ip: ip.parse().unwrap(),
            prefix: 24,
            pci: None,
            megabits,
        };
        let allowed: Vec<Local> = locals.iter().map(local).collect();
        let own = allowed.iter().map(|local| local.ip).collect();
        let route = |&(ip, grade): &(&str, u8)| Route {
            socket: SocketAddr::new(ip.parse().unwrap(), 1),
            grade,
        };
        let routes = routes.iter().map(route).collect();
        let peer = Address { id: 0, place: NonZeroU64::new(place), routes };
        let plan = Plan::new(&Network { allowed, own, place: NonZeroU64::new(1) }, false, &peer);
        plan.paths.iter().map(|path| path.remote.ip().to_string()).collect()
    }

    #[test]
    fn loopback_comes_first_unless_the_peer_is_known_to_be_elsewhere() {
        let (locals, routes) = ([("10.0.0.1", 0)], [("10.0.0.2", 9), ("127.0.0.1", 0)]);
        assert_eq!(order(&locals, 1, &routes), ["127.0.0.1", "10.0.0.2"]);
        assert_eq!(order(&locals, 0, &routes), ["127.0.0.1", "10.0.0.2"]);
        assert_eq!(order(&locals, 2, &routes), ["10.0.0.2"]);
    }

    #[test]
    fn shared_subnets_come_first_by_their_slower_end_and_our_own_address_last() {
        let locals = [("10.0.1.1", 100_000), ("10.0.0.1", 1000), ("172.17.0.1", 0)];
        let routes = [("172.17.0.1", 20), ("10.9.9.2", 20), ("10.0.0.2", 16), ("10.0.1.2", 14)];
        assert_eq!(order(&locals, 2, &routes), ["10.0.1.2", "10.0.0.2", "10.9.9.2", "172.17.0.1"]);
    }

    #[test]
    fn nothing_leaves_the_host_when_only_loopback_is_allowed() {
        assert!(order(&[("127.0.0.1", 0)], 2, &[("10.0.0.2", 0), ("fd00::2", 0)]).is_empty());
    }
}
