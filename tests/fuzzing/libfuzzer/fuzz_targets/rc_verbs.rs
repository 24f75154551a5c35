//! The side channel, the address and the keys of rc_verbs.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Parser(uct_rc_verbs::fuzz::wireup).run(input));
