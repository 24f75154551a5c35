//! `ucxide run`, with a stand-in for the library.

mod installation;
mod preload;
mod process;
#[path = "../program/mod.rs"]
#[allow(dead_code)]
mod program;
mod settings;
