//! A `ucx.conf` and its values.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Parser(ucs::settings::fuzz::settings).run(input));
