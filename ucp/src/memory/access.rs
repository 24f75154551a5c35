//! The rights that a region grants.

use uct::Rights;

use crate::{Error, ErrorKind, Result};

/// What peers may do with a [`Region`](crate::Region). Atomics need both reading and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// Nothing: the region only serves this side's [`Blocks`](crate::Blocks).
    Local = 0,
    /// They may get.
    Read = 1,
    /// They may put.
    Write = 2,
    /// They may get, put and use atomics.
    ReadWrite = 3,
    /// As `ReadWrite`, but one RDMA NIC carries out all atomics, with no help from this side. They
    /// are then not atomic with a CPU's, and fail for peers that are connected in another way.
    NicAtomics = 7,
}

impl Access {
    pub(crate) fn from_code(code: u64) -> Option<Self> {
        [Self::Local, Self::Read, Self::Write, Self::ReadWrite, Self::NicAtomics]
            .into_iter()
            .find(|&access| access as u64 == code)
    }

    pub(crate) fn rights(self) -> Rights {
        Rights::from_bits_truncate(self as u32)
    }

    #[inline]
    pub(crate) fn check_cpu_atomics(self) -> Result<()> {
        if self == Self::NicAtomics {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the region's atomics are a NIC's, and this endpoint does not lead through it",
            ));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check(self, needed: Self) -> Result<()> {
        if self as u8 & needed as u8 == needed as u8 {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::Forbidden,
            format!("the region grants {self:?} access, and this needs {needed:?}"),
        ))
    }
}
