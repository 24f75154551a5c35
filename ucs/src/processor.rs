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

/// Whether this is one of Intel's Xeons of the fifth generation.
pub fn is_emerald_rapids() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        // The signature holds the family, 6, between the two halves of the model, 0xcf.
        #[cfg(target_arch = "x86_64")]
        if std::arch::x86_64::__cpuid(1).eax & 0xf_0ff0 == 0xc_06f0 {
            return maker() == Maker::Intel;
        }
        false
    });
    *ANSWER
}
