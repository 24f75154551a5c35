//! Both ends of an endpoint in one process, where a driver opens no IPC handle.

use ucxide::{Access, Context, Memory, Worker};
use ucxide_tests::cuda::trial::contents;
use ucxide_tests::{Job, pattern};

use crate::{LONG, matrix};

/// `receiver` serves by itself, or is `sender`.
pub fn move_every_pair(
    memories: &[Memory],
    contexts: [&Context; 2],
    sender: &Worker,
    receiver: &Worker,
) {
    let endpoint = sender.connect(&receiver.address()).unwrap();
    let pairs =
        memories.iter().flat_map(|&source| memories.iter().map(move |&sink| (source, sink)));
    for ((from, to), length) in pairs.flat_map(|pair| [(pair, 9), (pair, LONG + 1)]) {
        eprintln!("{length} bytes from {from} to {to}");
        let mut send = endpoint.start_send(0, pattern::buffer(contexts[0], from, 1, length));
        let mut receive = receiver.start_recv(0, contexts[1].allocate(to, length).unwrap());
        while !(send.test() & receive.test()) {
            std::thread::yield_now();
        }
        let (mut source, (sink, message)) = (send.wait().unwrap(), receive.wait().unwrap());
        pattern::check_buffer(1, &sink);
        if [from, to] == [Memory::CUDA; 2] && length > LONG {
            assert!(message.protocol().starts_with("mapped"), "by {}", message.protocol());
        }

        let region = contexts[1].register(sink, Access::ReadWrite).unwrap();
        source.write(0, &pattern::bytes(2, length)).unwrap();
        endpoint.put(&source, &region.key()).unwrap();
        pattern::check(2, &contents(&region));
        region.write(0, &pattern::bytes(3, length)).unwrap();
        endpoint.get(&mut source, &region.key()).unwrap();
        pattern::check_buffer(3, &source);
    }
    assert_eq!(endpoint.counters().fallbacks, 0);
}

#[test]
#[ignore = "needs a CUDA driver: run cargo xtask test"]
fn every_pair_moves_within_a_worker_and_between_workers_and_contexts_of_one_process() {
    Job::new(1).over("all").unconnected().run(|rank| {
        let (memories, context, worker) = (matrix::memories(rank), rank.context(), rank.worker());
        move_every_pair(&memories, [context; 2], worker, worker);
        for other in [context, &Context::new().unwrap()] {
            let options = ucxide::WorkerOptions::default().background_progress(true);
            move_every_pair(
                &memories,
                [context, other],
                worker,
                &other.worker_with(options).unwrap(),
            );
        }
    });
}
