//! Where a job meets, and how it keeps others out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use ucp::{Error, ErrorKind, Result, Settings};
use ucs::settings::general::{JOB_ADDRESS, JOB_RANK, JOB_SECRET, JOB_SIZE};
use ucs::settings::{Setting, ValueError};

use super::variables::{self, Environment, Launch};
use crate::tree::Seat;

/// Below Linux's ephemeral ports, Kubernetes's node ports and torchrun's 29400 and 29500.
const PORTS: Range<u16> = 20_000..29_000;
/// How many ports a job may try, when it chooses them.
const CANDIDATES: usize = 3;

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
    pub fn new(settings: &Settings, environment: Environment<'_>) -> Result<Option<Self>> {
        let launch = match (JOB_RANK.get(settings)?, JOB_SIZE.get(settings)?) {
            (None, None) => Launch::find(environment)?,
            (Some(rank), Some(size)) => {
                let seat = variables::seat(("UCX_JOB_RANK", rank), ("UCX_JOB_SIZE", size))?;
                Some(Launch { seat, host: None, identity: String::new() })
            }
            _ => return Err(needs("UCX_JOB_RANK and UCX_JOB_SIZE: set both or neither")),
        };
        let Some(Launch { seat, host, identity }) = launch.filter(|launch| launch.seat.size > 1)
        else {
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
        if same_user && !host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            return Err(needs(&format!(
                "UCX_JOB_SECRET, long, random and alike on all ranks: without it, whoever can \
                 reach {host} could join the job"
            )));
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
    use crate::launcher::variables::tests::environment;

    fn plan(words: &str) -> Result<Option<Plan>> {
        let mut settings = Settings::empty();
        for word in words.split_whitespace().filter(|word| word.starts_with("UCX_")) {
            let (name, value) = word.split_once('=').unwrap();
            settings.set(name, value);
        }
        Plan::new(&settings, &environment(words))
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
