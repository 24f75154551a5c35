//! Log records on their way to `logging`. A worker logs under its lock, so they are only queued here.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::prelude::*;

use crate::mailbox::{Mailbox, ring};

/// Beyond this many waiting records, more are only counted.
const MAX_WAITING: usize = 1 << 16;

/// Each record's level in `logging`, and its text.
static RECORDS: Mailbox<(i32, String)> = Mailbox::new();
/// The records that have been made since the mailbox was last emptied.
static MADE: AtomicUsize = AtomicUsize::new(0);

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        if MADE.fetch_add(1, Relaxed) < MAX_WAITING
            && RECORDS.push((python_level(record.level()), record.args().to_string()))
        {
            ring();
        }
    }

    fn flush(&self) {}
}

fn python_level(level: Level) -> i32 {
    match level {
        Level::Error => 40,
        Level::Warn => 30,
        Level::Info => 20,
        Level::Debug => 10,
        Level::Trace => 5,
    }
}

/// Has records made from this level of `logging` up.
#[pyfunction]
pub fn set_log_level(lowest: i32) {
    // Only the first call installs it.
    _ = log::set_logger(&Logger);
    let wanted = Level::iter().filter(|&level| python_level(level) >= lowest).last();
    log::set_max_level(wanted.map_or(LevelFilter::Error, |level| level.to_level_filter()));
}

/// Takes the waiting records, as pairs of a level and a text.
#[pyfunction]
pub fn take_log_records() -> Vec<(i32, String)> {
    let dropped = MADE.swap(0, Relaxed).saturating_sub(MAX_WAITING);
    let mut records = RECORDS.take();
    if dropped > 0 {
        let text = format!("{dropped} log records were dropped, since `logging` fell behind");
        records.push((python_level(Level::Warn), text));
    }
    records
}
