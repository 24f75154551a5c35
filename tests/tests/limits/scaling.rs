//! The cost of each request stays about the same, however many are outstanding.
//!
//! A worker talks to itself, and the processor time of its one thread is measured. A cost that grew
//! with the queue would be a hundred times as high for a million as for ten thousand.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use ucxide::{Context, Endpoint, ErrorKind, Owned, Request, Settings, Worker};

const COUNTS: [u64; 3] = [10_000, 100_000, 1_000_000];

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// Gives `work` a worker, an endpoint to itself that is not connected yet, and each count.
fn assert_linear(name: &str, work: fn(&Worker, &Endpoint, u64)) {
    let mut settings = Settings::empty();
    settings.set("TLS", "self").set("SERVICE_THREAD", "n").set("MODULES", "^*");
    let context = Context::with_settings(&settings).unwrap();
    let times = COUNTS.map(|count| {
        let (worker, start) = (context.worker().unwrap(), processor_time());
        work(&worker, &worker.connect(&worker.address()).unwrap(), count);
        drop(worker);
        processor_time() - start
    });
    println!("{name}: {times:.1?} for {COUNTS:?}");
    assert!(times[2] < 100 * 15 * times[0], "{times:?}");
}

/// Cancels from the middle outwards, which is the worst order for a search from either end.
fn cancel_all<B: Owned, O: ucxide::Output<B>>(mut requests: Vec<Request<B, O>>) {
    let middle = requests.len() / 2;
    requests[..middle].reverse();
    requests[middle..].iter_mut().for_each(Request::cancel);
    requests[..middle].iter_mut().for_each(Request::cancel);
    for request in requests {
        assert_eq!(request.wait().err().unwrap().error().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn messages_are_received_in_reverse_order_in_linear_time() {
    assert_linear("messages received in reverse order", |worker, endpoint, count| {
        endpoint.flush().unwrap();
        (0..count).for_each(|tag| drop(endpoint.start_send(tag, tag.to_le_bytes().to_vec())));
        for tag in (0..count).rev() {
            let mut bytes = [0; 8];
            worker.recv(tag, &mut bytes).unwrap();
            assert_eq!(bytes, tag.to_le_bytes());
        }
    });
}

#[test]
fn receives_are_matched_in_reverse_order_in_linear_time() {
    assert_linear("receives matched in reverse order", |worker, endpoint, count| {
        let receives: Vec<_> = (0..count).map(|tag| worker.start_recv(tag, vec![0; 8])).collect();
        for (tag, receive) in (0..count as usize).zip(receives).rev() {
            endpoint.send(tag as u64, &tag.to_le_bytes()).unwrap();
            assert_eq!(receive.wait().unwrap().0, tag.to_le_bytes());
        }
    });
}

#[test]
fn requests_that_wait_here_are_cancelled_in_linear_time() {
    assert_linear("receives, reads and unstarted sends cancelled", |worker, endpoint, count| {
        cancel_all((0..count / 3).map(|_| endpoint.start_send(1, Vec::new())).collect());
        cancel_all((0..count / 3).map(|_| worker.start_recv(1, Vec::new())).collect());
        cancel_all((0..count / 3).map(|_| endpoint.start_read(vec![0])).collect());
    });
}

#[test]
fn announced_sends_of_one_tag_are_cancelled_in_linear_time() {
    assert_linear("announced sends cancelled", |_, endpoint, count| {
        // These use up the credit, and the sends after them are announced.
        (0..1024).for_each(|_| endpoint.send(0, &[0; 4096 - 128]).unwrap());
        cancel_all((0..count).map(|_| endpoint.start_send(1, vec![0])).collect());
    });
}

#[test]
fn an_endpoint_is_aborted_in_linear_time() {
    assert_linear("sends and receives ended by an abort", |_, endpoint, count| {
        endpoint.flush().unwrap();
        let sends: Vec<_> = (0..count / 2).map(|_| endpoint.start_send_sync(1, vec![0])).collect();
        let receives: Vec<_> = (0..count / 2).map(|_| endpoint.start_recv(2, vec![0])).collect();
        endpoint.abort();
        assert!(sends.into_iter().all(|send| send.wait().is_err()));
        assert!(receives.into_iter().all(|receive| receive.wait().is_err()));
    });
}
