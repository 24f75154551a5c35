//! The component whose calls another process makes.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;

use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use uct::plugin::{Domain, Events, Interface, Messaging, Registered, Registrar, Services};
use uct::{
    Attributes, Capabilities, ConnectionId, Device, Link, Posted, Reach, RegisterRequest, Result,
    Token,
};

use super::note::{Kind, Note};

uct::module!(unsafe "remote": Remote);

/// The stream to the server, and its process.
static PEER: Mutex<Option<(UnixStream, OwnedFd)>> = Mutex::new(None);

pub fn attach(stream: UnixStream, server: &Child) {
    let process = pidfd_open(Pid::from_child(server), PidfdFlags::empty()).unwrap();
    *PEER.lock() = Some((stream, process));
}

pub fn detach() {
    *PEER.lock() = None;
}

fn call_with_events(call: Note, mut report: impl FnMut(Note)) -> Result<Note> {
    let peer = PEER.lock();
    let (stream, _) = peer.as_ref().expect("a server is attached");
    call.write(stream);
    loop {
        let note = Note::read(stream).expect("the server answers");
        match note.kind {
            Kind::Done => return Ok(note),
            Kind::Failed => return Err(note.error()),
            _ => report(note),
        }
    }
}

fn call(kind: Kind, numbers: &[usize], bytes: &[u8]) -> Result<Note> {
    call_with_events(Note::new(kind, numbers, bytes), |event| panic!("{event:?} is out of turn"))
}

struct Remote;

impl Domain for Remote {
    const NAME: &str = super::NAME;
    type Interface = Proxy;

    fn open(_: &Services<'_>) -> Result<Self> {
        Ok(Self)
    }

    /// Its limits are the server's to enforce.
    fn attributes(&self) -> Attributes {
        let roles = Capabilities::MESSAGES | Capabilities::REGISTER;
        let mut attributes = Attributes::new(roles, Reach::NETWORK);
        (attributes.max_message, attributes.max_key) = (1 << 20, 256);
        attributes
    }

    fn devices(&self) -> Result<Vec<Device>> {
        Ok(vec![Device::new("peer")])
    }

    fn interface(&self) -> Result<Proxy> {
        let Note { numbers: [id, descriptor, _], bytes: address, .. } = call(Kind::Open, &[], &[])?;
        let peer = PEER.lock();
        let (_, process) = peer.as_ref().expect("a server is attached");
        let descriptor = pidfd_getfd(process, descriptor as _, PidfdGetfdFlags::empty()).unwrap();
        Ok(Proxy { id, descriptor, address })
    }

    fn registrar(&self) -> Option<&dyn Registrar> {
        Some(self)
    }
}

// SAFETY: each call returns once the server's has.
unsafe impl Registrar for Remote {
    unsafe fn register(
        &self,
        request: &RegisterRequest<'_>,
        key: &mut Vec<u8>,
    ) -> Result<Registered> {
        let (span, rights) = (request.span, request.rights.bits() as usize);
        let answer = call(Kind::Register, &[span.address, span.length, rights], &[])?;
        key.extend(answer.bytes);
        Ok(Registered::new(answer.numbers[0] as u64, span))
    }

    unsafe fn deregister(&self, handle: u64) {
        call(Kind::Deregister, &[handle as usize], &[]).unwrap();
    }
}

struct Proxy {
    id: usize,
    /// The very descriptor of the server's interface, so that a wake-up lost there is lost here.
    descriptor: OwnedFd,
    address: Vec<u8>,
}

impl Interface for Proxy {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.descriptor.as_fd())
    }

    fn progress(&mut self, signalled: bool, events: &mut Events<'_>) -> Result<()> {
        let report = |event: Note| {
            let connection = ConnectionId(event.numbers[0] as u32);
            match event.kind {
                Kind::Connected => events.connected(connection, &Link::default()),
                Kind::Closed => events.closed(connection, &event.error()),
                _ => _ = events.message(connection, &event.bytes),
            }
        };
        call_with_events(Note::new(Kind::Progress, &[self.id, signalled.into()], &[]), report)
            .map(drop)
    }

    fn arm(&mut self) -> bool {
        call(Kind::Arm, &[self.id], &[]).unwrap().numbers[0] != 0
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        call(Kind::Disconnect, &[self.id, connection.0 as usize], &[]).unwrap();
    }

    fn messaging(&mut self) -> Option<&mut dyn Messaging> {
        Some(self)
    }
}

impl Messaging for Proxy {
    fn send(
        &mut self,
        connection: ConnectionId,
        header: &[u8],
        payload: &[u8],
        _: Token,
    ) -> Result<Posted> {
        let numbers = [self.id, connection.0 as usize, header.len()];
        let [is_busy, ..] = call(Kind::Send, &numbers, &[header, payload].concat())?.numbers;
        Ok(if is_busy != 0 { Posted::Busy } else { Posted::Done })
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        call(Kind::Close, &[self.id], &[]).unwrap();
    }
}
