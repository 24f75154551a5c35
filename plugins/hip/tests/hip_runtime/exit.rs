//! A process that exits while the module is in use.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use ucs::memory::MemoryKind;
use uct::{Allocation, Domain, ErrorKind};

use crate::fixture::{alone, open};

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn no_thread_and_no_late_destructor_calls_a_runtime_that_is_being_torn_down() {
    static GLOBAL: Mutex<Option<(Arc<Domain>, Allocation)>> = Mutex::new(None);
    extern "C" fn drop_global() {
        let (copy, _allocation) = GLOBAL.lock().unwrap().take().unwrap();
        assert_eq!(
            copy.allocate(MemoryKind::PLAIN, Some(0), 1).unwrap_err().kind(),
            ErrorKind::Closed
        );
    }

    alone(&[("SIM_HIP_TEARDOWN", "1".as_ref())], || {
        // This comes before the runtime has started, so it runs after the runtime's destructor.
        assert_eq!(atexit(drop_global), 0);
        let copy = open("hip_copy", &[]);
        let allocation = copy.allocate(MemoryKind::PLAIN, Some(0), 100).unwrap();
        let (base, (started, has_started)) = (allocation.info().base, mpsc::channel());
        *GLOBAL.lock().unwrap() = Some((Arc::clone(&copy), allocation));
        thread::spawn(move || {
            started.send(()).unwrap();
            while copy.allocation_id(base).is_some() {}
        });
        has_started.recv().unwrap();
    });
}
