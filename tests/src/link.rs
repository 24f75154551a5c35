//! Messages between two ranks that do not pass through Ucxide.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use crate::launch::Role;

/// A socket to another rank. A thread empties it, so that sending never waits for the peer's body.
#[derive(Debug)]
pub(crate) struct Link {
    pub pid: u32,
    socket: Mutex<UnixStream>,
    inbox: Mutex<Receiver<Vec<u8>>>,
}

impl Link {
    /// The link to each rank but this one.
    pub fn to_all(role: &Role) -> Vec<Option<Self>> {
        let listener = UnixListener::bind(role.file(role.rank, "socket")).unwrap();
        let mut links: Vec<_> = (0..role.ranks).map(|_| None).collect();
        let lower = (0..role.rank).map(|peer| {
            loop {
                match UnixStream::connect(role.file(peer, "socket")) {
                    Ok(socket) => break socket,
                    Err(_) => thread::sleep(Duration::from_millis(1)),
                }
            }
        });
        let higher = (role.rank + 1..role.ranks).map(|_| listener.accept().unwrap().0);
        for mut socket in lower.chain(higher) {
            write_number(&mut socket, role.rank).unwrap();
            write_number(&mut socket, process::id() as usize).unwrap();
            let peer = read_number(&mut socket).unwrap();
            links[peer] = Some(Self::new(read_number(&mut socket).unwrap() as u32, socket));
        }
        links
    }

    fn new(pid: u32, socket: UnixStream) -> Self {
        let (sender, inbox) = mpsc::channel();
        let mut reader = socket.try_clone().unwrap();
        thread::spawn(move || {
            while let Ok(length) = read_number(&mut reader) {
                let mut bytes = vec![0; length];
                if reader.read_exact(&mut bytes).is_err() || sender.send(bytes).is_err() {
                    break;
                }
            }
        });
        Self { pid, socket: Mutex::new(socket), inbox: Mutex::new(inbox) }
    }

    /// Sends `bytes`, unless the peer has gone.
    pub fn send(&self, bytes: &[u8]) {
        let mut socket = self.socket.lock().unwrap();
        write_number(&mut socket, bytes.len()).and_then(|()| socket.write_all(bytes)).ok();
    }

    pub fn receive(&self, timeout: Duration) -> Result<Vec<u8>, RecvTimeoutError> {
        self.inbox.lock().unwrap().recv_timeout(timeout)
    }
}

fn write_number(socket: &mut UnixStream, number: usize) -> io::Result<()> {
    socket.write_all(&number.to_ne_bytes())
}

fn read_number(socket: &mut UnixStream) -> io::Result<usize> {
    let mut bytes = [0; size_of::<usize>()];
    socket.read_exact(&mut bytes).map(|()| usize::from_ne_bytes(bytes))
}
