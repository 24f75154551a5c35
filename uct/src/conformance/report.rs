//! What the kit found.

use std::fmt;

/// The outcome of every case for one component. It displays as one line a case.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Report {
    /// The component's name.
    pub component: String,
    /// The cases, in the order run.
    pub cases: Vec<Case>,
}

/// One contract, and whether it was kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Case {
    /// The contract, as a short sentence.
    pub name: &'static str,
    /// What happened.
    pub outcome: Outcome,
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The component kept the contract.
    Passed,
    /// It did not, for this reason.
    Failed(String),
    /// The contract does not concern it, for this reason.
    NotApplicable(String),
}

impl Report {
    /// The cases that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().filter(|case| matches!(case.outcome, Outcome::Failed(_)))
    }

    /// How many cases passed.
    pub fn passed(&self) -> usize {
        self.cases.iter().filter(|case| case.outcome == Outcome::Passed).count()
    }

    /// Whether some case applied and none failed.
    pub fn is_success(&self) -> bool {
        self.passed() > 0 && self.failures().next().is_none()
    }

    /// For tests: panics with the whole report, unless it [is a success](Self::is_success).
    #[track_caller]
    pub fn assert_success(&self) {
        assert!(
            self.is_success(),
            "{} does not conform, or no case applied:\n{self}",
            self.component
        );
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cases
            .iter()
            .try_for_each(|case| writeln!(formatter, "{}: {}", case.name, case.outcome))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => write!(formatter, "passed"),
            Self::Failed(reason) => write!(formatter, "FAILED: {reason}"),
            Self::NotApplicable(reason) => write!(formatter, "not applicable: {reason}"),
        }
    }
}
