//! How ranks find each other. Threads stand for them here.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::{io, thread};

use ucxide::job::Group;
use ucxide::{ErrorKind, Result};

use crate::fixture::{Port, context, fails};

/// Has each guest, given as its rank, size and secret, join at one port and gather the ranks.
fn meet(timeout: &str, guests: &[(usize, usize, &str)]) -> Vec<Result<Vec<u8>>> {
    let port = Port::reserve();
    let contexts = guests.iter().map(|&(rank, size, secret)| {
        context(&port.address, rank, size, &[("JOB_SECRET", secret), ("JOB_TIMEOUT", timeout)])
    });
    let join = |context| {
        thread::spawn(move || {
            let group = Group::join(&context)?;
            group.barrier()?;
            Ok(group.allgather(&[group.rank() as u8])?.concat())
        })
    };
    let threads: Vec<_> = contexts.collect::<Vec<_>>().into_iter().map(join).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

#[test]
fn ranks_meet_with_a_secret_or_without() {
    for secret in ["", "sesame"] {
        for ranks in meet("60s", &[(2, 3, secret), (1, 3, secret), (0, 3, secret)]) {
            assert_eq!(ranks.unwrap(), [0, 1, 2]);
        }
    }
}

#[test]
fn all_that_came_hear_who_did_not() {
    for outcome in meet("4s", &[(0, 5, ""), (1, 5, ""), (3, 5, "")]) {
        fails(outcome, ErrorKind::TimedOut, "ranks 2, 4 did not arrive within 4s");
    }
}

#[test]
fn an_absent_rank_0_is_named() {
    fails(meet("100ms", &[(1, 2, "")]).remove(0), ErrorKind::TimedOut, "did not find rank 0");
}

#[test]
fn a_stranger_does_not_get_in() {
    let port = Port::reserve();
    let join = |rank, secret, timeout| {
        let more = [("JOB_SECRET", secret), ("JOB_TIMEOUT", timeout)];
        Group::join(&context(&port.address, rank, 2, &more))
    };
    thread::scope(|scope| {
        let host = scope.spawn(|| join(0, "sesame", "60s")?.allgather(b"host"));
        while TcpStream::connect(&port.address).is_err() {
            thread::yield_now();
        }
        fails(join(1, "barley", "60s"), ErrorKind::Forbidden, "UCX_JOB_SECRET differs");
        join(1, "sesame", "60s").unwrap().allgather(b"guest").unwrap();
        assert_eq!(host.join().unwrap().unwrap()[1], b"guest");
    });
}

#[test]
fn a_rank_that_is_led_to_another_job_of_its_user_is_turned_away() {
    let (port, relay) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let join = |address: &str, rank| Group::join(&context(address, rank, 2, &[]));
    let forward = |(mut from, mut to): (&TcpStream, &TcpStream)| {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    };
    let (target, other_job) = (port.address.clone(), relay.local_addr().unwrap().to_string());
    let host = thread::spawn({
        let address = port.address.clone();
        move || join(&address, 0)?.allgather(b"host")
    });
    while TcpStream::connect(&port.address).is_err() {
        thread::yield_now();
    }
    thread::spawn(move || {
        let (caller, callee) = (relay.accept().unwrap().0, TcpStream::connect(target).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| forward((&caller, &callee)));
            forward((&callee, &caller));
        });
    });
    fails(join(&other_job, 1), ErrorKind::Forbidden, "another job");
    join(&port.address, 1).unwrap().allgather(b"guest").unwrap();
    assert_eq!(host.join().unwrap().unwrap()[1], b"guest");
}

#[test]
fn mistaken_ranks_and_sizes_are_named_to_all() {
    let cases: [(&[_], _); 3] = [
        (&[(0, 3, ""), (1, 3, ""), (1, 3, "")], "two processes say that they are rank 1"),
        (&[(0, 3, ""), (0, 3, ""), (1, 3, "")], "two processes say that they are rank 0"),
        (&[(0, 3, ""), (1, 3, ""), (2, 4, "")], "3 ranks for rank 0, and 4 for rank 2"),
    ];
    thread::scope(|scope| {
        for (guests, words) in cases {
            let check = move |outcome| fails(outcome, ErrorKind::InvalidInput, words);
            scope.spawn(move || meet("60s", guests).into_iter().for_each(check));
        }
    });
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let context = context(&address, 0, 2, &[("CONNECT_TIMEOUT", "50ms")]);
    fails(Group::join(&context), ErrorKind::Failed, &format!("listen at {address}"));
}
