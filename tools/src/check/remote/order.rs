//! A case between two hosts, which either side may lead.

use anyhow::{Context as _, Result, ensure};
use ucxide::Memory;

use super::control::printable;
use super::host::Host;
use crate::check::case::{Case, LONGEST, MOST_REPEATS};
use crate::check::exchange::Exchange;
use crate::check::measurement::Measurement;
use crate::partner::Link;

/// Stands before a case that the listener is to lead.
const TURN: &str = "turn";

/// The side that starts a transfer.
#[derive(Clone, Copy, PartialEq)]
pub enum Leader {
    Caller,
    Listener,
}

/// Is the caller: has `leader` carry out `case`.
pub fn give(
    link: &Link,
    exchange: &mut Exchange<'_>,
    leader: Leader,
    case: Case,
) -> Result<Measurement> {
    if leader == Leader::Caller {
        return exchange.lead(case);
    }
    link.say(format!("{TURN} {case}"))?;
    // The listener repeats the case, as any leader does. Only the caller's own copy counts.
    link.hear()?;
    exchange.follow(case)?;
    let report = printable(&String::from_utf8_lossy(link.hear()?.header()));
    Measurement::parse(&report).context("the listener's report makes no sense")
}

/// Is the listener: checks that the words of an order are within bounds, and carries it out.
pub fn take(link: &Link, exchange: &mut Exchange<'_>, host: &Host, words: &[String]) -> Result<()> {
    match admit(words, |memory| host.offers(memory))? {
        (Leader::Caller, case) => exchange.follow(case),
        (Leader::Listener, case) => Ok(link.say(exchange.lead(case)?.to_string())?),
    }
}

fn admit(words: &[String], is_offered: impl Fn(Memory) -> bool) -> Result<(Leader, Case)> {
    let (leader, case) = match words {
        [first, case @ ..] if first == TURN => (Leader::Listener, Case::parse(case)?),
        case => (Leader::Caller, Case::parse(case)?),
    };
    let is_sink = case.operation.is_get() == (leader == Leader::Listener);
    let memory = if is_sink { case.sink } else { case.source };
    ensure!(is_offered(memory), "{memory} memory is not on offer");
    ensure!(case.length <= LONGEST, "a case may have at most {LONGEST} bytes");
    ensure!(case.repeats <= MOST_REPEATS, "a case may have at most {MOST_REPEATS} repeats");
    Ok((leader, case))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_takes_only_bounded_cases_in_memory_that_it_offers() {
        let is_taken = |order: &str| {
            let words: Vec<String> = order.split(' ').map(Into::into).collect();
            admit(&words, |memory| memory == Memory::HOST).is_ok()
        };
        for order in ["put cuda:7 host 67108864 64", "get host cuda:7 1 0", "turn tag host hip 0 0"]
        {
            assert!(is_taken(order), "{order}");
        }
        for order in [
            "put host cuda:7 1 0",
            "turn get host cuda:7 1 0",
            "put host host 67108865 0",
            "put host host 1 65",
            "put host host -1 0",
            "format host host 1 0",
            "turn",
            "",
        ] {
            assert!(!is_taken(order), "{order}");
        }
    }
}
