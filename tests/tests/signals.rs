//! Signals are the application's: the library takes none, and raises none.

use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use libc::{SIG_BLOCK, SIG_DFL, SIG_UNBLOCK, SIGPIPE, SIGTERM, SIGUSR1, SIGXFSZ, c_int};
use rustix::process::{Resource, Signal, getpid, kill_process};
use ucxide::job::Group;
use ucxide::{Context, Memory, Settings};
use ucxide_tests::threads::{assert_signals_blocked, own_mask};
use ucxide_tests::{Job, usage};

fn alone() -> Job {
    Job::new(1).over("shm").unconnected()
}

/// Blocks or unblocks a signal in this thread, and gives a set of that signal.
fn change_mask(how: c_int, signal: c_int) -> libc::sigset_t {
    // SAFETY: a set is plain data, and the pointers are valid.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        assert_eq!(libc::pthread_sigmask(how, &set, ptr::null_mut()), 0);
        set
    }
}

fn wait_for(set: &libc::sigset_t) -> c_int {
    let mut signal = 0;
    // SAFETY: the pointers are valid.
    assert_eq!(unsafe { libc::sigwait(set, &mut signal) }, 0);
    signal
}

/// Has the library log a warning, of a setting with this unknown name.
fn provoke_warning(name: &str) {
    Context::with_settings(Settings::load().unwrap().set(name, "y")).unwrap();
}

#[test]
fn a_signal_that_is_blocked_after_making_a_worker_reaches_sigwait() {
    // The test harness's own threads must not take it.
    alone().within(0, "env --block-signal=TERM").run(|rank| {
        change_mask(SIG_UNBLOCK, SIGTERM);
        rank.worker();
        let set = change_mask(SIG_BLOCK, SIGTERM);
        rank.until(|| ucxide_tests::threads::all().values().any(|name| name == "ucxide"));
        kill_process(getpid(), Signal::TERM).unwrap();
        assert_eq!(wait_for(&set), SIGTERM);
    });
}

#[test]
fn the_service_and_copy_threads_block_signals_and_the_caller_keeps_its_mask() {
    const LONG: usize = 5 << 20;
    alone().set("UCX_COPY_THREADS", 2).run(|rank| {
        change_mask(SIG_BLOCK, SIGUSR1);
        let before = own_mask();
        let receiver = rank.context().worker().unwrap();
        let endpoint = rank.worker().connect(&receiver.address()).unwrap();
        let send = endpoint.start_send(1, rank.context().allocate(Memory::HOST, LONG).unwrap());
        receiver.recv(1, &mut vec![0; LONG]).unwrap();
        send.wait().unwrap();

        assert_signals_blocked(rank, "ucxide-copy");
        assert_signals_blocked(rank, "ucxide");
        assert_eq!(own_mask(), before);
    });
}

#[test]
fn a_jobs_thread_blocks_signals() {
    let job = Job::pair().over("shm").unconnected().set("UCX_JOB_ADDRESS", "127.0.0.1");
    job.set("UCX_JOB_SIZE", 2).set_on(0, "UCX_JOB_RANK", 0).set_on(1, "UCX_JOB_RANK", 1).run(
        |rank| {
            let mut settings = Settings::load().unwrap();
            settings.set("JOB_SECRET", format!("the job of process {}", rank.pid(0)));
            let group = Group::join(&Context::with_settings(&settings).unwrap()).unwrap();
            assert_signals_blocked(rank, "ucxide-job");
            group.barrier().unwrap();
        },
    );
}

#[test]
fn logging_to_a_closed_pipe_raises_no_sigpipe_and_leaves_a_pending_one() {
    alone().set("UCX_LOG_FILE", "stdout").set("UCX_LOG_LEVEL", "warn").run(|_| {
        let (_, writer) = io::pipe().unwrap();
        // SAFETY: the process is the test's own. Rust programs start with this signal ignored.
        unsafe {
            libc::dup2(writer.as_raw_fd(), libc::STDOUT_FILENO);
            libc::signal(SIGPIPE, SIG_DFL);
        }
        let before = own_mask();
        provoke_warning("FIRST_STRAY_NAME");
        assert_eq!(own_mask(), before);

        let set = change_mask(SIG_BLOCK, SIGPIPE);
        // SAFETY: the signal is blocked.
        unsafe { libc::raise(SIGPIPE) };
        provoke_warning("SECOND_STRAY_NAME");
        assert_eq!(wait_for(&set), SIGPIPE);
        change_mask(SIG_UNBLOCK, SIGPIPE);
    });
}

#[test]
fn logging_past_the_limit_on_file_sizes_raises_no_sigxfsz() {
    alone().set("UCX_LOG_FILE", "stderr").set("UCX_LOG_LEVEL", "warn").run(|rank| {
        usage::limit(Resource::Fsize, Some(0));
        provoke_warning("FIRST_STRAY_NAME");
        usage::limit(Resource::Fsize, None);
        assert!(!own_mask().contains(&SIGXFSZ));
        provoke_warning("SECOND_STRAY_NAME");
        assert!(!rank.log().contains("FIRST") && rank.log().contains("SECOND"));
    });
}
