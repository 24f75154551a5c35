//! The initiator's side of atomics: by its own CPU through a mapping, by the target's CPU or, for a
//! region that chose it, by the target's NIC.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ucp_proto::memory::bounded;
use ucp_proto::select::Protocol;
use ucp_proto::wire::{Frame, Kind, heads};
use ucs::error::{Error, ErrorKind, Result};
use uct::{Capabilities, RemoteAtomic};

use super::initiator::through_mapping;
use crate::memory::{Access, RemoteKey, Targets, atomic};
use crate::request::Hold;
use crate::transport::Job;
use crate::worker::movement::direct;
use crate::worker::state::{Connection, Grant, Next, NicAtomic, Question, Services, Step, gone};

/// Carries out an atomic now, with no request, if its word is mapped here. It gives what that held.
#[inline]
pub(crate) fn apply_now(
    conn: &mut Connection,
    atomic: &heads::Atomic,
    targets: &Targets,
) -> Option<Result<u64>> {
    let fetched = through_mapping(conn, targets, Access::ReadWrite, |granted, address| {
        granted.check_cpu_atomics()?;
        // SAFETY: the lease holds the word, which lies within the region.
        unsafe { atomic::apply(atomic, address) }
    })?;
    Some(fetched.inspect(|_| conn.tally.sent(Protocol::MappedPut, 1, atomic.width as usize)))
}

/// Starts an atomic whose turn has come.
pub(crate) fn start(
    cx: &mut Services,
    conn: &mut Connection,
    hold: Hold,
    atomic: &heads::Atomic,
    targets: &Targets,
) {
    if let Some(fetched) = apply_now(conn, atomic, targets) {
        return end(cx, hold, fetched);
    }
    let has_nic = conn.lanes.access().is_ok_and(|lane| lane.attributes.can(Capabilities::ATOMICS));
    let Some(grant) = conn
        .grants
        .get(atomic.region)
        .filter(|grant| has_nic && grant.access == Access::NicAtomics)
    else {
        conn.tally.sent(Protocol::Eager, 1, atomic.width as usize);
        let cookie = conn.questions.ask(Question::Plain(hold));
        return conn.post(cx, Frame::new(Kind::Atomic, cookie).with(atomic));
    };
    let planned = plan(*atomic, grant);
    conn.tally.sent(Protocol::ZeroCopyPut, 1, atomic.width as usize);
    match planned {
        Ok(by_nic) => post(cx, conn, hold, Box::new(by_nic)),
        Err(error) => end(cx, hold, Err(error)),
    }
}

fn plan(atomic: heads::Atomic, grant: &Grant) -> Result<NicAtomic> {
    let region = grant.remote.list.single_run().ok_or_else(atomic::needs_host_memory)?;
    let (span, width) = (region.span, atomic.width as usize);
    let word = span.address + bounded(atomic.offset, width, span.length, "region")?.start;
    let address = word & !7;
    if !word.is_multiple_of(width) || address < span.address || span.range().end - address < 8 {
        return Err(Error::invalid(format!(
            "a NIC's atomic at offset {} is not within 8 aligned bytes of the region",
            atomic.offset
        )));
    }
    Ok(NicAtomic {
        atomic,
        key: grant.remote.key(region.owner).unwrap_or_default().to_vec(),
        address: address as u64,
        shift: 8 * (word - address) as u32,
        guess: atomic.expected,
        fetched: Arc::default(),
    })
}

/// The word's bits within the 8 bytes, and whether the NIC can add them as they are.
fn mask(by_nic: &NicAtomic) -> (u64, bool) {
    let mask = u64::MAX >> (64 - 8 * by_nic.atomic.width) << by_nic.shift;
    (mask, atomic::is_add(&by_nic.atomic) && mask == u64::MAX)
}

/// Adds, or else swaps in the result on the guess of what the 8 bytes hold.
fn post(cx: &mut Services, conn: &mut Connection, hold: Hold, by_nic: Box<NicAtomic>) {
    let (NicAtomic { atomic, address, shift, guess, .. }, (mask, adds)) = (&*by_nic, mask(&by_nic));
    let updated = guess & !mask | atomic::result(atomic, (guess & mask) >> shift) << shift & mask;
    let operand = if adds { atomic.operand } else { updated };
    let atomic = RemoteAtomic { address: *address, operand, expected: *guess, compare: !adds };
    let job = Job::Atomic { atomic, key: by_nic.key.clone(), fetched: Arc::clone(&by_nic.fetched) };
    // SAFETY: the job has no pieces, and keeps the word that it fetches into.
    unsafe { direct::post(cx, conn, job, Step::new(conn.key, hold, Next::Atomic(by_nic))) };
}

/// Ends an atomic that the NIC has carried out, or tries again if the guess was wrong.
pub(crate) fn on_fetched(
    cx: &mut Services,
    conn: Option<&mut Connection>,
    hold: Hold,
    mut by_nic: Box<NicAtomic>,
    result: Result<()>,
) {
    let (held, (mask, adds)) = (by_nic.fetched.load(Relaxed), mask(&by_nic));
    match (result, conn) {
        (Err(error), _) if error.kind() == ErrorKind::InvalidInput => {
            end(cx, hold, Err(RemoteKey::dead()))
        }
        (Err(error), _) => end(cx, hold, Err(error)),
        (Ok(()), _) if adds || held == by_nic.guess => {
            end(cx, hold, Ok((held & mask) >> by_nic.shift))
        }
        (Ok(()), None) => end(cx, hold, Err(gone())),
        (Ok(()), Some(conn)) => {
            by_nic.guess = held;
            post(cx, conn, hold, by_nic);
        }
    }
}

fn end(cx: &mut Services, hold: Hold, fetched: Result<u64>) {
    let result = fetched.map(|fetched| cx.requests[&hold].report.word = fetched);
    cx.requests.release_with(hold, result);
}
