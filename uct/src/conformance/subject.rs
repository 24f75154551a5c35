//! The component under test.

use std::cell::Cell;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ucs::settings::Lookup;

use super::{Checked, Stop};
use crate::{Attributes, Capabilities, Component, Domain, Error, ErrorKind, Registry};

pub(super) struct Subject<'a> {
    registry: &'a Registry,
    component: &'a Component,
    /// The one that accepts its connections.
    acceptor: &'a Component,
    settings: &'a dyn Lookup,
    pub attributes: Attributes,
    patience: Cell<Duration>,
    shortened_patience: Duration,
}

impl<'a> Subject<'a> {
    pub fn new(
        registry: &'a Registry,
        [name, acceptor]: [&str; 2],
        settings: &'a dyn Lookup,
        patience: Duration,
    ) -> Checked<Self> {
        let missing = |name| Stop::Failed(format!("no module provides a transport named {name}"));
        let find = |name| registry.component(name).ok_or_else(|| missing(name));
        let (component, acceptor) = (find(name)?, find(acceptor)?);
        let unusable = |error: Error| match error.kind() {
            ErrorKind::NoDevice => Stop::NotApplicable(error.to_string()),
            _ => error.into(),
        };
        let domain = component.open(settings).map_err(unusable)?;
        ensure!(!domain.devices().map_err(unusable)?.is_empty(), "no device, and no reason why");
        Ok(Self {
            registry,
            component,
            acceptor,
            settings,
            attributes: *domain.attributes(),
            patience: Cell::new(patience),
            shortened_patience: patience / 10,
        })
    }

    /// Ends the case as not applicable, unless the component has all of `capabilities`.
    pub fn needs(&self, capabilities: Capabilities) -> Checked {
        match capabilities.difference(self.attributes.capabilities).iter_names().next() {
            Some((name, _)) => Err(Stop::NotApplicable(format!("it does not offer {name}"))),
            None => Ok(()),
        }
    }

    pub fn open(&self) -> Checked<Arc<Domain>> {
        Ok(self.component.open(self.settings)?)
    }

    pub fn open_acceptor(&self) -> Checked<Arc<Domain>> {
        Ok(self.acceptor.open(self.settings)?)
    }

    /// A domain with `capability` for the subject's memory type: its own, or else another's.
    pub fn provider(&self, capability: Capabilities) -> Option<Arc<Domain>> {
        let candidates = [self.component].into_iter().chain(self.registry.components());
        candidates.filter_map(|component| component.open(self.settings).ok()).find(|domain| {
            domain.attributes().can(capability)
                && domain.attributes().memory_type == self.attributes.memory_type
        })
    }

    /// Repeats `attempt` until it returns true, and fails if that takes too long.
    pub fn wait(&self, awaited: &str, mut attempt: impl FnMut() -> Checked<bool>) -> Checked {
        let (start, patience) = (Instant::now(), self.patience.get());
        loop {
            // The clock is read first, so that a process that was descheduled gets a last attempt.
            let late = start.elapsed() > patience;
            if attempt()? {
                return Ok(());
            }
            if late {
                self.patience.set(self.shortened_patience);
                return Err(Stop::Failed(format!("waited {patience:?} for {awaited}")));
            }
            if start.elapsed() < Duration::from_millis(20) {
                thread::yield_now();
            } else {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }
}
