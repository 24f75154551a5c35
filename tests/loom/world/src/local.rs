//! Variables of loom's threads.

use std::cell::Cell;

use loom::thread::{AccessError, LocalKey};

pub struct Local<T: 'static> {
    pub key: &'static LocalKey<T>,
    pub initial: fn() -> T,
}

impl<T> Local<T> {
    pub fn with<R>(&self, visit: impl FnOnce(&T) -> R) -> R {
        // After a fault the threads unwind outside loom, and their destructors can take a lock.
        if std::thread::panicking() { visit(&(self.initial)()) } else { self.key.with(visit) }
    }

    pub fn try_with<R>(&self, visit: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        self.key.try_with(visit)
    }
}

impl<T: Copy> Local<Cell<T>> {
    pub fn get(&self) -> T {
        self.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }
}
