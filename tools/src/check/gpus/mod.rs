//! Every ordered pair of this host's GPUs, with one GPU in each of two processes.
//!
//! Drivers treat a peer's GPU differently when it is hidden, as launchers and containers hide all
//! but one. So each `pair` is checked between processes that see all GPUs, and again between
//! `isolated` ones.

mod isolated;
mod pair;
pub mod vendor;

use anyhow::Result;

use super::ROLE;
use super::checker::Checker;
use super::exchange::Exchange;
use super::report::Outcome;
use crate::inventory::Gpu;
use crate::partner::{self, Override};
pub use isolated::{Options as IsolatedOptions, ROLE as ISOLATED_ROLE, lead as lead_isolated};
use pair::Pair;

const SEE_ALL: &str = "all visible";
const SEE_ONE: &str = "one visible";

/// How many results [`check`] reports.
pub fn steps(gpus: &[Gpu]) -> usize {
    gpus.len().pow(2) * if gpus.len() > 1 { 2 } else { 1 }
}

/// Checks each pair with the user's settings, under `local`.
pub fn check(checker: &mut Checker, gpus: &[Gpu], local: &Override) -> Result<()> {
    let pairs = gpus.iter().flat_map(|first| gpus.iter().map(move |second| Pair { first, second }));
    let pairs: Vec<Pair<'_>> = pairs.collect();
    check_all_visible(checker, &pairs, local)?;
    // A single GPU has no others to be hidden from.
    if gpus.len() > 1 {
        for pair in pairs {
            checker.begin(format!("{pair}: {SEE_ONE}"));
            checker.end(&pair.to_string(), SEE_ONE, isolated::check(pair, local))?;
        }
    }
    Ok(())
}

/// The same two processes go through all pairs, as a program that uses several GPUs would. After a
/// failure the next pair gets a fresh second process.
fn check_all_visible(checker: &mut Checker, mut left: &[Pair<'_>], local: &Override) -> Result<()> {
    while !left.is_empty() {
        checker.begin("GPU pairs: connecting".into());
        let mut printed = Ok(());
        let led = partner::lead(ROLE, std::slice::from_ref(local), |link| {
            let mut exchange = Exchange::new(link);
            while let Some((pair, rest)) = left.split_first().filter(|_| printed.is_ok()) {
                checker.begin(format!("{pair}: {SEE_ALL}"));
                let found = pair::run(link, &mut exchange, pair.first.memory, pair.second.memory)?;
                printed = checker.end(&pair.to_string(), SEE_ALL, pair.outcome(&found));
                left = rest;
            }
            checker.begin("GPU pairs: closing".into());
            Ok(())
        });
        printed?;
        if let Err(error) = led {
            let failure = Outcome::Failed(format!("{error:#}"));
            match left.split_off_first() {
                Some(pair) => checker.end(&pair.to_string(), SEE_ALL, failure)?,
                None => checker.end("GPU pairs", "close", failure)?,
            }
        }
    }
    Ok(())
}
