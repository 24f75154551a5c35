//! `ucp_worker_h`: a worker of the core, with what UCP's callers expect on top.
//!
//! Each call first [enters](Worker::enter) the worker. Callbacks run while it is entered, as in UCX,
//! and may enter it again. They never run under the core's lock, or on the service thread.

pub mod access;
pub mod active;
pub mod closing;
pub mod completion;
pub mod connecting;
pub mod endpoints;
mod incoming;
mod label;
mod list;
pub mod listeners;
pub mod operations;
pub mod progress;
mod state;
pub mod streams;
mod turn;
pub mod wakeup;

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::{Mutex, ReentrantMutexGuard};
use ucp::Guard;
use ucp::raw::Conventions;

pub use self::label::{Label, Purpose};
pub use self::state::{
    EndpointHandle, EndpointKey, Handler, Handlers, Link, Listener, Role, State,
};
use self::turn::Turn;
use self::wakeup::{Signal, Sleep};
use crate::abi::*;
use crate::context::Context;
use crate::request::Pool;
use crate::status::Result;

pub struct Worker {
    /// Dropped first, since its operations may use what the state holds.
    pub safe: ucp::Worker,
    /// Held while it is entered, if several threads may call it.
    turn: Option<Turn>,
    state: UnsafeCell<State>,
    pub signal: Arc<Signal>,
    /// Made when the application first wants to sleep.
    sleep: Mutex<Option<Sleep>>,
    pub options: Options,
    pub context: Arc<Context>,
}

pub struct Options {
    pub thread_mode: Enum,
    pub name: Name,
    /// Of the data that active message handlers get.
    pub alignment: usize,
    pub client_id: u64,
    /// Whether its events go to an epoll set of the application's.
    pub joins_epoll_set: bool,
}

/// The right to use a worker's state.
pub struct Entered<'a> {
    pub worker: &'a Worker,
    _turn: Option<ReentrantMutexGuard<'a, ()>>,
}

impl Worker {
    pub fn new(context: Arc<Context>, options: Options) -> Result<Self> {
        let worker = Self {
            safe: context.safe.worker()?,
            turn: (options.thread_mode == UCS_THREAD_MODE_MULTI).then(Turn::default),
            state: UnsafeCell::new(State::new(Pool::new(context.user_part)?)),
            signal: Arc::new(Signal::new()?),
            sleep: Mutex::default(),
            options,
            context,
        };
        let mut core = worker.core()?;
        core.set_conventions(Conventions {
            buffers_short_sends: true,
            flushes_pass_unreceived_sends: true,
            claims_are_not_receives: true,
            awaits_silent_peers: true,
        });
        // The first call has the core keep such a list.
        core.take_ended_connections();
        drop(core);
        worker.context.cores.lock().push(worker.safe.clone());
        Ok(worker)
    }

    /// # Safety
    /// Unless its thread mode is multi, no other thread is calling it. If this thread has entered it
    /// already, it is in [`Entered::call_out`].
    #[inline(always)]
    pub unsafe fn enter(&self) -> Entered<'_> {
        Entered { worker: self, _turn: self.turn.as_ref().map(Turn::take) }
    }

    /// Enters for a call that is made in a loop, after the threads that have work to post.
    ///
    /// # Safety
    /// As for [`Worker::enter`].
    #[inline(always)]
    pub unsafe fn enter_to_poll(&self) -> Entered<'_> {
        Entered { worker: self, _turn: self.turn.as_ref().map(Turn::take_to_poll) }
    }

    /// Locks the core. No callback may run until the guard has gone.
    #[inline(always)]
    pub fn core(&self) -> Result<Guard<'_>> {
        // SAFETY: `operations` keeps each request's memory until it is collected or abandoned.
        Ok(unsafe { self.safe.core() }?)
    }

    /// Its handle, as C knows it.
    #[inline(always)]
    pub fn handle(&self) -> Opaque {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

impl Entered<'_> {
    /// Runs the application's code, which may call the worker. The borrow proves that no reference
    /// into the state lasts across it.
    #[inline(always)]
    pub fn call_out<T>(&mut self, call: impl FnOnce() -> T) -> T {
        call()
    }
}

impl Deref for Entered<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        // SAFETY: only this thread has entered, and any outer entry is borrowed by its `call_out`.
        unsafe { &*self.worker.state.get() }
    }
}

impl DerefMut for Entered<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        // SAFETY: as above.
        unsafe { &mut *self.worker.state.get() }
    }
}
