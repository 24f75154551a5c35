//! What the proxy and the server say to each other.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use uct::{Error, ErrorKind};
use zerocopy::{FromZeros, Immutable, IntoBytes, TryFromBytes};

/// A call is answered by its events, if any, and then by `Done` or `Failed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(usize)]
pub enum Kind {
    Register,
    Deregister,
    Open,
    Close,
    Progress,
    Arm,
    Disconnect,
    Send,

    Connected,
    Closed,
    Message,

    Done,
    Failed,
}

#[derive(Debug)]
pub struct Note {
    pub kind: Kind,
    pub numbers: [usize; 3],
    pub bytes: Vec<u8>,
}

impl Note {
    pub fn new(kind: Kind, numbers: &[usize], bytes: &[u8]) -> Self {
        let numbers = std::array::from_fn(|index| numbers.get(index).copied().unwrap_or(0));
        Self { kind, numbers, bytes: bytes.into() }
    }

    /// A note about `subject` that carries an error.
    pub fn with_error(kind: Kind, subject: usize, error: &Error) -> Self {
        let is_closed = error.kind() == ErrorKind::Closed;
        Self::new(kind, &[subject, is_closed.into()], error.to_string().as_bytes())
    }

    /// Of an accepting side's kinds of error, the kit tells only `Closed` from the rest.
    pub fn error(&self) -> Error {
        let kind = if self.numbers[1] != 0 { ErrorKind::Closed } else { ErrorKind::Failed };
        Error::new(kind, String::from_utf8_lossy(&self.bytes))
    }

    pub fn write(&self, mut stream: &UnixStream) {
        let length = self.bytes.len();
        let parts = [self.kind.as_bytes(), length.as_bytes(), self.numbers.as_bytes(), &self.bytes];
        stream.write_all(&parts.concat()).unwrap();
    }

    pub fn read(mut stream: &UnixStream) -> io::Result<Self> {
        let mut head = <[usize; 5]>::new_zeroed();
        stream.read_exact(head.as_mut_bytes())?;
        let [kind, length, numbers @ ..] = head;
        let mut bytes = vec![0; length];
        stream.read_exact(&mut bytes)?;
        Ok(Self { kind: Kind::try_read_from_bytes(kind.as_bytes()).unwrap(), numbers, bytes })
    }
}
