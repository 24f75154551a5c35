//! What the processes of a failed launch have said, with the gist picked out of their logs.

const LOG_LINES: usize = 100;
const FRAMES: usize = 8;
const PANIC_LINES: usize = 20;
const WARNINGS: usize = 10;
/// How the names of frames start that are the same in every backtrace.
const DULL: &[&str] = &["__rust", "rust_begin", "std::", "core::", "alloc::", "ucxide_tests::job"];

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
fn shortened(log: &str) -> Vec<&str> {
    // The frames shown of the backtrace under way, if one is, and whether the latest is among them.
    let (mut frames, mut shown) = (None, false);
    let keep = |line: &&str| {
        let text = line.trim_start();
        let frame = text.split_once(": ").filter(|(number, _)| number.parse::<u32>().is_ok());
        match (frames, frame) {
            (Some(count), Some((_, name))) => {
                let name = name.trim_start_matches('<');
                shown = count < FRAMES && !DULL.iter().any(|dull| name.starts_with(dull));
                frames = Some(count + usize::from(shown));
                shown
            }
            (Some(_), None) if text.starts_with("at ") => shown,
            _ if text.starts_with("note: Some details are omitted") => {
                frames = None;
                false
            }
            _ => {
                frames = if text == "stack backtrace:" { Some(0) } else { frames };
                !matches!(text, "" | "running 1 test")
            }
        }
    };
    log.lines().filter(keep).collect()
}

fn last(most: usize, lines: &[&str]) -> String {
    match lines.len().saturating_sub(most) {
        0 => indented(lines),
        earlier => format!("    ({earlier} earlier lines)\n{}", indented(&lines[earlier..])),
    }
}

fn indented(lines: &[&str]) -> String {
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
            "{PANIC}\nstack backtrace:\n   0: core::panicking::panic_fmt\n      at panicking.rs:1\n{}",
            (1..40).map(frame).collect::<String>()
        ));
        assert!(report.contains("send1\n") && report.contains("send.rs:8\n"), "{report}");
        assert!(!report.contains("panicking") && !report.contains("send9"), "{report}");
    }
}
