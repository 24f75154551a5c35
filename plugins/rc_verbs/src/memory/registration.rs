//! The caller's memory, registered on the ports that are best for it.

use std::io;
use std::ptr;
use std::sync::Arc;

use ibverbs_sys::ibv_access_flags as Flags;
use rustix::io::Errno;
use smallvec::SmallVec;
use ucs::memory::{MemoryFlags, MemoryKind, MemoryType};
use ucs::settings::Ternary;
use uct::{Error, ErrorKind, RegisterRequest, Result, Rights, Span};

use super::key::{Door, Key};
use crate::host::{Host, random};
use crate::verbs::{Adapter, Limits, Region, pinning_failure};

pub struct Registration {
    span: Span,
    /// The address by which its devices know the first byte.
    iova: u64,
    /// Whether it is a GPU's memory, where a write shows only once a read has followed it.
    pub on_device: bool,
    /// False for pages that the process itself may only read.
    writable: bool,
    /// What holds for all its devices.
    pub limits: Limits,
    /// By port. Two ports of one device share a region.
    regions: SmallVec<[(u8, Arc<Region>); 2]>,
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
        let is_hidden = !request.rights.is_empty() && host.api.knows_iova();
        let rails = host.rails(memory.pci.known().filter(|_| on_device));
        // Atomics are atomic only among those that one device carries out.
        let atomic = request.rights.contains(Rights::ATOMIC);
        let mut made = Self {
            span: request.span,
            iova: if is_hidden { random_iova(request.span)? } else { request.span.address as u64 },
            on_device,
            writable: true,
            limits: Limits::WIDEST,
            regions: SmallVec::new(),
        };
        for &port in &rails[..if atomic { 1 } else { rails.len() }] {
            let adapter = host.adapter(port)?;
            if atomic && !adapter.has_atomics() {
                return unsupported(&format!("{} has no atomics", adapter.name));
            }
            let sibling =
                made.regions.iter().find(|(other, _)| host.port(*other).device == adapter.name);
            let region = match sibling {
                Some((_, region)) => Arc::clone(region),
                // SAFETY: by this function's contract.
                None => match unsafe { made.register(host, &adapter, request) } {
                    Ok(region) => Arc::new(region),
                    // Each device counts against the limit on locked memory, and one is enough.
                    Err(error) if !made.regions.is_empty() => {
                        log::debug!("using fewer rails: {error}");
                        break;
                    }
                    Err(error) => return Err(error),
                },
            };
            made.limits = made.limits.within(&adapter);
            made.regions.push((port, region));
        }
        Ok(made)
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
        if self.on_device {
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
        pinned.map_err(|cause| {
            pinning_failure(&format!("register {} bytes with {}", span.length, adapter.name), cause)
        })
    }

    fn flags(&self, host: &Host, rights: Rights) -> Flags {
        let peers_write = rights.intersects(Rights::WRITE | Rights::ATOMIC);
        let relaxed = match host.options.relaxed_ordering {
            Ternary::Yes => true,
            Ternary::Try => !peers_write && !self.on_device,
            Ternary::No => false,
        };
        let wanted = [
            (rights.contains(Rights::READ), Flags::IBV_ACCESS_REMOTE_READ),
            (rights.contains(Rights::WRITE), Flags::IBV_ACCESS_REMOTE_WRITE),
            (rights.contains(Rights::ATOMIC), Flags::IBV_ACCESS_REMOTE_ATOMIC),
            (relaxed, Flags::IBV_ACCESS_RELAXED_ORDERING),
        ];
        let wanted = wanted.into_iter().filter(|&(is_wanted, _)| is_wanted);
        wanted.fold(Flags::IBV_ACCESS_LOCAL_WRITE, |all, (_, flag)| all | flag)
    }

    pub fn write_key(&self, host: u64, rights: Rights, bytes: &mut Vec<u8>) {
        let door = |(port, region): &(u8, Arc<Region>)| Door {
            port: *port,
            key: region.remote_key.into(),
        };
        let doors: SmallVec<[Door; 2]> = self.regions.iter().map(door).collect();
        Key::write(bytes, host, (self.span, self.iova), rights, self.on_device, &doors);
    }

    /// Its ports, each with its lkey there.
    pub fn ports(&self) -> impl Iterator<Item = (u8, u32)> {
        self.regions.iter().map(|(port, region)| (*port, region.local_key))
    }

    /// How its devices know `address`, which it covers.
    pub fn iova(&self, address: u64) -> u64 {
        self.iova + (address - self.span.address as u64)
    }

    /// Whether the CPU can copy its bytes into a request, which then names them by their iova.
    pub fn can_inline(&self) -> bool {
        !self.on_device && self.iova == self.span.address as u64
    }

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
    pub unsafe fn borrow<'a>(handle: u64) -> Result<&'a Self> {
        // SAFETY: by this function's contract.
        unsafe { ptr::with_exposed_provenance::<Self>(handle as usize).as_ref() }
            .ok_or_else(|| Error::new(ErrorKind::Invalid, "the local memory is not registered"))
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
