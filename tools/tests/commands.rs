//! `info`, `explain`, `demo` and `check` with host memory alone, and with bad input.

mod program;

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use program::{Run, eventually, having, json, run, run_while, text};
use rustix::process::{Pid, Signal, kill_process};

/// The program without its modules, so that a machine's GPUs make no difference.
fn ucxide(arguments: &str) -> Command {
    let mut command = program::ucxide(arguments);
    command.env("UCX_MODULES", "^*").env("CUDA_VISIBLE_DEVICES", "");
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, status: i32, words: &str) {
    let Run { code, stderr, .. } = run(command);
    assert!(code == Some(status) && stderr.contains(words), "{command:?}: {code:?}, {stderr}");
}

#[test]
fn info_lists_devices_as_ucx_does_and_marks_what_ucx_tls_leaves_out() {
    let listing = text(ucxide("info -d -t tcp").env("UCX_TLS", "sm"));
    for line in ["Memory domain: tcp", "Transport: tcp", "Device: lo", "UCX_TLS leaves it out"] {
        assert!(listing.contains(line), "{listing}");
    }
    assert!(!listing.contains("shm"), "{listing}");

    let info = json(ucxide("info -vbdcT").env("UCX_TLS", "sm"));
    let allowed =
        |name| having(&info["devices"]["transports"], &[("name", name)])[0]["allowed"] == true;
    assert_eq!(["shm", "cma", "tcp"].map(allowed), [true, true, false]);
    assert_eq!(info["version"]["library"], env!("CARGO_PKG_VERSION"));
    assert!(info["build"]["linked_modules"].as_array().unwrap().contains(&"tcp".into()));
    assert!(info["topology"]["nics"].is_array());
    assert_eq!(having(&info["settings"], &[("name", "UCX_TLS"), ("value", "sm")]).len(), 1);
}

#[test]
#[cfg(not(feature = "cuda"))]
fn a_module_that_is_missing_or_damaged_is_named_with_its_reason() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("ucxide");
    // A file that this process had open for writing could be held busy by another test's fork.
    text(Command::new("cp").arg(program::path()).arg(&copy));
    let alone = |arguments: &[&str]| text(Command::new(&copy).args(arguments).env_clear());
    assert!(alone(&["info", "-d"]).contains("Module cuda is not loaded: libuct_cuda.so is not in"));
    let demo = alone(&["demo", "--size", "1"]);
    assert!(demo.contains("Only host memory") && demo.contains("UCX_PLUGIN_PATH"), "{demo}");

    fs::write(folder.path().join("libuct_cuda.so"), "text").unwrap();
    assert!(alone(&["info", "-d"]).contains("libuct_cuda.so: not a readable shared library"));
}

#[test]
fn nothing_is_taken_from_a_folder_like_tmp_where_anybody_can_add_files() {
    let prefix = tempfile::tempdir().unwrap();
    for folder in ["bin", "etc/ucx"] {
        fs::create_dir_all(prefix.path().join(folder)).unwrap();
    }
    fs::write(prefix.path().join("etc/ucx/ucx.conf"), "UCX_RNDV_THRESH=12345").unwrap();
    let bin = prefix.path().join("bin");
    text(Command::new("cp").arg(program::path()).arg(bin.join("ucxide")));
    let taken = || {
        let info = text(Command::new(bin.join("ucxide")).args(["info", "-bc"]).env_clear());
        ["/bin\n", "/lib/ucxide\n", "=12345\n"].map(|words| info.contains(words))
    };
    assert_eq!(taken(), [true, true, true]);
    text(Command::new("chmod").arg("1777").arg(prefix.path()));
    assert_eq!(taken(), [true, false, false]);
    text(Command::new("chmod").arg("1777").arg(&bin));
    assert_eq!(taken(), [false, false, false]);
}

#[test]
fn the_printed_settings_read_back_as_a_ucx_conf() {
    let folder = tempfile::tempdir().unwrap();
    let set = [("UCX_RNDV_THRESH", "'12k'"), ("UCX_MODULE_DIR", "/no/modules #2")];
    let printed = text(ucxide("info -cf").envs(set));
    assert!(printed.contains("# set by the environment; default: auto\nUCX_RNDV_THRESH=12k\n"));
    fs::write(folder.path().join("ucx.conf"), &printed).unwrap();

    let read_back = run(ucxide("info -c").env("UCX_CONFIG_DIR", folder.path()));
    assert_eq!((read_back.code, &*read_back.stderr), (Some(0), ""));
    assert!(read_back.stdout.lines().eq(printed.lines().filter(|line| line.starts_with("UCX_"))));
}

