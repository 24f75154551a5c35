//! The runtime on a fake driver.

use std::sync::mpsc;
use std::task::Poll;
use std::thread;

use ucs::memory::MemoryKind;

use super::*;
use crate::driver::Devices;
use crate::driver::fake::Fake;

fn start(options: Options) -> (&'static Fake, Runtime) {
    let fake = Fake::leak();
    (fake, Runtime::new(fake, options).unwrap())
}

fn with_streams(count: usize) -> (&'static Fake, Runtime) {
    start(Options { max_streams: count.try_into().unwrap(), ..Options::default() })
}

/// Leaves one stream pending, and gives its work's number and completion.
fn occupy(fake: &Fake, pool: &StreamPool) -> (u64, Completion) {
    let lease = pool.try_acquire().unwrap().unwrap();
    let (work, completion) = (fake.work(lease.stream()), lease.completion().unwrap());
    lease.finish(completion.clone());
    (work, completion)
}

#[test]
fn a_device_gets_its_context_on_first_use_and_once() {
    let (fake, runtime) = start(Options::default());
    runtime.properties(1).unwrap();
    assert!(!fake.is_active(0) && !fake.is_active(1));
    assert!(Arc::ptr_eq(runtime.device(1).unwrap(), runtime.device(1).unwrap()));
    assert!(!fake.is_active(0) && fake.is_active(1));
    assert_eq!(fake.objects(), 0);
}

#[test]
fn a_device_that_does_not_exist_or_is_left_out_is_an_error() {
    let refusal = |options| Runtime::new(Fake::leak(), options).err().unwrap().to_string();
    let listed = refusal(Options { devices: Some(vec![0, 2]), ..Options::default() });
    assert!(listed.starts_with("the set of devices names GPU 2"), "{listed}");
    let default = refusal(Options { default_device: Some(7), ..Options::default() });
    assert!(default.starts_with("the default device names GPU 7"), "{default}");

    let (_, runtime) = start(Options { devices: Some(vec![1]), ..Options::default() });
    for ordinal in [0, 2] {
        assert_eq!(runtime.device(ordinal).err().unwrap().kind(), ErrorKind::NoDevice);
    }
    assert_eq!(runtime.default_device().unwrap().context().ordinal(), 1);
}

#[test]
fn the_default_device_is_the_chosen_one_else_the_current_one_else_one_in_use() {
    let default = |runtime: &Runtime| runtime.default_device().unwrap().context().ordinal();
    let (_, runtime) = start(Options::default());
    let second = runtime.device(1).unwrap();
    assert_eq!(default(&runtime), 1);
    runtime.device(0).unwrap();
    assert_eq!(default(&runtime), 0);
    let _guard = second.context().enter().unwrap();
    assert_eq!(default(&runtime), 1);
    assert_eq!(default(&start(Options { default_device: Some(0), ..Options::default() }).1), 0);
}

#[test]
fn a_guard_restores_the_callers_device_or_lack_of_one() {
    let (fake, runtime) = start(Options::default());
    let outer = runtime.device(0).unwrap().context().enter().unwrap();
    let inner = runtime.device(1).unwrap().context().run(|driver| Ok(driver.current_device()));
    assert_eq!((inner, fake.current_device()), (Ok(Some(1)), Some(0)));
    drop(outer);
    assert_eq!(fake.current_device(), None);
}

#[test]
fn the_pool_is_bounded_and_a_stream_returns_only_when_its_work_is_done() {
    let (fake, runtime) = start(Options::default());
    let pool = runtime.device(0).unwrap().streams();
    let mut leases: Vec<_> = std::iter::from_fn(|| pool.try_acquire().unwrap()).take(9).collect();
    assert_eq!(pool.counts(), Counts { idle: 0, leased: 8, pending: 0 });

    let work = fake.work(leases.pop().unwrap().stream());
    assert_eq!(pool.counts(), Counts { idle: 0, leased: 7, pending: 1 });
    assert!(pool.try_acquire().unwrap().is_none());

    fake.finish(work);
    assert_eq!(pool.counts(), Counts { idle: 1, leased: 7, pending: 0 });
    assert!(pool.try_acquire().unwrap().is_some());
}

