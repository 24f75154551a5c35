//! What follows when a transport's operation ends.

use slab::Slab;
use uct::{Posted, Token};

use super::ports::{PortId, Route};
use super::{Engine, OpId, Task};
use crate::{Error, Result};

pub(super) type Continuation = Box<dyn FnOnce(&mut Engine, Result<()>) + Send>;

pub(crate) enum Then {
    Nothing,
    /// Release a part of this operation.
    Op(OpId),
    /// Run this as a task.
    Call(Continuation),
}

impl Then {
    pub fn call(continuation: impl FnOnce(&mut Engine, Result<()>) + Send + 'static) -> Self {
        Self::Call(Box::new(continuation))
    }
}

/// Where a pending operation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Site {
    Connection(Route),
    Copier(PortId),
}

/// The pending operations of all transports.
#[derive(Default)]
pub(super) struct Tokens(Slab<(Site, Then)>);

impl Tokens {
    /// The token that the next call of [`Tokens::keep`] stands for.
    #[inline]
    pub fn next(&self) -> Token {
        Token(self.0.vacant_key() as u64 + 1)
    }

    #[inline]
    pub fn keep(&mut self, site: Site, then: Then) {
        self.0.insert((site, then));
    }

    pub fn any_at(&self, site: Site) -> bool {
        self.0.iter().any(|(_, (pending_at, _))| *pending_at == site)
    }
}

impl Engine {
    #[inline]
    pub(super) fn proceed(&mut self, then: Then, result: Result<()>) {
        match then {
            Then::Nothing => {}
            Then::Op(op) => self.release_with(op, result),
            Then::Call(continuation) => self.tasks.push_back(Task::Continue(continuation, result)),
        }
    }

    /// Goes on from an operation that was posted at `site` with [`Tokens::next`], and not refused
    /// as busy.
    pub(super) fn proceed_when_done(&mut self, site: Site, posted: Result<Posted>, then: Then) {
        if !matches!(posted, Ok(Posted::Pending)) {
            return self.proceed(then, posted.map(drop));
        }
        if let Site::Copier(port) = site {
            self.ports[port].users += 1;
        }
        self.tokens.keep(site, then);
    }

    pub(super) fn on_completed(&mut self, token: Token, result: Result<()>) {
        let Some((site, then)) =
            (token.0 as usize).checked_sub(1).and_then(|key| self.tokens.0.try_remove(key))
        else {
            return;
        };
        if let Site::Copier(port) = site {
            self.ports[port].users -= 1;
        }
        self.proceed(then, result);
    }

    /// Ends what is pending at a site that has stopped.
    pub(super) fn fail_pending(&mut self, site: Site, error: &Error) {
        let keys: Vec<usize> = self
            .tokens
            .0
            .iter()
            .filter(|(_, (pending_at, _))| *pending_at == site)
            .map(|(key, _)| key)
            .collect();
        keys.into_iter()
            .for_each(|key| self.on_completed(Token(key as u64 + 1), Err(error.clone())));
    }
}
