//! The bytes that peers exchange. Nothing here does I/O, and every parser checks what it reads.

mod address;
mod frame;
mod handshake;
mod identity;
mod invitation;
mod parameters;
mod reader;
mod remote;

pub use address::LaneAddress;
pub use address::{Address, WorkerId};
pub use frame::{Channel, Frame, Header, Kind, MAX_BODY, heads};
pub use handshake::{Credentials, Evidence, Handshake, Locality, Step, Verified, Witness};
pub use identity::Identity;
pub use invitation::Invitation;
pub use parameters::Parameters;
pub use reader::{Reader, cut_short};
pub use remote::Remote;

use crate::{Error, ErrorKind, Result};

/// The version of all that is here: frames, addresses and invitations.
const VERSION: u8 = 3;

fn check_version(whose: &str, version: u64) -> Result<()> {
    if version == VERSION.into() {
        return Ok(());
    }
    let message = format!(
        "{whose} has wire version {version}, and this release of Ucxide has version {VERSION}: run the same release on both sides"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

// Structs go on the wire as they lie in memory.
#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Ucxide needs a 64-bit little-endian processor");
