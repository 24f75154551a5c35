//! Secrets and ids from the kernel's generator.

use crate::{Error, ErrorKind, Result};

pub(crate) fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::new(ErrorKind::Failed, format!("cannot get random bytes: {cause}"))
    })?;
    Ok(bytes)
}

/// A random id, which is never 0.
pub(crate) fn id() -> Result<u64> {
    Ok(u64::from_le_bytes(bytes()?).max(1))
}
