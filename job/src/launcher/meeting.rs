//! The meeting: every rank calls at rank 0, which tells each the addresses of its neighbours.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucp::{Address, Endpoint, Error, ErrorKind, Incoming, Listener, Result, Worker};

use super::plan::Plan;
use crate::tree::note::{self, MEETING, Note, Payload, Step};
use crate::tree::{SLACK, Seat};
use crate::{about, invalid};

/// How long rank 0 stays after a mistake, so that ranks which are still starting hear of it too.
const LINGER: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Gives the addresses of this rank's neighbours, at least.
pub fn meet(worker: &Worker, plan: &Plan, timeout: Duration) -> Result<BTreeMap<usize, Address>> {
    if plan.seat.rank == 0 {
        return host(worker, plan, timeout);
    }
    let (deadline, mut pause) = (Instant::now() + timeout, FIRST_PAUSE);
    let mut warned = false;
    loop {
        let (mut reasons, mut refusals) = (Vec::new(), 0);
        for &port in &plan.ports {
            match worker.connect_to_with_secret((&*plan.host, port), &plan.secret) {
                Ok(host) => return visit(worker, &host, plan, timeout),
                Err(error) if error.kind() == ErrorKind::Forbidden => {
                    refusals += 1;
                    reasons.push(format!(
                        "port {port} belongs to another job, or UCX_JOB_SECRET differs"
                    ));
                }
                Err(error) => reasons.push(error.to_string()),
            }
        }
        let (rank, host, reasons) = (plan.seat.rank, &plan.host, reasons.join("; "));
        if refusals == plan.ports.len() {
            let message = format!("rank {rank} is not let in on {host}: {reasons}");
            return Err(Error::new(ErrorKind::Forbidden, message));
        }
        // Rank 0 may yet take a port that is free, so only the time limit can end this wait.
        if refusals > 0 && !std::mem::replace(&mut warned, true) {
            log::warn!("rank {rank} goes on looking for rank 0 on {host}: {reasons}");
        }
        if Instant::now() >= deadline {
            let message = format!(
                "rank {rank} did not find rank 0 on {host} within {timeout:?} (UCX_JOB_TIMEOUT, \
                 UCX_JOB_ADDRESS): {reasons}"
            );
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause + pause / 2);
    }
}

fn visit(
    worker: &Worker,
    host: &Endpoint,
    plan: &Plan,
    timeout: Duration,
) -> Result<BTreeMap<usize, Address>> {
    let (seat, mut answer) = (plan.seat, host.start_recv_active(MEETING));
    let outcome = Ok(Arc::new([&plan.job_id()[..], &worker.address().to_bytes()].concat()));
    let hello = Note::Step(Step { call: format!("{} of {}", seat.rank, seat.size), outcome });
    drop(hello.start_send(MEETING, host));
    // Rank 0 has been waiting for longer, and can say who is absent.
    if !answer.wait_for(timeout + SLACK) {
        let message = format!("not every rank arrived within {timeout:?} (UCX_JOB_TIMEOUT)");
        return Err(Error::new(ErrorKind::TimedOut, message));
    }
    let payload = match Note::receive(answer.wait().map_err(|error| about(0, error))?)? {
        Note::Step(step) => step.outcome?,
        Note::Alarm(error) => return Err(error),
    };
    if seat.parent() != Some(0) {
        // This frees rank 0's descriptor.
        drop(host.start_close());
    }
    let address = |(rank, bytes)| Ok((rank, Address::from_bytes(bytes)?));
    note::records(&payload)?.into_iter().map(address).collect()
}

