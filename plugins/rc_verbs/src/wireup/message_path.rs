//! Gives a connection its queue pair for messages, and another whenever that fails.
//!
//! The side that dialled decides. It searches for the best pair of ports that works: at first, when
//! either side's queue pair has failed, when one of its ports goes down, and now and then
//! while a slower pair is in use. Unless the queue pair has failed, it stays if the search finds nothing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ibverbs_sys::ibv_mtu;
use uct::{Error, ErrorKind, Result};

use super::backoff::Backoff;
use super::frame::{Frame, Name, Role};
use super::peer::Peer;
use super::pool::Pool;
use super::probes::Probes;
use super::search::Search;
use super::side_channel::nonsense;
use super::{Messages, Notice};
use crate::fabric::{self, Candidate, PortPair};
use crate::queues::{MessageQueuePair, QueuePairInfo, Unconnected};

/// How long a probe may be unanswered before others join it.
const HEAD_START: Duration = Duration::from_millis(50);

/// An error names no more failed pairs than this.
const MOST_NAMED: usize = 4;

/// No worker has a larger window, and the counts of messages would not bear one.
const LARGEST_WINDOW: u16 = 1 << 13;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Good,
    /// One of its ports has been down.
    Doubtful,
    /// It has failed, or there has been none yet.
    Broken,
}

struct Searching {
    search: Search,
    widen_at: Option<Instant>,
    /// The queue pair whose other end has been asked for, and the pairs that have worked meanwhile.
    requested: Option<(PortPair, Unconnected)>,
    working: Vec<(PortPair, ibv_mtu)>,
    failures: Vec<String>,
    /// Whether a port has changed since it began.
    is_stale: bool,
}

pub struct MessagePath {
    is_dialler: bool,
    /// The ports of the latest queue pair, and how many there have been.
    pair: Option<PortPair>,
    pub generation: u32,
    health: Health,
    searching: Option<Searching>,
    /// When to search again, while there may be something better.
    search_at: Option<Instant>,
    backoff: Backoff,
}

/// The other parts of the session.
pub struct Context<'a> {
    pub pool: &'a mut Pool,
    pub peer: &'a mut Peer,
    pub probes: &'a mut Probes,
}

impl MessagePath {
    pub fn new(is_dialler: bool) -> Self {
        Self {
            is_dialler,
            pair: None,
            generation: 0,
            health: Health::Broken,
            searching: None,
            search_at: None,
            backoff: Backoff::default(),
        }
    }

    pub fn is_dialler(&self) -> bool {
        self.is_dialler
    }

    /// Has the dialler look for a path, unless it is doing so.
    pub fn search(&mut self, cx: &mut Context<'_>) -> Result<()> {
        if let Some(searching) = &mut self.searching {
            searching.is_stale = true;
        } else if self.is_dialler {
            let candidates = self.candidates(cx);
            self.search_at = None;
            // A queue pair that has failed has had all the patience there is.
            let search = Search::new(candidates, |_| self.pair.is_none());
            let (working, failures) = Default::default();
            self.searching = Some(Searching {
                search,
                widen_at: None,
                requested: None,
                working,
                failures,
                is_stale: false,
            });
            self.widen(cx)?;
        }
        Ok(())
    }

    /// The pairs that would be better than what there is.
    fn candidates(&self, cx: &Context<'_>) -> Vec<Candidate> {
        let mut candidates = fabric::for_messages(&cx.pool.host.info, &cx.peer.info);
        if self.health == Health::Good {
            let current = candidates
                .iter()
                .find(|candidate| Some(candidate.pair) == self.pair)
                .map(|it| it.grade);
            candidates.retain(|candidate| Some(candidate.grade) < current);
        }
        candidates
    }

    fn plan_next_search(&mut self, cx: &Context<'_>) {
        self.search_at = (!self.candidates(cx).is_empty()).then(|| self.backoff.next());
    }

