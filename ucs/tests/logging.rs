//! The fallback logger. A process has one logger for life, so this file holds one test.

use ucs::logging::init;
use ucs::settings::{Settings, parse};

#[test]
fn the_first_usable_settings_decide_the_level_and_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let log_to = |level: &str, file: &str| {
        let file = directory.path().join(file).display().to_string();
        init(Settings::empty().set("LOG_LEVEL", level).set("LOG_FILE", file))
    };
    let error = log_to("", "missing/log").unwrap_err().to_string();
    assert!(error.starts_with("UCX_LOG_FILE=") && error.contains("cannot open"), "{error}");
    log_to("off", "unused").unwrap();
    log_to("", "%h.%p.%i.%q%.log").unwrap();
    log_to("trace", "too_late").unwrap();

    log::info!(target: "ucp::worker", "below the default level");
    log::error!(target: "another_library", "not ours to report");
    assert_eq!(parse::clamped("UCX_RC_RETRY_COUNT", "6", 0..=7), Ok(6));
    assert_eq!(parse::clamped("UCX_RC_RETRY_COUNT", "180", 0..=7), Ok(7));
    for _context in 0..2 {
        Settings::empty().set("TSL", "tcp").audit(&[]).iter().for_each(|note| note.log_once());
    }

    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let user = rustix::process::geteuid().as_raw();
    let file = directory.path().join(format!("{host}.{}.{user}.%q%.log", std::process::id()));
    let log = std::fs::read_to_string(file).unwrap();
    assert_eq!(
        log.lines().map(|line| line.split_once("] ucxide ").unwrap().1).collect::<Vec<_>>(),
        [
            "WARN  UCX_RC_RETRY_COUNT=180 is outside the range 0 to 7: using 7",
            "WARN  UCX_TSL (from the program) is not a setting; did you mean UCX_TLS?",
        ]
    );
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1);
}
