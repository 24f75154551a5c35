//! The settings of Open MPI, MPICH and NIXL. `root_run` tries those of Open MPI on its launcher.

use std::collections::HashMap;
use std::process::Command;

use crate::installation::Installation;
use crate::program::{Run, run, text};

const ENV_LIST: &str = "OMPI_MCA_mca_base_env_list";
const ENV_LIST_OF_FILES: &str = "OMPI_MCA_mca_base_env_list_internal";

/// A command that prints its environment, whatever its `arguments` are.
fn printer(installation: &Installation, arguments: &str) -> Command {
    let mut command = installation.run_script("client && env");
    command.arg("mpirun").args(arguments.split_whitespace());
    command
}

fn variables(command: &mut Command) -> HashMap<String, String> {
    let printed = text(command);
    let pairs = printed.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn mpi_is_told_to_choose_ucx_even_where_the_system_turns_it_off() {
    let installation = Installation::new();
    installation.write("bin/mpirun", "");
    installation.write("etc/openmpi-mca-params.conf", "pml = ^ucx\n");
    installation.write(".openmpi/mca-params.conf", "# pml = ob1\n");
    let given = variables(&mut printer(&installation, ""));
    for (name, value) in [
        ("OMPI_MCA_pml", "ucx"),
        ("OMPI_MCA_osc", "ucx,sm"),
        ("OMPI_MCA_spml", "ucx"),
        ("OMPI_MCA_opal_common_ucx_tls", "any"),
        ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ("MPIR_CVAR_CH4_NETMOD", "ucx"),
        ("MPIR_CVAR_NOLOCAL", "1"),
    ] {
        assert_eq!(given[name], value);
    }
}

#[test]
fn what_the_user_has_set_stays_in_any_spelling_and_from_any_source() {
    let installation = Installation::new();
    for (theirs, ours) in [
        ("OMPI_MCA_pml", "OMPI_MCA_pml"),
        ("OMPI_MCA_ompi_osc", "OMPI_MCA_osc"),
        ("OMPI_MCA_pml_ucx_tls", "OMPI_MCA_opal_common_ucx_tls"),
        ("MPIR_CVAR_NOLOCAL", "MPIR_CVAR_NOLOCAL"),
        ("MPICH_NO_LOCAL", "MPIR_CVAR_NOLOCAL"),
    ] {
        let given = variables(printer(&installation, "").env(theirs, "mine"));
        assert_eq!(given[theirs], "mine");
        assert!(ours == theirs || !given.contains_key(ours), "{theirs}");
    }

    installation.write("tuning", "-x A=1 --mca osc rdma\n");
    installation.write(".openmpi/mca-params.conf", "pml = ob1\n");
    for (arguments, ours) in [
        ("", "OMPI_MCA_pml"),
        ("--tune tuning", "OMPI_MCA_osc"),
        ("-mca osc_ucx_devices mlx5_0", "OMPI_MCA_opal_common_ucx_devices"),
        ("-genv MPIR_CVAR_NO_LOCAL 0", "MPIR_CVAR_NOLOCAL"),
    ] {
        assert!(!variables(&mut printer(&installation, arguments)).contains_key(ours), "{ours}");
    }
}

#[test]
fn the_lists_of_what_open_mpi_forwards_are_extended_and_not_replaced() {
    const HARVESTED: &str = "PMIX_MCA_pmdl_ompi_include_envars";
    let installation = Installation::new();
    installation.write("bin/mpirun", "");
    installation.write("etc/openmpi-mca-params.conf", "mca_base_env_list = SITE=1\n");
    let given = variables(printer(&installation, "").env(HARVESTED, "OMPI_*,MY_*"));
    assert_eq!(given[ENV_LIST], "LD_PRELOAD;UCXIDE_RUN_MARK;UCX_PLUGIN_PATH;SITE=1");
    assert!(!given.contains_key(ENV_LIST_OF_FILES));
    assert!(given[HARVESTED].starts_with("OMPI_*,MY_*,LD_PRELOAD,"));
}

#[test]
fn what_open_mpi_4_cannot_forward_is_named() {
    let installation = Installation::new();
    let Run { stdout, stderr, .. } = run(&mut printer(&installation, "--mca mca_base_env_list A"));
    assert!(stderr.contains(ENV_LIST) && !stdout.contains(ENV_LIST), "{stderr}");

    let Run { stdout, stderr, .. } = run(printer(&installation, "").env("UCX_ODD", "a=b;c=d"));
    assert!(stderr.contains("-x UCX_ODD"), "{stderr}");
    assert_eq!(stdout.matches("UCX_ODD").count(), 1, "{stdout}");
}

#[test]
fn what_would_keep_nixl_on_its_own_ucx_is_turned_off_with_a_word() {
    let installation = Installation::new();
    let mut command = printer(&installation, "");
    let Run { stderr, .. } = run(command.env("NIXL_UCX_DEEPBIND", "Off"));
    assert_eq!(stderr, "");

    command.env("NIXL_UCX_DEEPBIND", "1").env("NIXL_UCX_EXPECTED_SONAME", "nixl");
    let Run { stdout, stderr, .. } = run(&mut command);
    assert!(stdout.contains("NIXL_UCX_DEEPBIND=0\n") && !stdout.contains("SONAME"), "{stdout}");
    assert!(stderr.contains("DEEPBIND") && stderr.contains("SONAME"), "{stderr}");
}
