//! Every power of two in turn: against UCX, and against each protocol that can be forced.

use std::io::{Write, stdout};
use std::path::Path as FilePath;

use anyhow::Result;

use crate::Bench;
use crate::cases::{self, Figure, Group, MIB, Path, size_name};
use crate::machine::Placement;
use crate::perftest::{Batch, Perftest};
use crate::plot::{self, Panel};
use crate::rounds::{Contender, Rounds};
use crate::tuning::Settings;

const UCX: usize = 0;
const OURS: usize = 1;
const LARGEST: usize = 256 * MIB;
/// About how long UCX is to take over one size.
const SECONDS: f64 = 0.03;
/// The sizes that run between two looks at the cores' distance. In a longer run they may move and return.
const BETWEEN_LOOKS: usize = 3;

const EAGER: Settings = "RNDV_THRESH=inf";
const GET: Settings = "RNDV_THRESH=1 RNDV_SCHEME=get_zcopy";
const PUT: Settings = "RNDV_THRESH=1 RNDV_SCHEME=put_zcopy";
const SPLIT: Settings = "RNDV_THRESH=1 RNDV_SCHEME=split";
const STAGED: Settings = "RNDV_THRESH=1 RNDV_SCHEME=put_ppln";
const COPIED: Settings = "RNDV_THRESH=1 RNDV_SCHEME=am";

/// One test on one path, at every size.
pub struct Curve {
    pub name: String,
    path: Path,
    test: &'static str,
    figure: Figure,
    /// The flags that choose the kind of buffer.
    buffers: &'static str,
    /// UCX's rough seconds for a message and bytes a second, from which each size gets its count.
    pace: (f64, f64),
    protocols: &'static [Settings],
}

fn curves_of(
    path: Path,
    heap: bool,
    pace: (f64, f64),
    protocols: &'static [Settings],
) -> [Curve; 2] {
    let (suffix, buffers) = if heap { (", heap", cases::HEAP) } else { ("", "") };
    [("tag_lat", Figure::Latency), ("tag_bw", Figure::Rate)].map(|(test, figure)| {
        let name = format!("{} {test}{suffix}", path.name);
        Curve { name, path, test, figure, buffers, pace, protocols }
    })
}

pub fn curves(group: Group) -> Vec<Curve> {
    const ON_HOST: &[Settings] = &[EAGER, GET, PUT, SPLIT, COPIED];
    const ON_GPU: &[Settings] = &[EAGER, GET, PUT, STAGED];
    let pairs = match group {
        Group::Host => vec![
            curves_of(cases::SHM, false, (0.2e-6, 8e9), ON_HOST),
            curves_of(cases::SHM, true, (0.2e-6, 8e9), ON_HOST),
            curves_of(cases::TCP, false, (8e-6, 1e9), &[EAGER, GET, COPIED]),
        ],
        Group::Gpu => vec![
            curves_of(cases::GPU, false, (100e-6, 500e9), ON_GPU),
            curves_of(cases::UPLOAD, false, (50e-6, 30e9), ON_GPU),
            curves_of(cases::DOWNLOAD, false, (50e-6, 30e9), ON_GPU),
        ],
        Group::RdmaInstructions => Vec::new(),
        Group::Rdma => vec![curves_of(cases::VERBS, false, (8e-6, 1e9), &[EAGER, GET, PUT])],
    };
    pairs.into_iter().flatten().collect()
}

fn sizes() -> impl Iterator<Item = usize> + Clone {
    (0..=LARGEST.ilog2()).map(|power| 1 << power)
}

impl Curve {
    fn contender<'a>(
        &'a self,
        bench: &'a Bench,
        program: &'a Perftest,
        settings: Settings,
    ) -> Contender<'a> {
        let test = |size: usize| {
            let count = SECONDS / (self.pace.0 + size as f64 / self.pace.1);
            cases::flags(self.path, self.test, size, (count as usize).max(4)) + self.buffers
        };
        let tests: Vec<String> = sizes().map(test).collect();
        Box::new(move || {
            let (transports, figure) = (self.path.transports, self.figure);
            let mut figures = Vec::new();
            for tests in tests.chunks(bench.distance.map_or(tests.len(), |_| BETWEEN_LOOKS)) {
                let cpus = bench.machine.cpus(Placement::Apart);
                let batch = Batch { transports, settings, cpus, tests, figure };
                figures.extend(bench.keep(|| program.run(&batch))?.figures);
            }
            Ok(figures)
        })
    }

    fn measure(&self, bench: &Bench, forced: bool) -> Result<Rounds> {
        let protocols = [""].iter().chain(self.protocols.iter().filter(|_| forced));
        let ours = protocols.map(|&forced| self.contender(bench, &bench.ours, forced));
        let contenders: Vec<Contender<'_>> =
            [self.contender(bench, &bench.ucx, "")].into_iter().chain(ours).collect();
        let mut rounds = Rounds::new(self.figure);
        (0..bench.rounds).try_for_each(|_| rounds.play(&contenders))?;
        Ok(rounds)
    }

    /// Bandwidth is read as a rate, since a perftest prints too few digits of a low one.
    fn point(&self, rounds: &Rounds, contender: usize, (test, size): (usize, usize)) -> f64 {
        let scale = if self.figure == Figure::Rate { 1e6 * size as f64 / MIB as f64 } else { 1.0 };
        rounds.median(contender, test) * scale
    }

    fn shown_as(&self) -> Figure {
        if self.figure == Figure::Rate { Figure::Bandwidth } else { self.figure }
    }

    fn print(&self, rounds: &Rounds, forced: bool) -> Result<()> {
        let (head, rule) =
            if forced { (" Share of the best | Best forced |", "--:|---|") } else { ("", "") };
        writeln!(
            stdout(),
            "| {}, {} | UCX | Ucxide | Times better |{head}\n|---|--:|--:|--:|{rule}",
            self.name,
            self.shown_as().unit()
        )?;
        for (test, size) in sizes().enumerate() {
            let [ucx, ours] = [UCX, OURS]
                .map(|contender| Figure::format(self.point(rounds, contender, (test, size))));
            let share = |(index, settings): (usize, &Settings)| {
                (rounds.ratios(OURS, OURS + 1 + index, test).median(), *settings)
            };
            let best = (self.protocols.iter().filter(|_| forced).enumerate().map(share))
                .min_by(|first, second| first.0.total_cmp(&second.0))
                .map(|(share, settings)| format!(" {share:.2} | {settings} |"));
            let (size, ratio) = (size_name(size), rounds.ratios(OURS, UCX, test).median());
            let best = best.unwrap_or_default();
            writeln!(stdout(), "| {size} | {ucx} | {ours} | {ratio:.2} |{best}")?;
        }
        Ok(writeln!(stdout())?)
    }

    fn panel(&self, rounds: &Rounds) -> Panel {
        let points = |contender| {
            sizes().enumerate().map(|at| (at.1, self.point(rounds, contender, at))).collect()
        };
        let (title, unit) = (self.name.clone(), self.shown_as().unit());
        Panel { title, unit, ucx: points(UCX), ours: points(OURS) }
    }
}

/// Prints a table for each curve, and draws them all into the file `svg`.
pub fn print(bench: &Bench, curves: &[Curve], forced: bool, svg: &FilePath) -> Result<()> {
    let mut panels = Vec::new();
    for curve in curves {
        let rounds = curve.measure(bench, forced)?;
        curve.print(&rounds, forced)?;
        panels.push(curve.panel(&rounds));
    }
    plot::draw(svg, &panels)?;
    Ok(writeln!(stdout(), "The plots are in {}.", svg.display())?)
}
