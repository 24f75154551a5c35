use std::cell::RefCell;

use super::*;
use crate::wire::LaneAddress;

/// A process on a host, which is a list of what its processes have shown.
struct Process<'a> {
    pid: u32,
    host: &'a RefCell<Vec<(u32, blake3::Hash)>>,
}

impl Witness for Process<'_> {
    fn show(&mut self, token: &blake3::Hash) -> Option<Evidence> {
        self.host.borrow_mut().push((self.pid, *token));
        Some(Evidence { pid: self.pid, descriptor: 3 })
    }

    fn check(&self, token: &blake3::Hash, evidence: Evidence) -> bool {
        self.host.borrow().contains(&(evidence.pid, *token))
    }
}

fn lanes(address: u8) -> Vec<LaneAddress> {
    vec![LaneAddress { name: "wire".into(), address: vec![address] }]
}

/// Every one of these says that it is on the same host.
fn credentials(seed: u8) -> Credentials {
    let parameters = |lanes| Parameters {
        host: [3; 16],
        host_name: String::new(),
        process: seed.into(),
        eager_window: 1 << 20,
        max_announcements: 9,
        answers_when_busy: true,
        lanes,
    };
    let identity = Identity::new([seed; 32]);
    Credentials { identity, for_local: parameters(lanes(seed)), for_remote: parameters(Vec::new()) }
}

const DIALLER: u8 = 1;
const ACCEPTOR: u8 = 2;

fn address() -> Address {
    credentials(ACCEPTOR).identity.address(lanes(0))
}

struct Setup {
    address: Address,
    one_host: bool,
    transport: Locality,
    acceptor_nonce: u8,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            address: address(),
            one_host: true,
            transport: Locality::Unproved,
            acceptor_nonce: 4,
        }
    }
}

impl Setup {
    /// What the acceptor and the dialler learn of each other, if each frame passes through `tamper`.
    fn run(self, mut tamper: impl FnMut(Kind, &mut Vec<u8>)) -> Result<[Verified; 2]> {
        let hosts = [RefCell::default(), RefCell::default()];
        let (dialler, mut frame) = Handshake::dial(&self.address, [2; 16], self.transport);
        let acceptor = Handshake::accept([self.acceptor_nonce; 16], self.transport);
        let mut sides = [
            (acceptor, ACCEPTOR, &hosts[0]),
            (dialler, DIALLER, &hosts[usize::from(!self.one_host)]),
        ];
        let mut proven = None;
        loop {
            let mut bytes = [frame.header.as_bytes(), &frame.body].concat();
            tamper(frame.header.kind()?, &mut bytes);
            let (side, seed, host) = &mut sides[0];
            let process = &mut Process { pid: (*seed).into(), host };
            match side.receive(&bytes, &credentials(*seed), process)? {
                Step::Reply(next) => frame = next,
                Step::Proven(dialler, next) => (proven, frame) = (Some(dialler), next),
                Step::Welcomed(acceptor) => return Ok([proven.unwrap(), acceptor]),
            }
            sides.reverse();
        }
    }
}

fn verified(seed: u8, locality: Locality) -> Verified {
    let Credentials { identity, for_local, for_remote } = credentials(seed);
    let parameters = if locality == Locality::Unproved { for_remote } else { for_local };
    Verified { worker: identity.worker(), locality, parameters }
}

#[test]
fn processes_of_one_host_learn_each_others_ids_pids_and_local_addresses() {
    let expected =
        [DIALLER, ACCEPTOR].map(|it| verified(it, Locality::ByEvidence { pid: it.into() }));
    assert_eq!(Setup::default().run(|_, _| {}).unwrap(), expected);
}

#[test]
fn a_transport_that_admits_only_local_peers_needs_no_evidence() {
    let setup = Setup { transport: Locality::ByTransport, ..Setup::default() };
    let learnt = setup.run(|kind, _| assert_ne!(kind, Kind::Evidence)).unwrap();
    assert_eq!(learnt, [DIALLER, ACCEPTOR].map(|it| verified(it, Locality::ByTransport)));
}

#[test]
fn a_peer_that_only_says_that_it_is_local_is_remote() {
    let learnt = Setup { one_host: false, ..Setup::default() }.run(|_, _| {}).unwrap();
    assert_eq!(learnt, [DIALLER, ACCEPTOR].map(|it| verified(it, Locality::Unproved)));
}

#[test]
fn the_acceptors_own_evidence_proves_nothing_to_it() {
    let mut acceptors = None;
    let reflect = |kind, bytes: &mut Vec<u8>| {
        if kind == Kind::Evidence {
            let evidence = &mut bytes[size_of::<Header>()..][..size_of::<Evidence>()];
            let first: &Vec<u8> = acceptors.get_or_insert_with(|| evidence.to_vec());
            evidence.copy_from_slice(first);
        }
    };
    let learnt = Setup::default().run(reflect).unwrap();
    assert_eq!(learnt.map(|peer| peer.locality), [Locality::Unproved; 2]);
}

#[test]
fn neither_side_can_name_anothers_key() {
    let victim = credentials(9).identity.sign(&blake3::hash(b""), Frame::new(Kind::Proof, 0));
    for (forged, at) in [(Kind::Proof, 32), (Kind::Welcome, 0)] {
        let outcome = Setup::default().run(|kind, bytes| {
            if kind == forged {
                bytes[size_of::<Header>() + at..][..32].copy_from_slice(&victim.body[..32]);
            }
        });
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Forbidden);
    }
}

#[test]
fn a_dialler_gives_no_proof_to_the_wrong_worker_or_by_a_route_that_was_changed() {
    let other_worker = credentials(9).identity.address(lanes(0));
    for address in [other_worker, Address { lanes: lanes(7), ..address() }] {
        let setup = Setup { address, ..Setup::default() };
        let outcome = setup.run(|kind, _| assert_ne!(kind, Kind::Proof));
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Forbidden);
    }
}

#[test]
fn a_recorded_proof_is_refused() {
    let mut recorded = None;
    let mut replay = |kind, bytes: &mut Vec<u8>| {
        if kind == Kind::Proof {
            *bytes = recorded.get_or_insert_with(|| bytes.clone()).clone();
        }
    };
    Setup::default().run(&mut replay).unwrap();
    let outcome = Setup { acceptor_nonce: 5, ..Setup::default() }.run(replay);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Forbidden);
}

#[test]
fn a_peer_of_another_version_is_refused_with_both_versions() {
    let outcome = Setup::default().run(|kind, bytes| {
        if kind == Kind::Challenge {
            bytes[8] = 7;
        }
    });
    let error = outcome.unwrap_err().to_string();
    assert!(
        error.contains("version 7") && error.contains(&format!("version {VERSION}")),
        "{error}"
    );
}
