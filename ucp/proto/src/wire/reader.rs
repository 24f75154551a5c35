//! Reading a peer's bytes in order.

use zerocopy::FromBytes;

use crate::{Error, ErrorKind, Result};

/// The unread part of a frame, in memory that no peer can write.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn value<T: FromBytes>(&mut self) -> Result<T> {
        let (value, rest) = T::read_from_prefix(self.0).map_err(|_| cut_short())?;
        self.0 = rest;
        Ok(value)
    }

    #[inline]
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    /// The result that ends a frame whose header has `status`.
    #[inline]
    pub fn outcome(self, status: u8) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.failure(status)) }
    }

    #[cold]
    fn failure(self, status: u8) -> Error {
        let reason = String::from_utf8_lossy(&self.0[..self.0.len().min(1024)])
            .replace(char::is_control, " ");
        Error::new(ErrorKind::from_code(status), reason)
    }
}

pub fn cut_short() -> Error {
    Error::violation("a frame is cut short")
}
