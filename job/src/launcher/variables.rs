//! What launchers put in the environment.

use ucp::{Error, ErrorKind, Result};

use crate::tree::Seat;

/// Looks an environment variable up.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The variables of one launcher.
struct Dialect {
    rank: &'static str,
    size: &'static str,
    /// The number of ranks on this host.
    local_size: Option<&'static str>,
    /// Names rank 0's host first.
    hosts: Option<&'static str>,
    /// These are alike on all ranks, and tell the job from others.
    identity: &'static [&'static str],
}

// `MASTER_ADDR` and the restart count can differ between the nodes of one job.
const TORCHRUN: Dialect = Dialect {
    rank: "RANK",
    size: "WORLD_SIZE",
    local_size: Some("LOCAL_WORLD_SIZE"),
    hosts: Some("MASTER_ADDR"),
    identity: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
};

const OPEN_MPI: Dialect = Dialect {
    rank: "OMPI_COMM_WORLD_RANK",
    size: "OMPI_COMM_WORLD_SIZE",
    local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
    hosts: None,
    identity: &["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"],
};

const PMI: Dialect = Dialect {
    rank: "PMI_RANK",
    size: "PMI_SIZE",
    local_size: Some("MPI_LOCALNRANKS"),
    hosts: None,
    identity: &[],
};

// A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, though it is only one process.
const SLURM: Dialect = Dialect {
    rank: "SLURM_PROCID",
    size: "SLURM_STEP_NUM_TASKS",
    local_size: None,
    hosts: Some("SLURM_STEP_NODELIST"),
    identity: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
};

/// What a launcher says of its job.
#[derive(Debug, PartialEq)]
pub struct Launch {
    pub seat: Seat,
    /// Rank 0's host. For a job on one host it is the loopback address, which needs no name service.
    pub host: Option<String>,
    /// Empty if nothing tells the job from others.
    pub identity: String,
}

impl Launch {
    /// The job of the innermost launcher, if there is one.
    pub fn find(environment: Environment<'_>) -> Result<Option<Self>> {
        let get = |name: &str| environment(name).filter(|value| !value.is_empty());
        // The others can run under srun. That sets PMI's variables too, but not Hydra's own.
        let dialects = match get("MPI_LOCALNRANKS") {
            Some(_) => [TORCHRUN, OPEN_MPI, PMI, SLURM],
            None => [TORCHRUN, OPEN_MPI, SLURM, PMI],
        };
        let spoken = |dialect: &Dialect| get(dialect.rank).and(get(dialect.size)).is_some();
        let Some(dialect) = dialects.into_iter().find(spoken) else { return Ok(None) };

        let number = |name: &str| {
            let value = get(name).unwrap_or_default();
            value.trim().parse::<usize>().map_err(|_| {
                Error::new(ErrorKind::Setting, format!("{name}={value} is not a whole number"))
            })
        };
        let seat =
            seat((dialect.rank, number(dialect.rank)?), (dialect.size, number(dialect.size)?))?;
        let on_one_host = match dialect.local_size {
            Some(name) => number(name).is_ok_and(|local| local == seat.size),
            None => number("SLURM_STEP_NUM_NODES").is_ok_and(|nodes| nodes == 1),
        };
        let host = match dialect.hosts.and_then(get) {
            _ if on_one_host => Some("127.0.0.1".into()),
            Some(hosts) if dialect.rank == SLURM.rank => Some(first_host(&hosts)),
            host => host,
        };
        let identity =
            dialect.identity.iter().filter_map(|name| Some(format!("{name}={} ", get(name)?)));
        Ok(Some(Self { seat, host, identity: identity.collect() }))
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
pub(super) mod tests {
    use super::*;

    /// An environment of `NAME=value` words.
    pub fn environment(words: &str) -> impl Fn(&str) -> Option<String> {
        move |name| {
            let value = |word: &str| Some(word.strip_prefix(name)?.strip_prefix('=')?.to_owned());
            words.split_whitespace().find_map(value)
        }
    }

    fn find(words: &str) -> Option<(usize, usize, Option<String>)> {
        let launch = Launch::find(&environment(words)).unwrap()?;
        Some((launch.seat.rank, launch.seat.size, launch.host))
    }

    const SRUN: &str = "SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2 \
        SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-04]";

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let host = |name: &str| Some(name.to_owned());
        for (inner, expected) in [
            ("", (1, 2, host("gpu03"))),
            ("PMI_RANK=1 PMI_SIZE=2", (1, 2, host("gpu03"))),
            ("RANK=5 WORLD_SIZE=8 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a.b", (5, 8, host("a.b"))),
            ("RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=4 MASTER_ADDR=a.b", (3, 4, host("127.0.0.1"))),
            ("OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=7", (6, 7, None)),
            ("PMI_RANK=2 PMI_SIZE=3 MPI_LOCALNRANKS=3", (2, 3, host("127.0.0.1"))),
        ] {
            assert_eq!(find(&format!("{SRUN} {inner}")), Some(expected), "{inner}");
        }
    }

    #[test]
    fn a_batch_script_or_a_stray_variable_is_no_launcher() {
        assert_eq!(find("SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=4"), None);
        assert_eq!(find("RANK=captain"), None);
    }

    #[test]
    fn a_bad_value_is_named() {
        for (words, expected) in [
            ("RANK=4 WORLD_SIZE=4", "RANK=4 is not below WORLD_SIZE=4"),
            ("PMI_RANK=-1 PMI_SIZE=4", "PMI_RANK=-1 is not a whole number"),
        ] {
            assert_eq!(Launch::find(&environment(words)).unwrap_err().to_string(), expected);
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
