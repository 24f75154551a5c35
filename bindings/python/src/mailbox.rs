//! Queues from any thread to the package's background thread, which `_background.py` runs.

use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr};

use pyo3::prelude::*;

/// The pipe that wakes the background thread, or -1 while this process has none.
static DOORBELL: AtomicI32 = AtomicI32::new(-1);

/// Names the writing end of that pipe, which must not block and is never closed.
#[pyfunction]
pub fn set_doorbell(descriptor: i32) {
    DOORBELL.store(descriptor, Relaxed);
}

pub fn ring() {
    let descriptor = DOORBELL.load(Relaxed);
    if descriptor >= 0 {
        // SAFETY: the pipe is never closed. If it is full, the thread has been woken already.
        _ = rustix::io::write(unsafe { BorrowedFd::borrow_raw(descriptor) }, &[0]);
    }
}

/// It has no lock, since `fork` could copy one while another thread holds it.
pub struct Mailbox<T> {
    newest: AtomicPtr<Node<T>>,
}

struct Node<T> {
    item: T,
    older: *mut Node<T>,
}

impl<T: Send> Mailbox<T> {
    pub const fn new() -> Self {
        Self { newest: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Adds `item`, and says whether the mailbox was empty.
    pub fn push(&self, item: T) -> bool {
        let node = Box::into_raw(Box::new(Node { item, older: ptr::null_mut() }));
        let link = |older| {
            // SAFETY: no other thread has the node until the update succeeds.
            unsafe { (*node).older = older };
            Some(node)
        };
        self.newest.fetch_update(Release, Relaxed, link).is_ok_and(|older| older.is_null())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.newest.load(Relaxed).is_null()
    }

    /// Takes all the items, oldest first.
    pub fn take(&self) -> Vec<T> {
        let (mut node, mut items) = (self.newest.swap(ptr::null_mut(), Acquire), Vec::new());
        while !node.is_null() {
            // SAFETY: `push` boxed the node, and the swap has made the whole chain this thread's.
            let Node { item, older } = *unsafe { Box::from_raw(node) };
            items.push(item);
            node = older;
        }
        items.reverse();
        items
    }
}
