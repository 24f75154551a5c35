//! The cost of each request stays about the same, however many are outstanding.
//!
//! A worker talks to itself, and the processor time of its one thread is measured. A cost that grew
//! with the queue would be a hundred times as high for a million as for ten thousand.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use ucxide::{Context, Endpoint, ErrorKind, Message, Owned, Request, Settings, Tags, Worker};

const COUNTS: [u64; 3] = [10_000, 100_000, 1_000_000];
/// For work that would take hours to fail at a million.
const FEWER: [u64; 3] = [1000, 10_000, 100_000];

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

fn context() -> Context {
    let mut settings = Settings::empty();
    settings.set("TLS", "self").set("SERVICE_THREAD", "n").set("MODULES", "^*");
    // A million cancellations take longer than the default to be answered.
    settings.set("CANCEL_TIMEOUT", "inf");
    Context::with_settings(&settings).unwrap()
}

fn assert_linear(name: &str, work: fn(&Worker, &Endpoint, u64)) {
    assert_linear_over(COUNTS, name, work);
}

/// Gives `work` a worker, an endpoint to itself that is not connected yet, and each count.
fn assert_linear_over(counts: [u64; 3], name: &str, work: fn(&Worker, &Endpoint, u64)) {
    let context = context();
    let times = counts.map(|count| {
        let (worker, start) = (context.worker().unwrap(), processor_time());
        work(&worker, &worker.connect(&worker.address()).unwrap(), count);
        drop(worker);
        processor_time() - start
    });
    println!("{name}: {times:.1?} for {counts:?}");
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

/// As MPI packs a tag: the user's tag above, and the source's rank in these bits.
const SOURCE: u64 = 0xf_ffff;

fn packed_tag(number: u64) -> u64 {
    number << 20 | number
}

/// The tags that accept only `packed_tag(number)`. They hide the source or the user's tag in turn.
fn masked_tags(number: u64) -> Tags {
    Tags::masked(packed_tag(number), if number.is_multiple_of(2) { !SOURCE } else { SOURCE })
}

/// Half of the receives name the endpoint.
fn start_masked_recv(
    worker: &Worker,
    endpoint: &Endpoint,
    number: u64,
) -> Request<Vec<u8>, (Vec<u8>, Message)> {
    match number % 4 {
        0 | 1 => worker.start_recv(masked_tags(number), vec![0; 8]),
        _ => endpoint.start_recv(masked_tags(number), vec![0; 8]),
    }
}

/// Every number below `count`, far from in order.
fn scattered(count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |step| step * 7919 % count)
}

#[test]
fn masked_receives_are_matched_in_any_order_in_linear_time() {
    assert_linear_over(FEWER, "masked receives matched in any order", |worker, endpoint, count| {
        let receives: Vec<_> =
            (0..count).map(|number| start_masked_recv(worker, endpoint, number)).collect();
        for number in scattered(count) {
            endpoint.send(packed_tag(number), &number.to_le_bytes()).unwrap();
        }
        for (number, receive) in (0..count).zip(receives) {
            assert_eq!(receive.wait().unwrap().0, number.to_le_bytes());
        }
    });
}

#[test]
fn messages_are_received_with_masks_in_any_order_in_linear_time() {
    assert_linear_over(FEWER, "messages received with masks", |worker, endpoint, count| {
        endpoint.flush().unwrap();
        for number in 0..count {
            drop(endpoint.start_send(packed_tag(number), number.to_le_bytes().to_vec()));
        }
        for number in scattered(count) {
            let (bytes, _) = start_masked_recv(worker, endpoint, number).wait().unwrap();
            assert_eq!(bytes, number.to_le_bytes());
        }
    });
}

/// Asserts that a connection costs a worker about as much after `burden` as before.
fn assert_connections_unaffected<T>(name: &str, burden: fn(&Worker) -> T) {
    let worker = context().worker().unwrap();
    let visit = |_| {
        let start = processor_time();
        let endpoint = worker.connect(&worker.address()).unwrap();
        let named = endpoint.start_recv(Tags::masked(u64::MAX, !SOURCE), Vec::new());
        endpoint.send(u64::MAX >> 1, &[0]).and_then(|()| endpoint.close()).unwrap();
        assert_eq!(named.wait().unwrap_err().error().kind(), ErrorKind::Closed);
        processor_time() - start
    };
    let quickest = || (0..200).map(visit).min().unwrap();
    let before = quickest();
    let _burden = burden(&worker);
    let after = quickest();
    println!("a connection takes {before:.1?}, and {after:.1?} beside {name}");
    assert!(after < 5 * before, "{before:?}, and then {after:?}");
}

#[test]
fn a_connection_ends_as_quickly_beside_a_million_posted_receives() {
    assert_connections_unaffected("a million posted receives", |worker| {
        (0..1_000_000).map(|tag| worker.start_recv(tag, Vec::new())).collect::<Vec<_>>()
    });
}

#[test]
fn a_connection_ends_as_quickly_beside_the_unreceived_messages_of_others() {
    assert_connections_unaffected("half a million unreceived messages", |worker| {
        for _ in 0..50 {
            let endpoint = worker.connect(&worker.address()).unwrap();
            (0..10_000).for_each(|tag| endpoint.send(tag, &[0; 8]).unwrap());
            endpoint.close().unwrap();
        }
    });
}
