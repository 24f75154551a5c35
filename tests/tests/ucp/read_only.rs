//! Foreign memory that cannot be written can be sent, and every way to write it is an error.

use std::io::Write;
use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap};
use ucxide::{Access, Blocks, Buffer, ErrorKind, Foreign, MemoryType};
use ucxide_tests::{Job, Rank, pattern};

use crate::fixture::*;

/// A file of the pattern, mapped for as long as the process lives.
fn mapped_file(protection: ProtFlags) -> Foreign {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&pattern::bytes(1, LONG)).unwrap();
    // SAFETY: the mapping is new, and the kernel chooses its place.
    let pointer = unsafe { mmap(ptr::null_mut(), LONG, protection, MapFlags::SHARED, &file, 0) };
    Foreign::new(pointer.unwrap().cast(), LONG)
}

fn adopt(rank: &Rank, foreign: Foreign) -> Buffer {
    // SAFETY: the mapping is never removed, and nothing else uses it.
    unsafe { rank.context().adopt(foreign) }.unwrap()
}

#[test]
fn every_way_to_write_it_is_refused() {
    let kinds: [fn() -> Foreign; 3] = [
        || mapped_file(ProtFlags::READ),
        || mapped_file(ProtFlags::READ).memory_type(MemoryType::HOST),
        || mapped_file(ProtFlags::READ | ProtFlags::WRITE).read_only(),
    ];
    Job::new(1).once().run(|rank| {
        let (context, worker) = (rank.context(), rank.worker());
        let endpoint = worker.connect(&worker.address()).unwrap();
        let source = context.register(vec![0; LONG].into(), Access::Read).unwrap();
        for foreign in kinds {
            let mut buffer = adopt(rank, foreign());
            let text = fails(buffer.write(1, b"x"), ErrorKind::Forbidden);
            assert_mentions(&text, &["read-only"]);
            assert!(buffer.as_mut_slice().is_none());
            fails(endpoint.recv(1, &mut buffer), ErrorKind::Forbidden);
            fails(endpoint.read(&mut buffer), ErrorKind::Forbidden);
            fails(endpoint.get(&mut buffer, &source.key()), ErrorKind::Forbidden);
            for access in [Access::Write, Access::ReadWrite, Access::NicAtomics] {
                fails(context.register(adopt(rank, foreign()), access), ErrorKind::Forbidden);
            }

            let (mut region, mut blocks) =
                (context.register(buffer, Access::Local).unwrap(), Blocks::new());
            blocks.push(&source, 0, 8).unwrap().push(&region, 0, 8).unwrap();
            fails(region.write(0, b"x"), ErrorKind::Forbidden);
            fails(endpoint.recv(1, &mut region), ErrorKind::Forbidden);
            fails(endpoint.recv(1, &mut blocks), ErrorKind::Forbidden);
            pattern::check(1, &contents(&region));
        }
    });
}

#[test]
fn it_is_sent_and_read_like_any_other() {
    Job::pair().sides(
        |rank| {
            let buffer = adopt(rank, mapped_file(ProtFlags::READ));
            rank.endpoint().send(1, &buffer).unwrap();
            let _region = expose(rank, buffer, Access::Read);
            rank.barrier();
        },
        |rank| {
            let mut buffer = adopt(rank, mapped_file(ProtFlags::READ | ProtFlags::WRITE));
            overwrite(&mut buffer, 0);
            rank.endpoint().recv(1, &mut buffer).unwrap();
            pattern::check_buffer(1, &buffer);
            let key = hear_key(rank);
            pattern::check(1, &rank.endpoint().start_get(vec![0; LONG], &key).wait().unwrap());
            fails(rank.endpoint().put(b"x", &key), ErrorKind::Forbidden);
            rank.barrier();
        },
    );
}
