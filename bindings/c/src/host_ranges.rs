//! Addresses that are the CPU's for certain, so that no GPU module need be asked about them.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The main thread's stack, and the heap that `sbrk` grows. Short messages mostly lie in those.
pub struct HostRanges {
    stack: Range<usize>,
    heap_start: usize,
}

/// The kernel keeps mappings at least this far from the top of the main stack.
const STACK_RESERVE: usize = 8 << 20;

impl HostRanges {
    /// Without `/proc` it knows of no address.
    pub fn of_this_process() -> Self {
        let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // Field 3 is the first after the program's name, which can hold anything.
        let fields: Vec<&str> =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
        let field =
            |number: usize| fields.get(number - 3)?.parse().ok().filter(|&it: &usize| it != 0);
        let stack_top = field(28).unwrap_or(0);
        // An emulator such as valgrind has a break of its own, far from the one that the kernel knows.
        let is_the_break = |&start: &usize| (start..start + (1 << 40)).contains(&program_break());
        Self {
            stack: stack_top.saturating_sub(STACK_RESERVE)..stack_top,
            heap_start: field(47).filter(is_the_break).unwrap_or(usize::MAX),
        }
    }

    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        self.stack.contains(&address) || (self.heap_start..program_break()).contains(&address)
    }
}

#[inline]
fn program_break() -> usize {
    // UCX's libucm, which clients still load, turns even `sbrk(0)` into a system call.
    unsafe extern "C" {
        safe static __curbrk: AtomicUsize;
    }
    __curbrk.load(Relaxed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_break_heap_is_known_and_a_mapping_is_not() {
        let ranges = HostRanges::of_this_process();
        assert!(ranges.contains(program_break() - 1));
        assert!(!ranges.contains(vec![0u8; 64 << 20].as_ptr() as usize));
    }
}
