//! The addresses at which a job's ranks take callers.

use ucxide::job::Group;
use ucxide_tests::{Job, network, usage};

/// Checks where the ranks of a job listen, on a host that has an address besides loopback.
fn assert_listening(job: Job, expected: &[&str]) {
    let job = job.unconnected().set("UCX_TCP_AF_PRIO", "inet").set("UCX_JOB_SIZE", 2);
    let job = job.set("UCX_JOB_ADDRESS", "127.0.0.1:7000");
    let job = job.set_on(0, "UCX_JOB_RANK", 0).set_on(1, "UCX_JOB_RANK", 1);
    job.within(0, "unshare --net").run(|rank| {
        if rank.index() == 0 {
            network::add_bridge(rank, "172.17.0.1/16");
            network::add_loopback();
        }
        rank.barrier();
        network::enter(rank, 0);
        let group = Group::join(rank.context()).unwrap();
        let mut ips: Vec<_> =
            usage::listening_sockets().iter().map(|socket| socket.ip().to_string()).collect();
        ips.sort();
        ips.dedup();
        assert_eq!(ips, expected);
        group.barrier().unwrap();
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_job_on_one_host_listens_on_loopback_alone() {
    let job = Job::pair().set("UCX_NET_DEVICES", "all");
    assert_listening(job.clone().over("self,sm,tcp"), &["127.0.0.1"]);
    assert_listening(job.over("tcp").set("UCX_JOB_SECRET", "a long enough secret"), &["127.0.0.1"]);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn settings_that_leave_loopback_out_get_the_devices_that_they_name() {
    assert_listening(Job::pair().over("tcp").set("UCX_NET_DEVICES", "docker0"), &["172.17.0.1"]);
}
