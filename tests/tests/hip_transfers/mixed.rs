//! Transfers between the memories of two vendors, which meet only in the host's.

use ucxide::{Access, Context, Memory, MemoryType, RemoteKey};
use ucxide_tests::{Job, pattern};

/// Eager, one staging buffer, and several with a rest.
const LENGTHS: [usize; 4] = [1, 5000, 300_001, (5 << 20) + 3];

/// Each kind of one vendor to the plain memory of the other, and back, with each length. The two
/// sides of a transfer are on devices of different numbers.
fn cases(context: &Context) -> Vec<(Memory, Memory, usize)> {
    let mut pairs = Vec::new();
    for memory in context.memories().unwrap() {
        let other = match memory.memory_type() {
            MemoryType::CUDA => Memory::HIP,
            MemoryType::HIP => Memory::CUDA,
            _ => continue,
        };
        pairs.extend([(memory, other.on_device(1)), (other.on_device(1), memory)]);
    }
    assert_eq!(pairs.len(), 16, "a kind is missing from {pairs:?}");
    pairs.iter().flat_map(|&(from, to)| LENGTHS.map(|length| (from, to, length))).collect()
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn cuda_and_hip_memory_exchange_every_byte_within_one_process() {
    Job::new(1).over("all").unconnected().run(|rank| {
        let (context, worker) = (rank.context(), rank.worker());
        let endpoint = worker.connect(&worker.address()).unwrap();
        for (from, to, length) in cases(context) {
            eprintln!("{length} bytes from {from} to {to}");
            let send = endpoint.start_send(0, pattern::buffer(context, from, 1, length));
            let receive = worker.start_recv(0, context.allocate(to, length).unwrap());
            let ((sink, _), mut source) = (receive.wait().unwrap(), send.wait().unwrap());
            pattern::check_buffer(1, &sink);

            let region = context.register(sink, Access::ReadWrite).unwrap();
            endpoint.put(&pattern::buffer(context, from, 2, length), &region.key()).unwrap();
            endpoint.flush().unwrap();
            endpoint.get(&mut source, &region.key()).unwrap();
            pattern::check_buffer(2, &source);
        }
    });
}

#[test]
#[ignore = "needs the simulated HIP runtime: run cargo xtask test"]
fn cuda_and_hip_memory_exchange_every_byte_between_two_processes() {
    for transports in ["sm", "tcp"] {
        Job::pair().over(transports).also("cuda,hip").run(|rank| {
            let (context, endpoint) = (rank.context(), rank.endpoint());
            for (from, to, length) in cases(context) {
                eprintln!("{length} bytes from {from} to {to}");
                if rank.index() == 0 {
                    let mut source = pattern::buffer(context, from, 1, length);
                    endpoint.send(0, &source).unwrap();
                    let key = RemoteKey::from_bytes(&rank.hear(1)).unwrap();
                    endpoint.put(&pattern::buffer(context, from, 2, length), &key).unwrap();
                    endpoint.flush().unwrap();
                    endpoint.get(&mut source, &key).unwrap();
                    pattern::check_buffer(2, &source);
                    rank.barrier();
                } else {
                    let receive = endpoint.start_recv(0, context.allocate(to, length).unwrap());
                    let (sink, message) = receive.wait().unwrap();
                    pattern::check_buffer(1, &sink);
                    let on_devices = from.kind() == to.kind() && length == LENGTHS[3];
                    assert!(!on_devices || message.protocol().ends_with("staging"), "{message:?}");
                    let region = context.register(sink, Access::ReadWrite).unwrap();
                    rank.tell(0, &region.key().to_bytes());
                    rank.barrier();
                }
            }
        });
    }
}
