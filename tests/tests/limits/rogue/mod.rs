//! A peer that has done the handshake over real tcp, and then says what it likes, reaches no byte
//! that was not offered to it. The worker has the real cma and shm.

mod wire;

use ucxide::{Access, Address, ErrorKind, Tags};
use ucxide_tests::model::dice::Dice;
use ucxide_tests::{Job, Rank, machine};

use self::wire::{Claims, Evidence, Frame, Rogue, kind, memory, words};
use crate::fixture::*;
use crate::strangers::assert_turned_away;

const LENGTH: usize = 100_000;
/// The bytes of the worker that no peer is offered, those that it is, and those that the peer sends.
const PRIVATE: u8 = 0xa7;
const OFFERED: u8 = 0x11;
const SUPPLIED: u8 = 0x22;
/// The tags of the peer's first message, of its long one and of the worker's.
const GREETING: u64 = 0;
const INBOUND: u64 = 1;
const OUTBOUND: u64 = 2;
/// Memory that may be written and trusted, as a request's own buffer is.
const LENDABLE: u32 = 1 << 3;

fn job() -> Job {
    let job = Job::pair().over("tcp,sm").unconnected().set("UCX_TCP_AF_PRIO", "inet");
    job.set("UCX_KEEPALIVE_INTERVAL", "inf")
}

fn has_private_bytes(bytes: &[u8]) -> bool {
    bytes.windows(8).any(|window| window == [PRIVATE; 8])
}

/// Rank 0: has a receive, a send and a get under way with each peer, until that hangs up. It then
/// says how the receive went.
fn serve(rank: &Rank) {
    let worker = rank.worker();
    // Private bytes lie on both sides of a region that peers may read.
    let mut before = ucxide::Buffer::from(vec![PRIVATE; 3 * LENGTH]);
    let mut public = before.split_off(LENGTH).unwrap();
    let after = public.split_off(LENGTH).unwrap();
    overwrite(&mut public, OFFERED);
    let region = rank.context().register(public, Access::Read).unwrap();
    rank.tell(1, &worker.address().to_bytes());
    let id = &region.key().to_bytes()[16..24];
    rank.tell(1, &[&words(&[after.as_ptr() as u64]), id].concat());

    while rank.hear(1) == b"again" {
        let greeting = worker.start_claim(GREETING).wait().unwrap();
        let peer = greeting.reply();
        let receive = peer.start_recv(INBOUND, vec![0; LENGTH]);
        let send = peer.start_send(OUTBOUND, vec![OFFERED; LENGTH]);
        let end = peer.start_recv_active(u32::MAX).wait();
        assert!(matches!(end.unwrap_err().error().kind(), ErrorKind::PeerLost | ErrorKind::Closed));
        drop(send.wait());
        let (buffer, protocol) = match receive.wait() {
            Ok((buffer, message)) => (buffer, message.protocol()),
            Err(failure) => (failure.into_buffer().unwrap_or_default(), "failed"),
        };
        assert!(!has_private_bytes(&buffer), "the peer had the worker read its own memory");
        [&before, &after].iter().for_each(|it| assert_all(it.as_slice().unwrap(), PRIVATE));
        assert_all(&contents(&region), OFFERED);
        while worker.claim(Tags::ANY).unwrap().is_some() {}
        rank.tell(1, protocol.as_bytes());
    }
}

/// Rank 1's view of that worker. It knows where the private bytes are, as a real peer could.
struct Victim<'a> {
    rank: &'a Rank,
    address: Address,
    private: u64,
    region: u64,
}

impl<'a> Victim<'a> {
    fn new(rank: &'a Rank) -> Self {
        let address = Address::from_bytes(&rank.hear(0)).unwrap();
        let facts = Frame::new(0, 0, &[&rank.hear(0)]);
        Self { rank, address, private: facts.field(0), region: facts.field(1) }
    }

    /// Connects, and runs `attack` with the worker's name for its send. Gives the protocol that
    /// brought the worker its message.
    fn visit(&self, claims: &Claims, attack: impl FnOnce(&mut Rogue, u64)) -> String {
        self.rank.tell(0, b"again");
        let mut rogue = Rogue::connect(&self.address, claims).unwrap();
        rogue.send(&Frame::new(kind::EAGER, GREETING, &[]));
        assert_eq!(rogue.receive().unwrap().kind, kind::CREDIT);
        let announcement = rogue.receive().unwrap();
        assert!(matches!(announcement.kind, kind::RTS | kind::RTS_RUN));
        attack(&mut rogue, announcement.field(0));
        rogue.settle();
        assert!(!has_private_bytes(&rogue.heard), "the worker sent bytes that it had not offered");
        drop(rogue);
        String::from_utf8(self.rank.hear(0)).unwrap()
    }

