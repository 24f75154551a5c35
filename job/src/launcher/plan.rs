//! Where a job meets, and how it keeps others out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use ucp::{Error, ErrorKind, Result, Settings};
use ucs::settings::general::{JOB_ADDRESS, JOB_RANK, JOB_SECRET, JOB_SIZE};
use ucs::settings::{Setting, ValueError};

use super::environment::Environment;
use super::{nesting, unknown, variables};
use crate::tree::Seat;

/// Below Linux's ephemeral ports, Kubernetes's node ports and torchrun's 29400 and 29500.
const PORTS: Range<u16> = 20_000..29_000;
/// How many ports a job may try, when it chooses them.
const CANDIDATES: usize = 3;
/// Whoever reaches rank 0's port may be able to try guesses offline, so a shorter secret gets a warning.
const SHORTEST_SAFE_SECRET: usize = 16;
const BOTH_OR_NEITHER: &str = "UCX_JOB_RANK and UCX_JOB_SIZE: set both or neither";

#[derive(Debug)]
pub struct Plan {
    pub seat: Seat,
    /// Rank 0's host: a name, or an address with no brackets.
    pub host: String,
    /// Rank 0 takes the first that is free, and the others try them all.
    pub ports: Vec<u16>,
    pub secret: Vec<u8>,
    /// Whether the secret can be guessed, so that only processes of the same user may be let in.
    pub same_user: bool,
}

impl Plan {
    /// The plan that the settings and the launcher make, or `None` for a job of one.
    pub fn new(settings: &Settings, environment: &Environment) -> Result<Option<Self>> {
        let found = match (JOB_RANK.get(settings)?, JOB_SIZE.get(settings)?) {
            (Some(rank), Some(size)) => {
                let seat = variables::seat(("UCX_JOB_RANK", rank), ("UCX_JOB_SIZE", size))?;
                Some(Job { seat, host: None, identity: String::new() })
            }
            (Some(_), None) => return Err(needs(BOTH_OR_NEITHER)),
            (None, size) if environment.privileged => {
                refuse_callers_job(environment, size)?;
                None
            }
            (None, size) => Job::of_launcher(environment, size)?,
        };
        let Some(Job { seat, host, identity }) = found.filter(|job| job.seat.size > 1) else {
            return Ok(None);
        };

        let address = Setting::new(JOB_ADDRESS.declaration().name, "", split_address, "");
        let (host, port) =
            address.get(settings)?.or(host.map(|host| (host, None))).ok_or_else(|| {
                needs("UCX_JOB_ADDRESS: the launcher does not say which host has rank 0")
            })?;
        let host = check_host(&host)?;

        let secret = JOB_SECRET.get(settings)?;
        let same_user = secret.is_empty();
        if same_user && environment.privileged {
            return Err(needs(
                "UCX_JOB_SECRET: without it, a program with raised privileges would let in \
                 processes of the same user that have none",
            ));
        }
        if same_user && !is_loopback(&host) {
            return Err(needs(&format!(
                "UCX_JOB_SECRET, long, random and alike on all ranks: without it, whoever can \
                 reach {host} could join the job"
            )));
        }
        if !same_user && secret.len() < SHORTEST_SAFE_SECRET && seat.rank == 0 {
            log::warn!(
                "UCX_JOB_SECRET is short enough to be guessed, which lets a stranger join the job: \
                 make one with `openssl rand -hex 16`"
            );
        }
        let ports = match (port, [&identity, &secret].into_iter().find(|it| !it.is_empty())) {
            (Some(port), _) => vec![port],
            (None, Some(name)) => ports_of(name),
            (None, None) => {
                return Err(needs(
                    "UCX_JOB_SECRET, or a port in UCX_JOB_ADDRESS: nothing tells it from other jobs",
                ));
            }
        };
        Ok(Some(Self { seat, host, ports, secret: (identity + &secret).into(), same_user }))
    }

    /// Whether the ranks meet at a loopback address, and so share a host.
    pub fn is_local(&self) -> bool {
        is_loopback(&self.host)
    }

    /// What a rank shows to rank 0. If the secret can be guessed, another user can answer at this
    /// job's port with the address of another job's rank 0, which must then turn our ranks away.
    pub fn job_id(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key("ucxide job id 1");
        if self.same_user {
            hasher.update(&self.ports[0].to_le_bytes()).update(&self.secret);
        }
        hasher.finalize().into()
    }
}

