//! Steps that GPU tests share. Both ranks of a pair take each one together.

use std::thread;
use std::time::Duration;

use ucxide::{Access, After, Buffer, Memory, MemoryKind, Region, RemoteKey};

use super::{DefaultStream, DriverContext, is_hip};
use crate::{Rank, machine, pattern};

/// The kinds of GPU memory that Ucxide allocates and that a peer can map.
pub fn mappable() -> Vec<Memory> {
    let gpu = machine::gpu();
    if is_hip() { vec![gpu] } else { vec![gpu, gpu.with_kind(MemoryKind::VMM)] }
}

/// A kind that Ucxide allocates and that is always staged.
pub fn unmappable() -> Memory {
    machine::gpu().with_kind(if is_hip() { MemoryKind::MANAGED } else { MemoryKind::POOL })
}

/// Sends the pattern of `seed` from the buffer of rank `from` to the other's, which a request owns,
/// and checks it. Both ranks get the protocol's name.
#[track_caller]
pub fn carry(rank: &Rank, from: usize, seed: u64, buffer: &mut Buffer) -> String {
    if rank.index() == from {
        buffer.write(0, &pattern::bytes(seed, buffer.len())).unwrap();
        rank.endpoint().send(seed, buffer).unwrap();
        return String::from_utf8(rank.hear(rank.peer())).unwrap();
    }
    let sink = std::mem::replace(buffer, Vec::new().into());
    let message;
    (*buffer, message) = rank.endpoint().start_recv(seed, sink).wait().unwrap();
    pattern::check_buffer(seed, buffer);
    rank.tell(from, message.protocol().as_bytes());
    message.protocol().to_owned()
}

/// Opens `buffer` to the peer, and gives the key of the peer's.
pub fn expose(rank: &Rank, buffer: Buffer) -> (Region, RemoteKey) {
    let region = rank.context().register(buffer, Access::ReadWrite).unwrap();
    let key = RemoteKey::from_bytes(&rank.exchange(&region.key().to_bytes())).unwrap();
    (region, key)
}

/// A new buffer of zeros.
pub fn zeros(rank: &Rank, memory: Memory, length: usize) -> Buffer {
    rank.context().allocate(memory, length).unwrap()
}

/// All the bytes of a region.
pub fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// The warnings that the two ranks have logged.
pub fn warnings(rank: &Rank) -> Vec<String> {
    rank.barrier();
    let logs = String::from_utf8(rank.gather(rank.log().as_bytes()).concat()).unwrap();
    logs.lines().filter(|line| line.contains("ucxide WARN")).map(str::to_owned).collect()
}

/// Has the stream that `handle` names in `context` write `buffer` late, and checks that a send from a
/// new thread waits for that. The thread is in the context `poster`, or has chosen none.
///
/// Rank 0 passes a buffer of that context; the other rank only receives.
pub fn send_after_default_stream(
    rank: &Rank,
    context: DriverContext,
    poster: Option<DriverContext>,
    handle: usize,
    mut buffer: Buffer,
) {
    let (endpoint, length) = (rank.endpoint(), buffer.len());
    // The first transfer pins and maps, for which a driver may wait for every stream.
    carry(rank, 0, 1, &mut buffer);
    if rank.index() == 1 {
        endpoint.recv(2, &mut buffer).unwrap();
        return pattern::check_buffer(2, &buffer);
    }
    // A copy between two host buffers would not be queued.
    let memory = if buffer.as_slice().is_some() { machine::gpu() } else { buffer.memory() };
    let source = pattern::buffer(rank.context(), memory, 2, length);
    let stall = context.run(|| {
        let stall = DefaultStream::stall();
        // SAFETY: both are kept until the send, which follows the copy, has ended.
        unsafe { DefaultStream::copy(&buffer, &source) };
        stall
    });
    let post = || {
        poster.inspect(|context| context.enter());
        // SAFETY: a default stream is always valid.
        let buffer = unsafe { After::stream(machine::gpu().memory_type(), handle as _, buffer) };
        endpoint.start_send(2, buffer)
    };
    let mut send = thread::scope(|scope| scope.spawn(post).join().unwrap());
    let ended_early = send.wait_for(Duration::from_millis(50));
    stall.end();
    let _buffer = send.wait().unwrap();
    assert!(!ended_early, "the send did not wait for stream {handle}");
}
