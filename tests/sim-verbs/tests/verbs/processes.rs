//! Traffic with other processes, which load the shared library, and which stop and die.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use crate::fixture::*;

fn print_card(end: &End, mut to: impl Write) {
    writeln!(to, "\ncard {}", end.card().map(|word| word.to_string()).join(" ")).unwrap();
}

fn read_card(from: impl BufRead) -> Card {
    let line = from.lines().map(Result::unwrap).find(|line| line.starts_with("card ")).unwrap();
    let mut words = line.split(' ').skip(1).map(|word| word.parse().unwrap());
    std::array::from_fn(|_| words.next().unwrap())
}

/// What the second process of a test does.
fn play(role: &str) {
    let path = env::current_exe().unwrap().with_file_name("libsim_verbs.so");
    // SAFETY: the library has no initialisers of its own.
    LIBRARY.set(unsafe { libloading::Library::new(path) }.unwrap()).unwrap();
    let end = End::new(&Host::current(), "mlx5_0");
    let card = read_card(io::stdin().lock());
    end.connect(&card, |own| own.timeout = 18);
    end.post_receive(0, end.entry(8));
    end.arm();
    print_card(&end, io::stdout());
    end.completion_event();
    end.wait();
    let (address, key) = (card[4], card[5] as u32);
    match role {
        "listen" => {
            assert_eq!(end.host.counts().hops, 1);
            assert_eq!(end.run(send(load(end.memory) as u32), 0), IBV_WC_SUCCESS);
            assert_eq!(end.async_event(), IBV_EVENT_PORT_ERR);
        }
        "add" => loop {
            assert_eq!(end.run(access(IBV_WR_ATOMIC_FETCH_AND_ADD, address, key), 8), 0);
            assert_eq!(end.run(access(IBV_WR_RDMA_WRITE, address + 8, key), 4096), 0);
        },
        _ => {
            verb!(ibv_destroy_qp(end.qp) -> i32);
            verb!(ibv_destroy_cq(end.cq) -> i32);
        }
    }
}

struct Peer {
    child: Child,
    card: Card,
}

impl Peer {
    /// Starts a process and connects to it. It plays its role after a first message.
    fn start(host: &Host, role: &str, end: &End) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args(["--exact", "processes::messages_and_events_wake_another_process"])
            .env("ROLE", role)
            .env("SYSFS_PATH", host.sysfs());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        print_card(end, child.stdin.take().unwrap());
        let card = read_card(BufReader::new(child.stdout.as_mut().unwrap()));
        end.connect(&card, |_| {});
        Self { child, card }
    }

    fn signal(&self, signal: i32) {
        // SAFETY: the pid is that of a child that is not reaped.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    fn stop(&self) {
        self.signal(libc::SIGSTOP);
        // SAFETY: as above, and this wait does not reap it.
        unsafe { libc::waitpid(self.child.id() as i32, &mut 0, libc::WUNTRACED) };
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn messages_and_events_wake_another_process() {
    // Every peer enters through this test.
    if let Ok(role) = env::var("ROLE") {
        return play(&role);
    }
    let Pair { near, far, .. } = &Pair::plain();
    let mut peer = Peer::start(&far.host, "listen", near);
    near.post_receive(0, near.entry(8));
    store(near.memory, 77);
    assert_eq!(near.run(send(0), 8), IBV_WC_SUCCESS);
    assert_eq!((near.wait().imm_data, near.host.counts().hops), (77, 2));
    far.host.set_link("mlx5_0", false);
    assert!(peer.child.wait().unwrap().success());
}

#[test]
fn a_stopped_process_responds_and_a_dead_one_is_silent_and_swept_away() {
    let Pair { near, far, fabric, .. } = &Pair::plain();
    let peer = Peer::start(&far.host, "listen", near);
    let (address, key) = (peer.card[4], peer.card[5] as u32);
    peer.stop();
    let last = near.memory + BYTES as u64 - 8;
    store(last, 5);
    assert_eq!(near.run(access(IBV_WR_RDMA_WRITE, address, key), BYTES as u32), IBV_WC_SUCCESS);
    store(last, 0);
    assert_eq!(near.run(access(IBV_WR_RDMA_READ, address, key), BYTES as u32), IBV_WC_SUCCESS);
    assert_eq!((load(last), near.run(send(0), 8)), (5, IBV_WC_SUCCESS));
    drop(peer);
    assert_eq!(near.run(access(IBV_WR_RDMA_READ, address, key), 8), IBV_WC_RETRY_EXC_ERR);
    End::new(&fabric.add_host(Kind::Plain), "mlx5_0");
    assert_eq!(fs::read_dir(near.host.sysfs().join("../processes")).unwrap().count(), 3);
}

#[test]
fn a_requester_that_stops_or_dies_at_any_moment_blocks_nobody_and_undoes_nothing() {
    const STEP: u64 = 1 << 32;
    for _ in 0..5 {
        let mut pair = Pair::plain();
        let peer = Peer::start(&pair.near.host, "add", &pair.far);
        pair.far.run(send(0), 0);
        pair.far.qp = pair.far.create_qp(|_| {}).unwrap();
        let Pair { near, far, .. } = &pair.connect(|_| {}, |_| {});
        let mut add = access(IBV_WR_ATOMIC_FETCH_AND_ADD, far.memory, far.rkey());
        add.wr.atomic =
            ibv_atomic { remote_addr: far.memory, compare_add: STEP, swap: 0, rkey: far.rkey() };
        eventually(|| (load(far.memory) > 0).then_some(()));
        for round in 0..=100 {
            thread::sleep(Duration::from_micros(200));
            if round < 100 {
                peer.stop()
            } else {
                peer.signal(libc::SIGKILL)
            }
            assert_eq!((near.run(add, 8), load(near.memory) / STEP), (IBV_WC_SUCCESS, round));
            peer.signal(libc::SIGCONT);
        }
    }
}

#[test]
fn destroying_a_queue_with_an_unacknowledged_event_aborts() {
    let Pair { near, far, .. } = &Pair::plain();
    let mut peer = Peer::start(&far.host, "misuse", near);
    near.run(send(0), 0);
    assert_eq!(peer.child.wait().unwrap().signal(), Some(libc::SIGABRT));
}
