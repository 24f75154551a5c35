//! What a worker keeps. Its handlers are functions of the parts that they need: nearly always the
//! [`Services`], mostly one [`Connection`], and for receiving the [`Inbox`].

mod access;
mod connection;
mod inbox;
mod leftovers;
mod parked;
mod peers;
mod pending;
mod questions;
mod services;
mod step;
mod transfers;

pub(crate) use access::{Attempt, Entered, Grant, NicAtomic};
pub(crate) use connection::{AccessLane, Assembly, Connection, Destination, Routes, gone};
pub(crate) use inbox::{Inbox, Sequences};
pub use leftovers::Leftover;
pub(crate) use leftovers::Leftovers;
pub(crate) use peers::{Draining, Job, Peer, Peers, Work};
pub(crate) use pending::{Data, Descriptor, Outgoing, Written};
pub(crate) use questions::Question;
pub use services::{Carried, Conventions};
pub(crate) use services::{Owner, Services, Task, Timer};
pub(crate) use step::{Next, Resume, Step};
pub(crate) use transfers::{Announced, Gathered, KeyedBuffer, Piece, PieceWay, Receiving, Staged};
