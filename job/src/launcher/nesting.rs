//! Which launcher started this process, when it has inherited the variables of others too.
//!
//! Where the variables fit more than one story, that is an error: a guess could give two processes
//! one rank, or have each run the whole job alone.

use ucp::{Error, ErrorKind, Result};

use super::environment::Environment;
use super::variables::{
    ALPS, Dialect, FLUX, HYDRA, JSRUN, Launch, MVAPICH, OPEN_MPI, PALS, PMI, PMI_PORT, PMIX, SLURM,
    TORCH,
};

/// The innermost launcher's job. `size` serves for a launcher that gives none.
pub fn innermost(environment: &Environment, size: Option<usize>) -> Result<Option<Launch>> {
    let cluster = match reconcile(&mpi_launchers(environment), environment)? {
        None => reconcile(&resource_managers(environment), environment)?,
        found => found,
    };
    let cluster = cluster.map(|launch| Launch { size: launch.size.or(size), ..launch });
    match (TORCH.read(environment)?, cluster) {
        (Some(torch), Some(cluster)) => torch_or_cluster(torch, cluster, environment).map(Some),
        (torch, cluster) => Ok(torch.or(cluster)),
    }
}

/// The launchers that run inside a Slurm step, and not the other way round.
fn mpi_launchers(environment: &Environment) -> Vec<&'static Dialect> {
    let mut dialects = vec![&OPEN_MPI, &MVAPICH, &JSRUN, &FLUX];
    // srun sets `PMI_RANK` too, but neither of these.
    if environment.has("PMI_PORT") && environment.has("PMI_ID") {
        dialects.push(&PMI_PORT);
    } else if environment.has("MPI_LOCALNRANKS") {
        dialects.push(&HYDRA);
    }
    dialects
}

/// srun, and the variables that it shares with other launchers.
fn resource_managers(environment: &Environment) -> Vec<&'static Dialect> {
    // Only the first task of `srun --pty bash` has a terminal, so no other runs what is typed there.
    let task = environment.number("SLURM_TASK_PID");
    if environment.has("SLURM_PTY_PORT") && task.is_some() && task == environment.shell {
        log::info!("a command in the shell of srun --pty is not one of that step's tasks");
        return Vec::new();
    }
    // Open MPI sets PMIx's variables itself in a program that no launcher started.
    let namespace = environment.get("PMIX_NAMESPACE").unwrap_or_default();
    if environment.get("OMPI_MCA_ess") == Some("singleton") || namespace.starts_with("singleton") {
        vec![&SLURM, &PMI, &PALS, &ALPS]
    } else if namespace.is_empty() || namespace.starts_with("slurm") {
        vec![&SLURM, &PMI, &PALS, &ALPS, &PMIX]
    } else {
        // Another launcher serves PMIx, so Slurm's rank is that of its daemon on this host.
        vec![&PMI, &PALS, &ALPS, &PMIX]
    }
}

