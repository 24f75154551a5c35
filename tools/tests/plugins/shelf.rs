//! A folder of modules, the ways to build into it, and the program run against it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

/// The path of a file of the project.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// Runs a command, and gives whether it succeeded and all that it printed.
pub fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), text)
}

/// Runs a command that must succeed, and gives all that it printed.
pub fn succeed(command: &mut Command) -> String {
    let (succeeded, text) = outcome(command);
    assert!(succeeded, "{command:?}: {text}");
    text
}

pub struct Shelf(TempDir);

impl Shelf {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn file(&self, module: &str) -> PathBuf {
        self.0.path().join(format!("libuct_{module}.so"))
    }

    /// Builds a module from one C file, against the header alone.
    pub fn compile(&self, module: &str, file: &str, flags: &[&str]) {
        let mut compiler = Command::new("cc");
        compiler.args("-std=c11 -Wall -Wextra -Werror -shared -fPIC -I".split(' '));
        compiler.arg(source("uct/include")).arg(source(file));
        succeed(compiler.args(flags).arg("-o").arg(self.file(module)));
    }

    /// Builds a copy of the C example with its own Makefile, or by hand where there is no `make`.
    pub fn make_c_example(&self) {
        if Command::new("make").arg("--version").output().is_err() {
            return self.compile("seqpacket_c", "examples/plugins/c/seqpacket.c", &[]);
        }
        for file in ["Makefile", "seqpacket.c"] {
            fs::copy(source("examples/plugins/c").join(file), self.0.path().join(file)).unwrap();
        }
        let mut make = Command::new("make");
        make.current_dir(&self.0).env("UCT_INCLUDE", source("uct/include"));
        succeed(make.env("CC", "cc -Werror").env_remove("CFLAGS"));
    }

    /// Builds a copy of the Rust example, in a workspace of its own and with `library` as its root.
    pub fn cargo(&self, module: &str, library: &str) {
        let package = self.0.path().join(module);
        let manifest = fs::read_to_string(source("examples/plugins/rust/Cargo.toml")).unwrap();
        let manifest = (manifest.replace("../../../", source("").to_str().unwrap())).replace(
            "uct_seqpacket_rs\"",
            &format!("uct_{module}\"\npath = {:?}", source(library)),
        );
        fs::create_dir(&package).unwrap();
        fs::write(package.join("Cargo.toml"), manifest).unwrap();
        // These versions have been downloaded already.
        fs::copy(source("Cargo.lock"), package.join("Cargo.lock")).unwrap();

        // The copies share what they depend on, also from one run to the next.
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugins");
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(package).args(["build", "--offline", "--target-dir"]).arg(&target);
        let printed =
            succeed(cargo.env("CARGO_PROFILE_DEV_DEBUG", "0").env("CARGO_INCREMENTAL", "0"));
        assert!(!printed.contains("warning"), "{printed}");
        fs::copy(target.join(format!("debug/libuct_{module}.so")), self.file(module)).unwrap();
    }

    /// The program, with this folder as its `UCX_PLUGIN_PATH`. It is ended if it hangs.
    pub fn ucxide(&self, arguments: &str) -> Command {
        let program = env::var_os("UCXIDE_BIN").unwrap_or(env!("CARGO_BIN_EXE_ucxide").into());
        let mut command = Command::new("timeout");
        command.arg("180").arg(program).args(arguments.split(' '));
        command.env("UCX_PLUGIN_PATH", self.0.path()).env("UCX_NET_DEVICES", "lo");
        command
    }

    /// Runs `perftest -V` between two processes, with `transports` as `UCX_TLS`.
    pub fn perftest(&self, transports: &str, flags: &str) {
        let mut server = self.ucxide("perftest --bind 127.0.0.1 -p 0");
        server.env("UCX_TLS", transports).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut server = server.spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(server.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        let port = line.trim().rsplit(':').next().unwrap();
        let mut client =
            self.ucxide(&format!("perftest 127.0.0.1 -p {port} -V -n 20 -w 2 {flags}"));
        let (succeeded, text) = outcome(client.env("UCX_TLS", transports));
        assert!(server.wait().unwrap().success() && succeeded, "{flags}: {text}");
    }
}
