//! Senseless frames for a real worker.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Script(ucp::fuzz::frames).run(input));
