//! Running part of a test in a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStderr, Command, Stdio};

const MARK: &str = "UCXIDE_TEST_CHILD";

/// A process that runs the calling test's closure. It is killed on drop.
pub struct Process {
    child: Child,
    said: BufReader<ChildStderr>,
}

impl Process {
    /// Runs the current test again in a new process, where this call runs `body` and exits.
    pub fn spawn(body: impl FnOnce()) -> Self {
        if std::env::var_os(MARK).is_some() {
            body();
            std::process::exit(0);
        }
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", std::thread::current().name().unwrap()])
            .env(MARK, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { said: BufReader::new(child.stderr.take().unwrap()), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next bytes that the process passed to [`say`].
    pub fn hear(&mut self) -> Vec<u8> {
        let mut line = String::new();
        self.said.read_line(&mut line).unwrap();
        let Some(bytes) = line.strip_prefix("said") else { self.fail(&line) };
        bytes.split_whitespace().map(|byte| byte.parse().unwrap()).collect()
    }

    /// Ends the process's [`pause`].
    pub fn resume(&mut self) {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Waits for the closure to end well.
    pub fn join(mut self) {
        if !self.child.wait().unwrap().success() {
            self.fail("");
        }
    }

    fn fail(&mut self, start: &str) -> ! {
        panic!("the child failed: {start}{}", std::io::read_to_string(&mut self.said).unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Passes bytes to the parent.
pub fn say(bytes: &[u8]) {
    eprintln!("said{}", bytes.iter().map(|byte| format!(" {byte}")).collect::<String>());
}

/// Waits until the parent says to go on, or ends.
pub fn pause() {
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
