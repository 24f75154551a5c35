//! The caller's memory, registered on the ports that are best for it.

use std::io;
use std::ptr;
use std::sync::{Arc, OnceLock};

use ibverbs_sys::ibv_access_flags as Flags;
use rustix::io::Errno;
use smallvec::SmallVec;
use ucs::memory::{MemoryFlags, MemoryKind, MemoryType};
use ucs::settings::Ternary;
use ucs::topology::Distance;
use uct::{Error, ErrorKind, RegisterRequest, Result, Rights, Span};

use super::key::{Key, PortKey};
use super::relaxed_ordering;
use crate::fabric::PortSet;
use crate::host::{Host, random};
use crate::verbs::{Adapter, Region, pinning_failure};

pub struct Registration {
    span: Span,
    /// The address by which its devices know the first byte.
    iova: u64,
    /// The GPU that holds it, where a write shows only once a read has followed it.
    pub gpu: Option<u32>,
    /// False for pages that the process itself may only read.
    writable: bool,
    /// The ports that it was made on, which its key names.
    pub ports: PortSet,
    /// By port. Two ports of one device share a region.
    regions: Box<[OnceLock<Arc<Region>>]>,
}

impl Registration {
    /// # Safety
    /// The memory stays allocated until the registration is dropped.
    pub unsafe fn new(host: &Host, request: &RegisterRequest<'_>) -> Result<Self> {
        let memory = request.memory;
        let on_device =
            memory.memory_type != MemoryType::HOST && !memory.flags.contains(MemoryFlags::CPU);
        let unsupported = |reason: &str| Err(Error::new(ErrorKind::Unsupported, reason));
        if on_device && host.options.gpu_direct == Ternary::No {
            return unsupported("UCX_IB_GPU_DIRECT_RDMA=no keeps the NIC out of GPU memory");
        }
        if memory.kind == MemoryKind::MANAGED {
            return unsupported("managed memory migrates, so a NIC cannot be given its pages");
        }
        let peers_write = request.rights.intersects(Rights::WRITE | Rights::ATOMIC);
        if on_device && peers_write && !request.rights.contains(Rights::READ) {
            return unsupported(
                "a peer flushes its writes to a GPU by reading, and this one may not",
            );
        }
        let rails = match memory.pci.known().filter(|_| on_device).map(|gpu| host.gpu_rails(gpu)) {
            Some(rails)
                if rails.distance == Distance::AcrossNodes
                    && host.options.gpu_direct == Ternary::Try =>
            {
                return unsupported(
                    "every NIC is on another NUMA node than the GPU, from where direct access is slow \
                     (UCX_IB_GPU_DIRECT_RDMA=yes uses it all the same)",
                );
            }
            Some(rails) => rails.ports,
            None => Arc::clone(&host.rails),
        };
        let address = host.port(rails[0]).state.address;
        if on_device && address.affinity(&address).is_none() {
            return unsupported(
                "a limited member of a partition cannot reach itself, as a GPU's flush has to",
            );
        }
        let is_hidden = !request.rights.is_empty() && host.api().knows_iova();
        let mut made = Self {
            span: request.span,
            iova: if is_hidden { random_iova(request.span)? } else { request.span.address as u64 },
            gpu: on_device.then_some(memory.device),
            writable: true,
            ports: PortSet::default(),
            regions: host.ports.iter().map(|_| OnceLock::new()).collect(),
        };
        // Atomics are atomic only among those that one device carries out.
        let atomic = request.rights.contains(Rights::ATOMIC);
        for &port in &rails[..if atomic { 1 } else { rails.len() }] {
            let region = made.sibling(host, port).map(Ok).unwrap_or_else(|| {
                let adapter = &host.nic(port)?.adapter;
                if atomic && !adapter.has_atomics() {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        format!("{} has no atomics", adapter.name),
                    ));
                }
                // SAFETY: by this function's contract.
                unsafe { made.register(host, adapter, request) }.map(Arc::new)
            });
            match region {
                Ok(region) => made.regions[usize::from(port)] = region.into(),
                // Each device counts against the limit on locked memory, and one is enough.
                Err(error) if made.ports != PortSet::default() => {
                    log::debug!("using fewer rails: {error}");
                    break;
                }
                Err(error) => return Err(error),
            }
            made.ports = made.ports.with(port);
        }
        Ok(made)
    }

    /// The region of another port of the same device.
    fn sibling(&self, host: &Host, port: u8) -> Option<Arc<Region>> {
        let same = host
            .ports
            .iter()
            .zip(&self.regions)
            .filter(|(other, _)| other.device == host.port(port).device);
        same.filter_map(|(_, region)| region.get().cloned()).next()
    }

    /// # Safety
    /// As for [`Registration::new`].
    unsafe fn register(
        &mut self,
        host: &Host,
        adapter: &Arc<Adapter>,
        request: &RegisterRequest<'_>,
    ) -> Result<Region> {
        let (span, iova, flags) = (request.span, self.iova, self.flags(host, request.rights));
        if self.gpu.is_some() {
            let dmabuf = request.dmabuf.as_ref().filter(|_| host.options.dmabuf);
            // SAFETY: by this function's contract.
            let imported =
                dmabuf.map(|dmabuf| unsafe { Region::import(adapter, span, iova, dmabuf, flags) });
            let refusal = match imported {
                Some(Ok(region)) => return Ok(region),
                Some(Err(cause)) => cause,
                None if host.options.dmabuf => {
                    io::Error::other("the GPU driver or libibverbs offers none")
                }
                None => io::Error::other("UCX_IB_DMABUF=n"),
            };
            // SAFETY: by this function's contract.
            return unsafe { Region::pin(adapter, span, iova, flags) }
                .map_err(|cause| no_gpu_direct(adapter, &refusal, &cause));
        }
        let peers_write = request.rights.intersects(Rights::WRITE | Rights::ATOMIC);
        // SAFETY: by this function's contract.
        let pinned = unsafe { Region::pin(adapter, span, iova, flags) }.or_else(|cause| {
            if peers_write || Errno::from_io_error(&cause) != Some(Errno::FAULT) {
                return Err(cause);
            }
            self.writable = false;
            // SAFETY: by this function's contract.
            unsafe {
                Region::pin(adapter, span, iova, Flags(flags.0 & !Flags::IBV_ACCESS_LOCAL_WRITE.0))
            }
        });
        pinned.map_err(|cause| cannot_pin(span, adapter, cause))
    }

    fn flags(&self, host: &Host, rights: Rights) -> Flags {
        let peers_write = rights.intersects(Rights::WRITE | Rights::ATOMIC);
        let wanted = [
            (rights.contains(Rights::READ), Flags::IBV_ACCESS_REMOTE_READ),
            (rights.contains(Rights::WRITE), Flags::IBV_ACCESS_REMOTE_WRITE),
            (rights.contains(Rights::ATOMIC), Flags::IBV_ACCESS_REMOTE_ATOMIC),
        ];
        let wanted = wanted.into_iter().filter(|&(is_wanted, _)| is_wanted);
        let ordering = relaxed_ordering(&host.options, self.gpu.is_some(), peers_write);
        wanted.fold(Flags::IBV_ACCESS_LOCAL_WRITE | ordering, |all, (_, flag)| all | flag)
    }

    pub fn write_key(&self, host: u64, rights: Rights, bytes: &mut Vec<u8>) {
        let regions = (0..).zip(&self.regions).filter(|&(port, _)| self.ports.contains(port));
        let keys: SmallVec<[PortKey; 2]> = regions
            .filter_map(|(port, region)| {
                Some(PortKey { port, key: region.get()?.remote_key.into() })
            })
            .collect();
        Key::write(bytes, host, (self.span, self.iova), rights, self.gpu.is_some(), &keys);
    }

    /// Its lkey on `port`. Host memory is registered there now if it has to be, which happens where
    /// its own ports do not reach the peer's.
    #[inline]
    pub fn local_key(&self, host: &Host, port: u8) -> Result<u32> {
        match self.regions[usize::from(port)].get() {
            Some(region) => Ok(region.local_key),
            None => self.extend(host, port),
        }
    }

    /// Whether it is host memory that would hold up the worker for seconds if it were registered on another
    /// port. Bounce buffers serve there instead.
    #[inline]
    pub fn is_too_long_to_extend(&self) -> bool {
        self.span.length > 16 << 30 && self.gpu.is_none()
    }

    #[cold]
    fn extend(&self, host: &Host, port: u8) -> Result<u32> {
        let region = self.sibling(host, port).map(Ok).unwrap_or_else(|| {
            let adapter = &host.nic(port)?.adapter;
            let flags = if self.writable { self.flags(host, Rights::empty()) } else { Flags(0) };
            // SAFETY: the memory stays allocated until the registration is dropped, and so the region.
            let region = unsafe { Region::pin(adapter, self.span, self.iova, flags) };
            region.map(Arc::new).map_err(|cause| cannot_pin(self.span, adapter, cause))
        })?;
        Ok(self.regions[usize::from(port)].get_or_init(|| region).local_key)
    }

    /// What is added to an address, with wrapping, to give its iova.
    #[inline]
    pub fn iova_shift(&self) -> u64 {
        self.iova.wrapping_sub(self.span.address as u64)
    }

    /// How its devices know `address`, which it covers.
    #[inline]
    pub fn iova(&self, address: u64) -> u64 {
        self.iova + (address - self.span.address as u64)
    }

    #[inline]
    pub fn check_use(&self, address: u64, length: u64, written: bool) -> Result<()> {
        let covered = self.span.range();
        let end = address.saturating_add(length);
        let problem = if address < covered.start as u64 || end > covered.end as u64 {
            "outside their registration"
        } else if written && !self.writable {
            "read-only"
        } else {
            return Ok(());
        };
        let reason = format!("the {length} local bytes at {address:#x} are {problem}");
        Err(Error::new(ErrorKind::Invalid, reason))
    }

    pub fn into_handle(self) -> u64 {
        Box::into_raw(Box::new(self)).expose_provenance() as u64
    }

    /// # Safety
    /// `handle` is 0, or came from [`Registration::into_handle`] and is not released during `'a`.
    #[inline]
    pub unsafe fn borrow<'a>(handle: u64) -> Option<&'a Self> {
        // SAFETY: by this function's contract.
        unsafe { ptr::with_exposed_provenance::<Self>(handle as usize).as_ref() }
    }

    /// # Safety
    /// `handle` came from [`Registration::into_handle`], and is not used again.
    pub unsafe fn release(handle: u64) {
        // SAFETY: by this function's contract.
        drop(unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<Self>(handle as usize)) });
    }
}

