//! `ucs_status_t`, and how the core's errors become one.

use std::ffi::CStr;

use log::Level;
use ucp::{Error, ErrorKind};

use crate::abi::*;

/// `ucs_status_t`, which is one byte. It is no enum, since callbacks may return any value.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i8);

pub type Result<T, E = Status> = std::result::Result<T, E>;

impl Status {
    pub const OK: Self = Self(UCS_OK);
    pub const IN_PROGRESS: Self = Self(UCS_INPROGRESS);
    pub const NO_RESOURCE: Self = Self(UCS_ERR_NO_RESOURCE);
    pub const IO_ERROR: Self = Self(UCS_ERR_IO_ERROR);
    pub const NO_MEMORY: Self = Self(UCS_ERR_NO_MEMORY);
    pub const INVALID_PARAM: Self = Self(UCS_ERR_INVALID_PARAM);
    pub const UNREACHABLE: Self = Self(UCS_ERR_UNREACHABLE);
    pub const INVALID_ADDR: Self = Self(UCS_ERR_INVALID_ADDR);
    pub const TRUNCATED: Self = Self(UCS_ERR_MESSAGE_TRUNCATED);
    pub const BUSY: Self = Self(UCS_ERR_BUSY);
    pub const CANCELED: Self = Self(UCS_ERR_CANCELED);
    pub const TIMED_OUT: Self = Self(UCS_ERR_TIMED_OUT);
    pub const EXCEEDS_LIMIT: Self = Self(UCS_ERR_EXCEEDS_LIMIT);
    pub const UNSUPPORTED: Self = Self(UCS_ERR_UNSUPPORTED);
    pub const REJECTED: Self = Self(UCS_ERR_REJECTED);
    pub const NOT_CONNECTED: Self = Self(UCS_ERR_NOT_CONNECTED);
    pub const CONNECTION_RESET: Self = Self(UCS_ERR_CONNECTION_RESET);

    pub fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Setting | ErrorKind::InvalidInput => Self::INVALID_PARAM,
            ErrorKind::Unsupported | ErrorKind::Forked => Self::UNSUPPORTED,
            ErrorKind::Exhausted => Self::EXCEEDS_LIMIT,
            ErrorKind::Unreachable => Self::UNREACHABLE,
            ErrorKind::PeerLost | ErrorKind::Closed => Self::CONNECTION_RESET,
            ErrorKind::Cancelled => Self::CANCELED,
            ErrorKind::Truncated => Self::TRUNCATED,
            ErrorKind::OutOfBounds | ErrorKind::DeadKey => Self::INVALID_ADDR,
            ErrorKind::Forbidden => Self::REJECTED,
            ErrorKind::TimedOut => Self::TIMED_OUT,
            _ => Self::IO_ERROR,
        }
    }

    /// Logs the cause, since a status alone says too little.
    #[cold]
    pub fn because(self, cause: impl std::fmt::Display) -> Self {
        log::error!("libucp: {cause}");
        self
    }

    pub fn into_result(self) -> Result<()> {
        if self == Self::OK { Ok(()) } else { Err(self) }
    }

    pub fn text(self) -> &'static CStr {
        match self.0 {
            UCS_OK => c"Success",
            UCS_INPROGRESS => c"In progress",
            UCS_ERR_NO_MESSAGE => c"No message is waiting",
            UCS_ERR_NO_RESOURCE => c"It cannot be done at once",
            UCS_ERR_IO_ERROR => c"Input or output failed",
            UCS_ERR_NO_MEMORY => c"Out of memory",
            UCS_ERR_INVALID_PARAM => c"Invalid parameter",
            UCS_ERR_UNREACHABLE => c"The peer is unreachable",
            UCS_ERR_INVALID_ADDR => c"Invalid address",
            UCS_ERR_NOT_IMPLEMENTED => c"Not implemented",
            UCS_ERR_MESSAGE_TRUNCATED => c"Message truncated",
            UCS_ERR_NO_PROGRESS => c"No progress",
            UCS_ERR_BUFFER_TOO_SMALL => c"The buffer is too small",
            UCS_ERR_NO_ELEM => c"No such element",
            UCS_ERR_SOME_CONNECTS_FAILED => c"Some connections failed",
            UCS_ERR_NO_DEVICE => c"No such device",
            UCS_ERR_BUSY => c"Busy",
            UCS_ERR_CANCELED => c"Request canceled",
            UCS_ERR_SHMEM_SEGMENT => c"Shared memory failed",
            UCS_ERR_ALREADY_EXISTS => c"It exists already",
            UCS_ERR_OUT_OF_RANGE => c"Out of range",
            UCS_ERR_TIMED_OUT => c"Timed out",
            UCS_ERR_EXCEEDS_LIMIT => c"A limit was reached",
            UCS_ERR_UNSUPPORTED => c"Unsupported operation",
            UCS_ERR_REJECTED => c"Rejected by the peer",
            UCS_ERR_NOT_CONNECTED => c"Not connected",
            UCS_ERR_CONNECTION_RESET => c"Connection reset by the peer",
            UCS_ERR_ENDPOINT_TIMEOUT => c"Endpoint timeout",
            _ => c"Unknown error",
        }
    }
}

impl From<Error> for Status {
    /// What is routine for a caller, or is logged once for the whole endpoint, stays out of the log.
    #[cold]
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let is_routine =
            matches!(error.kind(), Cancelled | Truncated | Closed | PeerLost | Unreachable);
        log::log!(if is_routine { Level::Debug } else { Level::Error }, "libucp: {error}");
        Self::of(error.kind())
    }
}

#[cold]
pub fn invalid(cause: impl std::fmt::Display) -> Status {
    Status::INVALID_PARAM.because(cause)
}
