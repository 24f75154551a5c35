//! What a worker tells each peer about itself in the handshake.

use super::{Frame, LaneAddress, Reader};
use crate::Result;

/// All of it is the worker's own word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    /// Equal on one host. It only says whether a proof of that is worth asking for.
    pub host: [u8; 16],
    /// What the host calls itself, for errors. It is empty if that is not known.
    pub host_name: String,
    /// Equal within one process.
    pub process: u64,
    pub eager_window: usize,
    pub max_announcements: usize,
    /// Whether it answers keepalives while its program computes.
    pub answers_when_busy: bool,
    /// Every transport that it may use, with the addresses of those that carry no messages.
    pub lanes: Vec<LaneAddress>,
}

impl Parameters {
    pub(super) fn append_to(&self, frame: Frame) -> Frame {
        let mut lanes = Vec::new();
        LaneAddress::write_all(&self.lanes, &mut lanes);
        let capabilities = u64::from(self.answers_when_busy);
        let words =
            [self.process, self.eager_window as u64, self.max_announcements as u64, capabilities];
        frame.with(&words).with(&self.host).with(&lanes[..]).with(self.host_name.as_bytes())
    }

    pub(super) fn read(mut reader: Reader<'_>) -> Result<Self> {
        Ok(Self {
            process: reader.value()?,
            eager_window: reader.value()?,
            max_announcements: reader.value()?,
            answers_when_busy: reader.value::<u64>()? & 1 != 0,
            host: reader.value()?,
            lanes: LaneAddress::read_all(&mut reader)?,
            host_name: {
                // It ends up in errors and logs.
                let printable = reader.0.iter().take(64).take_while(|byte| byte.is_ascii_graphic());
                printable.copied().map(char::from).collect()
            },
        })
    }
}
