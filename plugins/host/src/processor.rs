//! What differs between processors when one core writes and another reads.

use std::sync::LazyLock;

/// Whether this is one of AMD's, whose cores come in groups. Within a group they pass lines much
/// faster than the cores of a mesh do, and between groups more slowly than through memory.
pub fn has_core_groups() -> bool {
    // In a virtual machine each question traps.
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        return std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
        #[cfg(not(target_arch = "x86_64"))]
        false
    });
    *ANSWER
}

/// The GB/s of a stream of long messages through a ring, as seen on an EPYC and on a Xeon.
pub fn ring_bandwidth() -> f64 {
    if has_core_groups() { 13.0 } else { 6.0 }
}
