//! A forked child, with no `exec`.

/// Runs `body` on `state` in a forked child, which must succeed, and gives the parent's `state` back.
pub fn in_child<T>(state: T, body: impl FnOnce(T)) -> T {
    // SAFETY: the child runs only `body`, and ends without returning.
    let child = unsafe { libc::fork() };
    if child == 0 {
        body(state);
        // SAFETY: the child ends here.
        unsafe { libc::_exit(0) }
    }
    let mut status = -1;
    // SAFETY: `status` is valid to write.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0);
    state
}