    fn widen(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Some(Searching { search, widen_at, failures, is_stale, .. }) = &mut self.searching
        else {
            return Ok(());
        };
        *widen_at = None;
        for pair in search.widen() {
            cx.probes.start(&cx.pool.host, cx.peer, pair, search.is_patient)?;
        }
        if search.running().next().is_some() {
            return Ok(());
        }
        let (is_stale, failures) = (*is_stale, std::mem::take(failures));
        self.searching = None;
        match self.health {
            _ if is_stale => self.search(cx),
            Health::Broken => Err(self.no_path(&failures)),
            Health::Good | Health::Doubtful => {
                self.plan_next_search(cx);
                Ok(())
            }
        }
    }

    fn no_path(&self, failures: &[String]) -> Error {
        let mut tried = failures[..failures.len().min(MOST_NAMED)].join("; ");
        if failures.len() > MOST_NAMED {
            tried += &format!("; and {} more", failures.len() - MOST_NAMED);
        }
        let (kind, what, settings) = match self.pair {
            None => (
                ErrorKind::Unreachable,
                "no pair of RDMA ports works",
                "UCX_NET_DEVICES, UCX_IB_GID_INDEX and UCX_IB_PKEY",
            ),
            Some(_) => (
                ErrorKind::Closed,
                "the peer's NIC does not answer any more, on any port",
                "UCX_RC_TIMEOUT",
            ),
        };
        Error::new(kind, format!("{what} ({tried}); see {settings}"))
    }

    /// Starts or widens a search if that is due, and says when it next may be.
    pub fn keep_time(&mut self, cx: &mut Context<'_>) -> Result<Option<Instant>> {
        if self.search_at.is_some_and(|time| time <= Instant::now()) {
            self.search(cx)?;
        }
        let Some(Searching { search, widen_at, requested: None, .. }) = &mut self.searching else {
            return Ok(self.search_at);
        };
        // A peer that is slow to make its ends says nothing about the path.
        if search.can_widen() && search.running().all(|pair| cx.probes.is_posted(pair)) {
            let (now, due) =
                (Instant::now(), *widen_at.get_or_insert_with(|| Instant::now() + HEAD_START));
            return if now < due { Ok(Some(due)) } else { self.widen(cx).map(|()| Some(now)) };
        }
        Ok(None)
    }

    pub fn on_probed(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        outcome: Result<ibv_mtu>,
    ) -> Result<()> {
        let is_running =
            |searching: &&mut Searching| searching.search.running().any(|other| other == pair);
        let Some(searching) = self.searching.as_mut().filter(is_running) else { return Ok(()) };
        match outcome {
            _ if searching.requested.as_ref().is_some_and(|(requested, _)| *requested == pair) => {
                return Ok(());
            }
            Ok(mtu) => searching.working.push((pair, mtu)),
            Err(cause) => searching.fail(cx, pair, &cause),
        }
        self.go_on(cx)
    }

    /// Asks for a queue pair on the first ports that work, or else tries more once all have failed.
    fn go_on(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let Some(searching @ Searching { requested: None, .. }) = &mut self.searching else {
            return Ok(());
        };
        while !searching.working.is_empty() {
            let (pair, mtu) = searching.working.remove(0);
            match cx.pool.for_messages(pair.local).map(|queue| queue.limited_to(mtu)) {
                Ok(queue) => {
                    cx.peer
                        .send(&Frame::Request(Name { role: Role::Messages, pair }, queue.info))?;
                    searching.requested = Some((pair, queue));
                    return Ok(());
                }
                Err(cause) => searching.fail(cx, pair, &cause),
            }
        }
        if searching.search.running().next().is_none() { self.widen(cx) } else { Ok(()) }
    }

