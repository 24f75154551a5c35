//! Following the application's work.

use std::sync::mpsc::{self, Receiver};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use test_driver::{Outcomes, call, get, status};
use uct::{Posted, Precedent, Token};

use crate::fixture::{alone, open, rocm};

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn following_a_stalled_stream_of_another_device_many_times_never_blocks() {
    extern "C" fn block(gate: *mut Receiver<()>) {
        // SAFETY: the box was made for this one call. The limit ends a test that would hang.
        let _ = unsafe { Box::from_raw(gate) }.recv_timeout(std::time::Duration::from_secs(60));
    }

    // A stalled stream would also block the calls of other tests that wait for the whole device.
    alone(&[], || {
        call("hipSetDevice", &[1]);
        let stream = get("hipStreamCreateWithFlags", &[1]);
        let event = get("hipEventCreateWithFlags", &[2]);
        let (release, gate) = mpsc::channel::<()>();
        let gate = Box::into_raw(Box::new(gate));
        call("hipLaunchHostFunc", &[stream, block as *const () as usize, gate as usize]);
        call("hipEventRecord", &[event, stream]);
        call("hipSetDevice", &[0]);

        let (mut interface, mut ended) =
            (open("hip_copy", &[]).interface().unwrap(), Outcomes::default());
        let precedents = [Precedent::Stream(stream), Precedent::Event(event)];
        for (token, precedent) in (1..=24).zip(precedents.into_iter().cycle()) {
            // SAFETY: the handles are valid.
            assert_eq!(unsafe { interface.follow(precedent, Token(token)) }, Ok(Posted::Pending));
        }
        assert!(interface.arm());
        interface.progress(false, &mut ended).unwrap();
        assert_eq!((ended.0.len(), get("hipGetDevice", &[])), (0, 0));

        // Polling leaves no `hipErrorNotReady`, and takes no error that the runtime would keep.
        for device in [1, 0] {
            call("hipSetDevice", &[device]);
            let own = status("hipSetDevice", &[7]);
            interface.progress(true, &mut ended).unwrap();
            assert_eq!(status("hipGetLastError", &[]), if rocm() >= 7 { own } else { 0 });
        }

        drop(release);
        while ended.0.len() < 24 {
            if interface.arm() {
                let descriptor = interface.descriptor().unwrap();
                let patience = Timespec { tv_sec: 60, tv_nsec: 0 };
                assert_eq!(
                    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&patience)),
                    Ok(1)
                );
            }
            interface.progress(true, &mut ended).unwrap();
        }
        ended.0.sort_by_key(|&(token, _)| token);
        assert_eq!(ended.0, Vec::from_iter((1..=24).map(|token| (token, Ok(())))));
    });
}
