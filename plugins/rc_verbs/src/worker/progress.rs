//! Turns completions into events.

use std::mem::{self, MaybeUninit};
use std::time::Duration;

use ibverbs_sys::{ibv_wc, ibv_wc_status::*};
use rustix::event::{Timespec, epoll};
use uct::plugin::Events;
use uct::{ConnectionId, Error, ErrorKind, Link, Result};

use super::VerbsInterface;
use super::connection::{Connection, Pending, Phase};
use super::interface::NOTICES;
use crate::queues::{Depot, WorkId};
use crate::wireup::Command;

/// A device has long since flushed a queue pair that was halted this long ago.
const FLUSH_TIME: Duration = Duration::from_millis(10);

/// Who takes the events.
pub trait Audience {
    fn connected(&mut self, _connection: usize) {}
    fn closed(&mut self, _connection: usize, _cause: &Error) {}
    fn message(&mut self, _connection: usize, _message: &[u8]) {}
    fn completed(&mut self, _access: Pending) {}
}

/// The audience of an interface that is being dropped.
pub struct Nobody;

impl Audience for Nobody {}

impl Audience for Events<'_> {
    fn connected(&mut self, connection: usize) {
        Events::connected(self, ConnectionId(connection as u32), &Link::default());
    }

    fn closed(&mut self, connection: usize, cause: &Error) {
        Events::closed(self, ConnectionId(connection as u32), cause);
    }

    #[inline]
    fn message(&mut self, connection: usize, message: &[u8]) {
        // Connections share one queue, so none can be left for later. The batch bounds the work.
        let _ = Events::message(self, ConnectionId(connection as u32), message);
    }

    fn completed(&mut self, access: Pending) {
        Events::completed(self, access.token, access.outcome);
    }
}

impl VerbsInterface {
    #[inline]
    pub(super) fn advance(&mut self, signalled: bool, audience: &mut impl Audience) -> Result<()> {
        if signalled {
            self.take_signals();
        }
        if signalled || self.mailbox.notices.seems_filled() {
            self.take_notices(audience)?;
        }
        for port in 0..self.stations.0.len() {
            if self.stations.0[port].as_ref().is_some_and(|station| station.is_active()) {
                self.poll(port as u8, audience)?;
            }
        }
        if !self.halted.is_empty() {
            self.destroy_halted();
        }
        while let Some(index) = self.ending.pop() {
            self.report_end(index, audience)?;
        }
        if mem::take(&mut self.freed) && mem::take(&mut self.starved) {
            self.serve_starved();
        }
        self.stay_in_touch();
        Ok(())
    }

    #[inline(never)]
    fn take_signals(&mut self) {
        let mut room = [MaybeUninit::uninit(); 16];
        // What an interrupted call misses stays readable.
        if let Ok((ready, _)) = epoll::wait(&self.poller, &mut room, Some(&Timespec::default())) {
            for event in ready {
                match { event.data }.u64() {
                    NOTICES => self.mailbox.notices.silence(),
                    port => self.stations.at(port as u8).take_signal(),
                }
            }
        }
    }

    /// Opens a connection whose peer is known to be able to receive.
    #[inline]
    pub(super) fn announce(&mut self, index: usize, audience: &mut impl Audience) {
        let phase = &mut self.connections[index].phase;
        if matches!(phase, Phase::Dialling | Phase::Called) {
            *phase = Phase::Open;
            audience.connected(index);
        }
    }

    /// Most polls find nothing, and how soon the next one comes is part of a message's latency.
    #[inline(always)]
    fn poll(&mut self, port: u8, audience: &mut impl Audience) -> Result<()> {
        let station = self.stations.at(port);
        match station.poll(&mut self.batch)? {
            0 => station.depot.as_mut().map_or(Ok(()), Depot::replenish),
            count => self.take_batch(port, count, audience),
        }
    }

