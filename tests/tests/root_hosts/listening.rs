//! A worker takes callers no more widely than its program has asked for.

use ucxide_tests::{Job, network, usage};

fn listening() -> Vec<String> {
    let mut ips: Vec<_> = usage::listening_sockets().iter().map(|it| it.ip().to_string()).collect();
    ips.sort();
    ips.dedup();
    ips
}

fn pair() -> Job {
    network::apart(Job::pair().over("tcp")).set("UCX_TCP_AF_PRIO", "inet")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_listener_opens_its_own_address_and_giving_out_the_workers_opens_all() {
    pair().run(|rank| {
        network::add_bridge(rank, "172.17.0.1/16");
        network::join(rank);
        let worker = rank.worker();
        if rank.index() == 1 {
            let server = worker.connect_to(String::from_utf8(rank.hear(0)).unwrap()).unwrap();
            server.send(1, b"x").unwrap();
            return assert_eq!(listening(), [""; 0]);
        }
        let _local = worker.listen("127.0.0.1:0").unwrap();
        assert_eq!(listening(), ["127.0.0.1"]);
        let listener = worker.listen("10.0.0.1:0").unwrap();
        rank.tell(1, listener.local_addr().to_string().as_bytes());
        listener.accept().unwrap().recv(1, &mut [0]).unwrap();
        assert_eq!(listening(), ["10.0.0.1", "127.0.0.1"]);
        worker.address();
        assert_eq!(listening(), ["10.0.0.1", "127.0.0.1", "172.17.0.1"]);
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_devices_of_the_settings_carry_the_data_of_any_listener_but_one_on_loopback() {
    pair().set("UCX_NET_DEVICES", "eth0").run(|rank| {
        network::add_bridge(rank, "172.17.0.1/16");
        network::join(rank);
        let _local = rank.worker().listen("127.0.0.1:0").unwrap();
        assert_eq!(listening(), ["127.0.0.1"]);
        let _other = rank.worker().listen("172.17.0.1:0").unwrap();
        assert_eq!(
            listening(),
            [&format!("10.0.0.{}", rank.index() + 1), "127.0.0.1", "172.17.0.1"]
        );
    });
}