/// A process's place in its job, and what else its launcher knows.
struct Job {
    seat: Seat,
    /// Rank 0's host. For a job on one host it is the loopback address, which needs no name service.
    host: Option<String>,
    /// Empty if nothing tells the job from others.
    identity: String,
}

impl Job {
    /// The job that a launcher started, if one did. `size` is the value of `UCX_JOB_SIZE`.
    fn of_launcher(environment: &Environment, size: Option<usize>) -> Result<Option<Self>> {
        let launch = nesting::innermost(environment, size)?;
        if size.is_some() && launch.as_ref().is_none_or(|launch| launch.size != size) {
            return Err(needs(BOTH_OR_NEITHER));
        }
        let Some(launch) = launch.filter(|launch| launch.size != Some(1)) else {
            return unknown::check(environment).map(|()| None);
        };
        let size = launch.size.ok_or_else(|| {
            needs(&format!("a size: the launcher gives only {launch}, so set UCX_JOB_SIZE"))
        })?;
        let seat = variables::seat((launch.dialect.rank, launch.rank), ("UCX_JOB_SIZE", size))?;
        let on_one_host = launch.dialect.is_on_one_host(size, environment);
        let host = if on_one_host { Some(Ipv4Addr::LOCALHOST.to_string()) } else { launch.host };
        Ok(Some(Self { seat, host, identity: launch.identity }))
    }
}

