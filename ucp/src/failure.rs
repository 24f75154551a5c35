//! An error that hands a buffer back.

use std::{fmt, io};

use crate::Error;

/// An error, with the buffer that the request or the call had taken. `?` turns it into an [`Error`].
pub struct Failure<B> {
    pub(crate) error: Error,
    pub(crate) buffer: Option<B>,
}

impl<B> Failure<B> {
    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffer. It is `None` only if a peer that stopped answering could still reach
    /// it: the worker then keeps it until that peer answers or dies.
    pub fn into_buffer(self) -> Option<B> {
        self.buffer
    }
}

impl<B> From<Failure<B>> for Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error
    }
}

impl<B> From<Failure<B>> for io::Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error.into()
    }
}

impl<B> fmt::Display for Failure<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl<B> fmt::Debug for Failure<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl<B> std::error::Error for Failure<B> {}
