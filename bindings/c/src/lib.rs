//! Ucxide behind the ABI of UCX's `libucp.so.0`. `docs/mpi-and-nixl.md` says how it is used.
//!
//! It is a front end on the core's [raw contract](ucp::raw), beside the Rust API. Calls run one way:
//!
//! | Module | Holds |
//! |---|---|
//! | `api` | the exported functions, which read and write the caller's structs |
//! | `worker` | what UCP has and the core has not: callbacks, local endpoints, lists of accesses |
//! | `data`, `request`, `memory`, `context` | the caller's buffers, and the other handles |
//! | `abi`, `status` | UCP's layouts, constants and error codes |

#[macro_use]
mod abi;
mod address;
mod api;
mod config;
mod context;
mod data;
mod detection;
mod host_ranges;
mod memory;
mod request;
mod status;
mod worker;

// A plugin registers itself only if something names its crate.
use {uct_host as _, uct_tcp as _};
