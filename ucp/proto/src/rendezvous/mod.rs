//! The rendezvous: a message is announced, and its bytes move once it has a receive.
//!
//! The [`Sender`] announces with an RTS. The [`Receiver`], which then knows both sides' memory, picks
//! a protocol. It either reads the bytes by itself, or asks for them with an RTR: the sender then
//! writes the sink and says so with an ATP, or sends pieces, through its [`Pipeline`] if they need
//! staging. If a protocol fails, the receiver starts the next cheapest on the same bytes. An ATS tells
//! the sender which bytes are no longer needed.

mod pipeline;
mod receiver;
mod sender;

pub use pipeline::{
    Fill, PIPELINE_DEPTH, Pipeline, Ready, SHORTEST_REGISTERED_PIECE, registered_piece,
};
pub use receiver::{Outcome, Part, Receive, ReceiveId, Receiver, SEAM, Sink, ats};
pub use sender::{Acknowledged, Rtr, SendId, Sender, atp};
