//! The simulator, through its C interface.

mod fixture;
mod hosts;
mod network;
mod processes;
mod refusals;
mod traffic;
