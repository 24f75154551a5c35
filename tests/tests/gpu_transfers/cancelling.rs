//! A GPU buffer is never touched once it has been handed back.

use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use ucxide::{Buffer, Endpoint, ErrorKind};
use ucxide_tests::cuda::trial::{carry, unmappable, zeros};
use ucxide_tests::cuda::{Allocation, DriverContext, Kind, Stream};
use ucxide_tests::machine::gpu;
use ucxide_tests::{Rank, machine, pattern};

use crate::{LONG, over_each, over_shm, pair};

/// The seed of what the application writes to a buffer that it has got back.
const REUSED: u64 = 77;

fn reconnect(rank: &Rank) -> Endpoint {
    let worker = rank.context().worker().unwrap();
    let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
    endpoint.flush().unwrap();
    rank.barrier();
    endpoint
}

fn reuse(buffer: &mut Buffer) {
    buffer.write(0, &pattern::bytes(REUSED, buffer.len())).unwrap();
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn cancelled_requests_leave_their_buffers_alone_and_the_endpoint_working() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        let (endpoint, stream) = (rank.endpoint(), Stream::create());
        let mut buffer = zeros(rank, gpu(), LONG);
        carry(rank, 0, 1, &mut buffer);

        let mut receive = endpoint.start_recv(2, buffer);
        receive.cancel();
        let mut send = endpoint.start_send(3, receive.wait().unwrap_err().into_buffer().unwrap());
        assert!(!send.wait_for(Duration::from_millis(10)));
        send.cancel();
        let buffer = send.wait().unwrap_err().into_buffer().unwrap();

        let stall = stream.stall();
        // SAFETY: the stream outlives the call.
        let mut gated = endpoint.start_send(3, unsafe { stream.then(false, buffer) });
        gated.cancel();
        let failure = gated.wait().unwrap_err();
        assert_eq!(failure.error().kind(), ErrorKind::Cancelled);
        stall.end();

        let mut buffer = failure.into_buffer().unwrap().into_inner();
        reuse(&mut buffer);
        rank.barrier();
        carry(rank, 0, 2, &mut zeros(rank, gpu(), LONG));
        carry(rank, 1, 2, &mut zeros(rank, gpu(), LONG));
        assert!(endpoint.probe(3).unwrap().is_none());
        pattern::check_buffer(REUSED, &buffer);
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_transfer_that_is_aborted_at_any_point_writes_nothing_afterwards() {
    let length = machine::size(24 << 20);
    over_each(pair(true), |rank| {
        let mut interrupted = 0;
        for memory in [gpu(), unmappable()] {
            for (aborting, steps) in [(0, 0), (1, 0), (0, 3), (1, 3), (0, 30), (1, 30)] {
                let (endpoint, own) = (reconnect(rank), rank.index() as u64);
                let buffer = pattern::buffer(rank.context(), memory, own, length);
                let interfere = |test: &mut dyn FnMut() -> bool| {
                    if rank.index() == aborting && !(0..steps).any(|_| test()) {
                        endpoint.abort();
                    }
                };
                let outcome = if rank.index() == 0 {
                    let mut send = endpoint.start_send(0, buffer);
                    rank.barrier();
                    interfere(&mut || send.wait_for(Duration::from_micros(100)));
                    send.wait()
                } else {
                    rank.barrier();
                    let mut receive = endpoint.start_recv(0, buffer);
                    interfere(&mut || receive.wait_for(Duration::from_micros(100)));
                    receive
                        .wait()
                        .map(|(buffer, _)| buffer)
                        .inspect(|buffer| pattern::check_buffer(0, buffer))
                };
                interrupted += usize::from(outcome.is_err());
                let mut returned = outcome.map_or_else(|failure| failure.into_buffer(), Some);
                returned.iter_mut().for_each(reuse);
                rank.barrier();
                drop(endpoint);
                rank.barrier();
                returned.iter().for_each(|buffer| pattern::check_buffer(REUSED, buffer));
            }
        }
        assert!(interrupted > 0);
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_sink_that_a_frozen_peer_may_write_is_kept_until_that_peer_answers() {
    over_shm().set("UCX_RNDV_SCHEME", "put_zcopy").run(|rank| {
        DriverContext::primary(0);
        let endpoint = rank.endpoint();
        if rank.index() == 0 {
            let send = endpoint.start_send(0, pattern::buffer(rank.context(), gpu(), 1, LONG));
            rank.barrier();
            return drop(send.wait());
        }
        let (allocation, (owner, dropped)) =
            (Allocation::new(Kind::Device, LONG), mpsc::channel::<()>());
        // SAFETY: the allocation is kept until the owner has been dropped.
        let sink = unsafe { rank.context().adopt(allocation.foreign().owner(owner)) }.unwrap();
        rank.barrier();
        let incoming = endpoint.start_claim(0).wait().unwrap();
        rank.freeze(0);
        let receive = incoming.start_recv(sink);
        endpoint.abort();
        assert!(receive.wait().unwrap_err().into_buffer().is_none());
        assert_eq!(dropped.try_recv(), Err(TryRecvError::Empty));

        rank.thaw(0);
        rank.until(|| dropped.try_recv() == Err(TryRecvError::Disconnected));
        allocation.write(0, &pattern::bytes(REUSED, LONG));
        std::thread::sleep(Duration::from_millis(100));
        pattern::check(REUSED, &allocation.read());
    });
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn a_dropped_send_keeps_its_memory_until_it_has_been_received() {
    over_shm().run(|rank| {
        DriverContext::primary(0);
        for kind in [Kind::Device, Kind::Pool] {
            if rank.index() == 1 {
                let mut sink = Allocation::new(kind, LONG).adopt(rank.context());
                rank.barrier();
                rank.endpoint().recv(0, &mut sink).unwrap();
                pattern::check_buffer(1, &sink);
                continue;
            }
            let (allocation, (owner, dropped)) =
                (Allocation::holding(kind, &pattern::bytes(1, LONG)), mpsc::channel::<()>());
            let foreign = allocation.foreign().owner((allocation, owner));
            // SAFETY: the buffer owns the memory.
            drop(rank.endpoint().start_send(0, unsafe { rank.context().adopt(foreign) }.unwrap()));
            assert_eq!(dropped.try_recv(), Err(TryRecvError::Empty));
            rank.barrier();
            rank.until(|| dropped.try_recv() == Err(TryRecvError::Disconnected));
        }
    });
}
