//! Printing figures in the columns of `ucx_perftest`.

use anyhow::Result;

use super::Options;
use super::catalogue::Test;
use super::meter::{Figures, Meter};
use crate::terminal::print;

pub struct Report {
    csv: bool,
    final_only: bool,
    pub rank: f64,
    /// The batch files' names, which head the columns of test names.
    files: Vec<String>,
}

impl Report {
    pub fn new(options: &Options) -> Self {
        let names = options.batch_files.iter().filter_map(|file| file.file_name());
        let files = names.map(|name| name.to_string_lossy().into_owned()).collect();
        Self { csv: options.csv, final_only: options.final_only, rank: options.rank, files }
    }

    pub fn header(&self, test: Test) -> Result<()> {
        let rank = self.rank;
        if self.csv {
            return print(format!(
                "{}iterations,{rank:.1}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr",
                leading_fields(&self.files)
            ));
        }
        let rule = |widths: &[usize]| -> String {
            widths.iter().fold("+".into(), |rule, &width| rule + &"-".repeat(width) + "+")
        };
        let (groups, columns) =
            (rule(&[14, 14, 30, 21, 23]), rule(&[14, 14, 10, 9, 9, 10, 10, 11, 11]));
        let time = if test.window() == 1 { "latency (usec)" } else { "overhead (usec)" };
        let (stage, rank) =
            (if self.final_only { "Test" } else { "Stage" }, format!("{rank:.1}%ile"));
        print(format!(
            "{groups}\n|{:14}|{:14}|{time:^30}|   bandwidth (MB/s)  |  message rate (msg/s) |\n{columns}\n\
             |{stage:^14}| # iterations |{rank:^10}| average | overall |  average |  overall |  average  |  overall  |\n{columns}",
            "", ""
        ))
    }

    /// A row for a test that is still running.
    pub fn progress(&self, names: &[String], thread: usize, meter: &Meter) -> Result<()> {
        if self.final_only {
            return Ok(());
        }
        self.row(names, &format!("[thread {thread}]"), &meter.figures(self.rank))
    }

    pub fn result(&self, names: &[String], figures: &Figures) -> Result<()> {
        let named = !names.is_empty() || self.final_only;
        self.row(names, &if named { names.join("/") } else { "Final:".into() }, figures)
    }

    fn row(&self, names: &[String], label: &str, figures: &Figures) -> Result<()> {
        let Figures { iterations, percentile, latency, bandwidth, rate } = figures;
        print(if self.csv {
            format!(
                "{}{iterations},{percentile:.3},{:.3},{:.3},{:.2},{:.2},{:.0},{:.0}",
                leading_fields(names),
                latency[0],
                latency[1],
                bandwidth[0],
                bandwidth[1],
                rate[0],
                rate[1]
            )
        } else {
            format!(
                "{label:15} {iterations:12} {percentile:10.3} {:9.3} {:9.3} {:11.2} {:10.2} {:11.0} {:11.0}",
                latency[0], latency[1], bandwidth[0], bandwidth[1], rate[0], rate[1]
            )
        })
    }
}

fn leading_fields(fields: &[String]) -> String {
    fields.iter().flat_map(|field| [field, ","]).collect()
}
