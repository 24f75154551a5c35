//! The public functions that are not offered. Each is defined all the same, or a program would get
//! UCX's own, and pass it our handles.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::abi::Opaque;
use crate::config;
use crate::status::Status;

/// Logs that `what` is not offered, once in a process.
#[cold]
pub(super) fn refuse(what: &'static str) -> Status {
    static TOLD: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    super::quietly(|| {
        if TOLD.lock().insert(what) {
            config::start_logging();
            log::warn!("libucp: {what} is not supported by Ucxide");
        }
        Ok(())
    });
    Status::UNSUPPORTED
}

/// Defines functions that take any arguments, and give what their type has in place of the status.
macro_rules! unsupported {
    ($($name:ident -> $type:ty = $result:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            $result(refuse(stringify!($name)))
        }
    )*};
}

unsupported! {
    ucp_ep_evaluate_perf -> Status = Status::from;
    ucp_mem_print_info -> () = |_| ();
    ucp_request_alloc -> Opaque = |_| std::ptr::null_mut();
    ucp_device_local_mem_list_create -> Status = Status::from;
    ucp_device_remote_mem_list_create -> Status = Status::from;
    ucp_device_get_mem_list_length -> u32 = |_| 0;
    ucp_device_mem_list_release -> () = |_| ();
    ucp_device_counter_init -> Status = Status::from;
    ucp_device_counter_read -> u64 = |_| 0;
}
