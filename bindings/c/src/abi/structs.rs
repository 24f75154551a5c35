//! The structs and callbacks. A handle is a pointer to a type of ours, which C never looks into.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libc::{sockaddr, sockaddr_storage, socklen_t};

use super::UCP_ENTITY_NAME_MAX;
use crate::status::Status;

/// A C enum.
pub type Enum = c_uint;
pub type Name = [c_char; UCP_ENTITY_NAME_MAX];
/// A pointer that C only passes on: a handle, a request, or the caller's own.
pub type Opaque = *mut c_void;

pub type RequestHook = unsafe extern "C" fn(request: Opaque);
pub type ErrorCallback = unsafe extern "C" fn(argument: Opaque, endpoint: Opaque, Status);
/// Takes the new endpoint or the connection request.
pub type ListenerCallback = unsafe extern "C" fn(Opaque, argument: Opaque);
pub type ActiveCallback = unsafe extern "C" fn(
    argument: Opaque,
    header: *const c_void,
    header_length: usize,
    data: Opaque,
    length: usize,
    *const ucp_am_recv_param_t,
) -> Status;
pub type OlderActiveCallback = unsafe extern "C" fn(
    argument: Opaque,
    data: Opaque,
    length: usize,
    reply: Opaque,
    flags: c_uint,
) -> Status;

/// A request's callback. The older calls' callbacks lack the last argument, and ignore it.
#[repr(C)]
#[derive(Clone, Copy)]
pub union Callback {
    pub send: Option<unsafe extern "C" fn(request: Opaque, Status, user_data: Opaque)>,
    pub recv: Option<unsafe extern "C" fn(Opaque, Status, *const ucp_tag_recv_info_t, Opaque)>,
    /// For a stream or an active message.
    pub recv_length: Option<unsafe extern "C" fn(Opaque, Status, usize, Opaque)>,
}

structs! {
    ucs_sock_addr_t { addr: *const sockaddr, addrlen: socklen_t, }
    ucp_lib_attr_t { field_mask: u64, max_thread_level: Enum, }

    ucp_params_t {
        field_mask: u64,
        features: u64,
        request_size: usize,
        request_init: Option<RequestHook>,
        request_cleanup: Option<RequestHook>,
        tag_sender_mask: u64,
        mt_workers_shared: c_int,
        estimated_num_eps: usize,
        estimated_num_ppn: usize,
        name: *const c_char,
        node_local_id: usize,
    }
    ucp_context_attr_t {
        field_mask: u64,
        request_size: usize,
        thread_mode: Enum,
        memory_types: u64,
        name: Name,
        device_counter_size: usize,
    }

    ucp_worker_params_t {
        field_mask: u64,
        thread_mode: Enum,
        cpu_mask: [u64; 16],
        events: c_uint,
        user_data: Opaque,
        event_fd: c_int,
        flags: u64,
        name: *const c_char,
        am_alignment: usize,
        client_id: u64,
    }
    ucp_worker_attr_t {
        field_mask: u64,
        thread_mode: Enum,
        address_flags: u32,
        address: *mut u8,
        address_length: usize,
        max_am_header: usize,
        name: Name,
        max_debug_string: usize,
    }
    ucp_worker_address_attr_t { field_mask: u64, worker_uid: u64, }

    ucp_err_handler_t { cb: Option<ErrorCallback>, arg: Opaque, }
    ucp_ep_params_t {
        field_mask: u64,
        address: *const u8,
        err_mode: Enum,
        err_handler: ucp_err_handler_t,
        user_data: Opaque,
        flags: c_uint,
        sockaddr: ucs_sock_addr_t,
        conn_request: Opaque,
        name: *const c_char,
        local_sockaddr: ucs_sock_addr_t,
    }
    ucp_transport_entry_t { transport_name: *const c_char, device_name: *const c_char, }
    ucp_transports_t { entries: *mut ucp_transport_entry_t, num_entries: c_uint, entry_size: usize, }
    ucp_ep_attr_t {
        field_mask: u64,
        name: Name,
        local_sockaddr: sockaddr_storage,
        remote_sockaddr: sockaddr_storage,
        transports: ucp_transports_t,
        user_data: Opaque,
    }

    ucp_listener_accept_handler_t { cb: Option<ListenerCallback>, arg: Opaque, }
    ucp_listener_conn_handler_t { cb: Option<ListenerCallback>, arg: Opaque, }
    ucp_listener_params_t {
        field_mask: u64,
        sockaddr: ucs_sock_addr_t,
        accept_handler: ucp_listener_accept_handler_t,
        conn_handler: ucp_listener_conn_handler_t,
    }
    ucp_listener_attr_t { field_mask: u64, sockaddr: sockaddr_storage, }
    ucp_conn_request_attr_t { field_mask: u64, client_address: sockaddr_storage, client_id: u64, }

    ucp_request_param_t {
        op_attr_mask: u32,
        flags: u32,
        request: Opaque,
        cb: Callback,
        datatype: u64,
        user_data: Opaque,
        reply_buffer: Opaque,
        memory_type: Enum,
        recv_info: Opaque,
        memh: Opaque,
        remote_datatype: u64,
        remote: *const c_void,
        remote_count: usize,
    }
    ucp_request_attr_t {
        field_mask: u64,
        debug_string: *mut c_char,
        debug_string_size: usize,
        status: Status,
        mem_type: Enum,
    }
    ucp_tag_recv_info_t { sender_tag: u64, length: usize, }
    ucp_stream_poll_ep_t { ep: Opaque, user_data: Opaque, flags: c_uint, reserved: [u8; 16], }
    ucp_am_handler_param_t { field_mask: u64, id: c_uint, flags: u32, cb: Option<ActiveCallback>, arg: Opaque, }
    ucp_am_recv_param_t { recv_attr: u64, reply_ep: Opaque, }

    ucp_dt_iov_t { buffer: Opaque, length: usize, }
    ucp_dt_local_sgl_t {
        field_mask: u64,
        buffers: *const Opaque,
        lengths: *const usize,
        memhs: *const Opaque,
        counts: *const usize,
        strides: *const usize,
    }
    ucp_dt_remote_sgl_t { field_mask: u64, remote_addrs: *const u64, lengths: *const usize, rkeys: *const Opaque, }
    ucp_generic_dt_ops_t {
        start_pack: unsafe extern "C" fn(context: Opaque, buffer: *const c_void, count: usize) -> Opaque,
        start_unpack: unsafe extern "C" fn(context: Opaque, buffer: Opaque, count: usize) -> Opaque,
        packed_size: unsafe extern "C" fn(state: Opaque) -> usize,
        pack: unsafe extern "C" fn(state: Opaque, offset: usize, to: *mut u8, room: usize) -> usize,
        unpack: unsafe extern "C" fn(state: Opaque, offset: usize, from: *const u8, length: usize) -> Status,
        finish: unsafe extern "C" fn(state: Opaque),
    }
    ucp_datatype_attr_t { field_mask: u64, packed_size: usize, buffer: Opaque, count: usize, }

    ucp_mem_map_params_t {
        field_mask: u64,
        address: Opaque,
        length: usize,
        flags: c_uint,
        prot: c_uint,
        memory_type: Enum,
        exported_memh_buffer: *const c_void,
    }
    ucp_mem_attr_t { field_mask: u64, address: Opaque, length: usize, mem_type: Enum, }
    ucp_mem_advise_params_t { field_mask: u64, address: Opaque, length: usize, advice: Enum, }
    ucp_memh_pack_params_t { field_mask: u64, flags: u64, }
}
