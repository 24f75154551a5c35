//! An open device, with its protection domain and limits.

use std::ffi::CStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::*;
use uct::{Error, Result};

use super::{Api, made, status};

/// The devices that libibverbs has a provider and a device file for.
pub struct DeviceList {
    pub api: Arc<Api>,
    first: NonNull<*mut ibv_device>,
    count: usize,
}

// SAFETY: the list does not change, and belongs to no thread.
unsafe impl Send for DeviceList {}
// SAFETY: as above.
unsafe impl Sync for DeviceList {}

impl DeviceList {
    pub fn get(api: Api) -> Result<Self> {
        let mut count = 0;
        // SAFETY: the argument outlives the call.
        let first = made(unsafe { (api.ibv_get_device_list)(&mut count) })
            .map_err(|cause| Error::system("list the RDMA devices", cause))?;
        Ok(Self { api: Arc::new(api), first, count: count as usize })
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    fn find(&self, name: &str) -> Option<*mut ibv_device> {
        // SAFETY: the list holds `count` devices, which have names, until it is freed.
        unsafe {
            (0..self.count).map(|index| self.first.add(index).read()).find(|&device| {
                CStr::from_ptr((self.api.ibv_get_device_name)(device)).to_bytes() == name.as_bytes()
            })
        }
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is freed once. Devices that were opened stay valid.
        unsafe { (self.api.ibv_free_device_list)(self.first.as_ptr()) }
    }
}

/// What libibverbs says of a port, and sysfs does not.
pub struct PortAttributes {
    pub mtu: ibv_mtu,
    /// Whether it takes only packets with a global route header, as some virtual functions do.
    pub needs_grh: bool,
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
    pub fn open(list: &DeviceList, name: &str) -> Result<Arc<Self>> {
        Self::try_open(list, name)
            .map(Arc::new)
            .map_err(|cause| Error::system(&format!("open the RDMA device {name}"), cause))
    }

    fn try_open(list: &DeviceList, name: &str) -> io::Result<Self> {
        let (api, device) = (&list.api, list.find(name).ok_or(io::ErrorKind::NotFound)?);
        // SAFETY: the device is in a live list, and the later calls get its open context.
        unsafe {
            let mut adapter = Self {
                context: made((api.ibv_open_device)(device))?,
                api: Arc::clone(api),
                protection: std::ptr::null_mut(),
                name: name.into(),
                limits: ibv_device_attr::default(),
                longest_access: u32::MAX,
            };
            rustix::io::ioctl_fionbio(adapter.event_descriptor(), true)?;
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

    pub fn has_shared_receive_queues(&self) -> bool {
        self.limits.max_srq > 0 && self.operations().post_srq_recv.is_some()
    }

    pub fn port(&self, number: u8) -> Result<PortAttributes> {
        const GRH_REQUIRED: u8 = 1;
        let port = self.query_port(number).map_err(|cause| self.failure("query a port", cause))?;
        Ok(PortAttributes { mtu: port.active_mtu, needs_grh: port.flags & GRH_REQUIRED != 0 })
    }

    /// Readable while [`Adapter::next_event`] has one.
    pub fn event_descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the context owns the descriptor for as long as it is open.
        unsafe { BorrowedFd::borrow_raw((*self.context.as_ptr()).async_fd) }
    }

    /// Takes an asynchronous event, if there is one.
    pub fn next_event(&self) -> Option<ibv_event_type> {
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        // SAFETY: the context is open, and the call fills the event. It is acknowledged at once, or
        // else destroying the queue that it names would wait for ever.
        unsafe {
            ((self.api.ibv_get_async_event)(self.context.as_ptr(), event.as_mut_ptr()) == 0).then(
                || {
                    (self.api.ibv_ack_async_event)(event.as_mut_ptr());
                    event.assume_init().event_type
                },
            )
        }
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
