//! Finds out whether two ports reach each other, by trying.
//!
//! A probe has a queue pair of its own, with a short time-out. It reads one byte, and then writes and
//! reads a packet of the full MTU. What works is remembered for all the workers of the context, so of a
//! job's many peers on one host only the first is probed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ibverbs_sys::{
    IBV_MTU_1024, ibv_access_flags, ibv_mtu, ibv_send_flags, ibv_send_wr, ibv_wc, ibv_wr_opcode::*,
};
use rustc_hash::FxHashMap;
use uct::{Error, ErrorKind, Result};

use super::frame::{Frame, Name, Role};
use super::peer::Peer;
use super::side_channel::nonsense;
use crate::fabric::PortPair;
use crate::host::{Host, PAGE};
use crate::queues::{QueuePairInfo, Unconnected};
use crate::verbs::{Capacity, CompletionQueue, QueuePair};

/// A probe's time-out is 2 to this power times shorter than that of other queue pairs.
const HASTE: u8 = 4;
/// What that is measured from if the others have none: about a second.
const USUAL_TIMEOUT: u8 = 18;

/// A working path answers within the first. After it the completion queue is looked at this often.
const SPIN: Duration = Duration::from_micros(50);
const POLL_PERIOD: Duration = Duration::from_millis(1);

/// The requests of a probe.
const SHORT_READ: u64 = 0;
const LONG_READ: u64 = 2;

enum Stage {
    Requested(Unconnected),
    Posted { _queue: QueuePair, mtu: ibv_mtu },
}

struct Probe {
    stage: Stage,
    completions: Arc<CompletionQueue>,
    /// Whether it waits as long as other queue pairs do.
    is_patient: bool,
    /// Whether longer packets have been lost.
    is_shortened: bool,
}

#[derive(Default)]
pub struct Probes {
    running: FxHashMap<PortPair, Probe>,
    /// Each pair's MTU, or why it does not work.
    pub finished: Vec<(PortPair, Result<ibv_mtu>)>,
}

impl Probes {
    /// Sees to it that `pair` comes to be among the finished. An error ends the connection.
    pub fn start(
        &mut self,
        host: &Host,
        peer: &mut Peer,
        pair: PortPair,
        is_patient: bool,
    ) -> Result<()> {
        let known = || host.status.path(pair.local, peer.info.port(pair.remote).address);
        match peer.check_ports(host, pair).map(|()| known()).transpose() {
            Some(outcome) => self.finished.push((pair, outcome)),
            None if self.running.contains_key(&pair) => {}
            None => self.request(host, peer, pair, is_patient, None)?,
        }
        Ok(())
    }

    fn request(
        &mut self,
        host: &Host,
        peer: &mut Peer,
        pair: PortPair,
        is_patient: bool,
        mtu: Option<ibv_mtu>,
    ) -> Result<()> {
        let make = || {
            let capacity = Capacity {
                depth: 3,
                entries: 1,
                inline: 0,
                receives: 0,
                rights: ibv_access_flags(0),
            };
            let completions = CompletionQueue::new(&host.nic(pair.local)?.adapter, capacity.depth)?;
            let queue =
                Unconnected::new(host, pair.local, QueuePair::new(&completions, None, capacity)?)?;
            Ok((queue.limited_to(mtu.unwrap_or(ibv_mtu::MAX)), completions))
        };
        match make() {
            Ok((queue, completions)) => {
                peer.send(&Frame::Request(Name { role: Role::Probe, pair }, queue.info))?;
                let stage = Stage::Requested(queue);
                self.running.insert(
                    pair,
                    Probe { stage, completions, is_patient, is_shortened: mtu.is_some() },
                );
            }
            Err(cause) => self.finished.push((pair, Err(cause))),
        }
        Ok(())
    }

    /// Takes the peer's answer to a request.
    pub fn on_answer(
        &mut self,
        host: &Host,
        peer: &mut Peer,
        pair: PortPair,
        answer: Result<QueuePairInfo>,
    ) -> Result<()> {
        let Some(probe) = self.running.remove(&pair) else { return Err(nonsense()) };
        let Stage::Requested(queue) = probe.stage else { return Err(nonsense()) };
        let timeout = match host.options.timeout {
            usual if probe.is_patient => usual,
            0 => USUAL_TIMEOUT - HASTE,
            usual => usual.saturating_sub(HASTE).max(1),
        };
        match answer.and_then(|target| post(host, pair.local, queue, &target, timeout)) {
            Ok(stage) => drop(self.running.insert(pair, Probe { stage, ..probe })),
            Err(cause) => return self.finish(peer, pair, Err(cause)),
        }
        let start = Instant::now();
        while start.elapsed() < SPIN && self.is_posted(pair) {
            self.poll(host, peer)?;
        }
        Ok(())
    }

