//! Memory of every kind, and the address space that it shares.

pub(crate) mod access;
mod allocate;
mod dmabuf;
mod host;
mod ipc;
mod pages;
mod peer;
pub(crate) mod physical;
mod pointer;
pub(crate) mod space;
mod vmm;
