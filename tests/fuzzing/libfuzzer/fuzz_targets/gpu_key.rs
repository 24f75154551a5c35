//! A GPU IPC key.

#![no_main]

use ucxide_fuzzing::Target;

libfuzzer_sys::fuzz_target!(|input: &[u8]| Target::Parser(uct_gpu::fuzz::ipc_key).run(input));
