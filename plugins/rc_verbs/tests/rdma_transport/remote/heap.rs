//! A heap for one thread, which another process maps at the same address. Nothing in it is reused.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::ptr;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};

/// Far from all that the kernel maps by itself.
const ARENA: Range<usize> = 1 << 44..(1 << 44) + (1 << 30);

thread_local! {
    /// The first free address, in the thread that uses the arena.
    static NEXT: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Heap;

#[global_allocator]
static HEAP: Heap = Heap;

// SAFETY: the arena stays mapped, and no part of it is given out twice.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(start) = NEXT.get().map(|next| next.next_multiple_of(layout.align())) else {
            // SAFETY: the caller keeps the same contract.
            return unsafe { System.alloc(layout) };
        };
        let end = start + layout.size();
        NEXT.set(Some(end));
        ptr::with_exposed_provenance_mut(if end <= ARENA.end { start } else { 0 })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !ARENA.contains(&pointer.addr()) {
            // SAFETY: the caller keeps the same contract.
            unsafe { System.dealloc(pointer, layout) }
        }
    }
}

/// Makes the arena, and gives the path by which another process can map it.
pub fn create() -> String {
    let file = memfd_create("heap", MemfdFlags::CLOEXEC).unwrap();
    ftruncate(&file, ARENA.len() as u64).unwrap();
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.into_raw_fd());
    map(&path);
    path
}

/// Maps the arena. A process can do so only once.
pub fn map(path: &str) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let (rights, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED_NOREPLACE);
    // SAFETY: it replaces no mapping.
    unsafe { mmap(ARENA.start as _, ARENA.len(), rights, flags, file, 0) }
        .unwrap()
        .expose_provenance();
}

/// Runs `body` with this thread's allocations in the arena. It follows [`create`], once.
pub fn shared<T>(body: impl FnOnce() -> T) -> T {
    NEXT.set(Some(ARENA.start));
    let result = body();
    NEXT.set(None);
    result
}
