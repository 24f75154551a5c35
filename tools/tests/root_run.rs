//! `ucxide run` around Open MPI 4's own launcher, with a rank behind an ssh that passes no variable.

#[path = "run/installation.rs"]
#[allow(dead_code)]
mod installation;
#[allow(dead_code)]
mod program;

use std::env;
use std::process::Command;

use installation::Installation;
use program::text;

/// Runs a command on this host as ssh would on another.
const SSH: &str = r#"shift; exec env -i PATH="$PATH" TMPDIR="$TMPDIR" sh -c "$*""#;
const RANK: &str = r#"client && echo "$OMPI_MCA_pml|$UCX_TLS|$UCX_SIGN|$UCX_LIST|$MINE""#;
const MINE: &str = "ucx|sm,tcp|a=b c|a;$(b)|1\n";

/// `arguments` are out of ucxide's sight, in a script.
fn job(installation: &Installation, arguments: &str) -> Command {
    let script = format!(
        "orterun --allow-run-as-root --host far --mca plm_rsh_agent 'sh ssh' \
         --mca oob_tcp_if_include lo {arguments} sh -c '{RANK}'"
    );
    let mut command = installation.command("unshare");
    command.args(["--net", "sh", "-c", r#"ip link set lo up && exec timeout 300 "$@""#, "sh"]);
    command.args(["ucxide", "run", "--", "sh", "-c", &script]);
    command.env("UCX_TLS", "sm,tcp").env("UCX_SIGN", "a=b c").env("UCX_LIST", "a;$(b)");
    command
}

#[test]
#[ignore = "needs root and Open MPI 4: run cargo xtask test"]
fn a_rank_on_another_host_gets_the_library_and_the_settings_beside_what_the_user_forwards() {
    if Command::new("orterun").arg("--version").output().is_err() {
        assert!(env::var_os("CI").is_none(), "Open MPI 4 is missing: run cargo xtask prepare");
        return eprintln!("skipped: Open MPI 4 is not installed");
    }
    let installation = Installation::new();
    installation.write("ssh", SSH);
    assert_eq!(text(&mut job(&installation, "-x MINE=1")), MINE);

    let overruled = text(&mut job(&installation, "--mca pml ob1 -x UCX_TLS=tcp"));
    assert!(overruled.starts_with("ob1|tcp|"), "{overruled}");

    let mut listed = job(&installation, "");
    listed.env("OMPI_MCA_mca_base_env_list", "MINE=1");
    assert_eq!(text(&mut listed), MINE);
    assert_eq!(text(listed.env("OMPI_MCA_mca_base_env_list_delimiter", "+")), MINE);

    for line in ["-x MINE = 1\n", "mca_base_env_list = MINE=1\n"] {
        installation.write(".openmpi/mca-params.conf", line);
        assert_eq!(text(&mut job(&installation, "")), MINE, "{line}");
    }
}
