//! What safe code can do to a transfer: panic in the middle of one, or race with it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{panic, thread};

use ucxide::{Access, Memory};
use ucxide_tests::{Job, machine, pattern};

use crate::fixture::*;

struct PanickingLogger {
    armed: AtomicBool,
    panics: AtomicUsize,
}

impl log::Log for PanickingLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.armed.load(Relaxed) && record.target().starts_with("ucp") {
            self.panics.fetch_add(1, Relaxed);
            // This passes over the hook by which a panic ends a rank.
            panic::resume_unwind(Box::new("the logger is broken"));
        }
    }

    fn flush(&self) {}
}

#[test]
fn a_logger_that_panics_does_not_unwind_a_call_that_has_lent_its_buffer() {
    static LOGGER: PanickingLogger =
        PanickingLogger { armed: AtomicBool::new(false), panics: AtomicUsize::new(0) };
    // Each table of protocols is logged by the first transfer that needs it.
    Job::pair().once().unconnected().set("UCX_PROTO_INFO", "y").run(|rank| {
        log::set_logger(&LOGGER).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        rank.connect();
        LOGGER.armed.store(true, Relaxed);
        if rank.index() == 0 {
            rank.endpoint().send(1, &filled(rank, Memory::HOST, 7, LONG)).unwrap();
        } else {
            let mut buffer = zeros(rank, Memory::HOST, LONG);
            rank.endpoint().recv(1, &mut buffer).unwrap();
            pattern::check_buffer(7, &buffer);
            assert!(LOGGER.panics.load(Relaxed) > 0);
        }
    });
}

#[test]
fn threads_that_race_in_a_region_read_only_bytes_that_were_written() {
    Job::new(1).once().unconnected().run(|rank| {
        let region = rank.context().register(vec![1; 4099].into(), Access::Local).unwrap();
        thread::scope(|scope| {
            for value in [1, 2] {
                let region = &region;
                scope.spawn(move || {
                    for _ in 0..machine::count(200) {
                        region.write(0, &[value; 4099]).unwrap();
                        assert!(contents(region).iter().all(|byte| matches!(byte, 1 | 2)));
                    }
                });
            }
        });
    });
}
