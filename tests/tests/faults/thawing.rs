//! A receiver that thaws after a blocking send has failed never reports the reused buffer's bytes.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use ucxide::{Buffer, ErrorKind, Memory};
use ucxide_tests::{Job, Rank, pattern};

use crate::fixture::*;
use crate::phases::watchful;

/// The receiver reads the sender's memory by itself, wherever the transports let it.
fn reading() -> Job {
    Job::pair().set("UCX_RNDV_SCHEME", "get_zcopy")
}

/// Rank 0's part: a send of pattern 1, which fails, and then other bytes in its buffer.
fn send_and_reuse(
    rank: &Rank,
    buffer: &mut Buffer,
    send: impl FnOnce(&Buffer) -> ucxide::Result<()>,
) {
    send(buffer).unwrap_err();
    pattern::fill_at(2, 0, buffer.as_mut_slice().unwrap());
    rank.thaw(1);
    rank.barrier();
}

/// Connects the lane for reading and has the sender vouch for its memory, just before the freeze.
fn warm_up(rank: &Rank, buffer: &mut Buffer) {
    match rank.index() {
        0 => rank.endpoint().send(0, buffer).unwrap(),
        _ => drop(rank.endpoint().recv(0, buffer).unwrap()),
    }
}

#[test]
fn a_message_that_was_claimed_before_an_abort_fails() {
    for memory in MEMORIES {
        // With no thread, the receiver learns nothing until it calls.
        reading().set_on(1, "UCX_SERVICE_THREAD", "n").run(|rank| {
            let (endpoint, mut buffer) = (rank.endpoint(), filled(rank, memory, 1, LONG));
            warm_up(rank, &mut buffer);
            if rank.index() == 1 {
                let incoming = endpoint.start_claim(1).wait().unwrap();
                rank.tell(0, &[]);
                rank.passive_barrier();
                return assert!(incoming.recv(&mut buffer).is_err());
            }
            thread::scope(|scope| {
                scope.spawn(|| {
                    rank.passive_hear(1);
                    endpoint.abort();
                });
                send_and_reuse(rank, &mut buffer, |buffer| endpoint.send(1, buffer));
            });
        });
    }
}

/// Has this process freeze itself when it first touches the page in the middle of `bytes`.
fn set_trap(bytes: &mut [u8]) {
    static PAGE: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn spring(_: c_int) {
        // SAFETY: both calls suit a signal handler, and the page gets its rights back.
        unsafe {
            libc::raise(libc::SIGSTOP);
            libc::mprotect(PAGE.load(SeqCst) as *mut _, 1, libc::PROT_READ | libc::PROT_WRITE);
        }
    }
    let middle = bytes.as_mut_ptr() as usize + bytes.len() / 2;
    PAGE.store(middle.next_multiple_of(rustix::param::page_size()), SeqCst);
    // SAFETY: the page lies within the bytes, and whatever touches it goes on after the handler.
    unsafe {
        libc::signal(libc::SIGSEGV, spring as *const () as usize);
        assert_eq!(libc::mprotect(PAGE.load(SeqCst) as *mut _, 1, libc::PROT_NONE), 0);
    }
}

#[test]
fn a_receiver_that_freezes_in_mid_copy_until_the_send_times_out_gets_an_error() {
    for streams in [false, true] {
        watchful().set("UCX_RNDV_SCHEME", "get_zcopy").over("mm").run(|rank| {
            let (endpoint, mut buffer) = (rank.endpoint(), filled(rank, Memory::HOST, 1, LONG));
            warm_up(rank, &mut buffer);
            if rank.index() == 0 {
                let send = |buffer: &_| {
                    if streams { endpoint.write(buffer) } else { endpoint.send(1, buffer) }
                };
                return send_and_reuse(rank, &mut buffer, send);
            }
            let mut sink = vec![0; LONG];
            set_trap(&mut sink);
            let result = if streams {
                endpoint.read_exact(&mut sink)
            } else {
                endpoint.recv(1, &mut sink).map(drop)
            };
            fails(result, ErrorKind::PeerLost);
            assert!(
                !sink.contains(&0) && sink != pattern::bytes(1, LONG),
                "it read no reused bytes"
            );
            rank.barrier();
        });
    }
}
