//! `install` and `dist`, with what the tests built, and the packages of the crates.

mod user;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use user::{checkout, installed, outputs, text};

const EDITED: &str = "UCX_RNDV_THRESH=12345\n";
/// Makes a context with tags, through whichever libucp the program is given.
const CLIENT: &str = "
int ucp_init_version(unsigned, unsigned, const void *, const void *, void **);
void ucp_cleanup(void *);
int main(void) {
    unsigned long long parameters[32] = {1, 1};
    void *context;
    if ((signed char)ucp_init_version(1, 22, parameters, 0, &context)) return 1;
    ucp_cleanup(context);
}";

/// `cargo xtask`, with these arguments separated by spaces.
fn xtask(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.current_dir(checkout()).args(arguments.split(' '));
    command
}

/// Checks the installation at `prefix` through `program`. `log` says which modules were built.
fn assert_works(prefix: &Path, program: &Path, log: &str) {
    let demo = text(&mut installed(program, "demo --size 1m"));
    assert!(demo.contains("The receiver checked every byte"), "{demo}");

    let settings = text(&mut installed(program, "info -c"));
    assert!(settings.contains(EDITED), "{settings}");
    // A module's settings are listed only if it has loaded.
    for module in ["cuda", "hip", "rc_verbs"] {
        let loaded = settings.contains(&format!("\nUCX_{}_", module.to_uppercase()));
        assert_eq!(loaded, log.contains(&format!("\n{module}: yes")), "{log}\n{settings}");
    }

    let libraries = text(Command::new("find").current_dir(prefix).args(["-name", "libucp*"]));
    assert_eq!(libraries, "./lib/ucxide/libucp.so.0\n");

    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-I"]).arg(prefix.join("include/ucxide"));
    text(compiler.arg(checkout().join("examples/plugins/c/seqpacket.c")));

    for (file, words) in [
        ("bash-completion/completions/ucxide", "perftest"),
        ("fish/vendor_completions.d/ucxide.fish", "complete -c ucxide"),
        ("zsh/site-functions/_ucxide", "#compdef ucxide"),
        ("doc/ucxide/LICENSE-APACHE", "Apache License"),
        ("doc/ucxide/LICENSE-MIT", "Permission is hereby granted"),
        ("doc/ucxide/LICENSE-THIRD-PARTY", "\nrustix v"),
        ("doc/ucxide/docs/settings.md", "UCX_TLS"),
    ] {
        let found = fs::read_to_string(prefix.join("share").join(file)).unwrap();
        assert!(found.contains(words), "{file}");
    }
}

#[test]
fn an_installation_works_and_installing_again_keeps_the_users_settings() {
    let home = tempfile::tempdir().unwrap();
    let prefix = home.path().join("my tools");
    let install = || outputs(xtask("install --profile test --prefix").arg(&prefix));
    let (program, settings) = (prefix.join("bin/ucxide"), prefix.join("etc/ucx/ucx.conf"));
    install();
    assert!(!text(&mut installed(&program, "info -cf")).contains(settings.to_str().unwrap()));

    let edited = fs::read_to_string(&settings).unwrap() + EDITED;
    fs::write(&settings, &edited).unwrap();
    let in_use = File::open(&program).unwrap();
    let [_, log] = install();
    assert_eq!(fs::read_to_string(&settings).unwrap(), edited);
    assert_eq!(in_use.metadata().unwrap().nlink(), 0, "the program was written over in place");
    assert_works(&prefix, &program, &log);
}

#[test]
fn the_tarball_works_once_unpacked_moved_and_linked_to() {
    let home = tempfile::tempdir().unwrap();
    let [tarball, log] = outputs(&mut xtask("dist --profile test"));
    let tarball = Path::new(tarball.trim_end());
    let wheel = Path::new(log.lines().find_map(|line| line.strip_prefix("made ")).unwrap());
    assert!(wheel.is_file() && wheel.parent() == tarball.parent(), "{log}");
    text(Command::new("tar").current_dir(&home).arg("-xf").arg(tarball));

    let name = tarball.file_name().unwrap().to_str().unwrap().strip_suffix(".tar.gz").unwrap();
    let (prefix, link) = (home.path().join("moved"), home.path().join("link"));
    fs::rename(home.path().join(name), &prefix).unwrap();
    symlink(prefix.join("bin/ucxide"), &link).unwrap();
    fs::write(prefix.join("etc/ucx/ucx.conf"), EDITED).unwrap();
    assert_works(&prefix, &link, &log);

    // The client asks for the soname, which the preload alone provides.
    let (source, client) = (home.path().join("client.c"), home.path().join("client"));
    fs::write(&source, CLIENT).unwrap();
    let library = prefix.join("lib/ucxide/libucp.so.0");
    text(Command::new("cc").arg(source).arg(library).arg("-o").arg(&client));
    let [_, complaints] = outputs(installed(&link, "run --").arg(client));
    assert_eq!(complaints, "");
}

#[test]
fn a_prefix_that_cannot_be_written_is_refused_before_building() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = xtask("install --profile test --prefix").arg(file.path()).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && complaint.starts_with("error: cannot write to"));
}

#[test]
fn every_published_crate_has_its_metadata_and_licences() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout()).args(["metadata", "--no-deps", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&text(&mut cargo)).unwrap();
    let members = metadata["packages"].as_array().unwrap();
    let published: Vec<_> = members.iter().filter(|member| member["publish"].is_null()).collect();
    assert!(published.iter().any(|member| member["name"] == "ucxide-cli"));
    for member in published {
        let manifest = Path::new(member["manifest_path"].as_str().unwrap());
        for key in ["description", "license", "readme", "rust_version", "keywords", "categories"] {
            assert!(member[key].is_string() || member[key][0].is_string(), "{manifest:?}: {key}");
        }
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let ours = fs::read(checkout().join(licence)).unwrap();
            assert!(fs::read(manifest.with_file_name(licence)).ok() == Some(ours), "{manifest:?}");
        }
    }
}

#[test]
fn cargo_packages_the_whole_workspace() {
    let target = tempfile::tempdir().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout()).args(["package", "--workspace", "--no-verify", "--allow-dirty"]);
    text(cargo.args(["--exclude", "ucxide-tests", "--offline", "--target-dir"]).arg(target.path()));
    let archive = format!("package/ucxide-uct-{}.crate", env!("CARGO_PKG_VERSION"));
    let files = text(Command::new("tar").arg("-tf").arg(target.path().join(archive)));
    for file in ["/LICENSE-APACHE\n", "/LICENSE-MIT\n", "/README.md\n", "/include/uct.h\n"] {
        assert!(files.contains(file), "{files}");
    }
}
