//! The CPUs that the two processes run on.

use std::fs;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// A core each.
    Apart,
    /// One core for both.
    Together,
    /// Half of the CPUs each.
    Halves,
}

pub struct Machine {
    cpus: Vec<usize>,
    /// Two CPUs that, if possible, do not share a core.
    pub pair: [usize; 2],
}

impl Machine {
    pub fn find() -> Result<Self> {
        let set = sched_getaffinity(None)?;
        let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
        let core = |cpu: usize| {
            fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).ok()
        };
        let (&last, others) = cpus.split_last().context("this process has no CPU")?;
        let apart = others.iter().rev().find(|&&cpu| core(cpu) != core(last)).or(others.last());
        let pair = [*apart.context("the comparison needs two CPUs")?, last];
        Ok(Self { cpus, pair })
    }

    /// The values of `-c` for the server and the client.
    pub fn cpus(&self, placement: Placement) -> [String; 2] {
        let sets: [&[usize]; 2] = match placement {
            Placement::Apart => [&self.pair[..1], &self.pair[1..]],
            Placement::Together => [&self.pair[1..]; 2],
            Placement::Halves => self.cpus.split_at(self.cpus.len() / 2).into(),
        };
        sets.map(|set| set.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
    }

    pub fn describe(&self) -> String {
        let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        format!("{}, {} CPUs", model.map_or("unknown", |(_, name)| name.trim()), self.cpus.len())
    }
}

/// Keeps the calling thread on `cpu`.
pub fn pin(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}
