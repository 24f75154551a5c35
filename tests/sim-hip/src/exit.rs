//! The static destructor by which the real runtime tears its devices down, and tells nobody.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static CALLS: AtomicUsize = AtomicUsize::new(0);
static TORN_DOWN: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

extern "C" fn tear_down() {
    TORN_DOWN.store(true, SeqCst);
    assert_eq!(CALLS.load(SeqCst), 0, "the runtime is torn down under a call");
}

/// A call that is under way.
pub struct Call(());

impl Call {
    pub fn begin() -> Self {
        static DESTRUCTOR: LazyLock<Option<c_int>> =
            LazyLock::new(|| std::env::var_os("SIM_HIP_TEARDOWN").map(|_| atexit(tear_down)));
        LazyLock::force(&DESTRUCTOR);
        CALLS.fetch_add(1, SeqCst);
        assert!(!TORN_DOWN.load(SeqCst), "the runtime is called after it was torn down");
        Self(())
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}
