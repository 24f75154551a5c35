//! The simulator's behaviour, seen through its C interface.

#![expect(clippy::undocumented_unsafe_blocks, reason = "each block only calls the C interface")]

mod api;
mod contexts;
mod fixture;
mod memory;
mod settings;
mod sharing;
mod streams;