/// The job that these launchers agree on, in the words of the first. One that started a single
/// process gives way to one that started more, which must be inside it.
fn reconcile(dialects: &[&'static Dialect], environment: &Environment) -> Result<Option<Launch>> {
    let mut chosen: Option<Launch> = None;
    for dialect in dialects {
        let Some(other) = dialect.read(environment)? else { continue };
        chosen = Some(match chosen {
            None => other,
            Some(first) if agree(&first, &other) || other.size == Some(1) => first,
            Some(first) if first.size == Some(1) => other,
            // Slurm's PMIx names the step, so this one was left by an earlier srun.
            Some(first) if *first.dialect == SLURM && *other.dialect == PMIX => first,
            Some(first) => return Err(contradiction(&first, &other)),
        });
    }
    Ok(chosen)
}

fn agree(first: &Launch, other: &Launch) -> bool {
    first.rank == other.rank && other.size.is_none_or(|size| first.size == Some(size))
}

/// Decides whether `RANK` was set inside the cluster's launcher or outside it. Where that launcher
/// gives a size, the ranks play no part in this, so that all processes decide alike.
fn torch_or_cluster(torch: Launch, cluster: Launch, environment: &Environment) -> Result<Launch> {
    let by_torchrun = environment.has("TORCHELASTIC_RUN_ID");
    // Whatever starts several processes on a host sets these. A pod's variables lack them.
    let per_process =
        by_torchrun || environment.has("LOCAL_RANK") || environment.has("LOCAL_WORLD_SIZE");
    let (world, under_srun) = (torch.size.unwrap_or(1), *cluster.dialect == SLURM);

    let Some(size) = cluster.size else {
        let inside = by_torchrun || (world > 1 && (per_process || torch.rank == cluster.rank));
        return Ok(if inside { torch } else { cluster });
    };
    // Each of the cluster's processes started one or more of `WORLD_SIZE`, or a job of its own.
    if size == 1 || (per_process && world >= size) || (under_srun && (by_torchrun || world > size))
    {
        Ok(torch)
    } else if !per_process && world == size {
        // A job script may have copied the rank and the size, and added where to meet.
        let identity = cluster.identity + &torch.identity;
        Ok(Launch { host: torch.host.or(cluster.host), identity, ..cluster })
    } else if !per_process && world == 1 {
        Ok(cluster)
    } else {
        Err(contradiction(&torch, &cluster))
    }
}

fn contradiction(first: &Launch, second: &Launch) -> Error {
    let message = format!(
        "two launchers give this process a rank ({first}, and {second}): unset the outer one's \
         variables, or set UCX_JOB_RANK and UCX_JOB_SIZE"
    );
    Error::new(ErrorKind::Setting, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRUN: &str = "SLURM_PROCID=1 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=2 \
        SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-04]";
    const MPIRUN: &str = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1";

    /// The variables that give the rank and the size.
    fn find(words: &str) -> String {
        let launch = innermost(&Environment::of(words), None).unwrap();
        launch.map(|launch| launch.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_launcher_inside_srun_gives_the_rank() {
        for (inner, others) in [
            ("RANK=5 WORLD_SIZE=8", "LOCAL_WORLD_SIZE=4"),
            ("RANK=5 WORLD_SIZE=8", ""),
            ("RANK=0 WORLD_SIZE=1", "TORCHELASTIC_RUN_ID=standalone"),
            ("OMPI_COMM_WORLD_RANK=6 OMPI_COMM_WORLD_SIZE=7", "PMI_RANK=1 PMI_SIZE=2"),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", ""),
            ("PMI_RANK=2 PMI_SIZE=3", "MPI_LOCALNRANKS=3"),
            ("PMI_ID=5", "PMI_PORT=a:1 MPI_LOCALNRANKS=3 PMI_RANK=1 PMI_SIZE=2"),
            ("PMIX_RANK=1", "PMIX_NAMESPACE=prterun@1"),
            ("FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4", "PMI_RANK=3 PMI_SIZE=4 PALS_RANKID=3"),
        ] {
            assert_eq!(find(&format!("{SRUN} {inner} {others}")), inner, "{others}");
        }
    }

    #[test]
    fn srun_gives_the_rank_whatever_it_sets_or_inherits_besides() {
        for others in [
            "PMI_RANK=1 PMI_SIZE=2",
            "PMI_RANK=0 PMI_SIZE=1",
            "PALS_RANKID=1 ALPS_APP_PE=1",
            "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.4.0",
            "RANK=0 WORLD_SIZE=1",
        ] {
            assert_eq!(find(&format!("{SRUN} {others}")), "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2");
        }
    }

    #[test]
    fn torchrun_or_a_script_inside_mpirun_gives_the_rank() {
        for (outer, others) in [
            (MPIRUN, "LOCAL_RANK=1"),
            ("OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1", ""),
            ("PALS_RANKID=1", "TORCHELASTIC_RUN_ID=none"),
            ("PALS_RANKID=5", ""),
        ] {
            let inner = "RANK=5 WORLD_SIZE=8";
            assert_eq!(find(&format!("{outer} {inner} {others}")), inner, "{outer}");
        }
    }

    #[test]
    fn a_script_that_copies_mpiruns_rank_still_says_where_to_meet() {
        let words = format!("{MPIRUN} RANK=1 WORLD_SIZE=2 MASTER_ADDR=a.b MASTER_PORT=7");
        let launch = innermost(&Environment::of(&words), None).unwrap().unwrap();
        assert_eq!((launch.host.as_deref(), &*launch.identity), (Some("a.b"), "MASTER_PORT=7 "));
    }

    #[test]
    fn a_batch_script_a_stray_variable_or_a_lone_mpi_program_has_no_launcher() {
        for words in [
            "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=4",
            "RANK=captain",
            "OMPI_MCA_ess=singleton PMIX_RANK=0 PMIX_NAMESPACE=182845441",
        ] {
            assert_eq!(find(words), "");
        }
    }
}