#[test]
fn the_printed_settings_keep_a_secret() {
    for flags in ["info -c", "info -cf", "info -c --json"] {
        let printed = text(ucxide(flags).env("UCX_JOB_SECRET", "swordfish"));
        assert!(printed.contains("UCX_JOB_SECRET") && !printed.contains("swordfish"), "{printed}");
    }
}

/// The sample is never edited: every later release must read it in this way.
#[test]
fn a_ucx_conf_of_the_first_release_keeps_its_meaning() {
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/0.1");
    let info = json(ucxide("info -c").env("UCX_CONFIG_DIR", sample));
    for (name, value) in [
        ("UCX_TLS", "sm, tcp"),
        ("UCX_RNDV_THRESH", "auto,intra:64k"),
        ("UCX_RNDV_FRAG_SIZE", "host:512k,cuda:4m"),
        ("UCX_KEEPALIVE_TIMEOUT", "2m"),
        ("UCX_STRICT_PATHS", "yes"),
        ("UCX_MODULE_DIR", "/opt/modules#1"),
        ("UCX_TCP_SNDBUF", "1.5M"),
        ("UCX_TCP_RCVBUF", "auto"),
        ("UCX_TCP_NODELAY", "n"),
    ] {
        assert_eq!(having(&info["settings"], &[("name", name)])[0]["value"], value, "{name}");
    }
}

#[test]
fn explain_follows_the_settings_and_the_peer() {
    let explained = json(ucxide("explain -m heap").env("UCX_RNDV_THRESH", "12k"));
    assert_eq!(having(&explained["choices"], &[("protocol", "eager")])[0]["to"], 12 * 1024 - 1);
    let remote = text(&mut ucxide("explain --op put -m host,heap --peer inter"));
    for words in ["put", "from host to heap", "tcp", "does not lead to other hosts"] {
        assert!(remote.contains(words), "{remote}");
    }
}

#[test]
fn the_demo_moves_files_of_any_length_through_every_pair() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (length, transports) in [(0, "all"), (1, "tcp"), (3_000_001, "all"), (3_000_001, "tcp")] {
        fs::write(&file, (0..length).map(|at| (at % 251) as u8).collect::<Vec<_>>()).unwrap();
        let report = json(ucxide("demo").arg(file.path()).env("UCX_TLS", transports));
        assert_eq!(report["bytes"], length);
        assert_eq!(having(&report["pairs"], &[]).len(), 4);
        let protocol =
            &having(&report["pairs"], &[("from", "host"), ("to", "heap")])[0]["protocols"][0];
        assert_eq!(protocol == "eager", length <= 1, "{report}");
    }
}

#[test]
fn the_demo_moves_more_than_a_chunk_and_says_how_it_timed() {
    let printed = text(&mut ucxide("demo --size 134217729"));
    assert_eq!(printed.matches("MiB/s").count(), 4, "{printed}");
    assert!(printed.contains("warm repeat") && printed.contains("cuda: "), "{printed}");
}

#[test]
fn check_passes_over_each_transport_and_skips_what_is_absent() {
    let report = json(&mut ucxide("check"));
    let passed =
        |subject| having(&report["results"], &[("subject", subject), ("outcome", "passed")]);
    // Ten operations a route, and the conformance kit where the name is also a transport's.
    let counts = ["self", "cma", "shm", "shm,cma", "tcp", "tcp,cma"].map(|name| passed(name).len());
    assert_eq!(counts, [1, 1, 11, 10, 11, 10], "{report:#}");
    assert_eq!(having(&report["results"], &[("subject", "hip"), ("outcome", "skipped")]).len(), 1);

    let narrowed = text(ucxide("check").env("UCX_TLS", "self"));
    assert_eq!(narrowed.lines().filter(|line| line.starts_with("passed")).count(), 1, "{narrowed}");
}

/// The state letter and the parent of a process, while it exists.
fn status_of(process: i32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.into(), fields.next()?.parse().ok()?))
}

