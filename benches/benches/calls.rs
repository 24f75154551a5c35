//! What single calls cost: detection, selection, matching and awaiting. All use the public API.

use std::hint::black_box;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use ucxide::{
    Context, Endpoint, Foreign, Memory, Operation, Proximity, Request, Settings, Tags, Worker,
};

fn context(settings: &[(&str, &str)]) -> Context {
    let mut all = Settings::load().unwrap();
    for (name, value) in [("UCX_NET_DEVICES", "lo")].iter().chain(settings) {
        all.set(name, value);
    }
    Context::with_settings(&all).unwrap()
}

/// A worker that is connected to itself.
fn looped(context: &Context) -> (Worker, Endpoint) {
    let worker = context.worker().unwrap();
    let endpoint = worker.connect(&worker.address()).unwrap();
    endpoint.flush().unwrap();
    (worker, endpoint)
}

/// Adopting a pointer of unknown type. The cache holds GPU allocations only.
fn detection(criterion: &mut Criterion) {
    let owner = context(&[]);
    for (memory, cache) in [(Memory::HEAP, "y"), (Memory::CUDA, "y"), (Memory::CUDA, "n")] {
        let name = format!("detection/{memory}/UCX_MEMTYPE_CACHE={cache}");
        let buffer = match owner.allocate(memory, 1 << 20) {
            Ok(buffer) => buffer,
            Err(error) => {
                eprintln!("{name} is skipped: {error}");
                continue;
            }
        };
        let context = context(&[("UCX_MEMTYPE_CACHE", cache)]);
        let foreign = || Foreign::new(buffer.as_ptr(), buffer.len());
        // SAFETY: the buffer outlives each adoption, and nothing reads or writes it.
        let adopt = || unsafe { context.adopt(foreign()) }.unwrap();
        criterion.bench_function(&name, |bencher| bencher.iter(adopt));
    }
}

/// Building a table, which happens once, and a rendezvous, in which each side looks one up.
fn selection(criterion: &mut Criterion) {
    let context = context(&[("UCX_RNDV_THRESH", "1")]);
    criterion.bench_function("selection/build a table", |bencher| {
        let (host, peer) = (Memory::HOST, Proximity::SameHost);
        bencher.iter(|| context.explain(Operation::Send, host, host, peer).unwrap());
    });
    let (worker, endpoint) = looped(&context);
    let mut sink = Some(vec![0; 8]);
    criterion.bench_function("selection/a whole rendezvous of 8 B", |bencher| {
        bencher.iter(|| {
            let receive = worker.start_recv(1, sink.take().unwrap());
            endpoint.send(1, &[0; 8]).unwrap();
            sink = Some(receive.wait().unwrap().0);
        });
    });
}

/// Sending a message for each of many receives that are posted.
fn matching(criterion: &mut Criterion) {
    let (worker, endpoint) = looped(&context(&[]));
    let mut group = criterion.benchmark_group("matching");
    let exact: fn(u64) -> Tags = Tags::from;
    let masked: fn(u64) -> Tags = |tag| Tags::masked(tag, u32::MAX.into());
    let orders = [("in order", exact, false), ("reversed", exact, true), ("masked", masked, true)];
    for (count, (name, tags, reversed)) in
        [100, 10_000].into_iter().flat_map(|count| orders.map(|order| (count, order)))
    {
        let post = || (0..count).map(|tag| worker.start_recv(tags(tag), Vec::new())).collect();
        let serve = |receives: Vec<Request<_, _>>| {
            for index in 0..count {
                endpoint.send(if reversed { count - 1 - index } else { index }, &[]).unwrap();
            }
            receives.into_iter().for_each(|receive| drop(receive.wait().unwrap()));
        };
        group.throughput(Throughput::Elements(count)).sample_size(10);
        group.bench_function(BenchmarkId::new(name, count), |bencher| {
            bencher.iter_batched(post, serve, BatchSize::PerIteration);
        });
    }
}

/// Receiving a message that has arrived, by waiting and by awaiting on tokio.
fn awaiting(criterion: &mut Criterion) {
    let (worker, endpoint) = looped(&context(&[]));
    let ready = || {
        let receive = worker.start_recv(1, Vec::new());
        endpoint.send(1, &[]).unwrap();
        receive
    };
    criterion.bench_function("a ready message/wait", |bencher| {
        bencher.iter(|| ready().wait().unwrap());
    });
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    criterion.bench_function("a ready message/await", |bencher| {
        bencher.iter_custom(|count| {
            runtime.block_on(async {
                let start = std::time::Instant::now();
                for _ in 0..count {
                    black_box(ready().await.unwrap());
                }
                start.elapsed()
            })
        });
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for bench in [detection, selection, matching, awaiting] {
        bench(&mut criterion);
    }
    criterion.final_summary();
}
