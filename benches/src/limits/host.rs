//! What two cores do with bare cache lines, copies and sockets.

use std::hint::black_box;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Result, ensure};

use super::{DURATION, bandwidth, time, time_for};
use crate::cases::MIB;
use crate::machine::pin;

/// Short operations are timed in runs of this many.
const RUN: u64 = 1024;
/// Tells the other side to stop.
const END: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub enum Host {
    /// One cache line each way.
    CacheLine,
    /// A word in each line of a ring.
    Ring,
    /// `memcpy` of this length on one core. Half of it on each of two, past the caches if that is faster.
    Copier(usize),
    TwoCopiers(usize),
    /// The same halves, by `process_vm_readv`.
    KernelCopiers(usize),
    SocketPingPong,
    /// Words over loopback, with this many in each write.
    SocketRate(usize),
    /// Loopback, in writes of this length.
    SocketStream(usize),
}

#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU64);

impl Line {
    /// Waits until it holds `value` or more, and gives what it holds.
    fn reach(&self, value: u64) -> u64 {
        loop {
            let held = self.0.load(Acquire);
            if held >= value {
                return held;
            }
        }
    }
}

impl Host {
    pub(super) fn measure(self, cpus: [usize; 2]) -> Result<f64> {
        let halves = |length: usize, copy: fn(&mut [u8], &[u8]) -> Result<()>| {
            let half = || copier(length / 2, copy);
            on_both(cpus, half, half).map(|(first, second)| first + second)
        };
        match self {
            Self::CacheLine => cache_line(cpus, DURATION),
            Self::Ring => ring(cpus),
            Self::Copier(length) => Ok(on_both(cpus, || copier(length, memcpy), || Ok(()))?.0),
            Self::TwoCopiers(length) => Ok(halves(length, memcpy)?.max(halves(length, stream)?)),
            Self::KernelCopiers(length) => halves(length, kernel_copy),
            Self::SocketPingPong => socket_ping_pong(cpus),
            Self::SocketRate(words) => Ok(words as f64 / 1e6 / socket_write(cpus, 8 * words)?),
            Self::SocketStream(length) => Ok(bandwidth(length, socket_write(cpus, length)?)),
        }
    }
}

fn on_both<A: Send, B: Send>(
    cpus: [usize; 2],
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        // Each runs even if it cannot be pinned, since the other may be waiting for it.
        let first = scope.spawn(|| pin(cpus[0]).and(first()));
        let second = scope.spawn(|| pin(cpus[1]).and(second()));
        let first = first.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        Ok((first?, second.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?))
    })
}

/// The microseconds that a line takes one way, as seen for `duration`.
pub fn cache_line(cpus: [usize; 2], duration: Duration) -> Result<f64> {
    let (ping, pong) = (Line::default(), Line::default());
    let ask = || {
        let mut number = 0;
        let seconds = time_for(duration, || {
            for _ in 0..RUN {
                number += 1;
                ping.0.store(number, Release);
                pong.reach(number);
            }
            Ok(())
        });
        ping.0.store(END, Release);
        seconds
    };
    let answer = || {
        let asked = (1..).map(|number| ping.reach(number)).take_while(|&number| number != END);
        asked.for_each(|number| pong.0.store(number, Release));
        Ok(())
    };
    Ok(on_both(cpus, ask, answer)?.0 * 1e6 / (2 * RUN) as f64)
}

fn ring(cpus: [usize; 2]) -> Result<f64> {
    #[derive(Default)]
    #[repr(align(64))]
    struct Slot(AtomicU64);
    const CREDIT_EVERY: u64 = RUN / 8;

    let (slots, credit): (Vec<Slot>, _) =
        ((0..RUN).map(|_| Slot::default()).collect(), Line::default());
    let slot = |number: u64| &slots[(number % RUN) as usize].0;
    let write = || {
        let (mut number, mut consumed) = (0, 0);
        let seconds = time(|| {
            for _ in 0..RUN {
                number += 1;
                if number - consumed > RUN {
                    consumed = credit.reach(number - RUN);
                }
                slot(number).store(number, Release);
            }
            Ok(())
        });
        slot(number + 1).store(END, Release);
        seconds
    };
    let read = || {
        let mut number = 1;
        loop {
            match slot(number).load(Acquire) {
                END => return Ok(()),
                held if held < number => continue,
                _ if number % CREDIT_EVERY == 0 => credit.0.store(number, Release),
                _ => {}
            }
            number += 1;
        }
    };
    Ok(RUN as f64 / 1e6 / on_both(cpus, write, read)?.0)
}

