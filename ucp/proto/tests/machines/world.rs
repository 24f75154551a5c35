//! What the tests share: chance, failures, and made-up transports.

use std::sync::Arc;

use ucp_proto::select::Transport;
use ucp_proto::wire::{Frame, Parameters};
use ucs::attributes::{Attributes, Capabilities, Cost, Reach};
use ucs::error::{Error, ErrorKind};
use zerocopy::IntoBytes;

/// The choices of one run, and the step at which it is to fail.
pub struct Script {
    state: u64,
    steps: usize,
    failure_at: Option<usize>,
}

impl Script {
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 33) as usize % bound
    }

    /// Counts a step, and says whether it is the one that fails.
    pub fn fails_now(&mut self) -> bool {
        self.steps += 1;
        assert!(self.steps < 1_000_000, "the machines never come to rest");
        self.failure_at == Some(self.steps)
    }

    pub fn has_failure(&self) -> bool {
        self.failure_at.is_some()
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("at step {}, with a failure at {:?}", self.steps, self.failure_at);
        }
    }
}

/// For each seed, runs `run` with no failure and then with one at each of the steps that it took.
pub fn with_each_failure(seeds: u64, mut run: impl FnMut(&mut Script)) {
    for seed in 0..seeds {
        let script = |failure_at| Script {
            state: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            steps: 0,
            failure_at,
        };
        let mut clean = script(None);
        run(&mut clean);
        (1..=clean.steps).for_each(|step| run(&mut script(Some(step))));
    }
}

pub fn failure() -> Error {
    Error::new(ErrorKind::Failed, "the script says so")
}

pub fn bytes_of(frame: &Frame) -> Vec<u8> {
    [frame.header.as_bytes(), &frame.body].concat()
}

pub fn transport(index: usize, name: &str, capabilities: Capabilities, reach: Reach) -> Transport {
    let mut attributes = Attributes::new(capabilities, reach);
    attributes.max_message = Attributes::LEAST_MESSAGE;
    (attributes.message, attributes.access) = (Cost::new(0.1, 5.0), Cost::new(0.1, 20.0));
    (attributes.host_copy, attributes.device_copy) = (attributes.message, attributes.access);
    Transport { index, name: name.into(), attributes, is_allowed: true }
}

pub fn message_transport(index: usize, name: &str) -> Arc<Transport> {
    Arc::new(transport(index, name, Capabilities::MESSAGES, Reach::NETWORK))
}

pub fn parameters(eager_window: usize) -> Parameters {
    Parameters {
        host: [1; 16],
        host_name: String::new(),
        process: 1,
        eager_window,
        max_announcements: 100,
        answers_when_busy: true,
        lanes: Vec::new(),
    }
}
