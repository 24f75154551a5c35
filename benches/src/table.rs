//! The table: for each line, Ucxide against UCX, UCX at its best, and the machine's limit.

use std::cell::Cell;
use std::io::{Write, stdout};

use anyhow::Result;
use ucxide_benches::Spread;

use crate::Bench;
use crate::cases::{Case, Figure, Rival};
use crate::limits::Limit;
use crate::perftest::{Batch, Outcome, Perftest};
use crate::rounds::{Contender, Rounds};
use crate::tuning::Settings;

/// The places in a round. The rival runs twice, so that its ratio to itself shows the noise.
const TWIN: usize = 0;
const RIVAL: usize = 1;
const OURS: usize = 2;
/// A noisy line gets up to this many times the rounds that were asked for.
const PERSISTENCE: usize = 5;

pub fn print(bench: &Bench, cases: &[Case]) -> Result<()> {
    writeln!(
        stdout(),
        "| Line | Unit | UCX | Tuned | Ucxide | Limit | Times better | Middle half | Than tuned | UCX to itself | Rounds |\n\
         |---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|"
    )?;
    let mut notes = Vec::new();
    for case in cases {
        let line = Line { bench, case, copy_threads: Cell::new(0) };
        let tuning = line.best_tuning();
        writeln!(stdout(), "{}", line.measure(tuning)?)?;
        notes.extend(tuning.map(|settings| format!("- {}: UCX tuned by {settings}", case.name)));
        if let threads @ 1.. = line.copy_threads.get() {
            notes.push(format!("- {}: Ucxide ran {threads} copy threads", case.name));
        }
    }
    writeln!(stdout(), "\n{}", notes.join("\n"))?;
    Ok(())
}

struct Line<'a> {
    bench: &'a Bench,
    case: &'a Case,
    copy_threads: Cell<usize>,
}

impl Line<'_> {
    fn run(&self, program: &Perftest, flags: &str, settings: &str) -> Result<Vec<f64>> {
        let batch = Batch {
            transports: self.case.path.transports,
            settings,
            cpus: self.bench.machine.cpus(self.case.placement),
            tests: &[flags.to_owned()],
            figure: self.case.figure,
        };
        let Outcome { figures, copy_threads } = self.bench.keep(|| program.run(&batch))?;
        self.copy_threads.set(self.copy_threads.get().max(copy_threads));
        Ok(figures)
    }

    fn limit(&self, limit: Limit) -> Result<Vec<f64>> {
        Ok(vec![self.bench.keep(|| limit.measure(&self.bench.machine))?])
    }

    fn rival(&self, settings: &str) -> Result<Vec<f64>> {
        match &self.case.rival {
            Rival::Ucx(flags) => self.run(&self.bench.ucx, flags, settings),
            Rival::Driver(copy) => self.limit(Limit::from(*copy)),
        }
    }

    /// Tries each setting once, and the best three twice more. Those that UCX fails with drop out.
    fn best_tuning(&self) -> Option<Settings> {
        if !self.bench.tune || matches!(self.case.rival, Rival::Driver(_)) {
            return None;
        }
        let mut scores: Vec<(Settings, Vec<f64>)> =
            self.case.path.tunings.iter().map(|&settings| (settings, Vec::new())).collect();
        for finalists in [3, 3, 1] {
            scores.retain_mut(|(settings, scores)| {
                let score = |figures: Vec<f64>| self.case.figure.ratio(figures[0], 1.0);
                self.rival(settings).map(|figures| scores.push(score(figures))).is_ok()
            });
            let median = |scores: &[f64]| Spread::of(scores.iter().copied()).median();
            scores.sort_by(|first, second| median(&second.1).total_cmp(&median(&first.1)));
            scores.truncate(finalists);
        }
        scores.first().map(|&(settings, _)| settings)
    }

    fn measure(&self, tuning: Option<Settings>) -> Result<String> {
        let Self { bench, case, .. } = *self;
        let mut contenders: Vec<Contender<'_>> = vec![
            Box::new(|| self.rival("")),
            Box::new(|| self.rival("")),
            Box::new(|| self.run(&bench.ours, &case.flags, "")),
        ];
        let mut enter = |contender| {
            contenders.push(contender);
            contenders.len() - 1
        };
        let tuned = tuning.map(|settings| enter(Box::new(move || self.rival(settings))));
        let limit = case.limit.map(|limit| enter(Box::new(move || self.limit(limit))));

        let mut rounds = Rounds::new(case.figure);
        while rounds.count() < bench.rounds
            || (!rounds.are_level(TWIN, RIVAL) && rounds.count() < PERSISTENCE * bench.rounds)
        {
            rounds.play(&contenders)?;
        }

        let median = |contender: Option<usize>| {
            contender.map_or_else(String::new, |index| Figure::format(rounds.median(index, 0)))
        };
        let ratios = rounds.ratios(OURS, RIVAL, 0);
        let (low, high) = ratios.quartiles();
        let than_tuned = tuned.map(|tuned| rounds.ratios(OURS, tuned, 0).median());
        let cells = [
            case.name.clone(),
            case.figure.unit().to_owned(),
            median(Some(RIVAL)),
            median(tuned),
            median(Some(OURS)),
            median(limit),
            format!("{:.2}", ratios.median()),
            format!("{low:.2} to {high:.2}"),
            than_tuned.map_or_else(String::new, |ratio| format!("{ratio:.2}")),
            format!("{:.2}", rounds.ratios(TWIN, RIVAL, 0).median()),
            rounds.count().to_string(),
        ];
        Ok(format!("| {} |", cells.join(" | ")))
    }
}
