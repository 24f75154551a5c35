//! Tells a forked child from the process that made a resource, with no system call and no hook.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// The process that made a resource. A forked child shares the parent's mappings and sockets, so
/// whatever owns those checks [`Birth::inherited`] before it uses or tears down anything shared.
#[derive(Clone, Copy, Debug)]
pub struct Birth {
    marker: &'static AtomicUsize,
    generation: usize,
}

/// Stands in where the kernel wipes no page. The generation is then the process id, which is never 0.
static NO_MARKER: AtomicUsize = AtomicUsize::new(0);

impl Birth {
    /// The current process.
    pub fn now() -> Self {
        static MARKER: OnceLock<Option<&'static AtomicUsize>> = OnceLock::new();
        // A child inherits this counter, so its generation differs from every ancestor's.
        static GENERATIONS: AtomicUsize = AtomicUsize::new(0);

        let Some(word) = *MARKER.get_or_init(word_wiped_on_fork) else {
            return Self { marker: &NO_MARKER, generation: std::process::id() as usize };
        };
        if word.load(Relaxed) == 0 {
            // Losing this race is fine: the winner's generation serves every thread.
            let _ =
                word.compare_exchange(0, GENERATIONS.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        Self { marker: word, generation: word.load(Relaxed) }
    }

    /// Whether the caller is a forked descendant of that process.
    #[inline]
    pub fn inherited(self) -> bool {
        self.generation != self.marker.load(Relaxed) && self.is_of_another_process()
    }

    #[cold]
    fn is_of_another_process(self) -> bool {
        !ptr::eq(self.marker, &NO_MARKER) || self.generation != std::process::id() as usize
    }
}

/// A new word that the kernel zeroes in a forked child, or `None` where it cannot. It starts as 0,
/// takes a page, and is never freed.
pub fn word_wiped_on_fork() -> Option<&'static AtomicUsize> {
    let (length, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, aligned and zeroed, and is never unmapped once its word is given.
    unsafe {
        let page = mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE).ok()?;
        if madvise(page, length, Advice::LinuxWipeOnFork).is_err() {
            let _ = munmap(page, length);
            return None;
        }
        Some(AtomicUsize::from_ptr(page.cast()))
    }
}