    /// Each way to claim that the worker's own process is the peer.
    fn false_claims(&self) -> [Claims; 3] {
        let mut cma_address = Vec::new();
        self.visit(&claims(Evidence::Real, &[]), |rogue, _| {
            cma_address = rogue.workers_cma_address()
        });
        assert!(!cma_address.is_empty());
        [Evidence::None, Evidence::Reflected, Evidence::Real].map(|it| claims(it, &cma_address))
    }
}

impl Drop for Victim<'_> {
    fn drop(&mut self) {
        self.rank.tell(0, b"done");
    }
}

fn claims(evidence: Evidence, cma_address: &[u8]) -> Claims {
    Claims { evidence, cma_address: cma_address.into(), signature: None }
}

/// Announces the bytes at `address`, and sends others if the worker asks for them.
fn announce(rogue: &mut Rogue, address: u64) {
    let source = memory(LENDABLE, address, LENGTH as u64);
    rogue.send(&Frame::new(kind::RTS, INBOUND, &[&words(&[5, 0]), &source]));
    while let Some(rtr) = rogue.settle().into_iter().find(|frame| frame.kind == kind::RTR) {
        let (receive, bytes) = (rtr.field(0), vec![SUPPLIED; rtr.field(2) as usize]);
        let wants_put = rtr.body.len() > 32;
        rogue.send(&match wants_put {
            true => Frame { detail: 1, ..Frame::new(kind::ATP, receive, &[]) },
            false => Frame::new(kind::DATA, receive, &[&bytes]),
        });
    }
}

#[test]
fn only_a_peer_that_has_proved_itself_local_is_read_by_cma_or_told_of_it() {
    #[repr(align(65536))]
    struct Cookie([u8; 16]);

    job().set("UCX_RNDV_SCHEME", "get_zcopy").sides(serve, |rank| {
        let (victim, cookie) = (Victim::new(rank), Box::new(Cookie([9; 16])));
        let cma_address = [&words(&[cookie.0.as_ptr() as u64]), &cookie.0[..]].concat();
        let bytes = vec![SUPPLIED; LENGTH];
        // Yama can forbid it, and then nothing here can tell the two kinds of peer apart.
        let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
        let is_allowed = rustix::process::geteuid().is_root() || !yama.is_ok_and(|it| it != "0\n");
        for evidence in [Evidence::None, Evidence::Reflected, Evidence::Real] {
            let is_local = evidence == Evidence::Real;
            let protocol = victim.visit(&claims(evidence, &cma_address), |rogue, _| {
                assert_eq!(rogue.workers_cma_address().is_empty(), !is_local);
                announce(rogue, bytes.as_ptr() as u64);
            });
            let by_cma = is_local && is_allowed;
            assert_eq!(protocol, if by_cma { "zero-copy get" } else { "zero-copy stream" });
        }
    });
}

#[test]
fn a_peer_cannot_have_the_worker_read_its_own_memory() {
    job().set("UCX_RNDV_SCHEME", "get_zcopy").sides(serve, |rank| {
        let victim = Victim::new(rank);
        for claims in victim.false_claims() {
            let protocol = victim.visit(&claims, |rogue, _| announce(rogue, victim.private));
            assert_eq!(protocol, "zero-copy stream");
        }
    });
}

#[test]
fn a_peer_cannot_have_the_worker_write_its_own_memory_by_any_protocol() {
    job().sides(serve, |rank| {
        let victim = Victim::new(rank);
        for claims in victim.false_claims() {
            for (detail, traits) in (0..=10).flat_map(|code| [(code, LENDABLE), (code, !0 >> 26)]) {
                victim.visit(&claims, |rogue, offer| {
                    let head = words(&[1, 0, LENGTH as u64, u64::MAX]);
                    let sink = memory(traits, victim.private, LENGTH as u64);
                    rogue.send(&Frame { detail, ..Frame::new(kind::RTR, offer, &[&head, &sink]) });
                });
            }
        }
    });
}

