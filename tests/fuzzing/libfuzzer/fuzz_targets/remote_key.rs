//! A remote key.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Parser(ucp::fuzz::remote_key).run(input));
