//! One connection, and the queue pair that its messages are on.

use std::sync::Arc;

use ibverbs_sys::ibv_wc_status::{self, *};
use uct::{Error, ErrorKind, Result};

use super::accesses::Accesses;
use super::ports::{Ports, Receiver};
use crate::fabric::HostInfo;
use crate::queues::{MessageQueue, Purpose};
use crate::wireup::{Command, Messages};

/// If this many queue pairs in a row fail with no message through, the next would do no better.
const MOST_FAILURES: u32 = 3;

pub enum Phase {
    /// The caller asked for it, and the wire-up thread is at work.
    Dialling,
    /// A peer asked for it, and the caller does not know yet.
    Called,
    Open,
    /// It has failed or the peer has gone. What has arrived is still to be delivered.
    Ending(Error),
    /// The caller has been told of the end, and has yet to disconnect.
    Closed,
    /// The caller has disconnected, and complete messages are still on their way.
    Draining,
}

pub struct Connection {
    pub phase: Phase,
    pub messages: MessageQueue,
    pub channel: u64,
    pub accesses: Accesses,
}

impl Connection {
    pub fn new(channel: u64, phase: Phase, peer: HostInfo) -> Self {
        Self {
            phase,
            messages: MessageQueue::default(),
            channel,
            accesses: Accesses::new(channel, peer),
        }
    }

    /// Why an operation cannot start on it, given that it is not open.
    #[cold]
    pub fn refusal(connection: Option<&Self>) -> Error {
        match connection.map(|connection| &connection.phase) {
            Some(Phase::Ending(cause)) => Error::new(ErrorKind::Closed, cause.to_string()),
            Some(Phase::Closed) => Error::new(ErrorKind::Closed, "the connection has ended"),
            Some(Phase::Dialling) => {
                Error::new(ErrorKind::Invalid, "the connection is not ready yet")
            }
            _ => Error::new(ErrorKind::Invalid, "there is no such connection"),
        }
    }

    /// Moves its messages to a new queue pair. `index` is the connection's own.
    pub fn attach(&mut self, ports: &mut Ports, index: usize, messages: Messages) {
        self.halt(ports);
        let Messages { pair, receives: own, lease: _lease, is_ready, .. } = messages;
        let receiver = Receiver {
            connection: Some(index),
            is_halted: false,
            _queue: Arc::clone(&pair.queue),
            own,
            _lease,
        };
        ports.at(pair.port).receivers.insert(pair.queue.number, receiver);
        self.messages.attach(pair, ports.new_id(index, Purpose::Message));
        if is_ready {
            self.messages.ready();
        }
    }

    /// Stops the queue pair of its messages, if it has one.
    pub fn halt(&mut self, ports: &mut Ports) {
        if let Some((port, number)) =
            self.messages.queue_pair().map(|pair| (pair.port, pair.queue.number))
        {
            self.messages.detach(ports.for_messages(port).0);
            ports.note_halt(port, number);
        }
    }

    /// Posts the messages and the credit that are due. An error of this or the next ends the connection.
    pub fn catch_up(&mut self, ports: &mut Ports) -> Result<()> {
        let Some(port) = self.messages.queue_pair().map(|pair| pair.port) else { return Ok(()) };
        let (buffers, counts) = ports.for_messages(port);
        let is_served = self.messages.catch_up(buffers, counts)?;
        if let Phase::Draining = self.phase {
            self.messages.seal(buffers, counts)?;
        }
        ports.is_starved |= !is_served;
        Ok(())
    }

    /// Has the wire-up thread find another queue pair for the one that has failed, if its path is to blame.
    #[cold]
    pub fn on_error(
        &mut self,
        ports: &mut Ports,
        status: ibv_wc_status::Type,
        vendor_code: u32,
    ) -> Result<()> {
        let Some(generation) = self.messages.queue_pair().map(|pair| pair.generation) else {
            return Ok(());
        };
        let is_of_path = matches!(
            status,
            IBV_WC_RETRY_EXC_ERR | IBV_WC_WR_FLUSH_ERR | IBV_WC_FATAL_ERR | IBV_WC_GENERAL_ERR
        );
        self.messages.failures += 1;
        if !is_of_path || self.messages.failures > MOST_FAILURES {
            let what = ports.host.api().describe(status);
            return Err(Error::new(
                ErrorKind::Closed,
                format!("a queue pair has failed: {what} (vendor code {vendor_code:#x})"),
            ));
        }
        self.halt(ports);
        ports.mailbox.commands.put(Command::Broken { channel: self.channel, generation });
        Ok(())
    }
}
