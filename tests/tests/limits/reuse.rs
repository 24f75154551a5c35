//! Host buffers of any size reuse memory, and take few descriptors.

use std::mem::MaybeUninit;

use rustix::process::Resource;
use ucxide::Memory;
use ucxide_tests::usage::{Usage, limit};
use ucxide_tests::{Job, pattern};

use crate::fixture::*;

fn page_faults() -> i64 {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the call fills the struct, for which zeros are valid too.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_minflt
    }
}

#[test]
fn a_buffer_that_has_just_been_freed_comes_back_zeroed_and_with_no_page_faults() {
    Job::new(1).once().set("UCX_SHM_HUGE_PAGE_LIMIT", "0").run(|rank| {
        for length in [100_000, (1 << 20) + 1, 40 << 20] {
            let faults = (0..4).map(|_| {
                let before = page_faults();
                let mut buffer = zeros(rank, Memory::HOST, length);
                assert!(buffer.as_slice().unwrap().iter().all(|&byte| byte == 0));
                buffer.as_mut_slice().unwrap().fill(7);
                page_faults() - before
            });
            assert_eq!(faults.min(), Some(0), "{length}");
        }
    });
}

#[test]
fn more_long_buffers_than_descriptors_keep_their_bytes_and_all_is_released_in_the_end() {
    Job::new(1).once().set("UCX_SHM_HUGE_PAGE_LIMIT", "0").run(|rank| {
        limit(Resource::Nofile, Some(128));
        rank.worker();
        let before = Usage::now().descriptors;
        let make = |seed: usize| {
            let mut buffer = zeros(rank, Memory::HOST, (513 << 10) + seed * 37 % 101 * 1024);
            let last = buffer.len() - 64;
            for at in [0, last] {
                assert_all(&buffer.as_slice().unwrap()[at..][..64], 0);
                buffer.write(at, &pattern::bytes(seed as u64, 64)).unwrap();
            }
            (seed, buffer)
        };
        let mut buffers: Vec<_> = (0..1100).map(make).collect();
        buffers.retain(|(seed, _)| seed % 5 < 2);
        buffers.extend((2000..2400).map(make));
        for (seed, buffer) in buffers {
            let bytes = buffer.as_slice().unwrap();
            [&bytes[..64], &bytes[bytes.len() - 64..]]
                .into_iter()
                .for_each(|end| pattern::check(seed as u64, end));
        }
        rank.until(|| Usage::now().descriptors == before);
    });
}