/// The child of `parent`, once it has made a worker, whose service is its second thread.
fn second_process(parent: &Child) -> Pid {
    let find = || {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let mut all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let child = all.find(|&id| status_of(id).is_some_and(|(_, owner)| owner == parent.id()))?;
        (fs::read_dir(format!("/proc/{child}/task")).ok()?.count() > 1).then_some(child)
    };
    Pid::from_raw(eventually(find).unwrap()).unwrap()
}

#[test]
fn a_second_process_that_dies_gives_an_error() {
    let kill = |parent: &mut Child| kill_process(second_process(parent), Signal::KILL).unwrap();
    let demo = run_while(&mut ucxide("demo --size 1t"), kill);
    assert!(demo.code == Some(1) && demo.stderr.contains("the second process died"), "{demo:?}");
}

#[test]
fn the_second_process_does_not_outlive_the_first() {
    run_while(&mut ucxide("demo --size 1t"), |parent| {
        let child = second_process(parent);
        // Stopped, it cannot notice by itself.
        kill_process(child, Signal::STOP).unwrap();
        parent.kill().unwrap();
        let ended = || status_of(child.as_raw_pid()).is_none_or(|(state, _)| state == "Z");
        assert!(eventually(|| ended().then_some(())).is_some());
    });
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    assert_refused(&mut ucxide("demo /no/such/file"), 1, "/no/such/file: No such file");
    assert_refused(&mut ucxide("demo /"), 1, "it is a directory");
    assert_refused(&mut ucxide("demo /dev/zero"), 1, "not a regular file");
    assert_refused(&mut ucxide("demo /proc/self/stat"), 1, "longer than its size");
    assert_refused(&mut ucxide("demo --size lots"), 2, "expected a size");
    assert_refused(ucxide("demo --size 1").env("UCX_TLS", "self"), 1, "UCX_TLS");
    assert_refused(&mut ucxide("explain -m cuda-fast"), 2, "names no memory");
    assert_refused(&mut ucxide("explain -m host,floppy"), 1, "no module handles floppy memory");
    assert_refused(&mut ucxide("explain -m host-vmm"), 2, "no such memory");
    assert_refused(&mut ucxide("info -t pigeon"), 1, "no transport is called pigeon");
    assert_refused(&mut ucxide("completions dos"), 2, "possible values: bash");
    assert_refused(&mut ucxide("check-gpu-pair 0 cuda cuda 0"), 1, "only `ucxide check`");
    assert_refused(&mut ucxide("check-peer"), 1, "only `ucxide demo` and `ucxide check`");
}

#[test]
fn a_misspelt_value_gets_the_nearest_suggested() {
    for (command, status, words) in [
        ("explain -m hots", 1, "no module handles hots memory; did you mean host?"),
        ("explain -m heap,cdua-pool:1", 1, "did you mean cuda?"),
        ("explain -m cuda-pined", 2, "did you mean pinned?"),
        ("explain --op putt", 2, "similar value exists: 'put'"),
        ("explain --peer itner", 2, "similar value exists: 'inter'"),
        ("info -t tpc", 1, "did you mean tcp?"),
        ("completions bahs", 2, "similar value exists: 'bash'"),
    ] {
        assert_refused(&mut ucxide(command), status, words);
    }
    assert_refused(&mut ucxide("explain -m cuda"), 1, "modules were looked for in");
}

#[test]
fn every_command_warns_once_of_an_unknown_device() {
    for command in ["info", "explain", "demo --size 1", "check", "perftest -l -t tag_bw -n 1"] {
        let transports = if command == "check" { "self" } else { "all" };
        let run =
            run(ucxide(command).envs([("UCX_NET_DEVICES", "lo,ehh9"), ("UCX_TLS", transports)]));
        let warnings = run.stderr.matches("UCX_NET_DEVICES names ehh9").count();
        assert_eq!((run.code, warnings), (Some(0), 1), "{command}: {run:?}");
    }
}