fn copier(length: usize, copy: fn(&mut [u8], &[u8]) -> Result<()>) -> Result<f64> {
    const PAGE: usize = 4096;
    let (source, mut sink) = (vec![1u8; length + PAGE], vec![2u8; length + PAGE]);
    let (from, to) = (source.as_ptr().align_offset(PAGE), sink.as_ptr().align_offset(PAGE));
    let (source, sink) = (&source[from..][..length], &mut sink[to..][..length]);
    let count = MIB.div_ceil(length);
    let seconds = time(|| (0..count).try_for_each(|_| copy(black_box(sink), source)))?;
    Ok(bandwidth(count * length, seconds))
}

fn memcpy(sink: &mut [u8], source: &[u8]) -> Result<()> {
    sink.copy_from_slice(source);
    Ok(())
}

fn stream(sink: &mut [u8], source: &[u8]) -> Result<()> {
    assert_eq!(sink.len(), source.len());
    // SAFETY: the slices are as long as each other, and one is borrowed mutably.
    unsafe { ucs::bytes::copy_past_caches(source.as_ptr(), sink.as_mut_ptr(), sink.len()) };
    Ok(())
}

fn kernel_copy(sink: &mut [u8], source: &[u8]) -> Result<()> {
    let local = libc::iovec { iov_base: sink.as_mut_ptr().cast(), iov_len: sink.len() };
    let remote = libc::iovec { iov_base: source.as_ptr().cast_mut().cast(), iov_len: source.len() };
    // SAFETY: the vectors describe the two slices, of which only the sink is written.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
    ensure!(copied == sink.len() as isize, "process_vm_readv: {}", io::Error::last_os_error());
    Ok(())
}

/// A connection that is polled.
struct Socket(TcpStream);

impl Socket {
    fn pair() -> Result<(Self, Self)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let polled = |stream: TcpStream| {
            stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true))?;
            // A default that paces, such as BBR, is slower over loopback.
            rustix::net::sockopt::set_tcp_congestion(&stream, "reno")?;
            anyhow::Ok(Self(stream))
        };
        Ok((polled(TcpStream::connect(listener.local_addr()?)?)?, polled(listener.accept()?.0)?))
    }

    fn retry(
        &mut self,
        mut call: impl FnMut(&mut TcpStream) -> io::Result<usize>,
    ) -> Result<usize> {
        loop {
            match call(&mut self.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Ok(result?),
            }
        }
    }

    /// Waits for some bytes, and gives false at the end.
    fn read(&mut self, bytes: &mut [u8]) -> Result<bool> {
        Ok(self.retry(|stream| stream.read(bytes))? > 0)
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.retry(|stream| stream.write(bytes))?..];
        }
        Ok(())
    }
}

fn socket_ping_pong(cpus: [usize; 2]) -> Result<f64> {
    let ((mut near, mut far), mut word) = (Socket::pair()?, [0; 8]);
    let ask = move || time(|| near.write(&word).and_then(|()| near.read(&mut word)).map(drop));
    let answer = move || {
        while far.read(&mut word)? {
            far.write(&word)?;
        }
        Ok(())
    };
    Ok(on_both(cpus, ask, answer)?.0 * 1e6 / 2.0)
}

/// The seconds that each write of a stream takes.
fn socket_write(cpus: [usize; 2], length: usize) -> Result<f64> {
    let (mut near, mut far) = Socket::pair()?;
    let (source, mut sink) = (vec![1; length], vec![2; MIB]);
    let read = move || {
        while far.read(&mut sink)? {}
        Ok(())
    };
    Ok(on_both(cpus, move || time(|| near.write(&source)), read)?.0)
}
