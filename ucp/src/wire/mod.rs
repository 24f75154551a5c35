//! The bytes that peers exchange. Nothing here does I/O, and every parser checks what it reads.

mod address;
mod frame;
mod handshake;
mod invitation;
mod reader;
mod remote;

pub(crate) use address::LaneAddress;
pub use address::{Address, WorkerId};
pub(crate) use frame::{Channel, Frame, Header, Kind, MAX_BODY, heads};
pub(crate) use handshake::{Card, Handshake, Step};
pub(crate) use invitation::Invitation;
pub(crate) use reader::Reader;
pub(crate) use remote::Remote;

// Structs go on the wire as they lie in memory.
#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("Ucxide needs a 64-bit little-endian processor");
