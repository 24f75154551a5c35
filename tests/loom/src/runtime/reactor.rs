//! A reactor for one worker, and the service thread's loop around it. The thread has no ticks, so
//! nothing makes up for a wake-up that is lost.

use std::event::{Doorbell, PollFd, PollFlags, poll};
use std::os::fd::AsFd;
use std::time::Duration;

use super::shared::SharedCore;
use super::takeover::{self, Observer};
use super::traffic::STANDBY_PERIOD;

pub struct Reactor {
    is_running: bool,
    doorbell: Doorbell,
    /// Rung for each request to watch the descriptor.
    watch: Doorbell,
    stop: Doorbell,
}

impl Reactor {
    pub fn new(is_running: bool) -> Self {
        let [doorbell, watch, stop] = [(); 3].map(|()| Doorbell::new().unwrap());
        Self { is_running, doorbell, watch, stop }
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn ring(&self) {
        self.doorbell.ring();
    }

    pub fn watch(&self, _: usize, _: &impl AsFd) {
        self.watch.ring();
    }

    pub fn stop(&self) {
        self.stop.ring();
    }

    pub(super) fn run(&self, shared: &SharedCore, mut observer: Observer) {
        let mut is_watching = false;
        loop {
            let descriptor =
                if is_watching { shared.public().poller.as_fd() } else { self.watch.as_fd() };
            let mut watched = [self.stop.as_fd(), self.doorbell.as_fd(), descriptor]
                .map(|descriptor| PollFd::new(descriptor, PollFlags::IN));
            let longest = if observer.is_standing_by() { STANDBY_PERIOD } else { Duration::MAX };
            poll(&mut watched, longest.try_into().ok().as_ref()).unwrap();
            let [is_stopped, is_rung, is_readable] = watched.map(|it| !it.revents().is_empty());
            if is_stopped {
                return;
            }
            if is_rung {
                self.doorbell.clear();
            }
            if is_readable {
                if is_watching {
                    takeover::serve(shared);
                } else {
                    self.watch.clear();
                }
                is_watching = !is_watching;
            }
            if is_rung || observer.is_standing_by() {
                observer.look(shared);
            }
        }
    }
}
