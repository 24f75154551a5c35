//! A value that stays where it is when its holder moves.

use std::ops::{Deref, DerefMut};

/// As a `Box`, except that moving it leaves pointers into the value valid. Moving a `Box` claims that
/// there are none.
pub(super) struct Unmoved<T>(Vec<T>);

impl<T> Unmoved<T> {
    pub fn new(value: T) -> Self {
        Self(vec![value])
    }

    pub fn into_inner(mut self) -> T {
        self.0.swap_remove(0)
    }
}

impl<T> Deref for Unmoved<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T> DerefMut for Unmoved<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0[0]
    }
}
