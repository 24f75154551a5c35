//! Starting the ranks, and watching them.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{self, Location};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::report::{self, Testimony};

const ROLE: &str = "UCXIDE_TEST_ROLE";
pub(crate) const ORDERS: &str = "UCXIDE_TEST_ORDERS";
/// How long the other ranks get to say what they saw, once one has failed.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// One process's part in one launch.
#[derive(Clone, Debug)]
pub(crate) struct Role {
    pub launch: usize,
    pub rank: usize,
    pub ranks: usize,
    pub folder: PathBuf,
}

impl Role {
    pub fn of_this_process() -> Option<Self> {
        let text = env::var(ROLE).ok()?;
        let mut fields = text.splitn(4, ' ');
        let mut number = || fields.next()?.parse().ok();
        let (launch, rank, ranks) = (number()?, number()?, number()?);
        Some(Self { launch, rank, ranks, folder: fields.next()?.into() })
    }

    /// A rank's `log`, its `socket`, its `figures`, or the mark that it was `killed` on purpose.
    pub fn file(&self, rank: usize, kind: &str) -> PathBuf {
        self.folder.join(format!("{rank}.{kind}"))
    }

    pub fn log(&self, rank: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.file(rank, "log")).unwrap()).into_owned()
    }
}

/// A rank's process, which ends with this value.
struct Process {
    role: Role,
    child: Child,
}

impl Process {
    fn start(role: Role, test: &str, variables: &[(String, String)], wrapper: &[String]) -> Self {
        let log = File::create(role.file(role.rank, "log")).unwrap();
        let Role { launch, rank, ranks, folder } = &role;
        let mut line = wrapper.iter().map(PathBuf::from).chain([env::current_exe().unwrap()]);
        let mut command = Command::new(line.next().unwrap());
        command
            .args(line)
            .args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"])
            .env(ROLE, format!("{launch} {rank} {ranks} {}", folder.display()))
            .envs(variables.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Self { child: command.spawn().expect("the test binary starts again"), role }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Whether it ended as it should, or `None` while it runs.
    fn passed(&mut self) -> Option<bool> {
        let status = self.status()?;
        let has = |kind| self.role.file(self.role.rank, kind).exists();
        // A process that never made its socket did not reach the body, and has tested nothing.
        Some(
            status.success() && has("socket")
                || status.signal() == Some(libc::SIGKILL) && has("killed"),
        )
    }

    fn testify(&mut self, variables: &[(String, String)]) -> Testimony {
        let state = self.status().map_or("still running".to_owned(), |status| status.to_string());
        let variables: Vec<_> =
            variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let rank = self.role.rank;
        Testimony {
            who: format!("rank {rank} ({state})"),
            variables: variables.join(" "),
            log: self.role.log(rank),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.child.wait().ok();
        }
    }
}

/// Runs the body of a rank's launch in one more process, and waits until that has been killed.
pub(crate) fn sacrifice(launch: usize, orders: &str) {
    let folder = tempfile::tempdir().unwrap();
    let role = Role { launch, rank: 0, ranks: 1, folder: folder.path().to_owned() };
    let (test, variables) = (env::args().nth(1).unwrap(), [(ORDERS.to_owned(), orders.to_owned())]);
    let mut process = Process::start(role, &test, &variables, &[]);
    if process.child.wait().unwrap().signal() != Some(libc::SIGKILL) {
        let victim = [process.testify(&variables)];
        eprint!("{}", report::logs(&victim));
        panic!("{}", report::gist("a victim was not killed", &victim));
    }
}

/// Runs one process for each list of variables, and panics unless all pass within `limit`.
#[track_caller]
pub(crate) fn supervise(
    launch: usize,
    variables: Vec<Vec<(String, String)>>,
    wrappers: &[Vec<String>],
    limit: Duration,
) {
    let thread = thread::current();
    let test = thread.name().expect("a job runs on its test's own thread");
    let folder = tempfile::tempdir().unwrap();
    let ranks = variables.len();
    let role = |rank| Role { launch, rank, ranks, folder: folder.path().to_owned() };
    let mut processes: Vec<_> = (0..ranks)
        .map(|rank| Process::start(role(rank), test, &variables[rank], &wrappers[rank]))
        .collect();

    let mut deadline = Instant::now() + limit;
    let mut first_failure = None;
    loop {
        let verdicts: Vec<_> = processes.iter_mut().map(Process::passed).collect();
        if verdicts.iter().all(|&verdict| verdict == Some(true)) {
            let figures = |rank| fs::read_to_string(role(rank).file(rank, "figures"));
            return (0..ranks).flat_map(figures).for_each(|figures| print!("{figures}"));
        }
        if first_failure.is_none() && verdicts.contains(&Some(false)) {
            first_failure = verdicts.iter().position(|&verdict| verdict == Some(false));
            deadline = Instant::now() + LAST_WORDS;
        }
        if !verdicts.contains(&None) || Instant::now() > deadline {
            break;
        }
        thread::sleep(Duration::from_millis(3));
    }

    let launch = format!("launch {launch} of {test} at {}", Location::caller());
    let verdict = match first_failure {
        Some(rank) => format!("rank {rank} failed in {launch}"),
        None => format!("{launch} did not end within {limit:?}"),
    };
    let testify = |(rank, process): (usize, &mut Process)| process.testify(&variables[rank]);
    let testimonies: Vec<_> = processes.iter_mut().enumerate().map(testify).collect();
    eprint!("{}", report::whole(&verdict, &testimonies));
    // A panic's hook would bury the report's end under this thread's backtrace.
    panic::resume_unwind(Box::new(verdict));
}
