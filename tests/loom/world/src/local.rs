//! Variables of loom's threads.

use std::cell::Cell;

use loom::thread::{AccessError, LocalKey};

pub struct Local<T: 'static>(pub &'static LocalKey<T>);

impl<T> Local<T> {
    pub fn try_with<R>(&self, visit: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        self.0.try_with(visit)
    }
}

impl<T: Copy + Default> Local<Cell<T>> {
    pub fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.0.with(|cell| cell.set(value));
    }

    /// This is called as a thread ends, which after a fault is outside loom.
    pub fn take(&self) -> T {
        let taken = crate::model::run().and_then(|_| self.try_with(Cell::take).ok());
        taken.unwrap_or_default()
    }
}
