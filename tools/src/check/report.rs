//! The results of the checks: a line each as they come, or one JSON document at the end.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use crate::terminal;

/// How a check ended, with what it covered or with the reason.
pub enum Outcome {
    Passed(String),
    Failed(String),
    Skipped(String),
}

pub struct Report {
    /// The results so far, if JSON is wanted.
    json: Option<Vec<Value>>,
    bar: ProgressBar,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Report {
    pub fn new(json: bool, bar: ProgressBar) -> Self {
        Self { json: json.then(Vec::new), bar, passed: 0, failed: 0, skipped: 0 }
    }

    pub fn add(&mut self, subject: &str, check: &str, outcome: Outcome) -> Result<()> {
        let (count, word, detail) = match outcome {
            Outcome::Passed(detail) => (&mut self.passed, "passed", detail),
            Outcome::Failed(reason) => (&mut self.failed, "FAILED", reason),
            Outcome::Skipped(reason) => (&mut self.skipped, "skipped", reason),
        };
        *count += 1;
        match &mut self.json {
            Some(results) => results.push(json!({
                "subject": subject,
                "check": check,
                "outcome": word.to_lowercase(),
                "detail": detail,
            })),
            None => self.bar.suspend(|| {
                terminal::print(format_args!("{word:<7}  {subject:<26}  {check:<11}  {detail}"))
            })?,
        }
        Ok(())
    }

    /// Prints the totals, and fails if any check did.
    pub fn conclude(self) -> Result<()> {
        let Self { json, bar, passed, failed, skipped } = self;
        bar.finish_and_clear();
        match json {
            Some(results) => terminal::print_json(
                &json!({ "results": results, "passed": passed, "failed": failed, "skipped": skipped }),
            )?,
            None => terminal::print(format_args!(
                "\n{passed} passed, {failed} failed, {skipped} skipped"
            ))?,
        }
        ensure!(failed == 0, "{failed} of {} checks failed", passed + failed);
        Ok(())
    }
}
