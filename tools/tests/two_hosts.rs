//! `ucxide check HOST` against `ucxide check --listen`, on loopback.

mod check_pair;
#[expect(dead_code, reason = "other suites use the rest")]
mod program;

use std::io::{BufRead as _, BufReader, Read as _};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Stdio};

use check_pair::{Listener, check, detail, lines};
use program::{Run, eventually, run, text, ucxide};
use rustix::net::{AddressFamily, SocketType};

/// No module is loaded, so the machine's own GPUs and cards make no difference.
const BARE: (&str, &str) = ("UCX_MODULES", "^*");

#[track_caller]
fn assert_fails(run: &Run, code: i32, words: &str) {
    let said = run.stdout.contains(words) || run.stderr.contains(words);
    assert!(run.code == Some(code) && said, "{run:?}");
}

#[test]
fn every_operation_runs_from_both_sides_with_its_path_and_speed() {
    for (transports, carrier) in [("tcp", "tcp"), ("mm", "shm")] {
        let variables = [BARE, ("UCX_TLS", transports)];
        let results = check("", &variables, &variables, 0);
        let passed = lines(&results, "default host/host", "passed");
        assert_eq!(passed.len(), 10, "{results:#}");
        for (line, side) in passed.iter().flat_map(|it| [(it, "from_here"), (it, "from_there")]) {
            let figures = &line["figures"][side];
            assert_eq!(figures["transports"][0], carrier, "{line:#}");
            assert!(figures["seconds"].as_f64().unwrap() > 0.0, "{line:#}");
            if line["check"] != "atomics" {
                assert!(figures["protocol"].is_string() && figures["bytes"] == 4 << 20, "{line:#}");
            }
        }
        for side in ["here", "there"] {
            assert!(detail(&results, &format!("RDMA {side}"), "skipped").contains("no RDMA port"));
            assert!(detail(&results, &format!("GPUs {side}"), "skipped").contains("no GPU"));
        }
    }
}

#[test]
fn only_a_caller_with_the_secret_is_served_and_others_do_not_use_up_the_listener() {
    let variables = [BARE, ("UCX_JOB_SECRET", "swordfish")];
    let listener = Listener::start(&variables);
    let mut stranger = listener.caller("", &[BARE]);
    TcpStream::connect(stranger.get_args().nth(1).unwrap().to_str().unwrap()).unwrap();
    assert_fails(&run(&mut stranger), 1, "give both sides the same UCX_JOB_SECRET");
    let printed = text(&mut listener.caller("--max-size 1k", &variables));
    assert_eq!(printed.matches("MiB/s from here").count(), 9, "{printed}");
    assert_eq!(listener.end().code, Some(0));
}

#[test]
fn settings_with_no_transport_in_common_fail_with_the_reason() {
    let results = check("", &[BARE, ("UCX_TLS", "mm")], &[BARE, ("UCX_TLS", "tcp")], 1);
    assert!(detail(&results, "default", "failed").contains("UCX_TLS"), "{results:#}");
}

#[test]
fn a_side_that_never_comes_is_an_error_that_names_the_place() {
    let alone = run(&mut ucxide("check --listen 127.0.0.1:0 --wait 50ms"));
    assert_fails(&alone, 1, "no caller came to 127.0.0.1:");

    // A socket that does not listen keeps its port from others, and refuses callers.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &std::net::SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let place = std::net::TcpListener::from(socket);
    let address = place.local_addr().unwrap();
    let refused = run(&mut ucxide(&format!("check {address}")));
    assert_fails(&refused, 1, &format!("cannot connect to {address}: "));
    assert_fails(&refused, 1, "start `ucxide check --listen` there first");
    let taken = run(&mut ucxide(&format!("check --listen {address}")));
    assert_fails(&taken, 1, &format!("cannot listen on {address}"));
}

/// A listener, and a caller that has printed its first result. Both are then in mid-check, or on a
/// busy machine past its end.
fn under_way() -> (Listener, Child, BufReader<ChildStdout>) {
    let variables = [BARE, ("UCX_TLS", "tcp")];
    let listener = Listener::start(&variables);
    let mut caller = listener.caller("", &variables);
    let mut caller = caller.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(caller.stdout.take().unwrap());
    assert!(output.by_ref().lines().any(|line| line.unwrap().starts_with("passed")));
    (listener, caller, output)
}

#[test]
fn the_listener_ends_if_the_caller_is_killed() {
    let (listener, mut caller, _output) = under_way();
    caller.kill().and_then(|()| caller.wait()).unwrap();
    let ended = listener.end();
    if !ended.stdout.contains("No check failed") {
        assert_fails(&ended, 1, "lost the caller");
    }
}

#[test]
fn the_caller_ends_if_the_listener_is_killed() {
    let (listener, mut caller, mut output) = under_way();
    drop(listener);
    let code = eventually(|| caller.try_wait().unwrap()).unwrap().code();
    let mut stdout = String::new();
    output.read_to_string(&mut stdout).unwrap();
    if !stdout.contains("10 passed, 0 failed") {
        assert_fails(&Run { code, stdout, stderr: String::new() }, 1, "lost the listener");
    }
}

#[test]
fn flags_that_make_no_sense_are_refused() {
    for (flags, words) in [
        ("127.0.0.1:http", "expected a port"),
        ("127.0.0.1 --listen 127.0.0.1", "cannot be used with"),
        ("127.0.0.1 --max-size 1g", "from 8 to 64m"),
        ("--max-size 1k", "HOST"),
        ("--listen 127.0.0.1:0 --wait inf", "up to 24h"),
    ] {
        assert_fails(&run(&mut ucxide(&format!("check {flags}"))), 2, words);
    }
}
