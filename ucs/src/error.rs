//! The errors that users see.

use std::sync::Arc;
use std::{fmt, io};

/// The result of a call to Ucxide.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
// The discriminants travel between peers, so new kinds go at the end, here and in `from_code`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The system, a driver or a transport failed.
    Failed = 1,
    /// A setting has a bad value.
    Setting,
    /// An argument makes no sense.
    InvalidInput,
    /// No module, device or transport that is present and allowed can do this.
    Unsupported,
    /// Memory, descriptors or one of Ucxide's own limits ran out.
    Exhausted,
    /// No transport leads to the peer.
    Unreachable,
    /// The peer died, fell silent or broke the protocol.
    PeerLost,
    /// This side or the peer closed the endpoint.
    Closed,
    /// The request was cancelled before it moved any bytes.
    Cancelled,
    /// The message is longer than the buffer. It was consumed, and no byte was written.
    Truncated,
    /// An offset or a length leaves its buffer or region.
    OutOfBounds,
    /// The region does not grant this right, or a secret is wrong.
    Forbidden,
    /// The key's region no longer exists, or belongs to another peer.
    DeadKey,
    /// The handle was inherited through `fork`, and belongs to the parent.
    Forked,
    /// A time limit passed.
    TimedOut,
}

impl ErrorKind {
    /// The kind that a peer reported. Kinds of later releases read as `Failed`.
    #[doc(hidden)]
    pub fn from_code(code: u8) -> Self {
        use ErrorKind::*;
        let kinds = [
            Setting,
            InvalidInput,
            Unsupported,
            Exhausted,
            Unreachable,
            PeerLost,
            Closed,
            Cancelled,
            Truncated,
            OutOfBounds,
            Forbidden,
            DeadKey,
            Forked,
            TimedOut,
        ];
        kinds.into_iter().find(|&kind| kind as u8 == code).unwrap_or(Failed)
    }
}

/// A failure. Its text gives the cause and, where there is one, the setting that fixes it. Match on
/// its [kind](Error::kind): the text can change in any release.
///
/// Bad input gives an error, never a panic. Beyond what its own page says, any call can fail as
/// [`Exhausted`](ErrorKind::Exhausted), [`Failed`](ErrorKind::Failed) or [`Forked`](ErrorKind::Forked).
#[derive(Clone)]
pub struct Error(Arc<(ErrorKind, String)>);

impl Error {
    /// An error of a layer above, such as a job's communicator.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new((kind, message.into())))
    }

    #[cold]
    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Bytes from a peer that break the protocol.
    #[cold]
    #[doc(hidden)]
    pub fn violation(what: &str) -> Self {
        Self::new(ErrorKind::PeerLost, format!("the peer broke the protocol: {what}"))
    }

    #[cold]
    #[doc(hidden)]
    pub fn forked() -> Self {
        Self::new(
            ErrorKind::Forked,
            "this handle belongs to the parent process; make a new context after fork",
        )
    }

    #[cold]
    #[doc(hidden)]
    pub fn system(action: &str, cause: impl Into<io::Error>) -> Self {
        use rustix::io::Errno;
        let cause = cause.into();
        let kind = match Errno::from_io_error(&cause) {
            Some(Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::NOSPC | Errno::NOBUFS) => {
                ErrorKind::Exhausted
            }
            _ => ErrorKind::Failed,
        };
        Self::new(kind, format!("cannot {action}: {cause}"))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

impl From<crate::settings::SettingError> for Error {
    fn from(error: crate::settings::SettingError) -> Self {
        Self::new(ErrorKind::Setting, error.to_string())
    }
}

/// Keeps the error as the [inner](io::Error::get_ref) one, under the nearest kind.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Setting | ErrorKind::InvalidInput | ErrorKind::OutOfBounds => {
                io::ErrorKind::InvalidInput
            }
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::PeerLost => io::ErrorKind::ConnectionReset,
            ErrorKind::Closed => io::ErrorKind::NotConnected,
            ErrorKind::Truncated => io::ErrorKind::InvalidData,
            ErrorKind::Forbidden => io::ErrorKind::PermissionDenied,
            ErrorKind::DeadKey => io::ErrorKind::NotFound,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            // `Interrupted` would have callers retry what was cancelled on purpose.
            ErrorKind::Cancelled | ErrorKind::Failed | ErrorKind::Exhausted | ErrorKind::Forked => {
                io::ErrorKind::Other
            }
        };
        Self::new(kind, error)
    }
}
