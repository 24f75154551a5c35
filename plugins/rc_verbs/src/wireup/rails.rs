//! Makes the queue pairs of a connection's rails as the worker asks, and brings back those that fail.

use std::time::Instant;

use ibverbs_sys::ibv_mtu;
use rustc_hash::FxHashMap;
use uct::{Error, ErrorKind, Result};

use super::backoff::Backoff;
use super::frame::{Frame, Name, Role};
use super::message_path::Context;
use super::side_channel::nonsense;
use super::{Notice, RailRequest};
use crate::fabric::PortPair;
use crate::queues::{QueuePairInfo, RailQueuePair, Unconnected};

/// A rail that has worked is tried again for ever. Another is tried this often after one of its ports has
/// come up.
const TRIES_AFTER_PORT_UP: u32 = 5;

enum Stage {
    /// The peer is destroying the other end of its last queue pair.
    Releasing(RailRequest),
    Probing,
    Requested(Unconnected),
    Up,
    Failed {
        retry_at: Option<Instant>,
    },
}

struct RailState {
    stage: Stage,
    has_worked: bool,
    /// Whether it has been reported as lost, and is not back.
    is_lost: bool,
    has_seen_port_up: bool,
    backoff: Backoff,
}

#[derive(Default)]
pub struct Rails(FxHashMap<PortPair, RailState>);

impl Rails {
    /// An error of any method ends the connection. A rail that cannot be made is none.
    pub fn request(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        request: RailRequest,
    ) -> Result<()> {
        let new = || RailState {
            stage: Stage::Failed { retry_at: None },
            has_worked: false,
            is_lost: false,
            has_seen_port_up: false,
            backoff: Backoff::default(),
        };
        let rail = self.0.entry(pair).or_insert_with(new);
        match (request, &rail.stage) {
            (RailRequest::Open, Stage::Failed { .. }) => rail.probe(cx, pair, false),
            (RailRequest::Open, _) => Ok(()),
            _ => {
                rail.stage = Stage::Releasing(request);
                cx.peer.release(Role::Accesses, pair)
            }
        }
    }

    pub fn on_released(&mut self, cx: &mut Context<'_>, pair: PortPair) -> Result<()> {
        let Some(rail @ &mut RailState { stage: Stage::Releasing(request), .. }) =
            self.0.get_mut(&pair)
        else {
            return Err(nonsense());
        };
        if request != RailRequest::Replace {
            cx.pool
                .host
                .status
                .forget_paths(Some(pair.local), cx.peer.info.port(pair.remote).address);
        }
        if request == RailRequest::GiveUp {
            rail.fail(
                cx,
                pair,
                Error::new(ErrorKind::Unreachable, "the peer's NIC does not answer"),
            );
            return Ok(());
        }
        // With no other port to go to, haste gains nothing.
        rail.probe(cx, pair, cx.pool.host.ports.len() == 1 && cx.peer.info.ports.len() == 1)
    }

    pub fn on_probed(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        outcome: Result<ibv_mtu>,
    ) -> Result<()> {
        let Some(rail @ RailState { stage: Stage::Probing, .. }) = self.0.get_mut(&pair) else {
            return Ok(());
        };
        match outcome.and_then(|mtu| Ok(cx.pool.for_rail(pair.local)?.limited_to(mtu))) {
            Ok(queue) => {
                cx.peer.send(&Frame::Request(Name { role: Role::Accesses, pair }, queue.info))?;
                rail.stage = Stage::Requested(queue);
            }
            Err(cause) => rail.fail(cx, pair, cause),
        }
        Ok(())
    }

    /// Takes the peer's answer to a request.
    pub fn on_answer(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        answer: Result<QueuePairInfo>,
    ) -> Result<()> {
        let (rail, host) = (self.0.get_mut(&pair).ok_or_else(nonsense)?, &cx.pool.host);
        let Stage::Requested(queue) = std::mem::replace(&mut rail.stage, Stage::Up) else {
            return Err(nonsense());
        };
        let connect = |target| {
            let sink = host.nic(pair.local)?.pages()?.sink.entry(0, 1);
            Ok(RailQueuePair {
                queue: queue.connect(host, &target, host.options.timeout)?,
                target,
                sink,
            })
        };
        match answer.and_then(connect) {
            Ok(queue) => {
                cx.pool.mailbox.notices.put(Notice::Rail { channel: cx.peer.channel, pair, queue });
                let ports = cx.peer.describe(host, pair);
                if std::mem::take(&mut rail.is_lost) {
                    host.status.report_return(&format!("the path from {ports} is in use again"));
                } else if !rail.has_worked {
                    log::info!("puts and gets go from {ports}");
                }
                rail.has_worked = true;
            }
            Err(cause) => rail.fail(cx, pair, cause),
        }
        Ok(())
    }

    /// A port that the `touched` pairs have has gone down, or has come up.
    pub fn on_port_changed(
        &mut self,
        cx: &mut Context<'_>,
        touched: impl Fn(PortPair) -> bool,
        is_up: bool,
    ) -> Result<()> {
        for (&pair, rail) in self.0.iter_mut().filter(|(pair, _)| touched(**pair)) {
            match rail.stage {
                Stage::Failed { .. } if is_up => {
                    (rail.has_seen_port_up, rail.backoff) = (true, Backoff::default());
                    rail.probe(cx, pair, false)?;
                }
                Stage::Up if !is_up => {
                    cx.pool.mailbox.notices.put(Notice::RailDown { channel: cx.peer.channel, pair })
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Tries the failed rails that are due, and says when the next is.
    pub fn keep_time(&mut self, cx: &mut Context<'_>) -> Result<Option<Instant>> {
        let mut next = None;
        for (&pair, rail) in &mut self.0 {
            match rail.stage {
                Stage::Failed { retry_at: Some(time) } if time <= Instant::now() => {
                    rail.probe(cx, pair, false)?
                }
                Stage::Failed { retry_at } => next = next.into_iter().chain(retry_at).min(),
                _ => {}
            }
        }
        Ok(next)
    }
}

impl RailState {
    fn probe(&mut self, cx: &mut Context<'_>, pair: PortPair, is_patient: bool) -> Result<()> {
        self.stage = Stage::Probing;
        cx.probes.start(&cx.pool.host, cx.peer, pair, is_patient)
    }

    fn fail(&mut self, cx: &Context<'_>, pair: PortPair, cause: Error) {
        let (host, ports) = (&cx.pool.host, cx.peer.describe(&cx.pool.host, pair));
        // Where rails are isolated, most pairs of ports never reach each other.
        if !self.has_worked && cause.kind() == ErrorKind::Unreachable {
            log::info!("there is no path from {ports}: {cause}");
        } else if !std::mem::replace(&mut self.is_lost, true) {
            host.status
                .report_loss(&format!("transfers go on without the path from {ports}: {cause}"));
        }
        let is_worth_trying =
            self.has_worked || self.has_seen_port_up && self.backoff.tries < TRIES_AFTER_PORT_UP;
        self.stage = Stage::Failed { retry_at: is_worth_trying.then(|| self.backoff.next()) };
        let cause =
            Error::new(ErrorKind::Failed, format!("there is no path from {ports}: {cause}"));
        cx.pool.mailbox.notices.put(Notice::NoRail { channel: cx.peer.channel, pair, cause });
    }
}
