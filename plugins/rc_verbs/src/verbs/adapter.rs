//! An open device, with its protection domain and limits.

use std::ffi::CStr;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::*;
use uct::{Error, Result};

use super::{Api, made, status};

/// The devices that libibverbs has a provider and a device file for.
struct DeviceList<'a> {
    api: &'a Api,
    first: NonNull<*mut ibv_device>,
    count: usize,
}

impl<'a> DeviceList<'a> {
    fn get(api: &'a Api) -> io::Result<Self> {
        let mut count = 0;
        // SAFETY: the argument outlives the call.
        let first = made(unsafe { (api.ibv_get_device_list)(&mut count) })?;
        Ok(Self { api, first, count: count as usize })
    }

    fn iter(&self) -> impl Iterator<Item = (String, *mut ibv_device)> {
        // SAFETY: the list holds `count` devices, which have names, until it is freed.
        (0..self.count).map(|index| unsafe {
            let device = self.first.add(index).read();
            let name = CStr::from_ptr((self.api.ibv_get_device_name)(device));
            (name.to_string_lossy().into_owned(), device)
        })
    }
}

impl Drop for DeviceList<'_> {
    fn drop(&mut self) {
        // SAFETY: the list is freed once. Devices that were opened stay valid.
        unsafe { (self.api.ibv_free_device_list)(self.first.as_ptr()) }
    }
}

pub struct Adapter {
    pub(super) api: Arc<Api>,
    pub(super) context: NonNull<ibv_context>,
    /// Null only while the adapter is being opened.
    pub(super) protection: *mut ibv_pd,
    pub name: String,
    pub limits: ibv_device_attr,
    /// The bytes that one work request may move.
    pub longest_access: u32,
}

// SAFETY: libibverbs is thread-safe, and these objects belong to no thread.
unsafe impl Send for Adapter {}
// SAFETY: as above.
unsafe impl Sync for Adapter {}

impl Adapter {
    /// The names of the devices that can be opened.
    pub fn names(api: &Api) -> Vec<String> {
        DeviceList::get(api).map_or(Vec::new(), |list| list.iter().map(|(name, _)| name).collect())
    }

    pub fn open(api: &Arc<Api>, name: &str) -> Result<Arc<Self>> {
        Self::try_open(api, name)
            .map(Arc::new)
            .map_err(|cause| Error::system(&format!("open the RDMA device {name}"), cause))
    }

    fn try_open(api: &Arc<Api>, name: &str) -> io::Result<Self> {
        let list = DeviceList::get(api)?;
        let (name, device) =
            list.iter().find(|(found, _)| found == name).ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the device is in a live list, and the later calls get its open context.
        unsafe {
            let mut adapter = Self {
                context: made((api.ibv_open_device)(device))?,
                api: Arc::clone(api),
                protection: std::ptr::null_mut(),
                name,
                limits: ibv_device_attr::default(),
                longest_access: u32::MAX,
            };
            status((api.ibv_query_device)(adapter.context.as_ptr(), &mut adapter.limits))?;
            for number in 1..=adapter.limits.phys_port_cnt {
                let longest = adapter.query_port(number)?.max_msg_sz.max(1);
                adapter.longest_access = adapter.longest_access.min(longest);
            }
            adapter.protection = made((api.ibv_alloc_pd)(adapter.context.as_ptr()))?.as_ptr();
            Ok(adapter)
        }
    }

    pub fn has_atomics(&self) -> bool {
        self.limits.atomic_cap != IBV_ATOMIC_NONE
    }

    pub fn mtu(&self, port: u8) -> Result<ibv_mtu> {
        let attributes =
            self.query_port(port).map_err(|cause| self.failure("query a port", cause))?;
        Ok(attributes.active_mtu)
    }

    fn query_port(&self, number: u8) -> io::Result<ibv_port_attr> {
        // The exported function fills only the fields that its first release had.
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the context is open, and the struct is at least as large as any that is filled.
        status(unsafe {
            (self.api.ibv_query_port)(self.context.as_ptr(), number, &mut attributes)
        })?;
        Ok(attributes)
    }

    /// The provider's functions for the data path.
    pub(super) fn operations(&self) -> &ibv_context_ops {
        // SAFETY: the context is open, and the table does not change.
        unsafe { &(*self.context.as_ptr()).ops }
    }

    /// The error of a verb. Queues live in locked memory, so making one can hit that limit.
    pub(super) fn failure(&self, action: &str, cause: io::Error) -> Error {
        super::pinning_failure(&format!("{action} on {}", self.name), cause)
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the adapter held it, and so is gone.
        unsafe {
            if !self.protection.is_null() {
                (self.api.ibv_dealloc_pd)(self.protection);
            }
            (self.api.ibv_close_device)(self.context.as_ptr());
        }
    }
}
