//! The cases. Each declares the memory that it lends before the interfaces that borrow it, so that
//! however it ends, they are dropped first.

mod access;
mod bulk;
mod connections;
mod copies;
mod keys;
mod memory;
mod messages;

use super::side::Pace::{Polling, Sleeping};
use super::{Checked, Subject};
use crate::Direction::{Get, Put};

type Check = fn(&Subject<'_>) -> Checked;

pub(super) const ALL: &[(&str, Check)] = &[
    ("connections are made and kept apart", |subject| connections::kept_apart(subject, Polling)),
    ("a new connection wakes a sleeper", |subject| connections::kept_apart(subject, Sleeping)),
    ("garbage addresses are refused", connections::garbage_addresses),
    ("a stale address is refused", connections::stale_address),
    ("unknown connection ids are errors", connections::unknown_ids),
    ("a connection can be abandoned while it is made", connections::abandoned),
    ("messages are delivered before the close", |subject| connections::close(subject, Polling)),
    ("a close wakes a sleeper", |subject| connections::close(subject, Sleeping)),
    ("dropping an interface closes its connections", connections::dropped),
    ("a disconnected connection has no more events", connections::quiesced),
    ("an idle interface lets its caller sleep", connections::idle),
    ("messages arrive intact and in order", |subject| messages::boundaries(subject, Polling)),
    ("a message wakes a sleeper", |subject| messages::boundaries(subject, Sleeping)),
    ("a full connection recovers", |subject| messages::back_pressure(subject, Polling)),
    ("room wakes a sleeper", |subject| messages::back_pressure(subject, Sleeping)),
    ("a complete message needs no more calls", messages::complete),
    ("a receiver that has had enough loses nothing", messages::enough),
    ("an overlong message is an error", messages::overlong),
    ("a short send is complete or takes nothing", |subject| messages::short(subject, Polling)),
    ("a short send wakes a sleeper", |subject| messages::short(subject, Sleeping)),
    ("only a peer that runs shows life", messages::signs_of_life),
    ("descriptors arrive in order with messages", messages::descriptors),
    ("bulk payloads arrive intact and in order", |subject| bulk::ordered(subject, Polling)),
    ("a bulk payload wakes a sleeper", |subject| bulk::ordered(subject, Sleeping)),
    ("a bulk payload can be discarded", bulk::discarded),
    ("a disconnect stops a bulk payload", bulk::interrupted),
    ("a put writes exactly its pieces", |subject| access::exact(subject, Put)),
    ("a get reads exactly its pieces", |subject| access::exact(subject, Get)),
    ("atomics are exact and fetch what the word held", keys::atomics),
    ("a refused access fails alone", keys::refused),
    ("allocations are zeroed and as described", memory::allocations),
    ("allocations are detected", memory::detection),
    ("a registration covers what was asked for", memory::registration),
    ("an import shares the exporter's bytes", memory::mapping),
    ("bad keys are refused", memory::bad_keys),
    ("device copies move exactly their pieces", |subject| copies::exact(subject, Polling)),
    ("a device copy wakes a sleeper", |subject| copies::exact(subject, Sleeping)),
    ("a waiting copy takes pageable memory", copies::waiting),
];
