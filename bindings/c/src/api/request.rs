//! Testing, cancelling and freeing requests.

use std::ffi::c_int;

use super::{quietly, status};
use crate::abi::*;
use crate::request::Request;
use crate::status::Status;
use crate::worker::{Worker, completion};

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_check_status(request: Opaque) -> Status {
    Request::from_pointer(request).header().status()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_is_completed(request: Opaque) -> c_int {
    (Request::from_pointer(request).header().status() != Status::IN_PROGRESS).into()
}

/// A request's status. If that is its last, `found` gets what it has found out.
#[inline(always)]
unsafe fn test(request: Opaque, found: impl FnOnce(ucp_tag_recv_info_t)) -> Status {
    let request = Request::from_pointer(request);
    let status = request.header().status();
    if status != Status::IN_PROGRESS {
        found(request.header().info());
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_tag_recv_request_test(
    request: Opaque,
    info: *mut ucp_tag_recv_info_t,
) -> Status {
    test(request, |found| info.write(found))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_test(request: Opaque, info: *mut ucp_tag_recv_info_t) -> Status {
    test(request, |found| {
        if !info.is_null() {
            info.write(found)
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_stream_recv_request_test(request: Opaque, length: *mut usize) -> Status {
    test(request, |found| length.write(found.length))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_query(
    request: Opaque,
    attributes: *mut ucp_request_attr_t,
) -> Status {
    status(|| {
        let request = Request::from_pointer(request);
        fill!(attributes.status, UCP_REQUEST_ATTR_FIELD_STATUS, request.header().status());
        fill!(
            attributes.mem_type,
            UCP_REQUEST_ATTR_FIELD_MEM_TYPE,
            request.header().memory_type.into()
        );
        if let Some(text) = field!(attributes.debug_string, UCP_REQUEST_ATTR_FIELD_INFO_STRING) {
            let room =
                field!(attributes.debug_string_size, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE);
            libc::snprintf(
                text,
                room.ok_or(Status::INVALID_PARAM)?,
                c"Ucxide request: %s".as_ptr(),
                request.header().status().text().as_ptr(),
            );
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_cancel(worker: *const Worker, request: Opaque) {
    quietly(|| {
        completion::cancel(&mut (*worker).enter(), Request::from_pointer(request));
        Ok(())
    });
}

#[inline(always)]
pub(super) unsafe fn release(request: Opaque, keeps_callback: bool) {
    let request = Request::from_pointer(request);
    quietly(|| {
        completion::release(
            &mut (*request.header().worker.cast::<Worker>()).enter(),
            request,
            keeps_callback,
        );
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_free(request: Opaque) {
    release(request, false);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_request_release(request: Opaque) {
    release(request, true);
}

#[unsafe(no_mangle)]
extern "C" fn ucs_status_string(status: Status) -> *const std::ffi::c_char {
    status.text().as_ptr()
}
