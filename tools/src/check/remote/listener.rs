//! `ucxide check --listen`: serves one caller's check, and ends.
//!
//! All that a caller chooses is one of the ports that it was told of, and cases within bounds.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use ucxide::Worker;

use super::control::{Control, Pending};
use super::host::Here;
use super::{Place, order};
use crate::check::exchange::Exchange;
use crate::check::watchdog::Watchdog;
use crate::partner::{self, Link, WORD};
use crate::terminal;

/// How often a listener that waits for a link looks whether the caller has given up on it.
const GLANCE: Duration = Duration::from_millis(20);

pub fn listen(place: &Place, wait: Duration) -> Result<()> {
    let here = Here::survey()?;
    let (control, ip) = Control::accept(place, wait)?;
    let listener = Listener { here, control, ip, watchdog: Watchdog::start()? };
    let Listener { here, control, .. } = &listener;
    control.send("host", here.host.to_json())?;
    terminal::print("A caller has come, and prints the results.")?;
    loop {
        let step = control.receive("step")?;
        match (step.get("open"), step["failed"].as_u64()) {
            (Some(Value::Null), _) => listener.serve(None)?,
            (Some(place), _) => {
                let port = place.as_u64().and_then(|place| here.host.ports.get(place as usize));
                listener.serve(Some(port.ok_or_else(|| control.stranger())?))?;
            }
            (None, Some(0)) => return terminal::print("No check failed."),
            (None, Some(failed)) => bail!("{failed} of the caller's checks failed"),
            (None, None) => return Err(control.stranger()),
        }
    }
}

struct Listener {
    here: Here,
    control: Control,
    /// The address that the user chose to listen on. Links open no other.
    ip: IpAddr,
    watchdog: Watchdog,
}

impl Listener {
    /// Serves one link, and tells the caller how it ended. Only the loss of the caller is an error.
    fn serve(&self, port: Option<&str>) -> Result<()> {
        let subject = port.unwrap_or("default");
        self.watchdog.feed(format!("{subject}: connecting"));
        let open = || -> Result<_> {
            let context = self.here.context(port)?;
            Ok((context.worker()?, context))
        };
        let mut close = self.control.start_receive();
        let opened = open();
        let address = opened.as_ref().ok().map(|(worker, _)| self.address(worker));
        self.control.send("address", address.into())?;
        let served = opened.and_then(|(worker, context)| {
            let link = Link::new(context, accept(&worker, &mut close)?);
            self.follow(&link, subject).inspect_err(|_| link.endpoint.abort())
        });
        self.watchdog.rest();
        self.control.finish_receive(close, "close")?;
        let failure = |error: anyhow::Error| json!({ "cause": format!("{error:#}"), "blames_caller": partner::blames_peer(&error) });
        self.control.send("closed", served.err().map(failure).into())
    }

    fn address(&self, worker: &Worker) -> String {
        match self.ip.is_unspecified() {
            true => worker.address().to_string(),
            false => worker.address_at(self.ip).to_string(),
        }
    }

    fn follow(&self, link: &Link, subject: &str) -> Result<()> {
        link.say("")?;
        let mut exchange = Exchange::new(link);
        while let Some(words) = link.order()? {
            self.watchdog.feed(format!("{subject}: a case of the caller's"));
            order::take(link, &mut exchange, &self.here.host, &words)?;
        }
        Ok(())
    }
}

/// Waits for the caller's first word on a link, or for the `close` that says it will not come.
fn accept(worker: &Worker, close: &mut Pending) -> Result<ucxide::Endpoint> {
    let mut greeting = worker.start_recv_active(WORD);
    while !greeting.wait_for(GLANCE) {
        ensure!(!close.test(), std::io::Error::other("the caller did not connect"));
    }
    Ok(greeting.wait().map_err(ucxide::Error::from)?.reply())
}