    #[inline(never)]
    fn take_batch(&mut self, port: u8, count: usize, audience: &mut impl Audience) -> Result<()> {
        for position in 0..count {
            let completion = self.batch[position];
            let id = WorkId(completion.wr_id());
            if id.serial() == 0 {
                self.receive(port, id.place(), &completion, audience)?;
            } else if let Some(&index) = self.owners.get(&id.serial()) {
                self.freed = true;
                if self.connections[index].channel == id.serial() {
                    self.complete_message(index, id.place(), &completion);
                } else {
                    self.complete_access(index, id, &completion, audience);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn receive(
        &mut self,
        port: u8,
        buffer: u16,
        completion: &ibv_wc,
        audience: &mut impl Audience,
    ) -> Result<()> {
        let mut listener = self.stations.at(port).listeners.get(&completion.qp_num).copied();
        if listener.is_none() {
            // The message may have overtaken the notice of its connection.
            self.take_notices(audience)?;
            listener = self.stations.at(port).listeners.get(&completion.qp_num).copied();
        }
        if let Some(index) = listener {
            match completion.imm_data() {
                Some(credit) => self.deliver(index, buffer, completion.len(), credit, audience),
                None => self.end(index, self.broken(completion)),
            }
        }
        self.stations.depot(port).recycle(buffer)
    }

    #[inline]
    fn deliver(
        &mut self,
        index: usize,
        buffer: u16,
        length: usize,
        credit: u32,
        audience: &mut impl Audience,
    ) {
        self.announce(index, audience);
        let Connection {
            phase: Phase::Open | Phase::Ending(_), messenger: Some(messenger), ..
        } = &mut self.connections[index]
        else {
            return;
        };
        messenger.arrived(credit, length);
        if length > 0 {
            // SAFETY: this is the buffer's completion, and it is recycled afterwards.
            audience.message(index, unsafe {
                self.stations.depot(messenger.port).message(buffer, length)
            });
            self.pay(index);
        }
    }

    #[inline]
    fn pay(&mut self, index: usize) {
        if let Connection { phase: Phase::Open, messenger: Some(messenger), .. } =
            &mut self.connections[index]
        {
            match messenger.pay(self.stations.depot(messenger.port), &mut self.counts) {
                Ok(paid) => self.starved |= !paid,
                Err(error) => self.end(index, error),
            }
        }
    }

    #[inline(never)]
    fn complete_message(&mut self, index: usize, place: u16, completion: &ibv_wc) {
        if !completion.is_valid() {
            return self.end(index, self.broken(completion));
        }
        let connection = &mut self.connections[index];
        let Some(messenger) = &mut connection.messenger else { return };
        messenger.completed(self.stations.depot(messenger.port), place);
        if messenger.is_settled() && matches!(connection.phase, Phase::Draining) {
            self.remove(index);
        }
    }

    #[inline(never)]
    fn complete_access(
        &mut self,
        index: usize,
        id: WorkId,
        completion: &ibv_wc,
        audience: &mut impl Audience,
    ) {
        let connection = &mut self.connections[index];
        let serials =
            connection.rails.iter().map(|rail| rail.track.as_ref().map(|track| track.serial));
        let Some(rail) = { serials }.position(|serial| serial == Some(id.serial())) else { return };
        let refusal = match completion.error() {
            None => None,
            Some((IBV_WC_RETRY_EXC_ERR, _)) if connection.rails[rail].may_repeat() => {
                log::debug!("a queue pair has fallen silent, and its reads go to a new one");
                return self.replace_track(index, rail);
            }
            Some((
                status @ (IBV_WC_REM_ACCESS_ERR | IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR),
                _,
            )) => Some(status),
            Some(_) => return self.end(index, self.broken(completion)),
        };
        let station = self.stations.at(connection.rails[rail].pairing.local);
        for _ in 0..connection.rails[rail].before(id.place()) + usize::from(refusal.is_none()) {
            let (request, word) = connection.rails[rail].retire(station);
            connection.succeeded(rail, &request, word, |access| audience.completed(access));
        }
        let Some(status) = refusal else { return self.pump(index, rail) };

        let (request, _) = connection.rails[rail].retire(station);
        self.replace_track(index, rail);
        let reason = format!(
            "the peer's NIC refused the access ({}): the key is wrong, or its memory is no longer registered",
            self.host.api.describe(status)
        );
        let cause = Error::new(ErrorKind::Invalid, reason);
        let ended = self.connections[index].failed(rail, &request, cause);
        ended.into_iter().for_each(|access| audience.completed(access));
    }

    /// Has the agent make a new queue pair for a rail, whose posted requests wait for that.
    #[cold]
    fn replace_track(&mut self, index: usize, rail: usize) {
        let Connection { rails, channel, .. } = &mut self.connections[index];
        let pairing = rails[rail].pairing;
        if let Some(serial) = rails[rail].derail(self.stations.at(pairing.local)) {
            self.owners.remove(&serial);
        }
        self.mailbox.commands.put(Command::Rail { channel: *channel, pairing });
    }

    #[cold]
    fn broken(&self, completion: &ibv_wc) -> Error {
        let reason = match completion.error() {
            None => "the peer sent a message with no credit count".into(),
            Some((IBV_WC_RETRY_EXC_ERR, _)) => "the peer's NIC does not answer: the peer has died, or \
                the fabric does not lead there (see UCX_NET_DEVICES, UCX_IB_GID_INDEX and UCX_RC_TIMEOUT)"
                .into(),
            Some((status, vendor)) => {
                format!("a queue pair has failed: {} (vendor code {vendor:#x})", self.host.api.describe(status))
            }
        };
        Error::new(ErrorKind::Closed, reason)
    }

    #[cold]
    fn report_end(&mut self, index: usize, audience: &mut impl Audience) -> Result<()> {
        if let Some(port) =
            self.connections[index].messenger.as_ref().map(|messenger| messenger.port)
        {
            self.stations.at(port).gather();
            while self.stations.at(port).has_stash() {
                self.poll(port, audience)?;
            }
        }
        self.dismantle(index);
        if let Phase::Ending(cause) =
            mem::replace(&mut self.connections[index].phase, Phase::Closed)
        {
            audience.closed(index, &cause);
        }
        Ok(())
    }

    #[cold]
    fn serve_starved(&mut self) {
        let indexes: Vec<usize> = self.connections.iter().map(|(index, _)| index).collect();
        for index in indexes {
            self.pay(index);
            (0..self.connections[index].rails.len()).for_each(|rail| self.pump(index, rail));
        }
    }

    /// A queue pair's number may be reused, so it is kept until no completion can name it.
    #[cold]
    fn destroy_halted(&mut self) {
        self.halted.retain(|(since, messenger)| {
            since.elapsed() < FLUSH_TIME || {
                let station = self.stations.at(messenger.port);
                station.gather();
                station.has_stash()
            }
        });
    }
}
