//! A worker's connections, from their making to their end.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use slab::Slab;
use uct::{Error, Result};

use super::connection::{Connection, Phase};
use super::events::EventSink;
use super::ports::Ports;
use crate::wireup::Command;

#[derive(Default)]
pub struct Connections {
    pub all: Slab<Connection>,
    /// By channel, those that the wire-up thread serves.
    channels: FxHashMap<u64, usize>,
    /// Those in [`Phase::Ending`].
    pub ending: Vec<usize>,
    /// Those whose accesses have ended when no event could be reported.
    pub unreported: Vec<usize>,
    /// How many are in [`Phase::Draining`].
    pub draining: usize,
}

impl Connections {
    pub fn insert(&mut self, connection: Connection) -> usize {
        self.channels.insert(connection.channel, self.all.vacant_key());
        self.all.insert(connection)
    }

    pub fn of_channel(&self, channel: u64) -> Option<usize> {
        self.channels.get(&channel).copied()
    }

    pub fn indexes(&self) -> Vec<usize> {
        self.all.iter().map(|(index, _)| index).collect()
    }

    /// Opens a connection whose peer is known to be able to receive.
    #[inline]
    pub fn announce(&mut self, index: usize, events: &mut impl EventSink) {
        let phase = &mut self.all[index].phase;
        if matches!(phase, Phase::Dialling | Phase::Called) {
            *phase = Phase::Open;
            events.connected(index);
        }
    }

    /// Ends a connection if `result` is an error, or if it was draining and is done.
    #[inline]
    pub fn conclude(&mut self, ports: &mut Ports, index: usize, result: Result<()>) {
        match (result, &self.all[index]) {
            (Err(cause), _) => self.end(ports, index, cause),
            (Ok(()), Connection { phase: Phase::Draining, messages, .. })
                if messages.is_settled() =>
            {
                self.remove(ports, index)
            }
            (Ok(()), _) => {}
        }
    }

    /// Notes that a connection cannot go on.
    #[cold]
    pub fn end(&mut self, ports: &mut Ports, index: usize, cause: Error) {
        let phase = &mut self.all[index].phase;
        match phase {
            Phase::Dialling | Phase::Open => {
                *phase = Phase::Ending(cause);
                self.ending.push(index);
            }
            Phase::Called | Phase::Draining => self.remove(ports, index),
            Phase::Ending(_) | Phase::Closed => {}
        }
    }

    /// Ends a connection for its caller. It stays for as long as complete messages are on their way.
    pub fn disconnect(&mut self, ports: &mut Ports, index: usize) {
        let Some(connection) = self.all.get_mut(index) else { return };
        match connection.phase {
            Phase::Called | Phase::Draining => {}
            Phase::Open if !connection.messages.is_settled() => {
                connection.phase = Phase::Draining;
                self.draining += 1;
                connection.accesses.clear(ports);
                let sealed = connection.catch_up(ports);
                self.conclude(ports, index, sealed);
            }
            _ => self.remove(ports, index),
        }
    }

    /// Releases all of a connection but its id, and lets the peer know.
    pub fn dismantle(&mut self, ports: &mut Ports, index: usize) {
        let connection = &mut self.all[index];
        connection.accesses.clear(ports);
        connection.halt(ports);
        ports.forget(index);
        if self.channels.remove(&connection.channel).is_some() {
            let cause = if let Phase::Ending(cause) = &connection.phase {
                Some(cause.clone())
            } else {
                None
            };
            ports.mailbox.commands.put(Command::Close { channel: connection.channel, cause });
        }
    }

    pub fn remove(&mut self, ports: &mut Ports, index: usize) {
        self.dismantle(ports, index);
        match self.all.remove(index).phase {
            Phase::Draining => self.draining -= 1,
            Phase::Ending(_) => self.ending.retain(|&other| other != index),
            _ => {}
        }
    }

    /// Reports a connection's accesses that have ended.
    #[inline]
    pub fn report(&mut self, index: usize, events: &mut impl EventSink) {
        let Some(connection) = self.all.get_mut(index) else { return };
        for (token, outcome) in connection.accesses.pending.ended.drain(..) {
            events.completed(token, outcome);
        }
    }
}

impl Index<usize> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, index: usize) -> &Connection {
        &self.all[index]
    }
}

impl IndexMut<usize> for Connections {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Connection {
        &mut self.all[index]
    }
}