    /// Takes the listener's answer to a request.
    pub fn on_answer(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        answer: Result<QueuePairInfo>,
    ) -> Result<()> {
        let requested = self.searching.as_mut().and_then(|searching| searching.requested.take());
        let (_, queue) =
            requested.filter(|(requested, _)| *requested == pair).ok_or_else(nonsense)?;
        let connected = answer.and_then(|other| {
            // The listener has given up the earlier queue pair, even if this one comes to nothing.
            self.generation += 1;
            self.connect(cx, pair, queue, &other).inspect_err(|_| self.health = Health::Broken)
        });
        if let Err(cause) = connected {
            self.searching.iter_mut().for_each(|searching| searching.fail(cx, pair, &cause));
            return self.go_on(cx);
        }
        cx.peer.send(&Frame::Ready(self.generation))?;
        self.plan_next_search(cx);
        match self.searching.take().is_some_and(|searching| searching.is_stale) {
            true => self.on_port_changed(cx, |_| false),
            false => Ok(()),
        }
    }

    /// Connects a queue pair as the dialler asks, and gives its end.
    pub fn grant(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        other: &QueuePairInfo,
    ) -> Result<QueuePairInfo> {
        let queue = cx.pool.for_messages(pair.local)?;
        let info = queue.info;
        self.generation += 1;
        self.connect(cx, pair, queue, other).inspect_err(|_| self.generation -= 1).map(|()| info)
    }

    /// Hands the queue pair of this generation to the interface.
    fn connect(
        &mut self,
        cx: &mut Context<'_>,
        pair: PortPair,
        queue: Unconnected,
        other: &QueuePairInfo,
    ) -> Result<()> {
        let (host, own_window, peer_window) =
            (Arc::clone(&cx.pool.host), queue.info.window.get(), other.window.get());
        if !(1..=LARGEST_WINDOW).contains(&peer_window) {
            return Err(nonsense());
        }
        let queue = Arc::new(queue.connect(&host, other, host.options.timeout)?);
        let (receives, lease) = cx.pool.receives_for(pair.local, &queue)?;
        let messages = Messages {
            pair: MessageQueuePair {
                queue,
                port: pair.local,
                generation: self.generation,
                own_window,
                peer_window,
            },
            receives,
            lease,
            caller: (self.pair.is_none() && !self.is_dialler).then(|| cx.peer.info.clone()),
            is_ready: self.is_dialler,
        };
        cx.pool.mailbox.notices.put(Notice::Messages(cx.peer.channel, messages));
        let now = cx.peer.describe(&host, pair);
        match self
            .pair
            .replace(pair)
            .filter(|&earlier| earlier != pair && self.health != Health::Good)
        {
            Some(lost) => host.status.report_loss(&format!(
                "the path from {} has failed, and transfers go on by other ports, such as {now}",
                cx.peer.describe(&host, lost)
            )),
            None => log::info!("messages go from {now}"),
        }
        self.health = Health::Good;
        Ok(())
    }

    /// Either side's queue pair with this generation has failed.
    pub fn on_broken(&mut self, cx: &mut Context<'_>, generation: u32) -> Result<()> {
        let Some(pair) =
            self.pair.filter(|_| generation == self.generation && self.health != Health::Broken)
        else {
            return Ok(());
        };
        self.health = Health::Broken;
        cx.pool.host.status.forget_paths(Some(pair.local), cx.peer.info.port(pair.remote).address);
        if self.is_dialler { self.search(cx) } else { cx.peer.send(&Frame::Broken(generation)) }
    }

    /// A port of either side has gone down or come up, or may have.
    pub fn on_port_changed(
        &mut self,
        cx: &mut Context<'_>,
        has_gone_down: impl Fn(PortPair) -> bool,
    ) -> Result<()> {
        if self.pair.is_some_and(|pair| {
            has_gone_down(pair) || cx.peer.check_ports(&cx.pool.host, pair).is_err()
        }) {
            self.health = self.health.max(Health::Doubtful);
        }
        self.backoff = Backoff::default();
        self.search(cx)
    }
}

impl Searching {
    fn fail(&mut self, cx: &Context<'_>, pair: PortPair, cause: &Error) {
        self.search.fail(pair);
        self.working.retain(|(other, _)| *other != pair);
        let failure = format!("from {}: {cause}", cx.peer.describe(&cx.pool.host, pair));
        if !self.failures.contains(&failure) {
            self.failures.push(failure);
        }
    }
}
