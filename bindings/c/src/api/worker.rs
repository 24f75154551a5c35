//! Workers, their progress and their wake-up.

use std::ffi::{c_int, c_uint};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use ucp::raw::MAX_HEADER;

use super::{guarded, name, print, quietly, status};
use crate::abi::*;
use crate::address::{self, ADDRESS};
use crate::context::Context;
use crate::status::{Result, Status, invalid};
use crate::worker::{Options, Worker, closing, progress, wakeup};

/// The room that `ucp_request_query` can use for its text.
const LONGEST_DEBUG_STRING: usize = 64;

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_create(
    context: *const Context,
    parameters: *const ucp_worker_params_t,
    made: *mut *mut Worker,
) -> Status {
    status(|| {
        let options = Options {
            joins_epoll_set: (*parameters).field_mask & UCP_WORKER_PARAM_FIELD_EVENT_FD != 0,
            thread_mode: field!(parameters.thread_mode, UCP_WORKER_PARAM_FIELD_THREAD_MODE)
                .unwrap_or(UCS_THREAD_MODE_SINGLE),
            name: name(field!(parameters.name, UCP_WORKER_PARAM_FIELD_NAME), "ucxide"),
            alignment: field!(parameters.am_alignment, UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT)
                .unwrap_or(1)
                .max(1),
            client_id: field!(parameters.client_id, UCP_WORKER_PARAM_FIELD_CLIENT_ID).unwrap_or(0),
        };
        if options.thread_mode > UCS_THREAD_MODE_MULTI {
            return Err(invalid(format_args!("there is no thread mode {}", options.thread_mode)));
        }
        if !options.alignment.is_power_of_two() {
            return Err(invalid("the alignment of active messages is a power of two"));
        }
        Arc::increment_strong_count(context);
        let worker = Box::new(Worker::new(Arc::from_raw(context), options)?);
        if let Some(set) = field!(parameters.event_fd, UCP_WORKER_PARAM_FIELD_EVENT_FD) {
            let user_data =
                field!(parameters.user_data, UCP_WORKER_PARAM_FIELD_USER_DATA).unwrap_or_default();
            let is_edge = field!(parameters.events, UCP_WORKER_PARAM_FIELD_EVENTS)
                .is_some_and(|it| it & UCP_WAKEUP_EDGE != 0);
            let set = (set >= 0)
                .then(|| BorrowedFd::borrow_raw(set))
                .ok_or_else(|| invalid("the event descriptor is negative"));
            if let Err(status) = set.and_then(|set| wakeup::join(&worker, set, user_data, is_edge))
            {
                closing::destroy(worker);
                return Err(status);
            }
        }
        made.write(Box::into_raw(worker));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_destroy(worker: *mut Worker) {
    quietly(|| {
        closing::destroy(Box::from_raw(worker));
        Ok(())
    });
}

fn packed_address(worker: &Worker) -> Result<(*mut u8, usize)> {
    address::export(ADDRESS, &worker.safe.address().to_bytes())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_query(
    worker: *const Worker,
    attributes: *mut ucp_worker_attr_t,
) -> Status {
    status(|| {
        let worker = &*worker;
        fill!(
            attributes.thread_mode,
            UCP_WORKER_ATTR_FIELD_THREAD_MODE,
            worker.options.thread_mode
        );
        fill!(attributes.max_am_header, UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER, MAX_HEADER);
        fill!(attributes.name, UCP_WORKER_ATTR_FIELD_NAME, worker.options.name);
        fill!(
            attributes.max_debug_string,
            UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING,
            LONGEST_DEBUG_STRING
        );
        // One that is asked for the network alone is the whole address, which is short enough.
        if (*attributes).field_mask & UCP_WORKER_ATTR_FIELD_ADDRESS != 0 {
            ((*attributes).address, (*attributes).address_length) = packed_address(worker)?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_get_address(
    worker: *const Worker,
    address: *mut *mut u8,
    length: *mut usize,
) -> Status {
    status(|| packed_address(&*worker).map(|packed| (*address, *length) = packed))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_release_address(_worker: *const Worker, address: Opaque) {
    libc::free(address);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_address_query(
    packed: *const u8,
    attributes: *mut ucp_worker_address_attr_t,
) -> Status {
    status(|| {
        let id = address::read(packed)?.worker();
        fill!(attributes.worker_uid, UCP_WORKER_ADDRESS_ATTR_FIELD_UID, id.bits());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_print_info(worker: *const Worker, stream: *mut libc::FILE) {
    quietly(|| {
        let worker = &*worker;
        print(
            stream,
            &format!("#\n# UCP worker {}, on {:?}\n#\n", worker.safe.id(), worker.context.safe),
        )
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_progress(worker: *const Worker) -> c_uint {
    guarded(|| progress::progress(&mut (*worker).enter_to_poll())).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_get_efd(worker: *const Worker, descriptor: *mut c_int) -> Status {
    if (*worker).options.joins_epoll_set {
        return Status::UNSUPPORTED;
    }
    status(|| wakeup::descriptor(&*worker).map(|it| descriptor.write(it)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_arm(worker: *const Worker) -> Status {
    status(|| wakeup::arm(&mut (*worker).enter_to_poll()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_wait(worker: *const Worker) -> Status {
    status(|| {
        let armed = wakeup::arm(&mut (*worker).enter_to_poll());
        if armed == Err(Status::BUSY) {
            return Ok(());
        }
        let descriptor = BorrowedFd::borrow_raw(armed.and_then(|()| wakeup::descriptor(&*worker))?);
        let polled = rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None)
        });
        polled.map(drop).map_err(|cause| ucp::Error::system("wait for a worker", cause).into())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_worker_signal(worker: *const Worker) -> Status {
    (*worker).signal.raise();
    Status::OK
}

/// It may return at any time, and its caller looks at the memory again.
#[unsafe(no_mangle)]
extern "C" fn ucp_worker_wait_mem(_worker: Opaque, _address: Opaque) {
    std::hint::spin_loop();
}