#[test]
fn the_report_of_check_describes_the_machine_and_keeps_what_is_private() {
    let private =
        ["UCX_JOB_SECRET", "UCX_JOB_ADDRESS", "UCX_MODULE_DIR"].map(|name| (name, "swordfish"));
    for command in ["check", "check --json"] {
        let report = text(ucxide(command).env("UCX_TLS", "self").envs(private));
        let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
        for words in [env!("CARGO_PKG_VERSION"), &kernel, "UCX_TLS", "UCX_JOB_SECRET"] {
            assert!(report.contains(words), "no {words} in {report}");
        }
        assert!(!report.contains("swordfish"), "{report}");
    }
}

#[test]
fn troubleshooting_quotes_what_a_bad_start_prints() {
    let page = include_str!("../../docs/troubleshooting.md");
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `"));
    let quotes: Vec<&str> = rows.filter_map(|row| row.split('`').next()).collect();
    for (command, name, value, topic) in [
        ("explain -m floppy", "UCX_TLS", "all", "no module handles"),
        ("explain", "UCX_TLS", "tcp,acme", "not present here"),
        ("explain", "UCX_TLS", "acme", "no transport is left"),
        ("explain", "UCX_NET_DEVICES", "lo,acme0", "does not have"),
        ("explain --peer inter", "UCX_NET_DEVICES", "acme0", "allow none"),
        ("explain", "UCX_TSL", "tcp", "is not a setting"),
    ] {
        let printed = run(ucxide(command).env(name, value)).stderr;
        let quote = quotes.iter().find(|quote| quote.contains(topic)).expect(topic);
        let rest =
            quote.split("...").try_fold(&*printed, |rest, part| Some(rest.split_once(part)?.1));
        assert!(rest.is_some(), "{quote:?} is not in {printed:?}");
    }
}

#[test]
fn every_command_names_a_bad_setting() {
    for command in ["info -d", "info -c", "explain", "demo", "check"] {
        for (name, value) in
            [("UCX_RNDV_THRESH", "big"), ("UCX_TLS", "tpc"), ("UCX_TCP_SNDBUF", "-")]
        {
            assert_refused(ucxide(command).env(name, value), 1, name);
        }
    }
}

fn closed_pipe() -> std::io::PipeWriter {
    let (_, writer) = std::io::pipe().unwrap();
    // Another test's fork can hold the reading end for a moment.
    assert!(eventually(|| std::io::Write::write(&mut &writer, b"x").err()).is_some());
    writer
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    for (command, status) in [
        ("info -dcf", 141),
        ("info --json", 141),
        ("explain", 141),
        ("demo --size 1", 141),
        ("check", 141),
        ("perftest -l -t tag_bw -n 10", 141),
        ("perftest --bind 127.0.0.1 -p 0", 141),
        ("completions bash", 141),
        ("--help", 0),
    ] {
        let output = ucxide(command).stdout(closed_pipe()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(status), &[][..]), "{command}");
    }
}

#[test]
fn a_pipe_that_closes_in_the_middle_of_a_batch_ends_it_quietly() {
    let batch = tempfile::NamedTempFile::new().unwrap();
    fs::write(&batch, "endless -t tag_bw -n 1000000000000000").unwrap();
    let mut command = ucxide("perftest -l -v -b");
    command.arg(batch.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(141), &[][..]));
}

#[test]
fn with_stderr_closed_the_status_still_tells_what_happened() {
    for (command, status) in [("explain", 0), ("demo /no/such/file", 1), ("demo --lots", 2)] {
        let mut command = ucxide(command);
        let output = command.env("UCX_MISSPELT", "y").stderr(closed_pipe()).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{command:?}");
    }
}

#[test]
fn every_command_has_an_example_in_its_help_and_is_completed() {
    let help = text(&mut ucxide("--help"));
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"demo"), "{help}");
    for command in commands.iter().filter(|&&command| command != "help") {
        let help = text(&mut ucxide(&format!("{command} --help")));
        let (_, examples) = help.split_once("Examples:").expect(command);
        assert!(examples.contains(&format!("ucxide {command}")), "{help}");
    }

    let script = text(&mut ucxide("completions bash"));
    let press_tab = r#"COMP_WORDS=(ucxide ''); COMP_CWORD=1; _ucxide ucxide '' ucxide
        printf '%s\n' "${COMPREPLY[@]}""#;
    let offered = text(Command::new("bash").arg("-c").arg(script + press_tab));
    assert!(offered.lines().filter(|word| !word.starts_with('-')).eq(commands), "{offered}");
}
