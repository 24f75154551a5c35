//! Mapping memory, and its keys.

use std::ffi::c_int;

use ucp::Access;

use super::{Key, enter_by, quietly, status, unsupported};
use crate::abi::*;
use crate::context::{Context, code_of, memory_of};
use crate::memory::MemoryHandle;
use crate::status::{Status, invalid};
use crate::worker::{EndpointHandle, Link};

fn access(protection: Option<u32>) -> Access {
    let has = |bit| protection.is_none_or(|bits| bits & bit != 0);
    match (has(UCP_MEM_MAP_PROT_REMOTE_READ), has(UCP_MEM_MAP_PROT_REMOTE_WRITE)) {
        (true, true) => Access::ReadWrite,
        (true, false) => Access::Read,
        (false, true) => Access::Write,
        (false, false) => Access::Local,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_mem_map(
    context: *const Context,
    parameters: *const ucp_mem_map_params_t,
    made: *mut *mut MemoryHandle,
) -> Status {
    status(|| {
        if (*parameters).field_mask & UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER != 0 {
            return Err(unsupported::refuse("ucp_mem_map of an exported memory handle"));
        }
        let length = field!(parameters.length, UCP_MEM_MAP_PARAM_FIELD_LENGTH)
            .ok_or_else(|| invalid("a mapping needs a length"))?;
        let address =
            field!(parameters.address, UCP_MEM_MAP_PARAM_FIELD_ADDRESS).unwrap_or_default();
        let flags = field!(parameters.flags, UCP_MEM_MAP_PARAM_FIELD_FLAGS).unwrap_or(0);
        let memory_type = field!(parameters.memory_type, UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE)
            .filter(|&it| it != UCS_MEMORY_TYPE_UNKNOWN);
        let (context, access) =
            (&*context, access(field!(parameters.prot, UCP_MEM_MAP_PARAM_FIELD_PROT)));
        let memory = memory_type.unwrap_or(UCS_MEMORY_TYPE_HOST);
        let handle = match (flags & UCP_MEM_MAP_ALLOCATE != 0, flags & UCP_MEM_MAP_FIXED != 0) {
            (false, true) => return Err(invalid("UCP_MEM_MAP_FIXED needs UCP_MEM_MAP_ALLOCATE")),
            _ if length == 0 => MemoryHandle::EMPTY,
            (true, true) if memory != UCS_MEMORY_TYPE_HOST => {
                return Err(Status::UNSUPPORTED
                    .because("only host memory can be allocated at a fixed address"));
            }
            (true, true) => MemoryHandle::allocate_at(context, address, length, access)?,
            (true, false) => MemoryHandle::allocate(context, memory_of(memory)?, length, access)?,
            (false, false) if address.is_null() => {
                return Err(invalid("a mapping needs an address, or UCP_MEM_MAP_ALLOCATE"));
            }
            (false, false) => MemoryHandle::adopt(
                context,
                (address.cast(), length),
                memory_type == Some(UCS_MEMORY_TYPE_HOST),
                access,
            )?,
        };
        made.write(Box::into_raw(Box::new(handle)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_mem_unmap(context: *const Context, handle: *mut MemoryHandle) -> Status {
    status(|| if handle.is_null() { Ok(()) } else { Box::from_raw(handle).unmap(&*context) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_mem_query(
    handle: *const MemoryHandle,
    attributes: *mut ucp_mem_attr_t,
) -> Status {
    let handle = &*handle;
    let memory_type =
        handle.region.as_ref().map_or(UCS_MEMORY_TYPE_HOST, |region| code_of(region.memory()));
    fill!(attributes.address, UCP_MEM_ATTR_FIELD_ADDRESS, handle.address as Opaque);
    fill!(attributes.length, UCP_MEM_ATTR_FIELD_LENGTH, handle.length);
    fill!(attributes.mem_type, UCP_MEM_ATTR_FIELD_MEM_TYPE, memory_type);
    Status::OK
}

/// The advice is for NICs that fault pages in on demand, which no transport here does.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_mem_advise(
    _context: *const Context,
    handle: *const MemoryHandle,
    parameters: *const ucp_mem_advise_params_t,
) -> Status {
    let range = field!(parameters.address, UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS)
        .zip(field!(parameters.length, UCP_MEM_ADVISE_PARAM_FIELD_LENGTH));
    match range.filter(|&(address, length)| {
        length == 0 || (*handle).find(address as usize, length).is_some()
    }) {
        Some(_) => Status::OK,
        None => invalid("advice needs a range within its memory handle"),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_memh_pack(
    handle: *const MemoryHandle,
    parameters: *const ucp_memh_pack_params_t,
    packed: *mut *mut u8,
    length: *mut usize,
) -> Status {
    status(|| {
        if field!(parameters.flags, UCP_MEMH_PACK_PARAM_FIELD_FLAGS)
            .is_some_and(|it| it & UCP_MEMH_PACK_FLAG_EXPORT != 0)
        {
            return Err(unsupported::refuse("ucp_memh_pack with UCP_MEMH_PACK_FLAG_EXPORT"));
        }
        (*handle).pack().map(|it| (*packed, *length) = it)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_pack(
    _context: *const Context,
    handle: *const MemoryHandle,
    packed: *mut *mut u8,
    length: *mut usize,
) -> Status {
    status(|| (*handle).pack().map(|it| (*packed, *length) = it))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_memh_buffer_release(packed: Opaque, _parameters: Opaque) {
    libc::free(packed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_buffer_release(packed: Opaque) {
    libc::free(packed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_ep_rkey_unpack(
    endpoint: *const EndpointHandle,
    packed: *const u8,
    made: *mut *mut Key,
) -> Status {
    status(|| Key::unpack(packed, *endpoint).map(|key| made.write(Box::into_raw(Box::new(key)))))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_destroy(key: *mut Key) {
    quietly(|| {
        drop((!key.is_null()).then(|| Box::from_raw(key)));
        Ok(())
    });
}

/// Each region has its own key, so two are equal only if they are the same region's.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_compare(
    _worker: Opaque,
    first: *const Key,
    second: *const Key,
    parameters: *const u64,
    result: *mut c_int,
) -> Status {
    status(|| {
        if parameters.as_ref().is_none_or(|&mask| mask != 0) || result.is_null() {
            return Err(invalid(
                "comparing keys takes parameters with an empty mask, and room for the result",
            ));
        }
        let identity =
            |key: *const Key| ((*key).base, (*key).remote.map(|remote| remote.to_bytes()));
        result.write(identity(first).cmp(&identity(second)) as c_int);
        Ok(())
    })
}

/// The first call for a key waits for an answer of the peer's, which its service thread can give.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_rkey_ptr(key: *const Key, address: u64, pointer: *mut *mut u8) -> Status {
    status(|| {
        let key = &*key;
        let offset = address.wrapping_sub(key.base) as usize;
        let region =
            key.remote.filter(|region| offset < region.len()).ok_or(Status::INVALID_ADDR)?;
        let mapping = key.mapping.get_or_init(|| {
            let (mut worker, endpoint) = enter_by(&key.endpoint);
            let shared = worker.worker;
            let Link::Open(peer) = &worker.endpoint(endpoint).ok()?.link else { return None };
            shared.safe.map(peer, &region).inspect_err(|error| log::debug!("libucp: {error}")).ok()
        });
        pointer.write(mapping.as_ref().ok_or(Status::UNREACHABLE)?.as_ptr().wrapping_add(offset));
        Ok(())
    })
}
