//! `ucxide._native`: the extension module of the Python package, on the safe API of `ucp`.
//!
//! Two rules keep the interpreter's lock and a worker's from waiting for each other. Nothing that the
//! core calls touches the interpreter: buffers to release, log records and wake-ups are only queued.
//! And whatever can block runs with the interpreter's lock released.

mod address;
mod after;
mod array;
mod blocks;
mod callback;
mod context;
mod data;
mod deferred;
mod endpoint;
mod error;
mod inbox;
mod listener;
mod logging;
mod mailbox;
mod message;
mod operation;
mod region;
mod request;
mod target;
mod waiting;
mod wakers;
mod worker;

// A plugin registers itself only if something names its crate.
use {uct_host as _, uct_tcp as _};

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::{
        address::Address,
        after::After,
        blocks::Blocks,
        context::Context,
        deferred::release_buffers,
        endpoint::Endpoint,
        inbox::{Inbox, Tags},
        listener::Listener,
        logging::{set_log_level, take_log_records},
        mailbox::set_doorbell,
        message::{Incoming, Message},
        region::{Access, Region},
        request::Request,
        target::{RemoteKey, Target},
        wakers::Completions,
        worker::{Worker, open_endpoints},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