/// A random address below 2^62 for memory that peers may reach.
///
/// All peers share a protection domain, and rkeys are short, handed out in order and used again. With
/// this, a peer that was not given the key cannot name the memory, and a dead key fits no later
/// registration. The low bits are the span's own, so that the device can still use large pages.
fn random_iova(span: Span) -> Result<u64> {
    const LARGEST_BASE_PAGE: usize = 64 << 10;
    let kept = (span.length.clamp(LARGEST_BASE_PAGE, 1 << 30).next_power_of_two() - 1) as u64;
    Ok(random()? >> 2 & !kept | span.address as u64 & kept)
}

fn cannot_pin(span: Span, adapter: &Adapter, cause: io::Error) -> Error {
    pinning_failure(&format!("register {} bytes with {}", span.length, adapter.name), cause)
}

/// A shortage, such as of the GPU's window on the bus, is `Exhausted`, so the caller tries again.
fn no_gpu_direct(adapter: &Adapter, dmabuf: &io::Error, peer_memory: &io::Error) -> Error {
    let reason = format!(
        "{} cannot register GPU memory as a dma-buf ({dmabuf}) or as peer memory, which needs a \
         kernel module such as nvidia_peermem ({peer_memory})",
        adapter.name
    );
    let short = [dmabuf, peer_memory]
        .into_iter()
        .any(|cause| matches!(Errno::from_io_error(cause), Some(Errno::NOMEM | Errno::NOSPC)));
    Error::new(if short { ErrorKind::Exhausted } else { ErrorKind::Unsupported }, reason)
}
