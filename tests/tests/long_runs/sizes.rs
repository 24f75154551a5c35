//! Lengths that do not fit 31 or 32 bits.

use std::time::Duration;

use ucxide::{Blocks, Memory, Region, RemoteKey};
use ucxide_tests::cuda::trial::{expose, zeros};
use ucxide_tests::{Job, Rank, machine, pattern};

const LENGTHS: [usize; 3] = [(1 << 31) - 1, (1 << 31) + 1, (1 << 32) + 1];
const LONGEST: usize = LENGTHS[2];
const CHUNK: usize = 1 << 20;
/// The bytes after a transfer, which it must leave alone.
const GUARD: usize = 4096;

fn chunks(length: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..length).step_by(CHUNK).map(move |start| (start, CHUNK.min(length - start)))
}

/// Asserts that the region starts with `length` bytes of the pattern from `offset` on, and clears them.
fn check_and_clear(region: &Region, offset: usize, length: usize) {
    let (mut bytes, zeros) = (vec![0; CHUNK], vec![0; CHUNK]);
    for (start, length) in chunks(length) {
        region.read(start, &mut bytes[..length]).unwrap();
        pattern::check_at(1, offset + start, &bytes[..length]);
        region.write(start, &zeros[..length]).unwrap();
    }
    region.read(length, &mut bytes[..GUARD]).unwrap();
    pattern::assert_same(&bytes[..GUARD], &zeros[..GUARD]);
}

/// A region with room for `length` bytes and a guard, and the key of the peer's. Rank 0's holds the
/// pattern.
fn prepare(rank: &Rank, memory: Memory, length: usize) -> (Region, RemoteKey) {
    let (region, key) = expose(rank, zeros(rank, memory, length + GUARD));
    let mut bytes = vec![0; CHUNK];
    for (start, length) in chunks(region.len()).filter(|_| rank.index() == 0) {
        pattern::fill_at(1, start, &mut bytes[..length]);
        region.write(start, &bytes[..length]).unwrap();
    }
    (region, key)
}

/// Sends one message of `length` bytes to rank 1.
pub fn send_one(rank: &Rank, length: usize) {
    let ((region, _), mut part) = (prepare(rank, Memory::HEAP, length), Blocks::new());
    part.push(&region, 0, length).unwrap();
    rank.barrier();
    if rank.index() == 0 {
        return rank.endpoint().send(1, &part).unwrap();
    }
    let message = rank.endpoint().recv(1, &mut part).unwrap();
    assert_eq!(message.len(), length);
    check_and_clear(&region, 0, length);
    rank.record(&format!("{length} bytes came by {}", message.protocol()));
}

/// Each operation brings some of rank 0's pattern to rank 1's region.
fn move_all(rank: &Rank, memory: Memory) {
    let (region, key) = prepare(rank, memory, LONGEST);
    let (endpoint, sends) = (rank.endpoint(), rank.index() == 0);
    let part = |offset, length| Blocks::new().push(&region, offset, length).unwrap().clone();
    let step = |offset, length, send: &dyn Fn(), receive: &dyn Fn()| {
        rank.barrier();
        if sends {
            send()
        } else {
            receive()
        }
        rank.barrier();
        if !sends {
            check_and_clear(&region, offset, length);
        }
    };
    for length in LENGTHS {
        let send = || endpoint.send(1, &part(0, length)).unwrap();
        let receive =
            || assert_eq!(endpoint.start_recv(1, part(0, length)).wait().unwrap().1.len(), length);
        step(0, length, &send, &receive);
    }
    step(0, LONGEST, &|| endpoint.put(&part(0, LONGEST), &key).unwrap(), &|| {});
    step(3, LONGEST, &|| {}, &|| endpoint.get(&mut part(0, LONGEST), key.at(3)).unwrap());
    // The second read starts past 4 GiB in the one write.
    let read = || {
        endpoint.read_exact(&mut part(0, LONGEST)).unwrap();
        let mut rest = [0; GUARD];
        endpoint.read_exact(&mut rest).unwrap();
        pattern::check_at(1, LONGEST, &rest);
    };
    step(0, LONGEST, &|| endpoint.write(&region).unwrap(), &read);
}

fn pair() -> Job {
    Job::pair().limit(Duration::from_secs(1200))
}

#[test]
#[ignore = "takes 8 GiB: run cargo xtask test --long"]
fn lengths_around_2_and_4_gibibytes_are_exact_in_host_memory() {
    pair().run(|rank| move_all(rank, Memory::HEAP));
    pair().over("sm").run(|rank| move_all(rank, Memory::HOST));
}

#[test]
#[ignore = "takes 8 GiB: run cargo xtask test --long"]
fn lengths_around_2_and_4_gibibytes_are_exact_in_gpu_memory() {
    for transports in ["sm,cuda_ipc", "tcp"] {
        pair().over(transports).also("cuda_copy").run(|rank| move_all(rank, machine::gpu()));
    }
}
