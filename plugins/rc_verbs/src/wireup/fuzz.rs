//! The body of this crate's fuzz target, which its tests run on seeded cases.

use uct::Rights;
use zerocopy::{FromZeros, IntoBytes};

use super::Address;
use super::frame::{Frame, Name, Role};
use super::mac::Secret;
use crate::fabric::{HostInfo, PortInfo, PortPair};
use crate::memory::Key;
use crate::queues::QueuePairInfo;

/// All that a peer sends apart from messages: frames of the side channel, its address, its keys.
pub fn wireup(spoil: &mut dyn FnMut(&[u8]) -> Vec<u8>) {
    let host = HostInfo { id: 5, ports: vec![PortInfo::new_zeroed(); 2], preferred: 1 };
    let name = Name { role: Role::Accesses, pair: PortPair { local: 0, remote: 1 } };
    for valid in [
        Frame::Response { nonce: [1; 16], proof: [2; 32] },
        Frame::Hello(host.clone()),
        Frame::Grant(name, QueuePairInfo::new_zeroed()),
    ] {
        let bytes = spoil(&valid.to_bytes());
        match Frame::parse(&bytes) {
            Some(Frame::Refuse(reason) | Frame::Deny { reason, .. }) => {
                assert!(!reason.contains(char::is_control))
            }
            Some(frame) => assert!(bytes.starts_with(&frame.to_bytes())),
            None => {}
        }
    }

    let sockets = vec![([127, 0, 0, 1], 7).into()];
    let bytes = spoil(&Address { secret: Secret([9; 32]), host, sockets }.to_bytes());
    if let Ok(address) = Address::parse(&bytes) {
        assert!(bytes.starts_with(&address.to_bytes()));
        assert!(
            address
                .host
                .list()
                .contains(&address.host.port(address.host.preferred).address.to_string())
        );
    }

    // The host, address, length and iova; the rights, host memory and one port; that port and its rkey.
    let bytes = spoil(&[[5u64, 4096, 100, 8192].as_bytes(), &[3, 0, 1], &[1, 7, 0, 0, 0]].concat());
    if let Ok(key) = Key::parse(&bytes, 5, 2, Rights::READ) {
        assert!(key.ports.iter().all(|port| port.port < 2));
        assert!(key.check_bounds(u64::MAX, 2).is_err());
        assert!(key.check_bounds(4196, 0).is_err() || key.iova(4196) >= key.iova(key.start()));
    }
}

#[test]
fn spoilt_bytes_are_refused_or_read_as_they_stand() {
    ucxide_fuzzing::Target::Parser(wireup).check(3000);
}
