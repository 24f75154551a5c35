//! The thread that sets up connections takes none of the application's signals.

use ucxide_tests::threads::assert_signals_blocked;

use crate::pair;

#[test]
#[ignore = "needs Soft-RoCE: run cargo xtask test"]
fn the_wireup_thread_blocks_signals() {
    pair().run(|rank| assert_signals_blocked(rank, "ucxide-wireup"));
}
