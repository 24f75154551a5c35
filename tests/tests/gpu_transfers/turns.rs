//! Of two processes on one GPU, only one copies.

use ucxide_tests::Rank;
use ucxide_tests::cuda::trial::zeros;
use ucxide_tests::machine::gpu;

use crate::over_shm;

/// Sends a message from each of `senders` in turn, and gives the protocol of this rank's last receive.
fn last_protocol(rank: &Rank, senders: impl Iterator<Item = usize>) -> &'static str {
    let (mut buffer, mut protocol) = (zeros(rank, gpu(), 64 << 10), "none");
    for sender in senders {
        if sender == rank.index() {
            rank.endpoint().send(1, &buffer).unwrap();
        } else {
            let (back, message) = rank.endpoint().start_recv(1, buffer).wait().unwrap();
            (buffer, protocol) = (back, message.protocol());
        }
    }
    protocol
}

#[test]
#[ignore = "needs a GPU driver: run cargo xtask test"]
fn one_side_copies_a_ping_pong_and_the_receiver_a_stream() {
    over_shm().run(|rank| {
        let ours = last_protocol(rank, (0..4).map(|turn| turn % 2));
        let mut both = [ours.into(), String::from_utf8(rank.exchange(ours.as_bytes())).unwrap()];
        both.sort();
        assert_eq!(both, ["mapped get", "mapped put"]);

        let streams = [0, 1].into_iter().flat_map(|sender| [sender; 300]);
        assert_eq!(last_protocol(rank, streams), "mapped get");
    });
}
