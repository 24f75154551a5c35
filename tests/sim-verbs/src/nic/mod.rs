//! An open device.
//!
//! A send goes from [`device::Device::post_send`] into the [`send_queue`]. The [`requester`] gathers
//! it and checks its [`route`]. Then the same thread plays the [`responder`], on the other process's
//! memory. That process collects the message from its [`receive_queue`] when it polls, or when its
//! [`context`]'s thread is woken, and finds it in a [`completion`] queue.

pub(crate) mod attachment;
pub(crate) mod completion;
pub(crate) mod context;
pub(crate) mod device;
pub(crate) mod events;
pub(crate) mod limits;
pub(crate) mod pages;
pub(crate) mod queue_pair;
pub(crate) mod receive_queue;
pub(crate) mod region;
mod requester;
mod responder;
mod route;
pub(crate) mod send_queue;