    pub fn is_posted(&self, pair: PortPair) -> bool {
        matches!(self.running.get(&pair), Some(Probe { stage: Stage::Posted { .. }, .. }))
    }

    /// When [`Probes::poll`] is next to be called.
    pub fn due(&self) -> Option<Instant> {
        self.running.keys().any(|&pair| self.is_posted(pair)).then(|| Instant::now() + POLL_PERIOD)
    }

    pub fn poll(&mut self, host: &Host, peer: &mut Peer) -> Result<()> {
        let ended = self.running.iter().filter_map(|(&pair, probe)| Some((pair, probe.outcome()?)));
        for (pair, outcome) in ended.collect::<Vec<_>>() {
            let Some(Probe { stage: Stage::Posted { mtu, .. }, is_patient, is_shortened, .. }) =
                self.running.remove(&pair)
            else {
                continue;
            };
            let ports = peer.describe(host, pair);
            let reason = match outcome {
                Ok(()) => {
                    if is_shortened {
                        host.status.report_short_mtu(&format!(
                            "the network from {ports} loses packets of the ports' MTU, so those of 1024 bytes \
                             are used; set UCX_IB_PATH_MTU, or raise the network's MTU"
                        ));
                    }
                    host.status.remember_path(pair.local, peer.info.port(pair.remote).address, mtu);
                    self.finish(peer, pair, Ok(mtu))?;
                    continue;
                }
                Err(SHORT_READ) => "no answer comes".into(),
                Err(_) if mtu > IBV_MTU_1024 => {
                    self.request(host, peer, pair, is_patient, Some(IBV_MTU_1024))?;
                    continue;
                }
                Err(_) => format!("packets of {} bytes are lost (see UCX_IB_PATH_MTU)", bytes(mtu)),
            };
            self.finish(peer, pair, Err(Error::new(ErrorKind::Unreachable, reason)))?;
        }
        Ok(())
    }

    fn finish(&mut self, peer: &mut Peer, pair: PortPair, outcome: Result<ibv_mtu>) -> Result<()> {
        self.finished.push((pair, outcome));
        peer.release(Role::Probe, pair)
    }
}

impl Probe {
    /// Once it has ended: the request that failed, if one did.
    fn outcome(&self) -> Option<Result<(), u64>> {
        let mut completions = [ibv_wc::default(); 3];
        let Ok(count) = self.completions.poll(&mut completions) else {
            return Some(Err(SHORT_READ));
        };
        completions[..count].iter().find_map(|completion| match completion.wr_id() {
            request if !completion.is_valid() => Some(Err(request)),
            request => (request == LONG_READ).then_some(Ok(())),
        })
    }
}

fn bytes(mtu: ibv_mtu) -> usize {
    (128 << mtu).min(PAGE)
}

fn post(
    host: &Host,
    port: u8,
    queue: Unconnected,
    target: &QueuePairInfo,
    timeout: u8,
) -> Result<Stage> {
    let (mtu, pages) = (queue.mtu_with(target), host.nic(port)?.pages()?);
    let queue = queue.connect(host, target, timeout)?;
    let steps = [
        (IBV_WR_RDMA_READ, pages.sink.entry(0, 1), target.zeros),
        (IBV_WR_RDMA_WRITE, pages.zeros.entry(0, bytes(mtu)), target.sink),
        (IBV_WR_RDMA_READ, pages.sink.entry(0, bytes(mtu)), target.zeros),
    ];
    let (mut entries, mut chain) = (steps.map(|(_, entry, _)| entry), [ibv_send_wr::default(); 3]);
    for (index, (request, (opcode, _, page))) in chain.iter_mut().zip(steps).enumerate() {
        (request.wr_id, request.opcode) = (index as u64, opcode);
        (request.sg_list, request.num_sge) = (entries.as_mut_ptr().wrapping_add(index), 1);
        (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (page.address.get(), page.key.get());
        request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
    }
    // SAFETY: the lists outlive the call, and the pages live as long as their device.
    unsafe { queue.post(&mut chain) }?;
    Ok(Stage::Posted { _queue: queue, mtu })
}
