//! The results of the checks: a line each as they come, or one JSON document at the end.

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use crate::info::Part;
use crate::terminal;

/// How a check ended, with what it covered or with the reason.
pub enum Outcome {
    Passed(String),
    /// Passed, with figures for the JSON document.
    Measured(String, Value),
    Failed(String),
    Skipped(String),
}

pub struct Report {
    /// The results so far, if JSON is wanted.
    json: Option<Vec<Value>>,
    /// The description of the machine, for the JSON document.
    machine: Option<Value>,
    bar: ProgressBar,
    /// The width of the subjects' column.
    width: usize,
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Report {
    pub fn new(json: bool, bar: ProgressBar) -> Self {
        Self {
            json: json.then(Vec::new),
            machine: None,
            bar,
            width: 26,
            passed: 0,
            failed: 0,
            skipped: 0,
        }
    }

    /// Makes room for subjects of this length.
    pub fn widen(&mut self, width: usize) {
        self.width = self.width.max(width);
    }

    /// Prints a line that is no result, unless JSON is wanted.
    pub fn heading(&self, text: String) -> Result<()> {
        if self.json.is_some() { Ok(()) } else { self.bar.suspend(|| terminal::print(text)) }
    }

    /// Starts the report with a description of the machine.
    pub fn introduce(&mut self, machine: Part) -> Result<()> {
        self.machine = Some(machine.json);
        self.heading(machine.lines.join("\n") + "\n")
    }

    pub fn add(&mut self, subject: &str, check: &str, outcome: Outcome) -> Result<()> {
        let (count, word, detail) = match &outcome {
            Outcome::Passed(detail) | Outcome::Measured(detail, _) => {
                (&mut self.passed, "passed", detail)
            }
            Outcome::Failed(reason) => (&mut self.failed, "FAILED", reason),
            Outcome::Skipped(reason) => (&mut self.skipped, "skipped", reason),
        };
        *count += 1;
        let Some(results) = &mut self.json else {
            let line = format!("{word:<7}  {subject:<0$}  {check:<11}  {detail}", self.width);
            return self.bar.suspend(|| terminal::print(line));
        };
        let mut result = json!({
            "subject": subject,
            "check": check,
            "outcome": word.to_lowercase(),
            "detail": detail,
        });
        if let Outcome::Measured(_, figures) = outcome {
            result["figures"] = figures;
        }
        results.push(result);
        Ok(())
    }

    /// How many checks have failed so far.
    pub fn failed(&self) -> usize {
        self.failed
    }

    /// Prints the totals, and fails if any check did.
    pub fn conclude(self) -> Result<()> {
        let Self { json, machine, bar, passed, failed, skipped, .. } = self;
        bar.finish_and_clear();
        match json {
            Some(results) => {
                let mut document = json!({ "results": results, "passed": passed, "failed": failed, "skipped": skipped });
                if let Some(machine) = machine {
                    document["machine"] = machine;
                }
                terminal::print_json(&document)?;
            }
            None => terminal::print(format_args!(
                "\n{passed} passed, {failed} failed, {skipped} skipped"
            ))?,
        }
        ensure!(failed == 0, "{failed} of {} checks failed", passed + failed);
        Ok(())
    }
}