#[test]
fn a_remote_peer_gets_a_regions_bytes_but_no_others_and_not_its_address() {
    job().sides(serve, |rank| {
        let (victim, length) = (Victim::new(rank), LENGTH as u64);
        victim.visit(&claims(Evidence::None, &[]), |rogue, _| {
            let mut answer = |offset, length| {
                rogue.send(&Frame::new(kind::GET, 1, &[&words(&[victim.region, offset, length])]));
                rogue.settle().remove(0)
            };
            assert_all(&answer(length - 64, 64).body, OFFERED);
            for (offset, length) in [(length - 32, 64), (length, 64), (u64::MAX - 64, 64)] {
                let refusal = answer(offset, length);
                assert!(refusal.kind == kind::ANSWER && refusal.detail != 0, "{refusal:?}");
            }
            // The region may be read, so a sync is refused only before a put.
            for is_put in [0, 1] {
                let sync = Frame::new(kind::SYNC, 2, &[&words(&[victim.region, 0, 1])]);
                rogue.send(&Frame { detail: is_put, ..sync });
                let answer = rogue.settle().remove(0);
                assert_eq!((answer.kind, answer.detail != 0), (kind::ANSWER, is_put == 1));
            }
            rogue.send(&Frame::new(kind::RESOLVE, victim.region, &[]));
            let grant = rogue.settle().remove(0);
            assert!(grant.detail != 0 && grant.body.is_empty(), "{grant:?}");
        });
    });
}

/// A frame that names private bytes, or else one of any kind, and perhaps with a word changed.
fn hostile_frame(dice: &mut Dice, victim: &Victim<'_>, offer: u64) -> Frame {
    let length = dice.pick(&[8, 64, LENGTH as u64]);
    // The worker's first name for a receive is that of its first send.
    let values = [0, 1, 8, length, offer, victim.private, victim.region, !0];
    let private = memory(dice.below(256) as u32, victim.private, length);
    let mut frame = match dice.below(6) {
        0 => Frame::new(kind::RTS, INBOUND, &[&words(&[5, 0]), &private]),
        1 => Frame::new(kind::RTR, offer, &[&words(&[1, 0, length, !0]), &private]),
        2 => Frame::new(kind::STAGED, offer, &[&words(&[0]), &private]),
        3 => Frame::new(kind::GET, 1, &[&words(&[victim.region, victim.private, length])]),
        _ => {
            let body: Vec<u64> = (0..dice.below(6)).map(|_| dice.pick(&values)).collect();
            let kind = kind::BYE + 1 + dice.below((kind::LAST - kind::BYE).into()) as u8;
            Frame {
                extra: dice.pick(&[0, 8, 24]),
                ..Frame::new(kind, dice.pick(&values), &[&words(&body)])
            }
        }
    };
    if frame.kind == kind::RTR || dice.one_in(3) {
        frame.detail = dice.below(10) as u8;
    }
    if frame.body.len() >= 8 && dice.one_in(3) {
        let at = 4 * dice.below(frame.body.len() / 4 - 1);
        frame.body[at..at + 8].copy_from_slice(&dice.pick(&values).to_le_bytes());
    }
    frame
}

#[test]
fn no_frames_of_any_kinds_reach_private_bytes() {
    job().sides(serve, |rank| {
        let (victim, mut dice) = (Victim::new(rank), Dice(1));
        for claims in victim.false_claims().iter().cycle().take(machine::count(450)) {
            victim.visit(claims, |rogue, offer| {
                for _ in 0..4 {
                    rogue.send(&hostile_frame(&mut dice, &victim, offer));
                    rogue.settle();
                }
            });
        }
    });
}

#[test]
fn a_peer_that_names_anothers_key_is_turned_away_and_the_owner_stays() {
    job().over("tcp").run(|rank| {
        let (server, client) = (rank.worker(), rank.context().worker().unwrap());
        let to_server = client.connect(&server.address()).unwrap();
        to_server.flush().unwrap();
        // Anybody who can call the client gets its public key, and a signature by it.
        let honest = claims(Evidence::None, &[]);
        let stolen = Rogue::connect(&client.address(), &honest).unwrap().welcome[..96].to_vec();
        let impostor = Claims { signature: Some(stolen), ..honest };
        assert!(Rogue::connect(&server.address(), &impostor).is_none());

        server.endpoint(client.id()).send(1, b"yours").unwrap();
        assert_eq!(to_server.recv(1, &mut [0; 5]).unwrap().len(), 5);
    });
}

#[test]
fn a_recorded_connection_is_refused_whole_or_without_its_handshake() {
    job().over("tcp").set("UCX_CONNECT_TIMEOUT", "inf").run(|rank| {
        let server = rank.worker();
        let mut first = Rogue::connect(&server.address(), &claims(Evidence::None, &[])).unwrap();
        let handshake = first.said.len();
        first.send(&Frame::new(kind::EAGER, 7, &[b"pay me"]));
        server.recv(7, &mut [0; 6]).unwrap();

        let (opening, message) = (&first.said[..13], &first.said[handshake..]);
        for replay in [&first.said, &[opening, message].concat()] {
            let answer = assert_turned_away(server, replay);
            // The welcome of tcp, and at most a challenge: nothing that tells of the worker.
            assert!(answer.len() <= 12 + 68, "{}", answer.escape_ascii());
        }
    });
}
