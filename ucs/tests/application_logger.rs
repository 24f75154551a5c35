//! An application's own logger. A process has one logger for life, so this file holds one test.

use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};
use ucs::settings::Settings;

struct Recorder(Mutex<Vec<String>>);

impl Log for Recorder {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn the_logger_of_the_application_keeps_its_messages_and_its_level() {
    static RECORDER: Recorder = Recorder(Mutex::new(Vec::new()));
    ucs::logging::init(Settings::empty().set("LOG_LEVEL", "off")).unwrap();
    log::set_logger(&RECORDER).unwrap();
    log::set_max_level(LevelFilter::Info);

    ucs::logging::init(Settings::empty().set("LOG_LEVEL", "error")).unwrap();
    log::info!(target: "ucp", "heard");
    assert_eq!(*RECORDER.0.lock().unwrap(), ["heard"]);
}
