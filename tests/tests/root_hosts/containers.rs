//! Peers in other namespaces get the best path that really works.

use std::fs;
use std::process::{self, Command};

use ucxide::{Memory, Operation};
use ucxide_tests::chaos::Chaos;
use ucxide_tests::cuda::trial::{carry, contents, expose, zeros};
use ucxide_tests::{Job, Rank, machine, network, pattern};

const LONG: usize = 4 << 20;
const PID: &str = "unshare --pid --kill-child";
const USER: &str = "unshare --user --map-root-user";

/// The receiver reads the sender's memory wherever it can, so the protocol shows what is open.
fn pair() -> Job {
    Job::pair().over("all").set("UCX_RNDV_SCHEME", "get_zcopy")
}

/// Moves both memories both ways by every operation. Gives the transport of short messages, and the
/// protocols that brought this rank heap and library memory.
fn paths(rank: &Rank) -> [String; 3] {
    let (endpoint, own, theirs) = (rank.endpoint(), rank.index() as u64, rank.peer() as u64);
    let [heap, library] = [Memory::HEAP, Memory::HOST].map(|memory| {
        let send = endpoint.start_send(9, pattern::buffer(rank.context(), memory, own, LONG));
        let mut sink = zeros(rank, memory, LONG);
        let protocol = endpoint.recv(9, &mut sink).unwrap().protocol();
        pattern::check_buffer(theirs, &sink);
        send.wait().unwrap();
        (0..2).for_each(|from| drop(carry(rank, from, 2 + from as u64, &mut sink)));

        let (region, key) = expose(rank, sink);
        endpoint.put(&pattern::bytes(own, LONG), &key).unwrap();
        pattern::check(own, &endpoint.start_get(vec![0; LONG], &key).wait().unwrap());
        rank.barrier();
        pattern::check(theirs, &contents(&region));
        protocol.to_owned()
    });
    let explanation = endpoint.explain(Operation::Send, Memory::HEAP, Memory::HEAP).unwrap();
    [explanation.choices[0].transports.join(","), heap, library]
}

const DIRECT: [&str; 3] = ["shm", "zero-copy get", "mapped get"];
const WITHOUT_CMA: [&str; 3] = ["shm", "copied stream", "mapped get"];

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn peers_that_are_both_process_1_share_memory_and_never_read_themselves() {
    for command in [PID, &format!("{USER} --pid --kill-child --mount-proc --ipc --uts")] {
        pair().within(0, command).within(1, command).run(|rank| {
            assert_eq!((process::id(), rank.pid(rank.peer())), (1, 1));
            assert_eq!(paths(rank), WITHOUT_CMA);
        });
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_side_that_can_see_into_a_pid_or_user_namespace_reads_directly() {
    for command in [PID, USER] {
        pair()
            .within(1, command)
            .run(|rank| assert_eq!(paths(rank), [DIRECT, WITHOUT_CMA][rank.index()]));
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn peers_that_share_no_files_lose_no_path() {
    let command = "unshare --mount --ipc --uts";
    pair().within(0, command).within(1, command).unconnected().run(|rank| {
        ["/dev/shm", "/run", "/proc"].into_iter().for_each(cover);
        rank.connect();
        assert_eq!(paths(rank), DIRECT);
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn another_user_and_an_unmapped_one_are_reached_by_tcp() {
    pair().within(1, "unshare --user").run(|rank| assert_eq!(paths(rank)[0], "tcp"));
    pair().unconnected().run(|rank| {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::setuid(60_000 + rank.index() as u32) }, 0);
        rank.connect();
        assert_eq!(paths(rank), ["tcp", "zero-copy stream", "zero-copy stream"]);
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn pods_that_share_their_pids_but_not_their_network_share_memory() {
    network::apart(pair()).run(|rank| {
        network::add_loopback();
        rank.connect();
        assert_eq!(paths(rank), DIRECT);
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn peers_in_other_network_namespaces_that_talk_by_tcp_still_read_directly() {
    network::apart(pair().over("tcp,cma")).run(|rank| {
        network::join(rank);
        rank.connect();
        assert_eq!(paths(rank), ["tcp", "zero-copy get", "zero-copy get"]);
    });
}

/// Puts an empty file system of 1 MiB over `folder`, in this rank's own mount namespace.
fn cover(folder: &str) {
    let mounts = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).unwrap();
    assert_ne!(mounts("self"), mounts(&std::os::unix::process::parent_id().to_string()));
    let mount = Command::new("mount")
        .args(["-n", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder])
        .status();
    assert!(mount.unwrap().success());
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn one_mebibyte_of_dev_shm_is_enough_and_killed_processes_leave_nothing() {
    let (chaos, command) = (Chaos::on_host(20), "unshare --mount --ipc");
    let job = pair().within(0, command).within(1, command).unconnected();
    job.run(|rank| {
        cover("/dev/shm");
        rank.connect();
        assert_eq!(paths(rank), DIRECT);
        carry(rank, 0, 1, &mut zeros(rank, Memory::HOST, machine::size(64 << 20)));
    });
    chaos.job(job).run(|rank| {
        // The victims share rank 1's namespaces.
        if rank.orders().is_none() {
            cover("/dev/shm");
        }
        chaos.play(rank);
        assert_eq!(fs::read_dir("/dev/shm").unwrap().count(), 0);
        assert_eq!(fs::read_to_string("/proc/sysvipc/shm").unwrap().lines().count(), 1);
    });
}
