//! A byte stream for a real tcp interface.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Script(uct_tcp::fuzz::frames).run(input));
