//! Setting up each test with the peer, and running its lanes on their threads.

use std::hash::{BuildHasher as _, RandomState};
use std::{panic, thread};

use anyhow::{Context as _, Result, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};
use serde_json::{Value, from_value, json};
use ucxide::{Context, RemoteKey};

use super::batch::Case;
use super::control::{Control, is_parting};
use super::lane::{Lane, Role, Unconnected};
use super::meter::Figures;
use super::parameters::{Parameters, Plan};
use super::report::Report;

pub struct Session<'a> {
    context: Context,
    /// Absent when the process is its own peer.
    control: Option<Control>,
    cpus: &'a [usize],
}

impl<'a> Session<'a> {
    pub fn new(context: Context, control: Option<Control>, cpus: &'a [usize]) -> Self {
        Self { context, control, cpus }
    }

    /// Runs a test as the client, and prints its figures.
    pub fn measure(&mut self, case: &Case, report: &Report) -> Result<()> {
        let figures = self.lead(case, report).map_err(|error| self.explain(error))?;
        report.result(&case.names, &figures)
    }

    /// Tells the server that there are no more tests.
    pub fn finish(mut self) -> Result<()> {
        self.send("test", Value::Null)
    }

    /// Takes part in each test that the client asks for.
    pub fn serve(mut self) -> Result<()> {
        self.follow().map_err(|error| self.explain(error))
    }

    fn lead(&mut self, case: &Case, report: &Report) -> Result<Figures> {
        let seed = RandomState::new().hash_one(());
        self.send("test", json!([seed, case.words]))?;
        let role = if self.control.is_some() { Role::Client } else { Role::Loopback };
        let mut lanes = self.connect(&case.plan, role, seed)?;
        self.on_threads(&mut lanes, |_, lane| lane.warm_up())?;
        let figures = self.on_threads(&mut lanes, |thread, lane| {
            lane.measure(report.rank, &|meter| report.progress(&case.names, thread, meter))
        })?;
        // Each side keeps its workers until the other has no more use for them.
        self.receive("done")?;
        self.send("done", Value::Null)?;
        Ok(Figures::combine(&figures))
    }

    fn follow(&mut self) -> Result<()> {
        loop {
            let test: Option<(u64, Vec<String>)> = from_value(self.receive("test")?)?;
            let Some((seed, words)) = test else { return Ok(()) };
            let plan = Parameters::from_words(&words)?.plan()?;
            let mut lanes = self.connect(&plan, Role::Server, seed)?;
            self.on_threads(&mut lanes, |_, lane| lane.follow())?;
            self.send("done", Value::Null)?;
            self.receive("done")?;
        }
    }

    fn connect<'p>(&mut self, plan: &'p Plan, role: Role, seed: u64) -> Result<Vec<Lane<'p>>> {
        // The threads' patterns lie far apart, so that a message in the wrong lane is a mismatch.
        let lanes = (0..plan.threads as u64)
            .map(|thread| Unconnected::new(&self.context, plan, role, seed ^ (thread << 48)))
            .collect::<Result<Vec<_>>>()?;
        let ours: Value = lanes.iter().map(|lane| encode(&lane.keys())).collect();
        let theirs = match role {
            Role::Loopback => ours,
            Role::Client => self.send("lanes", ours).and_then(|()| self.receive("lanes"))?,
            Role::Server => {
                let theirs = self.receive("lanes")?;
                self.send("lanes", ours)?;
                theirs
            }
        };
        let cards: Vec<Value> = from_value(theirs)?;
        ensure!(cards.len() == lanes.len(), "the peer has another number of threads");
        let connect = |(lane, keys): (Unconnected, Value)| {
            let worker = lane.worker();
            let endpoint = match &mut self.control {
                Some(control) if role == Role::Server => control.accept_lane(worker)?,
                Some(control) => control.connect_lane(worker)?,
                None => worker.connect(&worker.address())?,
            };
            lane.connect(plan, endpoint, decode(keys)?)
        };
        lanes.into_iter().zip(cards).map(connect).collect()
    }

    /// Does `work` on every lane at once. The first failure ends them all, on both sides.
    fn on_threads<T: Send>(
        &self,
        lanes: &mut [Lane<'_>],
        work: impl Fn(usize, &mut Lane<'_>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let endpoints: Vec<_> = lanes.iter().map(|lane| lane.link.endpoint.clone()).collect();
        let abort = |_: &anyhow::Error| endpoints.iter().for_each(ucxide::Endpoint::abort);
        if let [lane] = lanes {
            return Ok(vec![work(0, lane).inspect_err(abort)?]);
        }
        let (work, cpus) = (&work, self.cpus);
        let mut results: Vec<Result<T>> = thread::scope(|scope| {
            let threads: Vec<_> = (lanes.iter_mut().enumerate())
                .map(|(index, lane)| {
                    let cpu = cpus.chunks(1).cycle().nth(index).unwrap_or_default();
                    scope
                        .spawn(move || pin(cpu).and_then(|()| work(index, lane)).inspect_err(abort))
                })
                .collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|result| result.unwrap_or_else(|cause| panic::resume_unwind(cause)))
                .collect()
        });
        // The cause goes before the failures that it led to.
        results.sort_by_key(|result| {
            let error = result.as_ref().err()?;
            let kind = error.downcast_ref().map(ucxide::Error::kind);
            Some((is_parting(error), kind == Some(ucxide::ErrorKind::Closed)))
        });
        results.into_iter().collect()
    }

    fn send(&mut self, field: &str, value: Value) -> Result<()> {
        self.control.as_mut().map_or(Ok(()), |control| control.send(field, value))
    }

    fn receive(&mut self, field: &str) -> Result<Value> {
        self.control.as_mut().map_or(Ok(Value::Null), |control| control.receive(field))
    }

    fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        match &mut self.control {
            Some(control) => control.explain(error),
            None => error,
        }
    }
}

fn encode(keys: &[RemoteKey]) -> Value {
    json!(keys.iter().map(RemoteKey::to_bytes).collect::<Vec<_>>())
}

fn decode(keys: Value) -> Result<Vec<RemoteKey>> {
    let keys: Vec<Vec<u8>> = from_value(keys)?;
    Ok(keys.iter().map(|key| RemoteKey::from_bytes(key)).collect::<Result<_, _>>()?)
}

/// Keeps this thread, and those that it starts, on `cpus`, unless there are none.
pub fn pin(cpus: &[usize]) -> Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on the CPUs {cpus:?} of -c"))
}
