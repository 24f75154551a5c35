//! Keeping a slow path's costs off the fast path beside it.

/// Runs `slow_path` in a function of its own. Give it a `move` closure.
///
/// A struct that is passed straight to a function which is not inlined must lie in memory, and the
/// compiler puts it there as soon as it is made. What a closure captures is stored only on the way here.
#[cold]
#[inline(never)]
pub fn outline<T>(slow_path: impl FnOnce() -> T) -> T {
    slow_path()
}
