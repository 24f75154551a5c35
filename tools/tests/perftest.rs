//! `ucxide perftest` between real processes.

mod perftest_pair;

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use perftest_pair::{Ended, HEADER, Process, figures, run, run_briefly};

const TRANSFERS: [&str; 11] = [
    "tag_lat",
    "tag_bw",
    "tag_sync_lat",
    "tag_sync_bw",
    "ucp_am_lat",
    "ucp_am_bw",
    "ucp_put_lat",
    "ucp_put_bw",
    "ucp_get",
    "stream_lat",
    "stream_bw",
];

/// The flags for each test at a short and a long size, with and without `-V`.
fn every_test() -> Vec<String> {
    let sized = |tests: &[&str], sizes: [&str; 2]| -> Vec<String> {
        let flags = |test| sizes.map(|size| format!("-t {test} -s {size}"));
        tests.iter().flat_map(flags).collect()
    };
    let tests = [
        sized(&TRANSFERS, ["8", "300001"]),
        sized(&["ucp_put_list", "ucp_get_list"], ["24:5", "4096:64"]),
        sized(&["ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap"], ["4", "8 -O 5"]),
    ];
    tests.iter().flatten().flat_map(|flags| [flags.clone(), format!("{flags} -V")]).collect()
}

fn assert_fails(ended: &Ended, reason: &str) {
    assert!(
        ended.code == Some(1) && ended.errors.contains(reason),
        "expected {reason:?}: {ended:?}"
    );
}

#[test]
fn every_test_runs_over_shared_memory() {
    every_test().iter().for_each(|flags| run_briefly("sm", flags));
}

#[test]
fn every_test_runs_over_tcp() {
    every_test().iter().for_each(|flags| run_briefly("tcp", flags));
}

#[test]
fn every_test_runs_within_one_process() {
    for flags in every_test() {
        let ended = Process::start("all", &format!("-l -n 70 -w 3 -f -v {flags}")).end();
        assert!(ended.code == Some(0), "{flags}: {ended:?}");
        assert_eq!(figures(&ended.output)[0], 70.0);
    }
}

#[test]
fn every_byte_arrives_whatever_the_flags() {
    for flags in [
        "-t tag_bw -s 0",
        "-t tag_bw -C -e -I -z -M multi",
        "-t tag_bw -U -s 64k -O 3",
        "-t tag_sync_lat -U -C -E sleep",
        "-t tag_bw -s 1m -O 2 --alloc heap -E sleep",
        "-t tag_bw -s 16,48,8192:3 -D iov -i 9000",
        "-t tag_lat -s 1024:16 -D contig,iov -i 1100",
        "-t ucp_am_bw -H 100 -y",
        "-t ucp_put_bw -s 100:7 -D iov -i 128",
        "-t ucp_put_lat -s 100,3 -D iov -i 128",
        "-t ucp_get -s 100:7 -D iov,contig -i 128 -O 4 -m heap,host",
        "-t stream_bw -s 70001 -O 4",
    ] {
        for transports in ["sm", "tcp"] {
            run_briefly(transports, flags);
            run_briefly(transports, &format!("{flags} -V"));
        }
    }
}

#[test]
fn threads_add_up_their_iterations() {
    assert_eq!(figures(&run("sm", "-t tag_bw -T 3 -n 50 -w 3 -V -f -v"))[0], 150.0);
}

#[test]
fn the_table_ends_with_the_final_row() {
    let output = run("sm", "-t tag_lat -n 20 -w 0 -R 99");
    assert!(output.contains("| 99.0%ile |") && output.contains("latency (usec)"), "{output}");
    let row: Vec<_> = output.lines().last().unwrap().split_whitespace().collect();
    assert_eq!((&row[..2], row.len()), (&["Final:", "20"][..], 9));
}

