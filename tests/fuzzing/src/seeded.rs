//! Running a body as a property test.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::Target;

/// The longest seeded input.
const LONGEST: usize = 2048;

impl Target {
    /// Runs the body on `cases` inputs, the same each time. `UCXIDE_TEST_SEED` picks others, and
    /// `UCXIDE_TEST_CASES` another number.
    pub fn check(self, cases: u32) {
        let number = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().expect(name));
        let config = Config {
            cases: number("UCXIDE_TEST_CASES").unwrap_or(cases),
            rng_seed: RngSeed::Fixed(number("UCXIDE_TEST_SEED").unwrap_or(1).into()),
            failure_persistence: None,
            max_shrink_iters: 300,
            ..Config::default()
        };
        let longest = if matches!(self, Self::Parser(_)) { 64 } else { LONGEST };
        let run = |input: Vec<u8>| {
            self.run(&input);
            Ok(())
        };
        if let Err(failure) = TestRunner::new(config).run(&vec(any::<u8>(), 0..longest), run) {
            panic!("{failure}");
        }
    }
}
