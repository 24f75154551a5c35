//! Requests that are cancelled, dropped or forgotten: a buffer that is handed back is left alone.

use std::sync::Arc;

use ucxide::{ErrorKind, Foreign};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

#[test]
fn a_cancelled_or_dropped_receive_leaves_the_message_for_the_next() {
    Job::pair().sides(
        |rank| {
            rank.barrier();
            rank.endpoint().send(1, &pattern::bytes(1, SHORT)).unwrap();
        },
        |rank| {
            let mut cancelled = rank.worker().start_recv(1, vec![7; SHORT]);
            drop(rank.endpoint().start_recv(1, vec![0; SHORT]));
            drop(rank.worker().start_claim(1));
            let kept = rank.worker().start_recv(1, vec![0; SHORT]);
            assert!(!cancelled.wait_for(GLANCE));
            cancelled.cancel();
            cancelled.cancel();
            rank.barrier();
            pattern::check(1, &kept.wait().unwrap().0);
            let failure = cancelled.wait().unwrap_err();
            assert_eq!(failure.error().kind(), ErrorKind::Cancelled);
            assert_all(&failure.into_buffer().unwrap(), 7);
        },
    );
}

#[test]
fn a_long_send_that_nobody_has_matched_is_taken_back() {
    Job::pair().sides(
        |rank| {
            let mut sends = [1, 2, 3]
                .map(|seed| Some(rank.endpoint().start_send(1, filled(rank, usual(), seed, LONG))));
            let mut middle = sends[1].take().unwrap();
            middle.cancel();
            let failure = middle.wait().unwrap_err();
            assert_eq!(failure.error().kind(), ErrorKind::Cancelled);
            pattern::check_buffer(2, &failure.into_buffer().unwrap());
            rank.barrier();
            rank.endpoint().flush().unwrap();
            sends.iter_mut().flatten().for_each(|send| assert!(send.test()));
        },
        |rank| {
            rank.barrier();
            for seed in [1, 3] {
                pattern::check(seed, &rank.worker().start_recv(1, vec![0; LONG]).wait().unwrap().0);
            }
            assert!(rank.worker().probe(1).unwrap().is_none());
        },
    );
}

#[test]
fn when_both_sides_cancel_in_a_race_they_agree_on_what_moved() {
    Job::pair().run(|rank| {
        let endpoint = rank.endpoint();
        for round in 0..machine::count(120) as u64 {
            let (length, memory) = (LENGTHS[round as usize % 3], memories()[round as usize % 2]);
            let dawdle = |steps| (0..steps).for_each(|_| _ = rank.worker().progress());
            if rank.index() == 0 {
                let mut send = endpoint.start_send(round, filled(rank, memory, round, length));
                dawdle(round % 7 * 20);
                send.cancel();
                let (sent, mut buffer) = match send.wait() {
                    Ok(buffer) => (true, buffer),
                    Err(failure) => {
                        assert_eq!(failure.error().kind(), ErrorKind::Cancelled);
                        (false, failure.into_buffer().unwrap())
                    }
                };
                overwrite(&mut buffer, 0);
                endpoint.flush().unwrap();
                rank.exchange(&[sent.into()]);
            } else {
                let mut receive = endpoint.start_recv(round, zeros(rank, memory, length));
                dawdle(round % 5 * 200);
                receive.cancel();
                let outcome = receive.wait();
                let sent = rank.exchange(&[]) == [1];
                let waiting = endpoint.claim(round).unwrap();
                assert_eq!(usize::from(outcome.is_ok()) + waiting.iter().len(), sent.into());
                match outcome {
                    Ok((buffer, _)) => pattern::check_buffer(round, &buffer),
                    Err(failure) => {
                        assert_all(&failure.into_buffer().unwrap().to_vec().unwrap(), 0)
                    }
                }
            }
        }
    });
}

#[test]
fn dropped_and_forgotten_sends_still_arrive() {
    Job::pair().sides(
        |rank| {
            for length in LENGTHS {
                drop(rank.endpoint().start_send(1, pattern::bytes(1, length)));
                std::mem::forget(rank.endpoint().start_send(1, pattern::bytes(2, length)));
                // Had either buffer been freed, this would reuse it.
                std::hint::black_box(vec![0xffu8; length]);
            }
            rank.barrier();
            rank.endpoint().flush().unwrap();
        },
        |rank| {
            rank.barrier();
            for (seed, length) in LENGTHS.into_iter().flat_map(|l| [(1, l), (2, l)]) {
                let mut bytes = vec![0; length];
                rank.worker().recv(1, &mut bytes).unwrap();
                pattern::check(seed, &bytes);
            }
        },
    );
}

#[test]
fn a_dropped_request_keeps_its_buffer_exactly_as_long_as_the_transfer() {
    Job::pair().sides(
        |rank| {
            let bytes = Arc::new(pattern::bytes(1, LONG));
            drop(rank.endpoint().start_send(1, Arc::clone(&bytes)));
            assert_eq!(Arc::strong_count(&bytes), 2);
            rank.barrier();
            rank.until(|| Arc::strong_count(&bytes) == 1);
        },
        |rank| {
            let (mut bytes, alive) = (vec![0; LONG], Arc::new(()));
            let foreign = Foreign::new(bytes.as_mut_ptr(), LONG).owner(Arc::clone(&alive));
            // SAFETY: `bytes` is left alone until the owner has been dropped.
            let buffer = unsafe { rank.context().adopt(foreign) }.unwrap();
            rank.barrier();
            rank.until(|| rank.worker().probe(1).unwrap().is_some());
            drop(rank.worker().start_recv(1, buffer));
            rank.until(|| Arc::strong_count(&alive) == 1);
            pattern::check(1, &bytes);
        },
    );
}

#[test]
fn an_abort_in_mid_transfer_hands_back_buffers_that_nothing_touches_again() {
    let length = machine::size(8 << 20);
    Job::pair().unconnected().run(|rank| {
        for round in 0..machine::count(16) {
            let worker = rank.context().worker().unwrap();
            let endpoint = worker.connect(&rank.addresses(&worker)[rank.peer()]).unwrap();
            endpoint.flush().unwrap();
            let memory = memories()[round / 2 % 2];
            let (source, sink) = (filled(rank, memory, 1, length), zeros(rank, memory, length));
            rank.barrier();
            let (receive, send) = (endpoint.start_recv(1, sink), endpoint.start_send(1, source));
            if rank.index() == round % 2 {
                (0..round / 4 * 30).for_each(|_| _ = worker.progress());
                endpoint.abort();
            }
            let source = send.wait().map_or_else(|failure| failure.into_buffer(), Some);
            source.into_iter().for_each(|mut source| overwrite(&mut source, 0));
            let mut sink = receive.wait().map_or_else(
                |failure| failure.into_buffer(),
                |(sink, _)| Some(sink).inspect(|sink| pattern::check_buffer(1, sink)),
            );
            sink.iter_mut().for_each(|sink| overwrite(sink, 7));
            drop((endpoint, worker));
            rank.barrier();
            sink.iter().for_each(|sink| assert_all(&sink.to_vec().unwrap(), 7));
        }
    });
}