#[test]
fn batch_files_run_every_combination_over_the_command_line() {
    let folder = tempfile::tempdir().unwrap();
    let (tests, counts) = (folder.path().join("tests"), folder.path().join("counts"));
    std::fs::write(&tests, "\u{feff}# Two tests\nsend -t tag_bw\n\nget -t ucp_get # the other\n")
        .unwrap();
    std::fs::write(&counts, "usual\r\nfew -n 7\r\n").unwrap();
    let flags = format!("-b {} -b {} -n 30 -w 3 -V -f -v", tests.display(), counts.display());
    let output = run("sm", &flags);
    let header = format!("tests,counts,{HEADER}");
    let starts = [&header, "send,usual,30,", "send,few,7,", "get,usual,30,", "get,few,7,"];
    assert_eq!(output.lines().count(), starts.len(), "{output}");
    assert!(output.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{output}");
}

/// Passes connections on to `port`, but has the server use another pattern.
fn change_the_seed(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    thread::spawn(move || -> io::Result<()> {
        for (index, client) in listener.incoming().enumerate().take(8) {
            let (mut client, mut server) = (client?, TcpStream::connect(("127.0.0.1", port))?);
            let (mut requests, mut line) = (BufReader::new(client.try_clone()?), String::new());
            // The first is the control connection, and the others are the workers'.
            if index == 0 {
                requests.read_line(&mut line)?;
                let mut message: serde_json::Value = serde_json::from_str(&line)?;
                message["test"][0] = (!message["test"][0].as_u64().unwrap()).into();
                writeln!(server, "{message}")?;
            }
            let mut answers = server.try_clone()?;
            thread::spawn(move || {
                io::copy(&mut answers, &mut client).and(client.shutdown(Shutdown::Write))
            });
            thread::spawn(move || {
                io::copy(&mut requests, &mut server).and(server.shutdown(Shutdown::Write))
            });
        }
        Ok(())
    });
    own_port
}

#[test]
fn a_mismatch_fails_both_sides_and_both_say_why() {
    let others = ["tag_bw -T 2", "ucp_put_list -s 64:8", "ucp_get_list -s 64:8"];
    for test in TRANSFERS.iter().chain(&others) {
        let (server, port) = Process::serve("sm");
        let flags = format!("127.0.0.1 -p {} -t {test} -n 100 -V", change_the_seed(port));
        assert_fails(&Process::start("sm", &flags).end(), "mismatch in iteration 0");
        assert_fails(&server.end(), "mismatch in iteration 0");
    }
}

/// Starts a test that would run for years, and waits for its first periodic row.
fn start_endless(transports: &str, flags: &str) -> (Process, Process) {
    let (server, port) = Process::serve(transports);
    let flags = format!("127.0.0.1 -p {port} -n 1000000000000000 -w 1 -v {flags}");
    let mut client = Process::start(transports, &flags);
    assert_eq!(client.line().trim_end(), HEADER);
    assert_eq!(client.line().split(',').count(), 8);
    (server, client)
}

#[test]
fn a_dead_server_is_an_error() {
    for (transports, flags) in [
        ("sm", "-t tag_lat"),
        ("sm", "-t ucp_put_lat"),
        ("sm", "-t ucp_put_bw"),
        ("sm", "-t ucp_fadd"),
        ("tcp", "-t tag_bw -E sleep"),
    ] {
        let (server, client) = start_endless(transports, flags);
        drop(server);
        assert_fails(&client.end(), "peer");
    }
}

#[test]
fn a_dead_client_is_an_error() {
    for (transports, flags) in [("sm", "-t tag_bw -T 2"), ("tcp", "-t ucp_get")] {
        let (server, client) = start_endless(transports, flags);
        drop(client);
        assert_fails(&server.end(), "peer");
    }
}

#[test]
fn the_client_learns_why_the_server_cannot_run_a_test() {
    let (server, port) = Process::serve("sm");
    let client = Process::start("sm", &format!("127.0.0.1 -p {port} -t tag_bw -m host,absent"));
    assert_fails(&client.end(), "the server failed: cannot allocate 8 bytes of absent memory");
    assert_fails(&server.end(), "absent memory");
}

#[test]
fn a_ping_pong_whose_send_is_refused_does_not_wait_for_the_answer() {
    let (server, port) = Process::serve("sm");
    let client = Process::start("sm", &format!("127.0.0.1 -p {port} -t ucp_am_lat -H 9000 -w 0"));
    assert_fails(&client.end(), "header holds");
    assert_fails(&server.end(), "header holds");
}

#[test]
fn a_client_of_another_program_is_refused() {
    let (server, port) = Process::serve("sm");
    let mut stranger = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stranger.write_all(&[1, 0, 0, 0]).unwrap();
    assert_fails(&server.end(), "the client is not this version of `ucxide perftest`");
}

#[test]
fn counts_and_sizes_take_suffixes() {
    let flags = "-l -f -v -t ucp_am_bw -n 1k -w 1k -O 1k -H 1k -D iov -s 8:2 -i 1k";
    let ended = Process::start("all", flags).end();
    assert_eq!(figures(&ended.output)[0], 1024.0, "{ended:?}");
    run_briefly("sm", "-t ucp_get_list -s 8:1k");
}

#[test]
fn a_server_that_was_given_a_test_says_that_it_is_the_server() {
    for (flags, says_so) in [("-t tag_bw", true), ("-s 1k", true), ("", false)] {
        let mut server = Process::start("sm", &format!("--bind 127.0.0.1 -p 0 {flags}"));
        let address = server.line().trim().rsplit(' ').next().unwrap().replace(':', " -p ");
        assert_eq!(Process::start("sm", &format!("{address} -t tag_bw -n 1")).end().code, Some(0));
        assert_eq!(server.end().errors.contains("this is the server"), says_so, "{flags}");
    }
}

#[test]
fn a_batch_file_in_utf_16_is_read_and_its_misspelt_test_gets_a_suggestion() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let units = "\u{feff}first -t tag_wb\r\n".encode_utf16();
    std::fs::write(&file, units.flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let ended = Process::start("all", &format!("-l -b {}", file.path().display())).end();
    assert_fails(&ended, "did you mean tag_bw?");
}

#[test]
fn bad_flags_are_named() {
    for (flags, reason) in [
        ("", "pass -t"),
        ("-t am_lat", "tag_lat"),
        ("-t tag_bw -s 8,x", "expected sizes"),
        ("-t tag_bw -s 8:0", "expected sizes"),
        ("-t tag_bw -s 8:9999999", "at most 1048576 parts"),
        ("-t tag_bw -n 0", "-n"),
        ("-t tag_bw -T 0", "-T"),
        ("-t tag_bw -m cuda-fast", "names no memory"),
        ("-t tag_bw -D bcopy", "expected one of contig, iov"),
        ("-t tag_bw -D contig,iob", "did you mean iov?"),
        ("-t tag_bw -m cuda-manged", "did you mean managed?"),
        ("-t tag_wb", "similar value exists: 'tag_bw'"),
        ("-t tag_bw -T 2k", "from 1 to 1024"),
        ("-t tag_bw -H 64k", "below 64k"),
        ("-t tag_bw -D iov -s 64:2 -i 8", "-i 8 is less than"),
        ("-t tag_bw -E spin", "poll, sleep"),
        ("-t tag_bw -R 101", "from 0 to 100"),
        ("-t tag_bw -c 99999", "the number of a CPU"),
        ("-t tag_bw 127.0.0.1", "cannot be used with"),
        ("-t ucp_add -s 16", "4 or 8 bytes"),
        ("-t ucp_put_lat -s 0", "cannot be 0"),
        ("-t ucp_put_list -s 8,16", "SIZE:COUNT"),
    ] {
        let ended = Process::start("all", &format!("-l {flags}")).end();
        assert!(ended.code == Some(2) && ended.errors.contains(reason), "{flags}: {ended:?}");
    }
}

#[test]
fn a_test_that_cannot_be_read_or_run_is_a_failure() {
    for (flags, reason) in [
        ("-t ucp_am_bw -H 9000", "header holds"),
        ("-b no-such-file", "cannot read the batch file no-such-file"),
        ("-t tag_bw -m host,haep", "did you mean heap?"),
        ("-b /dev/null", "holds no test"),
    ] {
        assert_fails(&Process::start("all", &format!("-l {flags}")).end(), reason);
    }
}
