//! `ucxide perftest`: UCX's `ucx_perftest`, over Ucxide's public API.
//!
//! The client sends each test's `parameters` over the `control` socket. Both sides then make one
//! `lane` a thread, whose `stages` move the bytes of its `buffers`, and the client times them.

mod batch;
mod buffers;
mod catalogue;
mod control;
mod lane;
mod link;
mod meter;
mod options;
mod parameters;
mod report;
mod session;
mod shape;
mod stages;

use anyhow::{Context as _, Result};
use ucxide::Context;

use crate::{terminal, values};
pub use batch::UsageError;
use control::Control;
pub use options::Options;
use report::Report;
use session::Session;

/// Serves one client, or runs the tests that `options` ask for.
pub fn run(options: Options) -> Result<()> {
    if options.host.is_none() && !options.loopback {
        return serve(&options);
    }
    let cases = batch::cases(&options.parameters, &options.batch_files)?;
    session::pin(&options.cpus)?;
    let context = Context::new()?;
    let control =
        options.host.as_ref().map(|host| Control::connect(host, options.port, options.ipv6));
    let mut session = Session::new(context, control.transpose()?, &options.cpus);
    let report = Report::new(&options);
    report.header(cases[0].plan.test)?;
    for case in &cases {
        let memories = [case.plan.initiator.0, case.plan.responder.0];
        let measured =
            session.measure(case, &report).map_err(|error| values::suggest_memory(error, memories));
        if case.names.is_empty() {
            measured?;
        } else {
            measured.with_context(|| format!("test {}", case.names.join("/")))?;
        }
    }
    session.finish()
}

fn serve(options: &Options) -> Result<()> {
    if options.parameters.are_given() || !options.batch_files.is_empty() {
        terminal::complain(
            "no host was given, so this is the server, and the client's flags choose the test. \
             To run these flags, add the server's host, or -l for a test within this process",
        );
    }
    session::pin(&options.cpus)?;
    let context = Context::new()?;
    let control = Control::accept(options.listening_address())?;
    Session::new(context, Some(control), &options.cpus).serve()
}
