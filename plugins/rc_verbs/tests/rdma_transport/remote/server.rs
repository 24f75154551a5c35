//! The other process, which makes the calls that it is sent.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use slab::Slab;
use ucs::memory::{MemoryFlags, MemoryInfo, MemoryType};
use uct::{
    ConnectionId, Domain, Error, Flow, Handler, Interface, Link, Posted, RegisterRequest,
    Registration, Result, Rights, Span, Token,
};

use super::note::{Kind, Note};
use crate::worker::open;

struct Server {
    stream: UnixStream,
    interfaces: Slab<Interface>,
    registrations: Slab<Registration>,
    domain: Arc<Domain>,
}

/// Serves until the proxy hangs up.
pub fn serve(stream: UnixStream, settings: &[(&str, &str)]) {
    let domain = open(settings).unwrap();
    let mut server = Server { stream, interfaces: Slab::new(), registrations: Slab::new(), domain };
    while let Ok(call) = Note::read(&server.stream) {
        let answer = server.answer(&call);
        answer
            .unwrap_or_else(|error| Note::with_error(Kind::Failed, 0, &error))
            .write(&server.stream);
    }
}

impl Server {
    fn answer(&mut self, call: &Note) -> Result<Note> {
        let done = |numbers: &[usize], bytes: &[u8]| Ok(Note::new(Kind::Done, numbers, bytes));
        match (call.kind, call.numbers) {
            (Kind::Register, [address, length, rights]) => {
                let mut memory = MemoryInfo::new(MemoryType::HOST, address, length, 0);
                memory.flags = MemoryFlags::CPU;
                let mut request = RegisterRequest::new(&memory, Span { address, length });
                request.rights = Rights::from_bits_retain(rights as _);
                // SAFETY: the span is in the shared heap, which stays mapped.
                let registration = unsafe { self.domain.register(&request) }?;
                let key = registration.key().to_vec();
                return done(&[self.registrations.insert(registration)], &key);
            }
            (Kind::Deregister, [id, ..]) => drop(self.registrations.remove(id)),
            (Kind::Open, _) => {
                let interface = self.domain.interface()?;
                let (descriptor, address) =
                    (interface.descriptor().unwrap().as_raw_fd(), interface.address());
                return done(&[self.interfaces.insert(interface), descriptor as usize], &address);
            }
            (Kind::Close, [id, ..]) => drop(self.interfaces.remove(id)),
            (Kind::Progress, [id, signalled, _]) => {
                self.interfaces[id].progress(signalled != 0, &mut Reporter(&self.stream))?;
            }
            (Kind::Arm, [id, ..]) => return done(&[self.interfaces[id].arm().into()], &[]),
            (Kind::Disconnect, [id, connection, _]) => {
                self.interfaces[id].disconnect(ConnectionId(connection as u32));
            }
            (Kind::Send, [id, connection, header]) => {
                let (connection, (header, payload)) =
                    (ConnectionId(connection as u32), call.bytes.split_at(header));
                let posted = self.interfaces[id].send(connection, header, payload, Token::NONE)?;
                assert_ne!(posted, Posted::Pending);
                return done(&[(posted == Posted::Busy).into()], &[]);
            }
            _ => panic!("{call:?} is no call"),
        }
        done(&[], &[])
    }
}

struct Reporter<'a>(&'a UnixStream);

// SAFETY: it places no bulk payload.
unsafe impl Handler for Reporter<'_> {
    fn connected(&mut self, connection: ConnectionId, _: Link) {
        Note::new(Kind::Connected, &[connection.0 as usize], &[]).write(self.0);
    }
    fn closed(&mut self, connection: ConnectionId, cause: Error) {
        Note::with_error(Kind::Closed, connection.0 as usize, &cause).write(self.0);
    }
    fn message(&mut self, connection: ConnectionId, message: &[u8]) -> Flow {
        Note::new(Kind::Message, &[connection.0 as usize], message).write(self.0);
        Flow::More
    }
    fn descriptor(&mut self, _: ConnectionId, _: std::os::fd::OwnedFd) {
        panic!("rc_verbs carries no descriptors");
    }
    fn place(&mut self, _: ConnectionId, _: &[u8], _: usize) -> Option<(&[Span], Token)> {
        panic!("rc_verbs carries no bulk payloads");
    }
    fn completed(&mut self, _: Token, _: Result<()>) {
        panic!("nothing is pending on the accepting side");
    }
}
