//! Finding and preloading the library, and telling whether it was used.

use std::fs;
use std::os::unix::fs::symlink;

use crate::installation::{Installation, LIBRARY};
use crate::program::{Run, run, text};

const UNUSED: &str = "no process on this host used Ucxide";

#[test]
fn the_command_gets_the_library_and_only_one_that_leaves_it_unused_is_reported() {
    let installation = Installation::new();
    assert_eq!(run(&mut installation.command("client")).code, Some(9));
    for command in ["client", "timeout 600 client", "ucxide run -- client"] {
        let Run { code, stderr, .. } = run(&mut installation.run(command));
        assert_eq!((code, &*stderr), (Some(0), ""), "{command}");
    }

    let Run { code, stdout, stderr } =
        run(&mut installation.run_script(r#"stat -c %a "$UCXIDE_RUN_MARK""#));
    assert_eq!((code, &*stdout), (Some(0), "600\n"));
    assert!(stderr.contains(UNUSED), "{stderr}");
    installation.assert_nothing_is_left();
}

#[test]
fn use_is_noticed_with_a_relative_or_missing_tmpdir() {
    let installation = Installation::new();
    for folder in ["tmp", "/no/such/folder"] {
        let Run { code, stderr, .. } =
            run(installation.run_script("cd / && client").env("TMPDIR", folder));
        assert_eq!((code, &*stderr), (Some(0), ""), "{folder}");
    }
}

#[test]
fn the_users_preload_stays_in_front_and_the_library_is_added_once() {
    let installation = Installation::new();
    let mut command = installation.run("ucxide run -- printenv LD_PRELOAD");
    let preload = text(command.env("LD_PRELOAD", "libm.so.6"));
    assert_eq!(preload, format!("libm.so.6:{}\n", installation.path(LIBRARY).display()));
}

#[test]
fn a_program_elsewhere_finds_the_modules_after_those_of_the_user() {
    let installation = Installation::new();
    installation.write("ucx.conf", "UCX_PLUGIN_PATH=/my/modules");
    let mut command = installation.run("");
    let info = text(command.arg(crate::program::path()).args(["info", "-b"]));
    let place = |folder: &str| info.find(folder).unwrap_or_else(|| panic!("{info}"));
    assert!(place("/my/modules") < place(installation.path("lib/ucxide").to_str().unwrap()));
}

#[test]
fn the_library_is_found_where_cargo_leaves_it_and_never_taken_for_ucxs() {
    let installation = Installation::new();
    let beside = installation.path("bin/libucp.so.0");
    fs::rename(installation.path(LIBRARY), &beside).unwrap();
    let Run { code, stderr, .. } = run(&mut installation.run("client"));
    assert!(code == Some(125) && stderr.contains(LIBRARY), "{stderr}");

    fs::rename(beside, installation.path("bin/libucxide_libucp.so")).unwrap();
    text(&mut installation.run("client"));
}

#[test]
fn a_path_that_the_loader_cannot_take_is_refused_with_a_way_out_that_works() {
    let installation = Installation::new();
    for name in ["my tools", "a:b", "$LIB"] {
        let prefix = installation.path(name);
        fs::create_dir(&prefix).unwrap();
        text(installation.command("cp").args(["-al", "bin", "lib"]).arg(&prefix));
        let ucxide = || installation.command(prefix.join("bin/ucxide"));
        let Run { code, stderr, .. } = run(ucxide().args(["run", "client"]));
        assert!(code == Some(125) && stderr.contains("a space, a colon"), "{stderr}");

        symlink(prefix.join("lib/ucxide"), installation.path("plain")).unwrap();
        text(ucxide().args([
            "run",
            "--library",
            "plain/libucp.so.0",
            "sh",
            "-c",
            "cd / && client",
        ]));
        fs::remove_file(installation.path("plain")).unwrap();
    }
}
