//! Runs UCX's perftest and Ucxide's in turns, on the same work, and prints how they compare.

mod cases;
mod run;

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use cases::{Case, Figure};
use run::Perftest;

/// Compares Ucxide with UCX. Nothing else should be running.
#[derive(Parser)]
struct Options {
    /// UCX's ucx_perftest
    #[arg(long, value_name = "PATH")]
    ucx: PathBuf,
    /// The ucxide program [default: the one beside this]
    #[arg(long, value_name = "PATH")]
    ucxide: Option<PathBuf>,
    /// Run the GPU lines instead of the host lines
    #[arg(long)]
    gpu: bool,
    /// How many times each program runs each line
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    pairs: u16,
    /// Run UCX against itself, to show how much of a ratio is noise
    #[arg(long)]
    control: bool,
    /// Run only the lines whose names contain one of these
    words: Vec<String>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cpus = two_cores()?;
    let ucx = Perftest { program: options.ucx.clone(), subcommand: None, cpus };
    let beside = std::env::current_exe()?.with_file_name("ucxide");
    let ours = Perftest {
        program: options.ucxide.clone().unwrap_or(beside),
        subcommand: Some("perftest"),
        cpus,
    };

    let named = |case: &Case| {
        options.words.is_empty() || options.words.iter().any(|word| case.name.contains(word))
    };
    let cases: Vec<Case> =
        cases::all().into_iter().filter(|case| case.gpu == options.gpu && named(case)).collect();
    ensure!(!cases.is_empty(), "no line has such a name");

    let second = if options.control { "UCX again" } else { "Ucxide" };
    writeln!(
        stdout(),
        "| Line | Unit | UCX | {second} | Times better | Least to most |\n|---|---|--:|--:|--:|--:|"
    )?;
    for case in cases {
        let measure = |is_ucx: bool| match is_ucx || options.control {
            true => ucx.measure(
                case.transports,
                case.ucx_flags.as_ref().unwrap_or(&case.flags),
                case.figure,
            ),
            false => ours.measure(case.transports, &case.flags, case.figure),
        };
        // Each goes first in every other pair, so that neither always inherits the other's caches.
        let pair = |index: u16| -> Result<[f64; 2]> {
            let ucx_first = index.is_multiple_of(2);
            let (first, second) = (measure(ucx_first)?, measure(!ucx_first)?);
            Ok(if ucx_first { [first, second] } else { [second, first] })
        };
        let pairs: Vec<[f64; 2]> = (0..options.pairs).map(pair).collect::<Result<_>>()?;
        writeln!(stdout(), "{}", row(&case, &pairs))?;
    }
    Ok(())
}

fn row(case: &Case, pairs: &[[f64; 2]]) -> String {
    let sorted = |value: &dyn Fn(&[f64; 2]) -> f64| {
        let mut values: Vec<f64> = pairs.iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        values
    };
    let median =
        |values: &[f64]| f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2]);
    let ratios = sorted(&|&[ucx, ours]| {
        if case.figure == Figure::Latency { ucx / ours } else { ours / ucx }
    });
    let (unit, digits) = match case.figure {
        Figure::Latency => ("us", 3),
        Figure::Bandwidth => ("MiB/s", 0),
        Figure::Rate => ("M/s", 2),
    };
    let (ucx, ours) = (median(&sorted(&|pair| pair[0])), median(&sorted(&|pair| pair[1])));
    let (least, most) = (ratios[0], ratios[ratios.len() - 1]);
    format!(
        "| {} | {unit} | {ucx:.digits$} | {ours:.digits$} | {:.2} | {least:.2} to {most:.2} |",
        case.name,
        median(&ratios)
    )
}

/// Two CPUs that this process may use and that, if possible, do not share a core.
fn two_cores() -> Result<[usize; 2]> {
    let set = rustix::thread::sched_getaffinity(None)?;
    let cpus: Vec<usize> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    let core = |cpu: usize| {
        std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).ok()
    };
    let (&last, others) = cpus.split_last().context("this process has no CPU")?;
    let apart = others.iter().rev().find(|&&cpu| core(cpu) != core(last)).or(others.last());
    Ok([*apart.context("the comparison needs two CPUs")?, last])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_the_median_of_the_pairs_ratios_with_lower_latency_as_better() {
        let case = cases::all().into_iter().find(|case| case.figure == Figure::Latency).unwrap();
        let row = row(&case, &[[2.0, 1.0], [9.0, 3.0], [4.0, 4.0]]);
        assert!(row.ends_with("| us | 4.000 | 3.000 | 2.00 | 1.00 to 3.00 |"), "{row}");
    }
}
