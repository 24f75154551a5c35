//! Long messages, several rails, passive targets and dead peers.

use std::fs;
use std::thread;
use std::time::Duration;

use ucxide::{Access, Atomic, ErrorKind, Memory, RemoteKey, Tags};

use crate::{MIB, is_zero_copy, pair, transfer};

pub fn counter(device: &str, name: &str) -> usize {
    // The kernel keeps a counter's value for some milliseconds.
    thread::sleep(Duration::from_millis(50));
    let path = format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}");
    fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

pub fn packets_sent_by<const N: usize>(devices: [&str; N]) -> [usize; N] {
    devices.map(|device| counter(device, "sent_pkts"))
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_message_of_64_mebibytes_arrives_with_no_copy() {
    pair().run(|rank| assert!(is_zero_copy(transfer(rank, Memory::HOST, 64 * MIB).unwrap())));
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn two_rails_each_carry_half_unless_only_one_is_allowed() {
    const PACKETS: usize = 512;
    for (rails, shares) in [(2, [PACKETS / 2; 2]), (1, [PACKETS, 0])] {
        pair().set("UCX_NET_DEVICES", "rxe0,rxe1").set("UCX_MAX_RNDV_RAILS", rails).run(|rank| {
            let before = packets_sent_by(["rxe0", "rxe1"]);
            rank.barrier();
            transfer(rank, Memory::HOST, PACKETS * 4096).unwrap();
            rank.barrier();
            for ((after, before), share) in
                packets_sent_by(["rxe0", "rxe1"]).into_iter().zip(before).zip(shares)
            {
                let sent = after - before;
                assert!(sent >= share && (sent == 0) == (share == 0), "{sent} packets for {share}");
            }
        });
    }
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_frozen_target_serves_puts_gets_and_nic_atomics() {
    pair().sides(
        |rank| {
            let buffer = rank.context().allocate(Memory::HOST, 8).unwrap();
            let region = rank.context().register(buffer, Access::NicAtomics).unwrap();
            rank.tell(1, &region.key().to_bytes());
            rank.barrier();
            rank.passive_barrier();
        },
        |rank| {
            let (endpoint, key) = (rank.endpoint(), RemoteKey::from_bytes(&rank.hear(0)).unwrap());
            let mut word = [0; 8];
            // The first access may ask the target for its NIC's key.
            endpoint.get(&mut word, &key).unwrap();
            rank.barrier();
            rank.freeze(0);
            endpoint.put(&40u64.to_ne_bytes(), &key).unwrap();
            assert_eq!(endpoint.fetch_atomic(Atomic::Add(2u64), &key).unwrap(), 40);
            endpoint.get(&mut word, &key).unwrap();
            assert_eq!(u64::from_ne_bytes(word), 42);
            rank.thaw(0);
            rank.passive_barrier();
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn a_killed_peer_fails_a_lone_receive_with_no_keepalive() {
    pair().set("UCX_KEEPALIVE_INTERVAL", "inf").sides(
        |rank| rank.barrier(),
        |rank| {
            let receive = rank.endpoint().start_recv(0, vec![0; 8]);
            rank.kill(0);
            let error = ucxide::Error::from(receive.wait().unwrap_err());
            assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
        },
    );
}

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn an_abort_ends_a_first_access_that_waits_for_a_stopped_peer() {
    pair().set("UCX_RNDV_SCHEME", "get_zcopy").set("UCX_KEEPALIVE_INTERVAL", "inf").sides(
        |rank| {
            let _send = rank.endpoint().start_send(0, vec![0; MIB]);
            rank.barrier();
        },
        |rank| {
            let endpoint = rank.endpoint();
            rank.until(|| endpoint.probe(Tags::ANY).unwrap().is_some());
            rank.freeze(0);
            let mut receive = endpoint.start_recv(0, vec![0; MIB]);
            assert!(!receive.wait_for(Duration::from_millis(200)));
            endpoint.abort();
            assert!(receive.wait().unwrap_err().into_buffer().is_some());
            rank.thaw(0);
            rank.barrier();
        },
    );
}
