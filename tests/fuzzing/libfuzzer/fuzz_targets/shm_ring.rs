//! A ring that its peer corrupts.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Script(uct_host::fuzz::ring).run(input));
