//! Addresses, keys and handshakes that were changed on their way.

use zerocopy::IntoBytes;

use crate::memory::{Builder, Class};
use crate::{Access, Address, Blocks, RemoteKey, WorkerId};
use ucp_proto::wire::{
    Credentials, Evidence, Frame, Handshake, Header, Identity, Invitation, LaneAddress, Locality,
    Parameters, Reader, Remote, Step, Witness,
};

type Spoiler<'a> = &'a mut dyn FnMut(&[u8]) -> Vec<u8>;

fn worker(bits: u64) -> WorkerId {
    WorkerId::from_bits(bits).unwrap()
}

fn lanes() -> Vec<LaneAddress> {
    let lane = |name: &str, length| LaneAddress { name: name.into(), address: vec![3; length] };
    vec![lane("near", 16), lane("far", 0)]
}

/// A worker's address: as bytes, as text, and as a listener hands it out.
pub fn address(spoil: Spoiler<'_>) {
    let valid = Address { worker: worker(9), secret: [7; 16], lanes: lanes() };
    let bytes = valid.to_bytes();
    // Chance would never get past the checksum.
    let mut summed = spoil(&bytes[..bytes.len() - 4]);
    summed.extend(&blake3::hash(&summed).as_bytes()[..4]);
    let invitation = Invitation { listener: 4, address: valid.clone() }.seal(b"sesame", [1; 24]);
    let read = [
        Address::from_bytes(&summed),
        Address::from_bytes(&spoil(&bytes)),
        String::from_utf8_lossy(&spoil(valid.to_string().as_bytes())).parse(),
        Invitation::open(&spoil(&invitation), b"sesame").map(|opened| opened.address),
    ];
    for address in read.into_iter().flatten() {
        assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        assert!(!format!("{address:?}").contains(char::is_control));
    }
}

/// A remote key, and a peer's description of its memory.
pub fn remote_key(spoil: Spoiler<'_>) {
    let valid = RemoteKey::new(77, 4096, Access::Read, Class::LIBRARY);
    if let Ok(key) = RemoteKey::from_bytes(&spoil(&valid.to_bytes())) {
        assert_eq!(RemoteKey::from_bytes(&key.to_bytes()).unwrap(), key);
        assert!(!format!("{key:?}").contains(char::is_control));
        assert!(key.at(key.len()).check(1, Access::Local).is_err());
        let mut blocks = Blocks::new();
        blocks.push(&key, 0, key.len()).unwrap();
        let twice = blocks.push(&key, 0, key.len()).is_ok();
        assert_eq!(blocks.len(), key.len() << usize::from(twice));
    }

    let mut list = Builder::with_capacity(3);
    (1..4).for_each(|run| list.push(run as u64 / 2, (run << 12..(run << 12) + 100).into()));
    let mut valid = Remote::new(Class::LIBRARY, 0, list.finish());
    valid.keys = [&1u64.to_le_bytes()[..], &[3, 0], b"key"].concat().into();
    let frame = valid.append_to(Frame::new(ucp_proto::wire::Kind::Grant, 0));
    if let Ok(remote) = Remote::read(Reader(&spoil(&frame.body))) {
        let (length, seam) = (remote.list.len(), remote.list.len() / 3);
        let halves = remote.list.spans(0..seam).chain(remote.list.spans(seam..length));
        assert_eq!(halves.map(|span| span.range().len()).sum::<usize>(), length);
        assert_eq!(remote.with_unique_owners().list.len(), length);
    }
}

/// A host on which every evidence is false.
struct Elsewhere;

impl Witness for Elsewhere {
    fn show(&mut self, _: &blake3::Hash) -> Option<Evidence> {
        Some(Evidence::default())
    }

    fn check(&self, _: &blake3::Hash, _: Evidence) -> bool {
        false
    }
}

/// A handshake, each of whose frames may be changed.
pub fn handshake(spoil: Spoiler<'_>) {
    let parameters = Parameters {
        host: [3; 16],
        host_name: String::new(),
        process: 5,
        eager_window: 1 << 20,
        max_announcements: 9,
        answers_when_busy: true,
        lanes: lanes(),
    };
    let own = [1, 2].map(|seed| Credentials {
        identity: Identity::new([seed; 32]),
        for_local: parameters.clone(),
        for_remote: parameters.clone(),
    });
    let address = own[0].identity.address(lanes());
    let (dialler, mut frame) = Handshake::dial(&address, [2; 16], Locality::Unproved);
    let mut sides = [Handshake::accept([4; 16], Locality::Unproved), dialler];
    let (mut other_nonce, mut changed) = (false, false);
    // Where what the MACs cover ends in each of the first frames' bodies, and where the MAC does.
    let spans = [(32, 32), (16, 48), (0, 32)].into_iter().chain([(0, 0); 3]);
    for (turn, (nonce, mac)) in spans.enumerate() {
        let sent = [frame.header.as_bytes(), &frame.body].concat();
        let arrived = spoil(&sent);
        let differs = |from: usize, to: usize| {
            let part = size_of::<Header>() + from..size_of::<Header>() + to;
            from < to && arrived.get(part.clone()) != sent.get(part)
        };
        other_nonce |= differs(0, nonce);
        changed |= arrived != sent;
        let step = sides[turn % 2].receive(&arrived, &own[turn % 2], &mut Elsewhere);
        assert!(step.is_ok() || changed, "a valid frame was refused");
        match (other_nonce && turn > 0, differs(nonce, mac)) {
            (false, false) => {}
            // A fuzzer sees what is compared, and so it can learn the MAC for another nonce.
            (true, true) => return,
            _ => assert!(step.is_err(), "a forged MAC was accepted"),
        }
        if let Ok(Step::Proven(peer, _) | Step::Welcomed(peer)) = &step {
            assert_eq!(peer.worker, own[1 - turn % 2].identity.worker());
            assert_eq!(peer.locality, Locality::Unproved);
            assert!(changed || peer.parameters == parameters);
        }
        let Ok(Step::Reply(next) | Step::Proven(_, next)) = step else { return };
        frame = next;
    }
}
