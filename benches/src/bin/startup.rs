//! What a context and a worker cost a new process, with the modules that lie beside this program.

use std::env;
use std::io::{Write, stdout};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use ucxide_benches::{Spread, resident};

const RUNS: usize = 51;
const CHILD: &str = "--once";

fn main() -> Result<()> {
    if env::args().any(|argument| argument == CHILD) {
        return once();
    }
    let mut columns = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..RUNS {
        let output = Command::new(env::current_exe()?).arg(CHILD).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        for (column, word) in columns.iter_mut().zip(str::from_utf8(&output.stdout)?.split(' ')) {
            column.push(word.trim().parse::<f64>()?);
        }
    }
    let [time, added, resident] = columns.map(|column| Spread::of(column).median());
    writeln!(
        stdout(),
        "A context and a worker take {time:.2} ms and {added:.2} MiB, in a process that then has \
         {resident:.2} MiB resident (medians of {RUNS} processes)."
    )?;
    Ok(())
}

fn once() -> Result<()> {
    let resident = || resident(&["VmRSS"]).map(|kibibytes| kibibytes / 1024.0);
    let (before, start) = (resident()?, Instant::now());
    let _worker = ucxide::Context::new()?.worker()?;
    let (time, after) = (start.elapsed().as_secs_f64() * 1e3, resident()?);
    Ok(writeln!(stdout(), "{time} {} {after}", after - before)?)
}
