//! Processes with the variables of launchers, alone and one inside another.

use ucxide::job::Group;
use ucxide::{Context, ErrorKind, Result, Settings};
use ucxide_tests::{Job, Rank};

use crate::fixture::{Port, fails};

const POD: &str = "RANK=0 WORLD_SIZE=1 MASTER_ADDR=pod-0.invalid MASTER_PORT=23456";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=#";
const ONE_TASK: &str = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1";
const PMI_PORT: &str = "PMI_PORT=node:1 PMI_ID=# MPI_LOCALNRANKS=2";

/// Processes with these `NAME=value` words as variables, in which `#` stands for each one's index.
fn started(count: usize, words: &str) -> Job {
    let variables = words.split_whitespace().map(|word| word.split_once('=').unwrap());
    variables.fold(Job::new(count).over("self,sm").unconnected(), |job, (name, value)| {
        (0..count).fold(job, |job, at| job.set_on(at, name, value.replace('#', &at.to_string())))
    })
}

fn join(rank: &Rank) -> Result<Group> {
    let port = Port::reserve();
    let address = String::from_utf8(rank.gather(port.address.as_bytes()).remove(0)).unwrap();
    Group::join(&Context::with_settings(Settings::load()?.set("JOB_ADDRESS", address))?)
}

/// Checks that two processes with each of these sets of variables make one job.
fn assert_one_job(cases: &[&str]) {
    for words in cases {
        started(2, words).run(|rank| {
            let group = join(rank).unwrap();
            assert_eq!((group.rank(), group.size()), (rank.index(), 2));
            group.barrier().unwrap();
        });
    }
}

/// Checks that both of two processes are refused, with these words.
fn assert_refused(cases: &[(&str, &str)]) {
    for (words, expected) in cases {
        let job = started(2, words).set("UCX_JOB_TIMEOUT", "1s");
        job.run(|rank| fails(join(rank), ErrorKind::Setting, expected));
    }
}

#[test]
fn flux_jsrun_and_mvapich_give_ranks() {
    assert_one_job(&[
        "FLUX_TASK_RANK=# FLUX_JOB_SIZE=2",
        "JSM_NAMESPACE_RANK=# JSM_NAMESPACE_SIZE=2 PMIX_RANK=#",
        "MV2_COMM_WORLD_RANK=# MV2_COMM_WORLD_SIZE=2 PMI_ID=# PMI_PORT=node:1",
    ]);
}

#[test]
fn a_launcher_inside_a_pod_gives_the_ranks() {
    assert_one_job(&[
        &format!("{POD} {OPEN_MPI}"),
        &format!("{POD} WORLD_SIZE=2 RANK=1 {OPEN_MPI}"),
        &format!("{POD} PMI_RANK=# PMI_SIZE=2 MPI_LOCALNRANKS=2"),
        &format!("{POD} SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2"),
    ]);
}

#[test]
fn a_launcher_that_gives_no_size_needs_the_setting() {
    assert_refused(&[
        (PMI_PORT, "set UCX_JOB_SIZE"),
        (&format!("{ONE_TASK} PMI_RANK=0 PMI_SIZE=1 {PMI_PORT}"), "PMI_ID="),
        (&format!("{ONE_TASK} PMIX_RANK=# PMIX_NAMESPACE=prterun@1"), "PMIX_RANK="),
        (&format!("{POD} PALS_RANKID=#"), "PALS_RANKID="),
        ("ALPS_APP_PE=#", "ALPS_APP_PE="),
    ]);
    assert_one_job(&[&format!("{PMI_PORT} UCX_JOB_SIZE=2"), "PMIX_RANK=# UCX_JOB_SIZE=2"]);
}

#[test]
fn an_unknown_launcher_makes_no_silent_jobs_of_one() {
    assert_refused(&[
        ("HOROVOD_RANK=# HOROVOD_SIZE=2", "HOROVOD_SIZE=2"),
        (&format!("{POD} MPIRUN_RANK=# MPIRUN_NPROCS=2"), "MPIRUN_NPROCS=2"),
    ]);
    started(1, "NOVEL_RANK=3 UCX_LOG_LEVEL=warn UCX_LOG_FILE=stderr").run(|rank| {
        assert_eq!(join(rank).unwrap().size(), 1);
        assert!(rank.log().contains("a job of one, although NOVEL_RANK=3"));
    });
}

#[test]
fn launchers_that_contradict_each_other_are_named() {
    assert_refused(&[
        (&format!("{POD} WORLD_SIZE=3 {OPEN_MPI}"), "WORLD_SIZE=3"),
        (&format!("{POD} LOCAL_RANK=0 {OPEN_MPI}"), "OMPI_COMM_WORLD_SIZE=2"),
        (&format!("FLUX_TASK_RANK=# FLUX_JOB_SIZE=4 {OPEN_MPI}"), "FLUX_JOB_SIZE=4"),
    ]);
}

#[test]
fn a_command_in_sruns_interactive_shell_is_a_job_of_one() {
    let step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_PTY_PORT=1 PMI_RANK=0 PMI_SIZE=8";
    let job = started(1, step).set("UCX_JOB_TIMEOUT", "1s");
    job.within(0, "setsid tests/in-pty-shell").run(|rank| {
        assert_eq!(join(rank).unwrap().size(), 1);
    });
    // An srun from that shell passes the terminal's variable on.
    assert_one_job(&["SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=1 SLURM_TASK_PID=0"]);
}
