//! The bodies of this crate's fuzz targets, which its tests run on seeded cases.

#[cfg(test)]
mod ceilings;
#[cfg(test)]
mod endings;
#[cfg(test)]
mod floods;
mod forgery;
#[cfg(test)]
mod loans;
mod mock;
mod network;
mod parsers;
#[cfg(test)]
mod races;
mod session;
#[cfg(test)]
mod strays;

pub use parsers::{address, handshake, remote_key};
pub use session::frames;

#[cfg(test)]
mod tests {
    use ucxide_fuzzing::Target;

    #[test]
    fn spoilt_addresses_are_refused_or_read_as_they_stand() {
        Target::Parser(super::address).check(5000);
    }

    #[test]
    fn spoilt_keys_are_refused_or_read_as_they_stand() {
        Target::Parser(super::remote_key).check(5000);
    }

    #[test]
    fn a_spoilt_handshake_admits_nobody_without_the_proof() {
        Target::Parser(super::handshake).check(5000);
    }

    #[test]
    fn senseless_frames_harm_no_worker() {
        Target::Script(super::frames).check(1500);
    }
}
