//! Counts tests, and decides whether a run has passed.

use std::collections::VecDeque;
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Counts {
    /// Reads a line such as `test result: ok. 3 passed; 0 failed; 1 ignored; ...`.
    pub fn from_summary(line: &str) -> Option<Self> {
        let summary = line.strip_prefix("test result: ")?;
        let before = |word| summary.split_once(word)?.0.rsplit(' ').next()?.parse().ok();
        Some(Self {
            passed: before(" passed")?,
            failed: before(" failed")?,
            skipped: before(" ignored")?,
        })
    }
}

/// How a program of tests ended.
#[derive(Default)]
pub struct Outcome {
    pub succeeded: bool,
    pub summaries: Vec<Counts>,
    /// The end of its standard output, which names the tests that failed and has the last one's panic.
    pub last_lines: VecDeque<String>,
}

/// The results so far. It displays as the suites that were skipped, those that failed, and one line
/// of totals, so that the end of a long log is enough to act on.
pub struct Tally {
    /// Whether a skip fails the run, unless it is excused.
    strict: bool,
    totals: Counts,
    skips: Vec<String>,
    failures: Vec<String>,
}

impl Tally {
    pub fn new(strict: bool) -> Self {
        Self { strict, totals: Counts::default(), skips: Vec::new(), failures: Vec::new() }
    }

    /// Records a suite that ran.
    pub fn ran(&mut self, suite: &str, Outcome { succeeded, summaries, last_lines }: Outcome) {
        let sum = |field: fn(&Counts) -> usize| summaries.iter().map(field).sum::<usize>();
        self.totals.passed += sum(|counts| counts.passed);
        // A crash prints no summary, or a clean one before it.
        let failed = sum(|counts| counts.failed).max(usize::from(!succeeded));
        if failed > 0 {
            self.totals.failed += failed;
            self.failures.push(format!("FAILED {suite}"));
            self.failures.extend(last_lines.iter().map(|line| format!("    {line}")));
        }
        match sum(|counts| counts.skipped) {
            0 => {}
            ignored => self.skipped(suite, ignored, "marked ignore"),
        }
    }

    /// Records a program that counts as one test.
    pub fn judged(&mut self, name: &str, passed: bool) {
        let summaries = vec![Counts { passed: passed.into(), ..Counts::default() }];
        self.ran(name, Outcome { succeeded: passed, summaries, ..Outcome::default() });
    }

    /// Records tests that did not run.
    pub fn skipped(&mut self, suite: &str, tests: usize, reason: &str) {
        if self.strict {
            self.totals.failed += tests;
            self.failures
                .push(format!("FAILED {suite}: CI may not skip {tests} test(s): {reason}"));
        } else {
            self.excused(suite, tests, reason);
        }
    }

    /// Records tests that did not run, and that even CI may skip.
    pub fn excused(&mut self, suite: &str, tests: usize, reason: &str) {
        self.totals.skipped += tests;
        self.skips.push(format!("skipped {suite}, {tests} test(s): {reason}"));
    }

    pub fn has_passed(&self) -> bool {
        self.totals.failed == 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in self.skips.iter().chain(&self.failures) {
            writeln!(formatter, "{line}")?;
        }
        let Counts { passed, failed, skipped } = self.totals;
        write!(formatter, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}

#[cfg(test)]
mod tests {
    use super::{Counts, Outcome, Tally};

    fn after_one_ignored_test_and_no_gpu(strict: bool) -> Tally {
        let line = "test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out";
        let mut tally = Tally::new(strict);
        let summaries = vec![Counts::from_summary(line).unwrap()];
        tally.ran("tags", Outcome { succeeded: true, summaries, ..Outcome::default() });
        tally.excused("gpu_ipc", 5, "no GPU");
        tally
    }

    #[test]
    fn an_ignored_test_is_skipped_not_passed() {
        let tally = after_one_ignored_test_and_no_gpu(false);
        assert!(tally.has_passed());
        assert_eq!(
            tally.to_string(),
            "skipped tags, 1 test(s): marked ignore\n\
             skipped gpu_ipc, 5 test(s): no GPU\n\
             3 passed, 0 failed, 6 skipped"
        );
    }

    #[test]
    fn ci_may_skip_only_what_is_excused() {
        let tally = after_one_ignored_test_and_no_gpu(true);
        assert!(!tally.has_passed());
        assert!(tally.to_string().ends_with("3 passed, 1 failed, 5 skipped"), "{tally}");
    }

    #[test]
    fn a_suite_that_crashes_has_failed_and_its_last_lines_come_after_the_skips() {
        let mut tally = Tally::new(false);
        tally.ran("tags", Outcome { last_lines: ["aborted".into()].into(), ..Outcome::default() });
        tally.excused("gpu_ipc", 5, "no GPU");
        assert!(!tally.has_passed());
        assert_eq!(
            tally.to_string(),
            "skipped gpu_ipc, 5 test(s): no GPU\n\
             FAILED tags\n    aborted\n\
             0 passed, 1 failed, 5 skipped"
        );
    }
}
