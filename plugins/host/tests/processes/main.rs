//! What only real processes, limits and misbehaving peers can show.

mod cma;
mod memory;
mod node;
mod process;
mod shm;
mod strangers;

use uct_host as _;