fn host(worker: &Worker, plan: &Plan, timeout: Duration) -> Result<BTreeMap<usize, Address>> {
    let (listener, size) = (listen(worker, plan, timeout)?, plan.seat.size);
    let mut addresses = BTreeMap::from([(0, worker.address())]);
    let (mut guests, mut mistake, mut deadline) = (Vec::new(), None, Instant::now() + timeout);
    let mut expected = size - 1;
    while guests.len() < expected {
        let mut hello = worker.start_recv_active(MEETING);
        if !hello.wait_for(deadline.saturating_duration_since(Instant::now())) {
            mistake.get_or_insert_with(|| absent(&addresses, size, timeout));
            break;
        }
        let hello = hello.wait()?;
        let guest = hello.reply();
        match admit(hello, plan, &mut addresses) {
            Ok(rank) => guests.push((rank, guest)),
            Err(error) if error.kind() == ErrorKind::Forbidden => {
                drop(Note::Alarm(error).start_send(MEETING, &guest));
            }
            Err(error) => {
                guests.push((0, guest));
                mistake.get_or_insert(error);
                (expected, deadline) = (usize::MAX, deadline.min(Instant::now() + LINGER));
            }
        }
    }
    drop(listener);

    for (rank, guest) in guests {
        let outcome =
            mistake.clone().map_or_else(|| Ok(neighbours(plan.seat.of(rank), &addresses)), Err);
        // A guest that has died is missed by its neighbours.
        drop(Note::Step(Step { call: String::new(), outcome }).start_send(MEETING, &guest));
    }
    mistake.map_or(Ok(addresses), Err)
}

fn neighbours(seat: Seat, addresses: &BTreeMap<usize, Address>) -> Payload {
    let record = |rank| note::record(rank, &addresses[&rank].to_bytes());
    Arc::new(seat.neighbours().flat_map(record).collect())
}

/// Listens at the first of the plan's ports that is free.
fn listen(worker: &Worker, plan: &Plan, timeout: Duration) -> Result<Listener> {
    // A host's own name often resolves to a loopback address on that host alone, and the address at
    // which others reach it need not be one of its own.
    let places: Vec<IpAddr> = match plan.host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => vec![address],
        Ok(IpAddr::V4(_)) => vec![Ipv4Addr::UNSPECIFIED.into()],
        _ => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
    };
    let mut reasons = Vec::new();
    for &port in &plan.ports {
        let addresses: Vec<_> = places.iter().map(|&place| SocketAddr::new(place, port)).collect();
        match worker.listen_with_secret(&addresses[..], &plan.secret) {
            Ok(listener) => return Ok(listener),
            Err(error) => reasons.push(error.to_string()),
        }
        // If a second rank 0 has the port, this tells it and its guests.
        if let Ok(twin) = worker.connect_to_with_secret((&*plan.host, port), &plan.secret) {
            visit(worker, &twin, plan, timeout)?;
        }
    }
    let message = format!("rank 0 has no port (UCX_JOB_ADDRESS): {}", reasons.join("; "));
    Err(Error::new(ErrorKind::Failed, message))
}

/// Notes a guest's address, and gives its rank.
fn admit(hello: Incoming, plan: &Plan, addresses: &mut BTreeMap<usize, Address>) -> Result<usize> {
    let Note::Step(Step { call, outcome }) = Note::receive(hello)? else {
        return Err(note::garbled());
    };
    let (payload, size) = (outcome?, plan.seat.size);
    let address = payload.strip_prefix(&plan.job_id()).ok_or_else(|| {
        Error::new(ErrorKind::Forbidden, "this job's port leads to rank 0 of another job")
    })?;
    let (rank, theirs): (usize, usize) = (call.split_once(" of "))
        .and_then(|(rank, size)| rank.parse().ok().zip(size.parse().ok()))
        .filter(|(rank, size)| rank < size)
        .ok_or_else(note::garbled)?;
    if theirs != size {
        Err(invalid(format!("the job has {size} ranks for rank 0, and {theirs} for rank {rank}")))
    } else if addresses.insert(rank, Address::from_bytes(address)?).is_some() {
        Err(invalid(format!("two processes say that they are rank {rank}")))
    } else {
        Ok(rank)
    }
}

fn absent(arrived: &BTreeMap<usize, Address>, size: usize, timeout: Duration) -> Error {
    const NAMED: usize = 16;
    let absent = (0..size).filter(|rank| !arrived.contains_key(rank)).take(NAMED);
    let names: Vec<_> = absent.map(|rank| rank.to_string()).collect();
    let ranks = match size - arrived.len() {
        1 => format!("rank {}", names[0]),
        ..=NAMED => format!("ranks {}", names.join(", ")),
        count => format!("ranks {} and {} more", names.join(", "), count - NAMED),
    };
    let message = format!("{ranks} did not arrive within {timeout:?} (UCX_JOB_TIMEOUT)");
    Error::new(ErrorKind::TimedOut, message)
}
