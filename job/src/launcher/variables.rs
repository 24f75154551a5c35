//! What each launcher puts in the environment.

use std::fmt;

use ucp::{Error, ErrorKind, Result};

use super::environment::Environment;
use crate::tree::Seat;

/// The variables of one launcher.
#[derive(Debug, PartialEq)]
pub struct Dialect {
    pub rank: &'static str,
    /// Some launchers tell the size only through a library or a socket of theirs.
    size: Option<&'static str>,
    /// The number of ranks on this host.
    local_size: Option<&'static str>,
    /// The number of hosts.
    host_count: Option<&'static str>,
    /// Names rank 0's host first.
    hosts: Option<&'static str>,
    /// These are alike on all ranks, and tell the job from others.
    identity: &'static [&'static str],
}

const fn rank_alone(rank: &'static str) -> Dialect {
    Dialect { rank, size: None, local_size: None, host_count: None, hosts: None, identity: &[] }
}

const fn rank_and_size(rank: &'static str, size: &'static str) -> Dialect {
    Dialect { size: Some(size), ..rank_alone(rank) }
}

/// Set by torchrun for each process, but also by Kubeflow for a whole pod, and by job scripts.
pub const TORCH: Dialect = Dialect {
    local_size: Some("LOCAL_WORLD_SIZE"),
    hosts: Some("MASTER_ADDR"),
    // `MASTER_ADDR` and the restart count can differ between the nodes of one job.
    identity: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
    ..rank_and_size("RANK", "WORLD_SIZE")
};

pub const OPEN_MPI: Dialect = Dialect {
    local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
    identity: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
    ..rank_and_size("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
};

/// MVAPICH2's `mpirun_rsh`.
pub const MVAPICH: Dialect = Dialect {
    local_size: Some("MV2_COMM_WORLD_LOCAL_SIZE"),
    ..rank_and_size("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")
};

/// The `mpiexec` of MPICH and of Intel MPI.
pub const HYDRA: Dialect =
    Dialect { local_size: Some("MPI_LOCALNRANKS"), ..rank_and_size("PMI_RANK", "PMI_SIZE") };

/// The same with `-pmi-port`.
pub const PMI_PORT: Dialect =
    Dialect { local_size: Some("MPI_LOCALNRANKS"), ..rank_alone("PMI_ID") };

pub const JSRUN: Dialect = Dialect {
    local_size: Some("JSM_NAMESPACE_LOCAL_SIZE"),
    identity: &["PMIX_NAMESPACE"],
    ..rank_and_size("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE")
};

pub const FLUX: Dialect = Dialect {
    host_count: Some("FLUX_JOB_NNODES"),
    identity: &["FLUX_JOB_ID"],
    ..rank_and_size("FLUX_TASK_RANK", "FLUX_JOB_SIZE")
};

// A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, though it is only one process.
pub const SLURM: Dialect = Dialect {
    host_count: Some("SLURM_STEP_NUM_NODES"),
    hosts: Some("SLURM_STEP_NODELIST"),
    identity: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    ..rank_and_size("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
};

/// Any launcher that serves PMI, as Cray's PALS can.
pub const PMI: Dialect = Dialect {
    local_size: Some("PMI_LOCAL_SIZE"),
    identity: &["PALS_APID"],
    ..rank_and_size("PMI_RANK", "PMI_SIZE")
};

pub const PALS: Dialect = Dialect {
    local_size: Some("PALS_LOCAL_SIZE"),
    identity: &["PALS_APID"],
    ..rank_alone("PALS_RANKID")
};

/// Cray's older `aprun`.
pub const ALPS: Dialect = rank_alone("ALPS_APP_PE");

/// Any launcher that serves PMIx.
pub const PMIX: Dialect = Dialect { identity: &["PMIX_NAMESPACE"], ..rank_alone("PMIX_RANK") };

/// What one launcher says of its job.
#[derive(Debug, PartialEq)]
pub struct Launch {
    pub dialect: &'static Dialect,
    pub rank: usize,
    pub size: Option<usize>,
    /// Rank 0's host, as the launcher names it.
    pub host: Option<String>,
    /// Empty if nothing tells the job from others.
    pub identity: String,
}

impl Dialect {
    /// What this launcher says, if its variables are set.
    pub fn read(&'static self, environment: &Environment) -> Result<Option<Launch>> {
        if !environment.has(self.rank) || self.size.is_some_and(|name| !environment.has(name)) {
            return Ok(None);
        }
        let rank = environment.require_number(self.rank)?;
        let size = |name| seat((self.rank, rank), (name, environment.require_number(name)?));
        let size = self.size.map(size).transpose()?.map(|seat| seat.size);
        let hosts = self.hosts.and_then(|name| environment.get(name));
        let host = hosts.map(|hosts| if *self == SLURM { first_host(hosts) } else { hosts.into() });
        let identity = (self.identity.iter())
            .filter_map(|name| Some(format!("{name}={} ", environment.get(name)?)));
        Ok(Some(Launch { dialect: self, rank, size, host, identity: identity.collect() }))
    }

    /// Whether this launcher says that all of `size` ranks share a host.
    pub fn is_on_one_host(&self, size: usize, environment: &Environment) -> bool {
        let number = |name: Option<&str>| environment.number(name?);
        number(self.local_size) == Some(size) || number(self.host_count) == Some(1)
    }
}

impl fmt::Display for Launch {
    /// The variables that gave the rank and the size.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.dialect.rank, self.rank)?;
        match self.dialect.size.zip(self.size) {
            Some((name, size)) => write!(formatter, " {name}={size}"),
            None => Ok(()),
        }
    }
}

/// The seat for a rank and a size, each with the variable that gave it.
pub fn seat((rank_name, rank): (&str, usize), (size_name, size): (&str, usize)) -> Result<Seat> {
    if rank >= size {
        let message = format!("{rank_name}={rank} is not below {size_name}={size}");
        return Err(Error::new(ErrorKind::Setting, message));
    }
    Ok(Seat { rank, size })
}

/// The first host of one of Slurm's lists, such as `gpu[03-07,11],cpu1`.
fn first_host(list: &str) -> String {
    let (mut host, mut in_brackets, mut past_first) = (String::new(), false, false);
    for character in list.chars() {
        match character {
            '[' => in_brackets = true,
            ']' => (in_brackets, past_first) = (false, false),
            ',' | '-' if in_brackets => past_first = true,
            ',' => break,
            _ if past_first => {}
            _ => host.push(character),
        }
    }
    host
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_named() {
        for (dialect, words, expected) in [
            (&TORCH, "RANK=4 WORLD_SIZE=4", "RANK=4 is not below WORLD_SIZE=4"),
            (&PMI, "PMI_RANK=-1 PMI_SIZE=4", "PMI_RANK=-1 is not a whole number"),
        ] {
            assert_eq!(dialect.read(&Environment::of(words)).unwrap_err().to_string(), expected);
        }
    }

    #[test]
    fn the_first_host_of_a_list_is_found() {
        for (list, first) in [
            ("node-7", "node-7"),
            ("a,b[1-2]", "a"),
            ("gpu[003-007,011],cpu1", "gpu003"),
            ("rack[2,4]-n[10-12]", "rack2-n10"),
        ] {
            assert_eq!(first_host(list), first);
        }
    }
}