/// The other ranks of a job can read a rank's heaps, so the caller of a privileged program must not
/// choose them. Passing over the caller's variables in silence would make each rank a job of one.
fn refuse_callers_job(environment: &Environment, size: Option<usize>) -> Result<()> {
    if size.is_some() {
        return Err(needs(BOTH_OR_NEITHER));
    }
    if environment.has("UCX_JOB_RANK") || !matches!(Job::of_launcher(environment, None), Ok(None)) {
        return Err(needs(
            "UCX_JOB_RANK and UCX_JOB_SIZE from Settings::set: a program with raised privileges \
             takes no job from its caller's environment",
        ));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn needs(what: &str) -> Error {
    Error::new(ErrorKind::Setting, format!("this job needs {what}"))
}

/// A name that does not resolve is tried until the job times out, since its host may be starting.
/// So text that can never name a host is refused now.
fn check_host(text: &str) -> Result<String> {
    let host = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let in_name = |character: char| character.is_alphanumeric() || "-._".contains(character);
    let without_scope = host.split_once('%').map_or(host, |(address, _)| address);
    if host == "localhost" {
        Ok(Ipv4Addr::LOCALHOST.to_string())
    } else if without_scope.parse::<Ipv6Addr>().is_ok()
        || (!host.is_empty() && host.chars().all(in_name))
    {
        Ok(host.into())
    } else {
        Err(needs(&format!(
            "one name or address for rank 0's host, from UCX_JOB_ADDRESS or the launcher's \
             MASTER_ADDR or SLURM_STEP_NODELIST, not {text:?}"
        )))
    }
}

fn ports_of(name: &str) -> Vec<u16> {
    let hash = blake3::derive_key("ucxide job ports 1", name.as_bytes());
    let port = |&bytes| PORTS.start + u16::from_le_bytes(bytes) % PORTS.len() as u16;
    hash.as_chunks().0[..CANDIDATES].iter().map(port).collect()
}

fn split_address(text: &str) -> Result<Option<(String, Option<u16>)>, ValueError> {
    if text.is_empty() {
        return Ok(None);
    }
    let bad = || ValueError::expected("a host, or host:port with a port from 1 to 65535");
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|&port| port != 0).ok_or_else(bad)?))
        }
        _ => (text, None),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    if host.is_empty() { Err(bad()) } else { Ok(Some((host.into(), port))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(words: &str) -> Result<Option<Plan>> {
        let mut settings = Settings::empty();
        for word in words.split_whitespace().filter(|word| word.starts_with("UCX_")) {
            let (name, value) = word.split_once('=').unwrap();
            settings.set(name, value);
        }
        Plan::new(&settings, &Environment::of(words))
    }

    const TORCHRUN: &str = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=node7";

    #[test]
    fn torchrun_jobs_keep_off_its_port_and_apart_from_each_other() {
        let [first, second] = [29500, 29501].map(|port| {
            plan(&format!("{TORCHRUN} LOCAL_WORLD_SIZE=4 MASTER_PORT={port}")).unwrap().unwrap()
        });
        assert!(first.same_user && first.host == "127.0.0.1");
        assert!(first.ports.iter().all(|port| PORTS.contains(port)));
        assert!(first.ports != second.ports && first.secret != second.secret);
    }

    #[test]
    fn the_launcher_says_where_rank_0_is() {
        const SRUN: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=gpu[03-04]";
        for (words, host) in [
            (&*format!("{SRUN} SLURM_STEP_NUM_NODES=2"), "gpu03"),
            (&format!("{SRUN} SLURM_STEP_NUM_NODES=1"), "127.0.0.1"),
            (&format!("{SRUN} {TORCHRUN} LOCAL_WORLD_SIZE=2"), "node7"),
            (&format!("{SRUN} PMI_RANK=2 PMI_SIZE=3 MPI_LOCALNRANKS=3"), "127.0.0.1"),
            ("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1", "127.0.0.1"),
            ("PALS_RANKID=1 PALS_LOCAL_SIZE=2 UCX_JOB_SIZE=2", "127.0.0.1"),
        ] {
            let plan = plan(&format!("{words} UCX_JOB_SECRET=s")).unwrap().unwrap();
            assert_eq!(plan.host, host, "{words}");
        }
    }

    #[test]
    fn the_address_setting_wins() {
        for (address, host, port) in [
            ("node9", "node9", None),
            ("node9:7000", "node9", Some(7000)),
            ("localhost:7000", "127.0.0.1", Some(7000)),
            ("fd00::1", "fd00::1", None),
            ("[fd00::1]", "fd00::1", None),
            ("[fd00::1]:7000", "fd00::1", Some(7000)),
        ] {
            let words = format!("{TORCHRUN} UCX_JOB_SECRET=s UCX_JOB_ADDRESS={address}");
            let plan = plan(&words).unwrap().unwrap();
            assert_eq!(plan.host, host);
            assert_eq!(plan.ports, port.map_or(ports_of("s"), |port| vec![port]));
        }
    }

    #[test]
    fn what_is_missing_or_bad_is_named() {
        for (words, expected) in [
            (TORCHRUN, "UCX_JOB_SECRET, long"),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2", "UCX_JOB_ADDRESS: the launcher"),
            ("PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2", "nothing tells it from other jobs"),
            ("UCX_JOB_RANK=0", "set both or neither"),
            ("UCX_JOB_SIZE=2", "set both or neither"),
            ("UCX_JOB_SIZE=2 PMI_RANK=0 PMI_SIZE=3", "set both or neither"),
            ("UCX_JOB_SIZE=2 PMIX_RANK=2", "PMIX_RANK=2 is not below UCX_JOB_SIZE=2"),
            ("UCX_JOB_RANK=0 UCX_JOB_SIZE=0", "UCX_JOB_RANK=0 is not below UCX_JOB_SIZE=0"),
            ("UCX_JOB_RANK=0 UCX_JOB_SIZE=2 UCX_JOB_ADDRESS=a:0", "a port from 1 to 65535"),
        ] {
            let error = plan(words).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Setting);
            assert!(error.to_string().contains(expected), "{error}");
        }
    }

    #[test]
    fn what_cannot_be_a_host_is_refused_at_once() {
        let host = |words: &str| {
            plan(&format!("RANK=1 WORLD_SIZE=2 UCX_JOB_SECRET=s {words}"))
                .map(|plan| plan.unwrap().host)
        };
        for (words, named) in [
            ("MASTER_ADDR=node7:29500", "node7:29500"),
            ("MASTER_ADDR=gpu[03-04]", "gpu[03-04]"),
            ("MASTER_ADDR=a,b", "a,b"),
            ("UCX_JOB_ADDRESS=tcp://node7:7000", "tcp://node7"),
        ] {
            let error = host(words).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Setting);
            assert!(error.to_string().contains(named), "{error}");
        }
        for good in ["node-7.site_a", "10.0.0.1", "fd00::1", "fe80::1%eth0"] {
            assert_eq!(host(&format!("MASTER_ADDR={good}")).unwrap(), good);
        }
        assert_eq!(host("MASTER_ADDR=[fd00::1]").unwrap(), "fd00::1");
    }

    #[test]
    fn a_job_of_one_needs_no_plan() {
        assert!(plan("").unwrap().is_none() && plan("RANK=0 WORLD_SIZE=1").unwrap().is_none());
    }
}
