//! One call of progress: it takes in the wire-up thread's notices, and turns completions into events.

use std::mem::{self, MaybeUninit};
use std::time::Duration;

use ibverbs_sys::ibv_wc;
use uct::{Error, ErrorKind, Result};

use super::accesses::Accesses;
use super::connection::{Connection, Phase};
use super::connections::Connections;
use super::events::EventSink;
use super::ports::{NOTICES, Port, Ports};
use crate::queues::{Arrival, BATCH, Purpose, Receives, WorkId};
use crate::wireup::{Messages, Notice};

pub struct Progress<'a, E> {
    pub ports: &'a mut Ports,
    pub connections: &'a mut Connections,
    pub events: &'a mut E,
}

/// Why a message cannot be delivered yet.
enum Obstacle {
    /// It has overtaken the notice of its queue pair.
    Notices,
    /// It has overtaken messages that came by an earlier queue pair of this connection.
    Earlier(usize),
}

impl<E: EventSink> Progress<'_, E> {
    #[inline]
    pub fn run(mut self, signalled: bool, batch: &mut [ibv_wc; BATCH]) -> Result<()> {
        if signalled {
            self.take_signals();
        }
        if signalled || self.ports.mailbox.notices.seems_filled() {
            self.take_notices()?;
        }
        for position in 0..self.ports.in_use.len() {
            let index = self.ports.in_use[position];
            let port = self.ports.at(index);
            // Most polls find nothing, and how soon the next one comes is part of a message's latency.
            match if port.is_active() { port.completions.poll(batch)? } else { 0 } {
                0 => port.shared.as_mut().map_or(Ok(()), Receives::replenish)?,
                count => self.take_batch(index, &batch[..count])?,
            }
        }
        if self.ports.has_halted() {
            self.ports.destroy_halted();
        }
        if mem::take(&mut self.ports.has_freed) && mem::take(&mut self.ports.is_starved) {
            self.serve_starved();
        }
        while let Some(index) = self.connections.unreported.pop() {
            self.connections.report(index, self.events);
        }
        while let Some(index) = self.connections.ending.pop() {
            self.report_end(index)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn take_signals(&mut self) {
        let mut room = [MaybeUninit::uninit(); 16];
        if let Ok(ready) = self.ports.poller.wait(&mut room, Some(Duration::ZERO)) {
            for (key, _) in ready {
                match key {
                    NOTICES => self.ports.mailbox.notices.silence(),
                    port => self.ports.at(port as u8).completions.take_signal(),
                }
            }
        }
    }

    #[cold]
    fn take_notices(&mut self) -> Result<()> {
        for notice in self.ports.mailbox.notices.take() {
            match notice {
                Notice::Port(port, part) => self.ports.add(port, part)?,
                Notice::Messages(channel, messages) => self.take_queue_pair(channel, messages),
                Notice::Ready { channel, generation } => {
                    let is_current = |&index: &usize| {
                        self.connections[index]
                            .messages
                            .queue_pair()
                            .is_some_and(|pair| pair.generation == generation)
                    };
                    self.connections
                        .of_channel(channel)
                        .filter(is_current)
                        .into_iter()
                        .for_each(|index| self.ready(index));
                }
                Notice::Rail { channel, pair, queue } => self
                    .on_channel(channel, |accesses, ports, index| {
                        accesses.on_rail(ports, index, pair, queue)
                    }),
                Notice::NoRail { channel, pair, cause } => self
                    .on_channel(channel, |accesses, ports, _| {
                        accesses.on_no_rail(ports, pair, cause)
                    }),
                Notice::RailDown { channel, pair } => {
                    self.on_channel(channel, |accesses, ports, _| {
                        accesses.on_rail_down(ports, pair);
                        Ok(())
                    })
                }
                Notice::Closed(channel, cause) => {
                    if let Some(index) = self.connections.of_channel(channel) {
                        self.connections.end(self.ports, index, cause);
                    }
                }
                Notice::Failed(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    fn take_queue_pair(&mut self, channel: u64, mut messages: Messages) {
        if let Some(caller) = messages.caller.take() {
            self.connections.insert(Connection::new(channel, Phase::Called, caller));
        }
        let Some(index) = self.connections.of_channel(channel) else {
            // It may have taken receive buffers, so it ends as any other does.
            let index = self.connections.insert(Connection::new(
                channel,
                Phase::Closed,
                self.ports.host.info.clone(),
            ));
            self.connections[index].attach(self.ports, index, messages);
            return self.connections.remove(self.ports, index);
        };
        let is_ready = messages.is_ready;
        self.connections[index].attach(self.ports, index, messages);
        if is_ready {
            self.ready(index);
        }
    }

    /// The peer can receive on a connection's queue pair for messages.
    #[cold]
    fn ready(&mut self, index: usize) {
        self.connections[index].messages.ready();
        self.connections.announce(index, self.events);
        self.catch_up(index);
    }

    fn catch_up(&mut self, index: usize) {
        if let connection @ Connection { phase: Phase::Open | Phase::Draining, .. } =
            &mut self.connections[index]
        {
            let result = connection.catch_up(self.ports);
            self.connections.conclude(self.ports, index, result);
        }
    }

    fn on_channel(
        &mut self,
        channel: u64,
        action: impl FnOnce(&mut Accesses, &mut Ports, usize) -> Result<()>,
    ) {
        if let Some(index) = self.connections.of_channel(channel) {
            self.on_accesses(index, |accesses, ports| action(accesses, ports, index));
        }
    }

    #[inline]
    fn on_accesses(
        &mut self,
        index: usize,
        action: impl FnOnce(&mut Accesses, &mut Ports) -> Result<()>,
    ) {
        let Some(connection) = self.connections.all.get_mut(index) else { return };
        let result = action(&mut connection.accesses, self.ports);
        self.connections.report(index, self.events);
        result.unwrap_or_else(|cause| self.connections.end(self.ports, index, cause));
    }

    #[inline(never)]
    fn take_batch(&mut self, port: u8, batch: &[ibv_wc]) -> Result<()> {
        for (position, completion) in batch.iter().enumerate() {
            let id = WorkId(completion.wr_id());
            match id.purpose() {
                Purpose::Receive => {
                    if let Some(obstacle) = self.receive(port, completion)? {
                        return self.overcome(port, obstacle, &batch[position..]);
                    }
                    continue;
                }
                Purpose::Message => self.complete_message(port, id, completion),
                Purpose::Access | Purpose::GpuFlush => {
                    let error = completion.error().map(|(status, _)| status);
                    self.on_accesses(id.connection(), |accesses, ports| {
                        accesses.on_completion(ports, id, error)
                    });
                }
            }
            self.ports.has_freed = true;
        }
        Ok(())
    }

    /// Delivers a message and recycles its buffer, unless something stands in its way.
    #[inline]
    fn receive(&mut self, port: u8, completion: &ibv_wc) -> Result<Option<Obstacle>> {
        let buffer = WorkId(completion.wr_id()).place();
        let Port { receivers, shared, .. } = self.ports.at(port);
        let Some(receiver) = receivers.get_mut(&completion.qp_num) else {
            return self.receive_stray(port, buffer);
        };
        let (connection, is_current) = (receiver.connection, !receiver.is_halted);
        // A queue pair that has stopped would only give its own buffers back again.
        let may_recycle = receiver.own.is_none() || is_current && completion.is_valid();
        let receives =
            receiver.own.as_mut().or(shared.as_mut()).expect("a queue pair has receive buffers");
        if let (Some(index), Some(immediate)) = (connection, completion.imm_data()) {
            self.connections.announce(index, self.events);
            let Connection { messages, phase, .. } = &mut self.connections[index];
            match messages.arrived(immediate, completion.len()) {
                Arrival::Early => return Ok(Some(Obstacle::Earlier(index))),
                Arrival::Next if !matches!(phase, Phase::Draining) => {
                    // SAFETY: this is the buffer's completion, and it is recycled afterwards.
                    self.events
                        .message(index, unsafe { receives.message(buffer, completion.len()) });
                }
                Arrival::Next | Arrival::Nothing => {}
            }
        }
        if may_recycle {
            receives.recycle(buffer)?;
        }
        match connection {
            Some(index) if completion.imm_data().is_none() && is_current => {
                self.fail(index, completion)
            }
            // A message shows that the peer's end is connected, sooner than the side channel may.
            Some(index) if is_current && !self.connections[index].messages.is_ready() => {
                self.ready(index)
            }
            Some(index) if self.connections[index].messages.is_behind() => self.catch_up(index),
            _ => {}
        }
        Ok(None)
    }

    /// Takes a receive of a queue pair that is not known.
    #[cold]
    fn receive_stray(&mut self, port: u8, buffer: u16) -> Result<Option<Obstacle>> {
        if self.ports.mailbox.notices.backlog() > 0 {
            return Ok(Some(Obstacle::Notices));
        }
        self.ports
            .at(port)
            .shared
            .as_mut()
            .map_or(Ok(()), |shared| shared.recycle(buffer))
            .map(|()| None)
    }

    /// Clears the way for the first of `rest`, and leaves them to the next poll.
    #[cold]
    fn overcome(&mut self, port: u8, obstacle: Obstacle, rest: &[ibv_wc]) -> Result<()> {
        self.ports.at(port).completions.put_back(rest);
        match obstacle {
            Obstacle::Notices => self.take_notices(),
            Obstacle::Earlier(index) => {
                if !self.deliver_late(index)? && self.connections.all.contains(index) {
                    self.connections[index].halt(self.ports);
                    self.ports.forget(index);
                    let cause =
                        Error::new(ErrorKind::Closed, "a message was lost with its RDMA port");
                    self.connections.end(self.ports, index, cause);
                }
                Ok(())
            }
        }
    }

    /// Delivers what has arrived at a connection's halted queue pairs. False says that there was nothing,
    /// or that a message is missing among it.
    fn deliver_late(&mut self, index: usize) -> Result<bool> {
        let arrivals = self.ports.late_arrivals(index);
        for (position, (port, completion)) in arrivals.iter().enumerate() {
            if self.receive(*port, completion)?.is_some() {
                // Their buffers are still to be recycled.
                arrivals[position..]
                    .iter()
                    .for_each(|(port, rest)| self.ports.at(*port).completions.put_back(&[*rest]));
                return Ok(false);
            }
        }
        Ok(!arrivals.is_empty())
    }

    #[inline(never)]
    fn complete_message(&mut self, port: u8, id: WorkId, completion: &ibv_wc) {
        let index = id.connection();
        let Some(connection) =
            self.connections.all.get_mut(index).filter(|it| it.messages.has_posted(id))
        else {
            return;
        };
        if !completion.is_valid() {
            return self.fail(index, completion);
        }
        connection.messages.completed(self.ports.for_messages(port).0, id.place());
        if connection.messages.is_behind() || matches!(connection.phase, Phase::Draining) {
            self.catch_up(index);
        }
    }

    /// Takes a completion of a connection's queue pair for messages that is not as it should be.
    #[cold]
    fn fail(&mut self, index: usize, completion: &ibv_wc) {
        let result = match completion.error() {
            Some((status, vendor_code)) => {
                self.connections[index].on_error(self.ports, status, vendor_code)
            }
            None => {
                Err(Error::new(ErrorKind::Closed, "the peer sent a message with no credit count"))
            }
        };
        self.connections.conclude(self.ports, index, result);
    }

    #[cold]
    fn serve_starved(&mut self) {
        for index in self.connections.indexes() {
            self.on_accesses(index, Accesses::post_all);
            self.catch_up(index);
        }
    }

    #[cold]
    fn report_end(&mut self, index: usize) -> Result<()> {
        self.connections[index].halt(self.ports);
        self.deliver_late(index)?;
        self.connections.dismantle(self.ports, index);
        if let Phase::Ending(cause) =
            mem::replace(&mut self.connections[index].phase, Phase::Closed)
        {
            self.events.closed(index, &cause);
        }
        Ok(())
    }
}
