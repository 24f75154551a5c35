//! Kinds of memory, their addresses and their bounds.

use std::os::fd::AsRawFd;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::api::*;
use crate::fixture::*;

/// The kernel reads with the CPU's rights, but reports a fault as an error.
fn cpu_can_read(address: usize) -> bool {
    unsafe extern "C" {
        fn write(descriptor: i32, from: usize, length: usize) -> isize;
    }
    let (_reader, writer) = std::io::pipe().unwrap();
    unsafe { write(writer.as_raw_fd(), address, 1) == 1 }
}

fn vmm_memory(length: usize) -> usize {
    let address = reserve(length);
    map_chunk(address, create_chunk(0));
    address
}

#[test]
fn each_kind_holds_bytes_and_describes_itself_as_the_real_driver_does() {
    in_context(|| {
        // Has a context, type, is managed, has legacy IPC, and the CPU can read it.
        let kinds = [
            (device_memory(CHUNK), (true, 2, 0, 1, false)),
            (managed_memory(CHUNK), (true, 2, 1, 0, true)),
            (pinned_memory(CHUNK), (true, 1, 0, 0, true)),
            (pool_memory(CHUNK), (false, 2, 0, 0, false)),
            (vmm_memory(CHUNK), (false, 2, 0, 0, false)),
        ];
        for (address, expected) in kinds {
            let [context, kind, managed, ipc] =
                [CONTEXT, MEMORY_TYPE, IS_MANAGED, LEGACY_IPC].map(|it| attribute(address + 9, it));
            assert_eq!((context != 0, kind, managed, ipc, cpu_can_read(address)), expected);
            assert_eq!(cuIpcGetMemHandle(&mut IpcHandle([0; 64]), address) == 0, ipc == 1);
            upload(address + 3, &pattern(5000));
            assert_eq!(download(address + 3, 5000), pattern(5000));
        }
    });
}

#[test]
fn an_unknown_pointer_fails_only_the_query_for_one_attribute() {
    in_context(|| {
        let address = c"host".as_ptr() as usize;
        assert_eq!(attribute(address, MEMORY_TYPE), 0);
        assert_eq!(cuPointerGetAttribute(&mut 0, BUFFER_ID, address), INVALID_VALUE);
    });
}

#[test]
fn a_freed_address_returns_as_any_kind_with_a_new_id() {
    in_context(|| {
        let address = device_memory(100);
        let mut ids = vec![attribute(address, BUFFER_ID)];
        for allocate in [managed_memory, pool_memory, device_memory, vmm_memory] {
            ok(cuMemFree_v2(address));
            assert_eq!(allocate(CHUNK), address);
            assert!(!ids.contains(&attribute(address, BUFFER_ID)));
            ids.push(attribute(address, BUFFER_ID));
        }
        ok(cuMemUnmap(address, CHUNK));
        ok(cuMemAddressFree(address, CHUNK));
        assert_eq!(live(c"allocations"), 0);
    });
}

#[test]
fn host_pages_can_take_a_freed_address() {
    in_context(|| {
        let address = device_memory(4096);
        ok(cuMemFree_v2(address));
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
        unsafe { mmap_anonymous(address as _, 4096, ProtFlags::READ, flags) }.unwrap();
        assert_ne!(device_memory(4096), address);
        assert_eq!((attribute(address, MEMORY_TYPE), cpu_can_read(address)), (0, true));
    });
}

#[test]
fn a_copy_cannot_leave_its_allocation_even_for_a_neighbour() {
    in_context(|| {
        let (first, second, small) = (device_memory(CHUNK), device_memory(CHUNK), device_memory(9));
        assert_eq!(first + CHUNK, second);
        assert_eq!(unsafe { cuMemcpy(small, second - 1, 2) }, INVALID_VALUE);
        assert_eq!(unsafe { cuMemcpy(small, first, 10) }, INVALID_VALUE);
        ok(cuMemFree_v2(small));
        assert_eq!(unsafe { cuMemcpy(first, small, 1) }, INVALID_VALUE);
    });
}

#[test]
fn a_copy_spans_mapped_chunks_and_sees_a_remapped_one() {
    in_context(|| {
        let address = reserve(3 * CHUNK);
        let seam = address + CHUNK;
        map_chunk(address, create_chunk(0));
        map_chunk(seam, create_chunk(0));
        assert_eq!(attribute(seam, RANGE_SIZE), 3 * CHUNK);
        assert_eq!(cuPointerSetAttribute(&1, SYNC_MEMOPS, seam), NOT_SUPPORTED);
        assert_eq!(cuMemsetD8_v2(address, 0, 2 * CHUNK + 1), INVALID_VALUE);
        upload(seam - 2, &[1, 2, 3, 4]);
        assert_eq!(download(seam - 2, 4), [1, 2, 3, 4]);

        let old_id = attribute(seam, BUFFER_ID);
        ok(cuMemUnmap(seam, CHUNK));
        map_chunk(seam, create_chunk(0));
        assert_ne!(attribute(seam, BUFFER_ID), old_id);
        assert_eq!(download(seam - 2, 4), [1, 2, 0, 0]);
    });
}

#[test]
fn a_chunk_is_unusable_until_access_is_granted() {
    in_context(|| {
        let address = reserve(CHUNK);
        ok(cuMemMap(address, CHUNK, 0, create_chunk(0), 0));
        assert_eq!(cuMemsetD8_v2(address, 0, 1), INVALID_VALUE);
    });
}

#[test]
fn host_memory_is_registered_only_once() {
    in_context(|| {
        let mut bytes = vec![0u8; 8192];
        let address = bytes.as_mut_ptr() as usize;
        ok(unsafe { cuMemHostRegister_v2(address, 8192, 0) });
        assert_eq!(unsafe { cuMemHostRegister_v2(address + 100, 8, 0) }, ALREADY_REGISTERED);
        assert_eq!((attribute(address, MEMORY_TYPE), live(c"pins")), (1, 1));
        ok(cuMemHostUnregister(address));
        assert_eq!((attribute(address, MEMORY_TYPE), live(c"pins")), (0, 0));
    });
}
