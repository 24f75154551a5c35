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

/// Its family as `lscpu` shows it, or 0 if it is no x86-64.
pub fn family() -> u32 {
    static ANSWER: LazyLock<u32> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        let signature = std::arch::x86_64::__cpuid(1).eax;
        #[cfg(not(target_arch = "x86_64"))]
        let signature = 0;
        match signature >> 8 & 0xf {
            0xf => 0xf + (signature >> 20 & 0xff),
            base => base,
        }
    });
    *ANSWER
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    #[test]
    fn the_family_is_the_one_that_the_kernel_shows() {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let shown = info.lines().find_map(|line| line.strip_prefix("cpu family")?.split_once(':'));
        assert_eq!(shown.unwrap().1.trim(), super::family().to_string());
    }
}
