//! A worker's address.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Parser(ucp::fuzz::address).run(input));
