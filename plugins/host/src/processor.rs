//! What differs between processors when one core writes and another reads.

use ucs::processor::{Maker, family, maker};
use uct::Cost;

use crate::ring::Manner;

/// The family of AMD's Zen 5.
const ZEN_5: u32 = 26;

/// Whether this is one of AMD's, whose cores come in groups. Within a group they pass lines much
/// faster than the cores of a mesh do, and between groups more slowly than through memory.
fn has_core_groups() -> bool {
    maker() == Maker::Amd
}

/// Stores take lines back faster than prefetches on a Zen 4, and a third slower on a Zen 5.
pub fn ring_manner() -> Manner {
    let may_pass_caches = has_core_groups();
    Manner { takes_by_stores: has_core_groups() && family() < ZEN_5, may_pass_caches }
}

/// The cost of a message through a ring, as seen on an EPYC and on a Xeon.
pub fn ring_cost() -> Cost {
    Cost::new(0.08, if has_core_groups() { 8.0 } else { 6.0 })
}

/// The cost of a copy between processes by the kernel, seen likewise.
pub fn kernel_copy_cost() -> Cost {
    match maker() {
        Maker::Amd if family() >= ZEN_5 => Cost::new(2.3, 8.5),
        Maker::Amd => Cost::new(2.2, 10.0),
        _ => Cost::new(1.1, 14.0),
    }
}
