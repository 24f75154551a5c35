//! Errors of transports.

use std::io;

/// The result of a call to a transport.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong. The discriminants are the negative statuses of the C ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i32)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Any failure of the system, a driver or the plugin that has no kind of its own.
    Failed = -1,
    /// The component cannot do this, or not with this memory.
    Unsupported = -2,
    /// An argument, or bytes from a peer, make no sense.
    Invalid = -3,
    /// A setting has a bad value. This fails the context instead of leaving the component out.
    Setting = -4,
    /// The driver or the device is not there.
    NoDevice = -5,
    /// Memory, descriptors or another resource ran out.
    Exhausted = -6,
    /// This transport does not lead to that peer.
    Unreachable = -7,
    /// The connection has ended.
    Closed = -8,
}

impl ErrorKind {
    /// The kind behind a negative status. Statuses of later versions read as `Failed`.
    pub(crate) fn from_status(status: i32) -> Self {
        use ErrorKind::*;
        [Unsupported, Invalid, Setting, NoDevice, Exhausted, Unreachable, Closed]
            .into_iter()
            .find(|&kind| kind as i32 == status)
            .unwrap_or(Failed)
    }
}

/// A failure, with a reason that is fit to show to a user.
// It is one word, so that the results of hot calls come back in registers.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(ErrorKind, Box<str>)>);

impl Error {
    /// An error of `kind`. The reason names the cause and, if there is one, the setting to change.
    pub fn new(kind: ErrorKind, reason: impl Into<Box<str>>) -> Self {
        Self(Box::new((kind, reason.into())))
    }

    /// The error of a system call made in order to do `action`, such as "create a socket".
    pub fn system(action: &str, cause: impl Into<io::Error>) -> Self {
        use rustix::io::Errno;
        let cause = cause.into();
        let kind = match Errno::from_io_error(&cause) {
            Some(Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::NOSPC | Errno::NOBUFS) => {
                ErrorKind::Exhausted
            }
            Some(Errno::PIPE | Errno::CONNRESET) => ErrorKind::Closed,
            _ => ErrorKind::Failed,
        };
        Self::new(kind, format!("cannot {action}: {cause}"))
    }

    pub(crate) fn unsupported() -> Self {
        Self::new(ErrorKind::Unsupported, "the transport does not offer this operation")
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl From<ucs::settings::SettingError> for Error {
    fn from(error: ucs::settings::SettingError) -> Self {
        Self::new(ErrorKind::Setting, error.to_string())
    }
}

#[doc(hidden)]
impl From<Error> for ucs::error::Error {
    fn from(error: Error) -> Self {
        use ucs::error::ErrorKind as Kind;
        let kind = match error.kind() {
            ErrorKind::Unsupported | ErrorKind::NoDevice => Kind::Unsupported,
            ErrorKind::Invalid => Kind::InvalidInput,
            ErrorKind::Setting => Kind::Setting,
            ErrorKind::Exhausted => Kind::Exhausted,
            ErrorKind::Unreachable => Kind::Unreachable,
            ErrorKind::Closed => Kind::PeerLost,
            _ => Kind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
