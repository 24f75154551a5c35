//! Tagged messages, active messages and streams.

use anyhow::{Result, ensure};
use ucxide::{MemoryType, Message, Tags};

use super::Stage;
use super::window::Window;
use crate::perftest::buffers::{Buffers, Payload};
use crate::perftest::catalogue::Operation;
use crate::perftest::link::{Link, Signal, finish};
use crate::perftest::parameters::Plan;

const TAG: u64 = 1;

pub struct Sender<P: Payload> {
    link: Link,
    operation: Operation,
    header: Vec<u8>,
    buffers: Buffers,
    window: Window<P>,
}

impl<P: Payload> Sender<P> {
    pub fn new(plan: &Plan, link: Link, buffers: Buffers) -> Self {
        let (operation, window) = (plan.test.operation(), Window::new(plan.window));
        Self { link, operation, header: header(plan), buffers, window }
    }
}

impl<P: Payload> Stage for Sender<P> {
    #[inline(always)]
    fn post(&mut self, iteration: u64) -> Result<()> {
        let back = self.window.make_room()?.map(|(_, payload)| payload);
        self.buffers.fill(iteration)?;
        let (payload, endpoint) = (self.buffers.payload(iteration, back)?, &self.link.endpoint);
        self.window.push(match self.operation {
            Operation::Tag => endpoint.start_send(TAG, payload),
            Operation::SynchronousTag => endpoint.start_send_sync(TAG, payload),
            Operation::Active => {
                endpoint.start_send_active(Signal::Data as u32, &self.header, payload)
            }
            _ => endpoint.start_write(payload),
        });
        Ok(())
    }

    fn reap(&mut self) -> Result<()> {
        self.window.reap()
    }

    fn drain(&mut self) -> Result<()> {
        self.window.drain(|_, _| Ok(()))
    }
}

/// How a [`Receiver`] comes by each message.
enum Intake {
    Posted(Tags),
    Claimed(Tags),
    /// `in_place` leaves a payload that came along where it is, as UCX's handler does.
    Active {
        in_place: bool,
        header: Option<Vec<u8>>,
    },
    Stream,
}

pub struct Receiver<P: Payload> {
    link: Link,
    intake: Intake,
    buffers: Buffers,
    messages: Window<P, (P, Message)>,
    reads: Window<P, (P, usize)>,
    /// What the last request handed back, if none has taken it since.
    spare: Option<P>,
}

impl<P: Payload> Receiver<P> {
    pub fn new(plan: &Plan, link: Link, buffers: Buffers) -> Self {
        let tags = if plan.wildcard { Tags::ANY } else { TAG.into() };
        let on_host = plan.responder.0.memory_type() == MemoryType::HOST;
        let intake = match plan.test.operation() {
            Operation::Stream => Intake::Stream,
            Operation::Active => Intake::Active {
                in_place: on_host && !plan.copy_payload && !plan.verify,
                header: plan.verify.then(|| header(plan)),
            },
            _ if plan.unexpected => Intake::Claimed(tags),
            _ => Intake::Posted(tags),
        };
        let (messages, reads) = (Window::new(plan.window), Window::new(plan.window));
        Self { link, intake, buffers, messages, reads, spare: None }
    }
}

impl<P: Payload> Stage for Receiver<P> {
    #[inline(always)]
    fn post(&mut self, iteration: u64) -> Result<()> {
        let Self { link, intake, buffers, messages, reads, spare } = self;
        let endpoint = &link.endpoint;
        match intake {
            Intake::Posted(tags) => {
                let payload = reuse(messages.make_room()?, spare, buffers, iteration)?;
                messages.push(endpoint.start_recv(*tags, payload));
            }
            Intake::Claimed(tags) => {
                let incoming = finish(endpoint.start_claim(*tags))?;
                let payload = reuse(messages.make_room()?, spare, buffers, iteration)?;
                messages.push(incoming.start_recv(payload));
            }
            Intake::Active { in_place, header } => {
                let incoming = finish(endpoint.start_recv_active(Signal::Data as u32))?;
                ensure!(
                    header.as_ref().is_none_or(|header| header == incoming.header()),
                    "mismatch in the header of iteration {iteration}"
                );
                if !*in_place || incoming.payload().is_none() {
                    let payload = reuse(messages.make_room()?, spare, buffers, iteration)?;
                    messages.push(incoming.start_recv(payload));
                }
            }
            Intake::Stream => {
                let payload = reuse(reads.make_room()?, spare, buffers, iteration)?;
                reads.push(endpoint.start_read_exact(payload));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn drain(&mut self) -> Result<()> {
        let Self { intake, buffers, messages, reads, spare, .. } = self;
        let mut ended = |iteration, payload| {
            // A ping-pong drains each iteration, and should not make a payload for each.
            *spare = (buffers.count() == 1).then_some(payload);
            buffers.check(iteration)
        };
        match intake {
            Intake::Stream => reads.drain(|iteration, (payload, _)| ended(iteration, payload)),
            _ => messages.drain(|iteration, (payload, _)| ended(iteration, payload)),
        }
    }
}

/// Checks the receive that has `ended`, if any, and gives the payload for `iteration`.
#[inline(always)]
fn reuse<P: Payload, T>(
    ended: Option<(u64, (P, T))>,
    spare: &mut Option<P>,
    buffers: &Buffers,
    iteration: u64,
) -> Result<P> {
    match ended {
        Some((earlier, (payload, _))) => buffers.check(earlier).map(|()| payload),
        None => buffers.payload(iteration, spare.take()),
    }
}

fn header(plan: &Plan) -> Vec<u8> {
    (0..plan.header).map(|position| (position % 251) as u8).collect()
}
