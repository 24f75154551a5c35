//! Peers in containers and on other hosts, as namespaces that the tests make.

mod containers;
mod links;
mod listening;
mod one_port;
mod slow_links;
