//! Memory shared between two processes.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::api::*;
use crate::fixture::*;

/// Whether this process was started by `run_importer`.
fn is_importer() -> bool {
    std::env::var_os("SIM_TEST_IMPORTER").is_some()
}

/// Runs the calling test again, with `input` as its descriptor 0, while `meanwhile` runs here.
fn run_importer(input: OwnedFd, meanwhile: impl FnOnce() + Send) {
    let mut command = this_test();
    command.env("SIM_TEST_IMPORTER", "1").stdin(input);
    let context = get(|context| cuCtxGetCurrent(context));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            ok(cuCtxPushCurrent_v2(context));
            meanwhile();
        });
        // Moved in, so that our copy of `input` closes as soon as the importer has ended.
        expect_success(&mut { command });
    });
}

fn export_by_ipc() {
    let (address, mut handle) = (device_memory(100), IpcHandle([0; 64]));
    upload(address, &pattern(100));
    ok(cuIpcGetMemHandle(&mut handle, address));
    assert_eq!(cuIpcOpenMemHandle_v2(&mut 0, handle, 1), INVALID_CONTEXT);
    let (mut importer, theirs) = UnixStream::pair().unwrap();
    run_importer(theirs.into(), move || {
        importer.write_all(&handle.0).unwrap();
        importer.read_exact(&mut [0]).unwrap();
        assert_eq!(download(address, 1), [200]);
        ok(cuMemFree_v2(address));
        // It takes over the freed address and descriptor.
        assert_eq!(device_memory(100), address);
        importer.write_all(&[0]).unwrap();
    });
}

fn import_by_ipc() {
    let mut exporter = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut handle = IpcHandle([0; 64]);
    exporter.read_exact(&mut handle.0).unwrap();
    let [address, again] = [(); 2].map(|()| get(|to| cuIpcOpenMemHandle_v2(to, handle, 1)));
    assert_eq!(address, again);
    upload(address, &[200]);
    exporter.write_all(&[0]).unwrap();
    exporter.read_exact(&mut [0]).unwrap();

    ok(cuIpcCloseMemHandle(address));
    assert_eq!((download(address, 3), live(c"imports")), (vec![200, 1, 2], 1));
    ok(cuIpcCloseMemHandle(address));
    assert_eq!(live(c"imports"), 0);
    let stale = get(|to| cuIpcOpenMemHandle_v2(to, handle, 1));
    assert_eq!(download(stale, 3), [0; 3]);
}

#[test]
fn an_ipc_mapping_is_counted_and_outlives_the_exporters_free() {
    in_context(if is_importer() { import_by_ipc } else { export_by_ipc });
}

#[test]
fn a_chunk_passes_by_descriptor_only_if_created_for_that() {
    in_context(|| {
        let address = reserve(CHUNK);
        if is_importer() {
            // The driver takes descriptor 0 for a null pointer.
            let input = std::io::stdin().as_fd().try_clone_to_owned().unwrap();
            let from = input.as_raw_fd() as usize;
            map_chunk(
                address,
                get(|to| cuMemImportFromShareableHandle(to, from, POSIX_DESCRIPTOR)),
            );
            assert_eq!(live(c"imports"), 1);
            return upload(address + 5, &[1, 2, 3]);
        }
        let export = |to: &mut i32, of| cuMemExportToShareableHandle(to, of, POSIX_DESCRIPTOR, 0);
        assert_eq!(export(&mut 0, create_chunk(0)), INVALID_VALUE);
        let handle = create_chunk(POSIX_DESCRIPTOR);
        let descriptor = unsafe { OwnedFd::from_raw_fd(get(|to| export(to, handle))) };
        map_chunk(address, handle);
        run_importer(descriptor, || ());
        assert_eq!(download(address + 5, 3), [1, 2, 3]);
    });
}
