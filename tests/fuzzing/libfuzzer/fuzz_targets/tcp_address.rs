//! The address of a tcp interface.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Parser(uct_tcp::fuzz::address).run(input));
