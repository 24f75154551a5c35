//! The library, its configuration and contexts.

use std::ffi::{CStr, OsStr, c_char, c_uint};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use libc::FILE;
use ucp::Settings;

use super::{name, print, quietly, status, text};
use crate::abi::*;
use crate::config;
use crate::context::Context;
use crate::request::{Header, UserPart};
use crate::status::{Status, invalid};

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_get_version(major: *mut c_uint, minor: *mut c_uint, release: *mut c_uint) {
    (*major, *minor, *release) = (UCP_API_MAJOR, UCP_API_MINOR, 0);
}

#[unsafe(no_mangle)]
extern "C" fn ucp_get_version_string() -> *const c_char {
    const _: () = assert!(UCP_API_MAJOR == 1 && UCP_API_MINOR == 22);
    c"1.22.0".as_ptr()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_lib_query(attributes: *mut ucp_lib_attr_t) -> Status {
    fill!(attributes.max_thread_level, UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL, UCS_THREAD_MODE_MULTI);
    Status::OK
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_read(
    prefix: *const c_char,
    file: *const c_char,
    made: *mut *mut Settings,
) -> Status {
    status(|| {
        let file =
            (!file.is_null()).then(|| OsStr::from_bytes(CStr::from_ptr(file).to_bytes()).into());
        made.write(Box::into_raw(Box::new(config::read(text(prefix).as_deref(), file)?)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_modify(
    settings: *mut Settings,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    status(|| {
        let (name, value) = text(name)
            .zip(text(value))
            .ok_or_else(|| invalid("a setting needs a name and a value"))?;
        config::modify(&mut *settings, &name, &value)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_print(
    settings: *const Settings,
    stream: *mut FILE,
    title: *const c_char,
    flags: Enum,
) {
    quietly(|| {
        print(stream, &config::describe(&*settings, &text(title).unwrap_or_default(), flags))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_config_release(settings: *mut Settings) {
    drop(Box::from_raw(settings));
}

/// Every feature is always there, so those that are asked for make no difference.
#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_init_version(
    major: c_uint,
    _minor: c_uint,
    parameters: *const ucp_params_t,
    settings: *const Settings,
    made: *mut *const Context,
) -> Status {
    status(|| {
        let settings = settings
            .as_ref()
            .map_or_else(|| config::read(None, None), |given| Ok(given.clone()))?;
        if major != UCP_API_MAJOR {
            return Err(Status::UNSUPPORTED
                .because(format_args!("the program was built for version {major} of UCP")));
        }
        field!(parameters.features, UCP_PARAM_FIELD_FEATURES)
            .ok_or_else(|| invalid("a context needs its features"))?;
        let user_part = UserPart {
            size: field!(parameters.request_size, UCP_PARAM_FIELD_REQUEST_SIZE).unwrap_or(0),
            init: field!(parameters.request_init, UCP_PARAM_FIELD_REQUEST_INIT).flatten(),
            cleanup: field!(parameters.request_cleanup, UCP_PARAM_FIELD_REQUEST_CLEANUP).flatten(),
        };
        let name = name(field!(parameters.name, UCP_PARAM_FIELD_NAME), "ucxide");
        made.write(Arc::into_raw(Arc::new(Context::new(&settings, name, user_part)?)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_cleanup(context: *const Context) {
    quietly(|| {
        drop(Arc::from_raw(context));
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_context_query(
    context: *const Context,
    attributes: *mut ucp_context_attr_t,
) -> Status {
    status(|| {
        fill!(attributes.request_size, UCP_ATTR_FIELD_REQUEST_SIZE, size_of::<Header>());
        fill!(attributes.thread_mode, UCP_ATTR_FIELD_THREAD_MODE, UCS_THREAD_MODE_MULTI);
        fill!(attributes.memory_types, UCP_ATTR_FIELD_MEMORY_TYPES, (*context).memory_types());
        fill!(attributes.name, UCP_ATTR_FIELD_NAME, (*context).name);
        fill!(attributes.device_counter_size, UCP_ATTR_FIELD_DEVICE_COUNTER_SIZE, size_of::<u64>());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucp_context_print_info(context: *const Context, stream: *mut FILE) {
    quietly(|| print(stream, &(*context).describe()));
}
