//! Which processor this is, for the few choices that no one way suits.

use std::sync::LazyLock;

/// A maker of processors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Maker {
    /// AMD, whose cores come in groups that share a cache.
    Amd,
    /// Intel, whose server cores lie on one mesh.
    Intel,
    /// Any other.
    Other,
}

/// The maker of this one.
#[inline]
pub fn maker() -> Maker {
    // In a virtual machine each question traps.
    static ANSWER: LazyLock<Maker> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        match &std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() {
            b"Auth" => return Maker::Amd,
            b"Genu" => return Maker::Intel,
            _ => {}
        }
        Maker::Other
    });
    *ANSWER
}
