//! What ties an open device to the fabric.

use crate::hosts::{Host, Port};
use crate::shared::lock::Locked;
use crate::shared::mapping::Mapping;
use crate::shared::posted_writes::{Entry, lane};
use crate::shared::process::{Doorbell, Process, Verb};
use crate::shared::span::Span;
use crate::{Result, require};

pub(crate) struct Attachment {
    pub host: Host,
    pub device: usize,
    pub process: Mapping<Process>,
    pub doorbell: u64,
}

impl Attachment {
    pub fn new(host: &Host, device: usize) -> Result<Self> {
        let process = host.fabric.own_process(host.index).map_err(errno)?;
        host.fabric.enrol(&process)?;
        let doorbell = process.doorbells.claim()?;
        let attachment = Self { host: host.clone(), device, process, doorbell };
        attachment.admit(Verb::OpenDevice)?;
        attachment.doorbell().armed.clear();
        Ok(attachment)
    }

    pub fn port(&self) -> Port<'_> {
        self.host.port(self.device)
    }

    pub fn doorbell(&self) -> &Doorbell {
        self.process.doorbells.at(self.doorbell)
    }

    pub fn home(&self) -> u64 {
        Span::of(&*self.process).address
    }

    /// Fails if a test has ordered that.
    pub fn admit(&self, verb: Verb) -> Result {
        let errno = self.process.refusals[verb as usize][self.device].get() as i32;
        require(errno == 0, errno)
    }

    /// Waits for any requester that is at work in this process, and lands the posted writes that
    /// are `wanted` or overdue. Requesters that come later see what was stored before.
    pub fn quiesce(&self, wanted: impl Fn(&Entry) -> bool) {
        let writes = &self.process.posted_writes;
        Locked::run(&self.process, self.home(), |locked| {
            writes.land(locked, writes.lanes(&wanted))
        });
    }

    /// Lands what this NIC has written to GPU memory, as a read of that memory does.
    pub fn flush_gpu_writes(&self) {
        self.quiesce(|entry| entry.lane.get() == lane(self.device, true));
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.process.doorbells.release(self.doorbell);
    }
}

pub(crate) fn errno(cause: std::io::Error) -> i32 {
    cause.raw_os_error().unwrap_or(libc::EIO)
}
