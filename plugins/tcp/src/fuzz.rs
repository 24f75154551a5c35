//! The bodies of this crate's fuzz targets, which its tests run on seeded cases.

use std::cell::RefCell;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv6Addr, Shutdown, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use arbitrary::{Result, Unstructured};
use ucs::settings::Settings;
use uct::{ConnectionId, Error, Flow, Handler, Interface, Link, Registry, Span, Token};

use crate::address::{Address, Route};
use crate::frame::{self, Frame, MAX_BULK_HEADER, MAX_MESSAGE};
use crate::greeting;

/// Longer payloads, and those of odd length, are discarded.
const LONGEST_PLACED: usize = 256 << 10;

/// An interface's address.
pub fn address(spoil: &mut dyn FnMut(&[u8]) -> Vec<u8>) {
    let sockets = [([127, 0, 0, 1], 7).into(), (Ipv6Addr::LOCALHOST, 8).into()];
    let routes = sockets.map(|socket| Route { socket, grade: 1 }).into();
    let bytes = spoil(&Address { id: 5, place: None, routes }.to_bytes());
    if let Ok(address) = Address::parse(&bytes) {
        assert!(bytes.starts_with(&address.to_bytes()));
    }
}

fn is_placed(length: usize) -> bool {
    length <= LONGEST_PLACED && length.is_multiple_of(2)
}

/// The messages, the bulk headers and the placed payloads that a connection delivers.
#[derive(Default)]
struct Record {
    delivered: Vec<Vec<u8>>,
    landing: Vec<u8>,
    spans: Vec<Span>,
    closed: Option<ConnectionId>,
}

// SAFETY: the landing is left alone until its token is reported, or its connection has closed.
unsafe impl Handler for Record {
    fn connected(&mut self, _: ConnectionId, _: Link) {}

    fn closed(&mut self, connection: ConnectionId, _: Error) {
        self.closed = Some(connection);
    }

    fn message(&mut self, _: ConnectionId, message: &[u8]) -> Flow {
        self.delivered.push(message.into());
        if message.len().is_multiple_of(3) { Flow::Enough } else { Flow::More }
    }

    fn descriptor(&mut self, _: ConnectionId, _: OwnedFd) {
        panic!("tcp carries no descriptors");
    }

    fn place(&mut self, _: ConnectionId, header: &[u8], length: usize) -> Option<(&[Span], Token)> {
        self.delivered.push(header.into());
        self.landing = vec![0; is_placed(length).then_some(length)?];
        // The halves change places, so that they cannot be joined.
        let half = Span { address: self.landing.as_mut_ptr() as usize, length: length / 2 };
        self.spans = vec![Span { address: half.address + half.length, ..half }, half];
        Some((&self.spans, Token(1)))
    }

    fn completed(&mut self, _: Token, _: uct::Result<()>) {
        let (second, first) = self.landing.split_at(self.landing.len() / 2);
        self.delivered.push([first, second].concat());
    }
}

/// What `stream` must deliver, however it is cut.
fn expected(mut stream: &[u8]) -> Vec<Vec<u8>> {
    let mut delivered = Vec::new();
    while let Ok((frame, size)) = frame::parse(stream) {
        assert!(size <= frame::LONGEST);
        let (bytes, payload) = match frame {
            Frame::Partial => break,
            Frame::Message(message) => (message, None),
            Frame::Bulk { header, length } => (header, Some(length)),
        };
        delivered.push(bytes.into());
        stream = &stream[size..];
        if let Some(length) = payload {
            let Some(payload) = stream.split_off(..length) else { break };
            delivered.extend(is_placed(length).then(|| payload.into()));
        }
    }
    delivered
}

/// Frames, some of them false, and the places at which to cut them into writes.
fn compose(script: &mut Unstructured<'_>) -> Result<(Vec<u8>, Vec<usize>)> {
    let (mut stream, mut cuts) = (Vec::new(), Vec::new());
    let counting: [u8; 251] = std::array::from_fn(|index| index as u8);
    while !script.is_empty() && stream.len() < 512 << 10 {
        let length = script.int_in_range(0..=MAX_MESSAGE + 1)? >> script.int_in_range(0..=15)?;
        let header = script.int_in_range(0..=MAX_BULK_HEADER + 1)?;
        let start = stream.len();
        let mut filling = header + length;
        match script.int_in_range(0..=63)? {
            0..=39 => stream.extend(frame::message_prefix(filling)),
            40..=61 => stream.extend(frame::bulk_prefix(header, length)),
            62 => stream.extend(frame::bulk_prefix(header, script.arbitrary()?)),
            _ => {
                filling =
                    Write::write(&mut stream, script.bytes(header.min(script.len()))?).unwrap()
            }
        }
        while filling > 0 {
            filling -= Write::write(&mut stream, &counting[..filling.min(251)]).unwrap();
        }
        if script.ratio(1, 3)? {
            cuts.push(stream.len().min(start + script.int_in_range(0..=255)?));
        }
    }
    cuts.push(stream.len());
    Ok((stream, cuts))
}

fn on_loopback() -> Interface {
    let mut settings = Settings::empty();
    settings.set("NET_DEVICES", "lo").set("TCP_AF_PRIO", "inet");
    Registry::linked().component("tcp").unwrap().open(&settings).unwrap().interface().unwrap()
}

/// A real interface, and a socket that greets it and then sends what it likes.
pub fn frames(script: &[u8]) {
    thread_local! {
        static INTERFACE: RefCell<Interface> = RefCell::new(on_loopback());
    }
    let (stream, cuts) = compose(&mut Unstructured::new(script)).unwrap();
    let mut record = Record::default();
    INTERFACE.with_borrow_mut(|interface| {
        let address = Address::parse(&interface.address()).unwrap();
        let mut socket = TcpStream::connect(address.routes[0].socket).unwrap();
        // A socket that lingered would keep its port, and those would run out.
        rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO)).unwrap();
        socket.write_all(&greeting::hello(address.id)).unwrap();
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).unwrap();
        while socket.read(&mut [0; 12]).is_err() {
            interface.progress(true, &mut record).unwrap();
        }
        socket.write_all(&greeting::CONFIRMATION).unwrap();

        let mut written = 0;
        for cut in cuts {
            while written < cut && record.closed.is_none() {
                match socket.write(&stream[written..cut]) {
                    Ok(count) => written += count,
                    Err(error) => assert_eq!(error.kind(), ErrorKind::WouldBlock),
                }
                interface.progress(true, &mut record).unwrap();
            }
        }
        // This fails if the interface has hung up already.
        let _ = socket.shutdown(Shutdown::Write);
        while record.closed.is_none() {
            interface.progress(true, &mut record).unwrap();
        }
        drop(socket);
        record.closed.into_iter().for_each(|connection| interface.disconnect(connection));
    });
    assert!(record.delivered == expected(&stream), "it delivered something else");
}

#[cfg(test)]
mod tests {
    use ucxide_fuzzing::Target;

    #[test]
    fn a_spoilt_address_is_refused_or_read_as_it_stands() {
        Target::Parser(super::address).check(5000);
    }

    #[test]
    fn a_stream_is_delivered_up_to_its_first_false_frame_however_it_is_cut() {
        Target::Script(super::frames).check(500);
    }
}
