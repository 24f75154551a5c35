//! An endpoint, and how to wait on it.

use anyhow::{Context as _, Result};
use ucxide::{Endpoint, Output, Owned, Request};

/// The ids of the active messages, which no wildcard tag can match.
#[derive(Clone, Copy)]
pub enum Signal {
    /// The payload of an active-message test.
    Data,
    /// From the client, the iterations of the next round, or 0 at the end. Also each side's word
    /// that it is ready for the round, or through it.
    Round,
    /// With `-V`, a buffer holds the next message.
    Filled,
    /// With `-V`, the oldest message has been checked, so its buffer can be filled again.
    Checked,
    /// Never sent: a receive of it ends only with the endpoint.
    Never,
}

/// Waits for a request. A failure's buffer is dropped.
#[inline(always)]
pub fn finish<B: Owned, O: Output<B>>(request: Request<B, O>) -> Result<O> {
    Ok(request.wait().map_err(ucxide::Error::from)?)
}

#[derive(Clone)]
pub struct Link {
    pub endpoint: Endpoint,
}

impl Link {
    pub fn tell(&self, signal: Signal, value: u64) -> Result<()> {
        let nothing: &[u8] = &[];
        finish(self.endpoint.start_send_active(signal as u32, &value.to_le_bytes(), nothing))
            .map(drop)
    }

    pub fn hear(&self, signal: Signal) -> Result<u64> {
        let incoming = finish(self.endpoint.start_recv_active(signal as u32))?;
        let value = incoming.header().try_into().context("the peer sent a malformed signal")?;
        Ok(u64::from_le_bytes(value))
    }

    pub fn flush(&self) -> Result<()> {
        finish(self.endpoint.start_flush())
    }
}

/// Yields now and then in a polling loop, since the peer may be waiting for this very CPU.
#[derive(Default)]
pub struct Spinner(u32);

impl Spinner {
    #[inline(always)]
    pub fn spin(&mut self) {
        self.0 = self.0.wrapping_add(1);
        if self.0.is_multiple_of(2048) {
            std::thread::yield_now();
        }
    }
}
