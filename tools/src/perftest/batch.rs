//! Batch files: a test a line.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::parameters::{Parameters, Plan};

/// Flags that are each valid, but together describe no test.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct UsageError(anyhow::Error);

/// One test to run.
pub struct Case {
    /// Its line's name in each batch file.
    pub names: Vec<String>,
    /// The flags from which the server makes the same plan.
    pub words: Vec<String>,
    pub plan: Plan,
}

/// One test or more: every combination of a line from each file, laid over the command line's flags.
pub fn cases(parameters: &Parameters, files: &[PathBuf]) -> Result<Vec<Case>> {
    let mut combinations = vec![(Vec::new(), parameters.words())];
    for file in files {
        let lines = lines(file)?;
        combinations = combinations
            .iter()
            .flat_map(|(names, words)| {
                lines
                    .iter()
                    .map(move |line| ([names, &line[..1]].concat(), [words, &line[1..]].concat()))
            })
            .collect();
    }
    combinations
        .into_iter()
        .map(|(names, words)| match Parameters::from_words(&words).and_then(|all| all.plan()) {
            Ok(plan) => Ok(Case { names, words, plan }),
            Err(error) if names.is_empty() => Err(UsageError(error).into()),
            Err(error) => Err(error.context(format!("test {}", names.join("/")))),
        })
        .collect()
}

/// The words of each line that has any, without comments.
fn lines(file: &Path) -> Result<Vec<Vec<String>>> {
    let bytes =
        fs::read(file).with_context(|| format!("cannot read the batch file {}", file.display()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let words = |line: &str| -> Vec<String> {
        line.split_whitespace().take_while(|word| !word.starts_with('#')).map(Into::into).collect()
    };
    let lines: Vec<_> = text.lines().map(words).filter(|words| !words.is_empty()).collect();
    ensure!(!lines.is_empty(), "the batch file {} holds no test", file.display());
    Ok(lines)
}
