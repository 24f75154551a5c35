//! What the processes of a failed launch have said, with the gist picked out of their logs.

use std::fmt::Display;

const LOG_LINES: usize = 100;
const FRAMES: usize = 8;
const PANIC_LINES: usize = 20;
const WARNINGS: usize = 10;
/// How the names or places of the frames start that every backtrace has.
const DULL: &[&str] = &["__rust", "rust_begin", "std::", "core::", "alloc::", "at /rustc/"];

/// How one process ended, and what it wrote.
pub(crate) struct Testimony {
    /// Such as `rank 1 (still running)`.
    pub who: String,
    pub variables: String,
    pub log: String,
}

/// Each process's panics, and the library's last warnings.
pub(crate) fn gist(verdict: &str, testimonies: &[Testimony]) -> String {
    let mut gist = format!("{verdict}\n");
    for Testimony { who, log, .. } in testimonies {
        let warnings: Vec<_> = log.lines().filter(|line| is_warning(line)).collect();
        gist += &format!("{who}\n{}{}", last(WARNINGS, &warnings), indented(&panics(log)));
    }
    gist
}

/// The end of each process's log, with its backtraces shortened.
pub(crate) fn logs(testimonies: &[Testimony]) -> String {
    let show = |Testimony { who, variables, log }: &Testimony| {
        format!("--- {who} with {variables}\n{}", last(LOG_LINES, &shortened(log)))
    };
    testimonies.iter().map(show).collect()
}

/// The logs, with the gist at both ends, since a long output may be cut anywhere.
pub(crate) fn whole(verdict: &str, testimonies: &[Testimony]) -> String {
    let gist = gist(verdict, testimonies);
    format!("{gist}{}--- once more: {gist}", logs(testimonies))
}

fn is_warning(line: &str) -> bool {
    line.contains("] ucxide WARN ") || line.contains("] ucxide ERROR ")
}

/// The lines that give each panic's location and text.
fn panics(log: &str) -> Vec<&str> {
    let mut room = 0;
    let belongs = |line: &&str| {
        room = match *line {
            line if line.starts_with("thread '") && line.contains(" panicked at ") => PANIC_LINES,
            "stack backtrace:" => 0,
            line if line.starts_with("note: run with `RUST_BACKTRACE") => 0,
            _ => usize::saturating_sub(room, 1),
        };
        room > 0
    };
    log.lines().filter(|line| !line.is_empty() && !is_warning(line)).filter(belongs).collect()
}

/// The lines of a log, with only the first few frames of each backtrace that say something.
fn shortened(log: &str) -> Vec<String> {
    let (mut lines, mut kept) = (log.lines().peekable(), Vec::new());
    // How many frames have been kept of the backtrace under way, if one is.
    let mut frames = None;
    while let Some(line) = lines.next() {
        let frame = line.trim().split_once(": ").filter(|(place, _)| place.parse::<u8>().is_ok());
        match (&mut frames, frame) {
            (Some(frames), Some((_, name))) => {
                let place = lines.next_if(|line| line.trim().starts_with("at "));
                let (name, place) = (name.trim_start_matches('<'), place.unwrap_or("").trim());
                let is_dull = |dull: &&str| name.starts_with(dull) || place.starts_with(dull);
                if *frames < FRAMES && !DULL.iter().any(is_dull) {
                    *frames += 1;
                    kept.push(format!("  {} {place}", name.split('<').next().unwrap_or(name)));
                }
            }
            _ if line.starts_with("note: Some details are omitted") => frames = None,
            _ if matches!(line, "" | "running 1 test") => {}
            _ => {
                frames = if line == "stack backtrace:" { Some(0) } else { frames };
                kept.push(line.to_owned());
            }
        }
    }
    kept
}

fn last(most: usize, lines: &[impl Display]) -> String {
    match lines.len().saturating_sub(most) {
        0 => indented(lines),
        earlier => format!("    ({earlier} earlier lines)\n{}", indented(&lines[earlier..])),
    }
}

fn indented(lines: &[impl Display]) -> String {
    lines.iter().map(|line| format!("    {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::{Testimony, whole};

    const WARNING: &str = "[1.000001] [host:7] ucxide WARN  a rail is lost";
    const PANIC: &str = "thread 'sends' (8) panicked at tests/ucp/tags.rs:5:9:\nnot equal\nleft: 1";

    fn report(log: String) -> String {
        whole("rank 0 failed", &[Testimony { who: "rank 0".into(), variables: "A=b".into(), log }])
    }

    #[test]
    fn a_report_starts_and_ends_with_the_panic_and_the_warnings_however_long_the_log() {
        let chatter = "chatter\n".repeat(500);
        let report = report(format!("{WARNING}\n{chatter}\n{PANIC}\nstack backtrace:\n{chatter}"));
        let gist = format!(
            "rank 0 failed\nrank 0\n    {WARNING}\n    {}\n",
            PANIC.replace('\n', "\n    ")
        );
        assert!(report.starts_with(&gist) && report.ends_with(&gist), "{report}");
        assert!(report.lines().count() < 120);
    }

    #[test]
    fn a_backtrace_keeps_its_first_frames_that_are_not_the_standard_librarys() {
        let frame = |number| format!("  {number}: ucp::send{number}\n      at send.rs:{number}\n");
        let report = report(format!(
            "{PANIC}\nstack backtrace:\n   0: core::panicking::panic_fmt\n   0: expect<u8>\n   at /rustc/panicking.rs:1\n{}",
            (1..40).map(frame).collect::<String>()
        ));
        assert!(report.contains("send1 at") && report.contains("send.rs:8\n"), "{report}");
        assert!(!report.contains("panicking") && !report.contains("send9"), "{report}");
    }
}
