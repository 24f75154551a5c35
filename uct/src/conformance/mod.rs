//! Checks that a component keeps the contracts of [`crate::plugin`].
//!
//! The kit knows a component only by its [`crate::Attributes`], and calls it as the protocol layer
//! does. It runs on one thread, bounds every wait, and reports failures instead of panicking.
//!
//! ```no_run
//! use uct::settings::Settings;
//!
//! uct::conformance::run(&uct::Registry::linked(), "shm", &Settings::empty()).assert_success();
//! ```

/// Fails the case, with a formatted reason, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::conformance::Stop::Failed(format!($($reason)+)));
        }
    };
}

mod bytes;
mod cases;
mod journal;
mod pair;
mod report;
mod side;
mod subject;
mod workbench;

use std::time::Duration;

use ucs::settings::Lookup;

pub use report::{Case, Outcome, Report};
use subject::Subject;

use crate::{Error, Registry};

const PATIENCE: Duration = Duration::from_secs(30);

/// Runs every case against the component called `component_name`.
///
/// If the component has no device, no case applies, and each says why.
pub fn run(registry: &Registry, component_name: &str, settings: &dyn Lookup) -> Report {
    run_with_patience(registry, component_name, settings, PATIENCE)
}

/// As [`run`], with another component on the side that accepts connections and is the target of
/// accesses: an earlier release, say, or one that passes each call on to another process.
pub fn run_between(registry: &Registry, names: [&str; 2], settings: &dyn Lookup) -> Report {
    report(names[0], Subject::new(registry, names, settings, PATIENCE))
}

/// As [`run`], waiting `patience` for each expected event. Once a wait has run out, later ones are
/// shorter, so that a dead transport is reported soon.
pub fn run_with_patience(
    registry: &Registry,
    component_name: &str,
    settings: &dyn Lookup,
    patience: Duration,
) -> Report {
    report(component_name, Subject::new(registry, [component_name; 2], settings, patience))
}

fn report(component_name: &str, subject: Checked<Subject<'_>>) -> Report {
    let cases = cases::ALL.iter().map(|&(name, check)| {
        let outcome = match subject.as_ref().map_err(Stop::clone).and_then(check) {
            Ok(()) => Outcome::Passed,
            Err(Stop::Failed(reason)) => Outcome::Failed(reason),
            Err(Stop::NotApplicable(reason)) => Outcome::NotApplicable(reason),
        };
        Case { name, outcome }
    });
    Report { component: component_name.into(), cases: cases.collect() }
}

/// Why a case ended without passing.
#[derive(Clone, Debug)]
enum Stop {
    Failed(String),
    NotApplicable(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(format!("a call failed: {error}"))
    }
}

type Checked<T = ()> = Result<T, Stop>;
