//! Describing the processes of a test.

use std::cell::Cell;
use std::time::Duration;

use crate::hosts::Hosts;
use crate::launch::{self, Role};
use crate::{Rank, machine};

thread_local! {
    /// How many launches the test on this thread has reached.
    static LAUNCHES: Cell<usize> = const { Cell::new(0) };
}

/// Some processes, and how they are set up.
///
/// Each process is this test binary again, which runs the calling test up to its own launch, skips
/// earlier ones, runs the body and exits. So call [`Job::run`] on the test's own thread, the same
/// number of times in every process, and assert only within the body.
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    ranks: usize,
    transport_sets: Vec<String>,
    extra_transports: String,
    /// The rank that each is for, or all; its name; and its value.
    variables: Vec<(Option<usize>, String, String)>,
    /// The command line that starts each rank's program, if any does.
    wrappers: Vec<Vec<String>>,
    hosts: Option<Hosts>,
    connected: bool,
    limit: Duration,
}

impl Job {
    /// `ranks` processes, over each of [`machine::transport_sets`] in turn.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            transport_sets: machine::transport_sets(),
            extra_transports: String::new(),
            variables: Vec::new(),
            wrappers: vec![Vec::new(); ranks],
            hosts: machine::read("UCXIDE_TEST_HOSTS"),
            connected: true,
            limit: Duration::from_secs(60),
        }
    }

    /// Two processes.
    pub fn pair() -> Self {
        Self::new(2)
    }

    /// Runs only with this value of `UCX_TLS`, whatever the machine says.
    pub fn over(self, transports: &str) -> Self {
        Self { transport_sets: vec![transports.to_owned()], ..self }
    }

    /// Runs over the first transport set alone, for a test to which transports make no difference.
    pub fn once(mut self) -> Self {
        self.transport_sets.truncate(1);
        self
    }

    /// Adds transports, such as a GPU's, to each set.
    pub fn also(mut self, transports: &str) -> Self {
        self.extra_transports += &format!(",{transports}");
        self
    }

    /// Gives every rank a setting, or any other environment variable. Later ones win.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((None, name.to_owned(), value.to_string()));
        self
    }

    /// Gives one rank a setting, or any other environment variable.
    pub fn set_on(mut self, rank: usize, name: &str, value: impl ToString) -> Self {
        self.variables.push((Some(rank), name.to_owned(), value.to_string()));
        self
    }

    /// Starts one rank through a command, such as `unshare --pid --kill-child`.
    pub fn within(mut self, rank: usize, command: &str) -> Self {
        self.wrappers[rank] = command.split_whitespace().map(str::to_owned).collect();
        self
    }

    /// Runs over RDMA alone, on made-up hosts.
    pub fn on(self, hosts: impl Into<Hosts>) -> Self {
        Self { hosts: Some(hosts.into()), ..self.over("rc_verbs") }
    }

    /// Starts the body before Ucxide has been called at all.
    pub fn unconnected(self) -> Self {
        Self { connected: false, ..self }
    }

    /// Sets the watchdog of each launch, which is a minute unless told.
    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    /// Runs `body` in every rank, once for each transport set, and panics with the ranks' logs if
    /// one fails. The ranks meet in a barrier after the body.
    #[track_caller]
    pub fn run(&self, body: impl Fn(&Rank)) {
        for transports in &self.transport_sets {
            let launch = LAUNCHES.replace(LAUNCHES.get() + 1);
            match Role::of_this_process() {
                None => {
                    let mut variables: Vec<_> =
                        (0..self.ranks).map(|rank| self.variables(rank, transports)).collect();
                    let _hosts = self.hosts.map(|hosts| hosts.make(&mut variables));
                    launch::supervise(launch, variables, &self.wrappers, machine::time(self.limit));
                }
                Some(role) if role.launch == launch => Rank::live(role, self.connected, &body),
                Some(_) => {}
            }
        }
    }

    /// As [`Job::run`], with one body for rank 0 and another for the rest.
    #[track_caller]
    pub fn sides(&self, first: impl Fn(&Rank), rest: impl Fn(&Rank)) {
        self.run(|rank| if rank.index() == 0 { first(rank) } else { rest(rank) });
    }

    fn variables(&self, rank: usize, transports: &str) -> Vec<(String, String)> {
        let mut variables = vec![
            ("UCX_TLS".to_owned(), format!("{transports}{}", self.extra_transports)),
            ("UCX_NET_DEVICES".to_owned(), machine::net_devices(rank)),
            // On a loaded machine a live peer can be silent for longer than the default.
            ("UCX_CANCEL_TIMEOUT".to_owned(), "inf".to_owned()),
        ];
        for (only, name, value) in &self.variables {
            if only.is_none_or(|only| only == rank) {
                variables.retain(|(earlier, _)| earlier != name);
                variables.push((name.clone(), value.clone()));
            }
        }
        variables
    }
}