#[test]
fn a_blocking_acquire_waits_for_the_lease_and_then_for_its_work() {
    let (fake, runtime) = with_streams(1);
    let pool = runtime.device(0).unwrap().streams();
    let lease = pool.acquire().unwrap();
    let work = fake.work(lease.stream());
    thread::scope(|scope| {
        let waiter = scope.spawn(|| pool.acquire().unwrap().wait());
        drop(lease);
        fake.await_waiter();
        assert!(!waiter.is_finished());
        fake.finish(work);
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
}

#[test]
fn tickets_are_served_in_order_and_before_newcomers() {
    let (fake, runtime) = with_streams(1);
    let pool = runtime.device(0).unwrap().streams();
    let (work, last) = occupy(fake, pool);
    let (first, second) = (pool.enqueue(), pool.enqueue());
    assert!(pool.redeem(&first).unwrap().is_none() && pool.resume(&last).is_none());
    assert!(pool.next_return().unwrap().is(&last));

    fake.finish(work);
    assert!(pool.redeem(&second).unwrap().is_none());
    assert!(pool.redeem(&first).unwrap().is_some());
    drop(first);
    assert!(pool.try_acquire().unwrap().is_none());
    assert!(pool.redeem(&second).unwrap().is_some());
}

#[test]
fn a_ticket_whose_holder_stays_away_holds_nobody_up_for_long() {
    let (_, runtime) = with_streams(1);
    let pool = runtime.device(0).unwrap().streams();
    let (absent, present) = (pool.enqueue(), pool.enqueue());
    assert!(pool.redeem(&present).unwrap().is_none());
    thread::sleep(std::time::Duration::from_millis(20));
    assert!(pool.redeem(&present).unwrap().is_some());
    drop(present);
    assert!(pool.redeem(&absent).unwrap().is_some());
}

#[test]
fn a_pending_stream_can_be_resumed_by_its_last_completion() {
    let (fake, runtime) = with_streams(1);
    let pool = runtime.device(0).unwrap().streams();
    let (_, last) = occupy(fake, pool);
    let work = fake.work(pool.resume(&last).unwrap().stream());
    assert!(pool.resume(&last).is_none());
    fake.finish(work);
}

#[test]
fn a_completion_can_be_polled_awaited_watched_and_awaited_by_another_stream() {
    let (fake, runtime) = start(Options::default());
    let device = runtime.device(0).unwrap();
    let (work, completion) = occupy(fake, device.streams());

    let other = runtime.device(1).unwrap().streams().acquire().unwrap();
    completion.hold(other.stream()).unwrap();
    let later = other.completion().unwrap();
    let (sender, called) = mpsc::channel();
    device.notify(&completion, Box::new(move || sender.send(()).unwrap())).unwrap();
    assert!(completion.poll().is_pending() && later.poll().is_pending());
    assert!(called.try_recv().is_err());

    fake.finish(work);
    assert_eq!((completion.wait(), later.poll()), (Ok(()), Poll::Ready(Ok(()))));
    assert!(called.try_recv().is_ok());
}

#[test]
fn events_and_streams_are_reused() {
    let (fake, runtime) = start(Options::default());
    for _ in 0..100 {
        let (work, completion) = occupy(fake, runtime.device(0).unwrap().streams());
        fake.finish(work);
        completion.wait().unwrap();
    }
    assert_eq!(fake.objects(), 2);
}

#[test]
fn a_buffer_is_freed_only_after_the_work_that_uses_it() {
    let (fake, runtime) = start(Options::default());
    let device = runtime.device(0).unwrap();
    let mut buffer = device.allocate(MemoryKind::PLAIN, 100).unwrap();
    let (work, completion) = occupy(fake, device.streams());
    buffer.used_until(completion);
    assert!(!buffer.is_idle());
    thread::scope(|scope| {
        scope.spawn(|| drop(buffer));
        fake.await_waiter();
        assert_eq!((runtime.live_allocations(), fake.releases()), (1, vec![]));
        fake.finish(work);
    });
    assert_eq!((runtime.live_allocations(), fake.releases()), (0, vec!["memory"]));
}

#[test]
fn state_is_kept_by_type_and_dropped_before_the_streams() {
    struct Plugin(&'static Fake);
    impl Drop for Plugin {
        fn drop(&mut self) {
            self.0.note_release("state").unwrap();
        }
    }

    let (fake, runtime) = start(Options::default());
    let device = runtime.device(0).unwrap();
    drop(device.streams().acquire().unwrap());
    device.state(|| Plugin(fake));
    assert_eq!([device.state(|| 1), device.state(|| 2)].map(|value| *value), [1, 1]);
    drop(runtime);
    assert_eq!(fake.releases(), ["state", "stream", "event", "context"]);
}

#[test]
fn a_device_sizes_its_pool_of_streams_and_aligns_its_buffers() {
    let (fake, runtime) = start(Options::default());
    let streams = |ordinal| {
        let pool = runtime.device(ordinal).unwrap().streams();
        std::iter::from_fn(|| pool.try_acquire().unwrap()).collect::<Vec<_>>().len()
    };
    fake.finish(u64::MAX);
    assert_eq!([streams(0), streams(1)], [8, 4]);
    let buffer = runtime.device(0).unwrap().allocate(MemoryKind::PLAIN, 257).unwrap();
    assert_eq!(buffer.span().length, 512);
}

#[test]
fn a_small_device_keeps_fewer_streams_for_waits() {
    let (fake, runtime) = start(Options::default());
    let destroyed = || fake.releases().into_iter().filter(|&what| what == "stream").count();
    for (ordinal, kept) in [(0, 8), (1, 4)] {
        let (device, before) = (runtime.device(ordinal).unwrap(), destroyed());
        let (work, completion) = occupy(fake, device.streams());
        (0..10).for_each(|_| device.notify(&completion, Box::new(|| ())).unwrap());
        assert_eq!(destroyed() - before, 10 - kept);
        fake.finish(work);
    }
}
