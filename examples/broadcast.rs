//! A trainer sends each version of its weights to several worker processes at once, from one buffer.
//! The weights are on a GPU if there is one.
//!
//! `cargo run --example broadcast`, with `UCX_PLUGIN_PATH` naming the folder of `libuct_cuda.so`

use std::env;
use std::error::Error;
use std::process::Command;
use std::sync::Arc;

use ucxide::{Buffer, Context, ErrorKind, Memory};

const WORKERS: usize = 3;
const VERSIONS: u8 = 2;
const LENGTH: usize = 4 << 20;
/// The id of the active message whose header is a version and whose payload is its weights.
const WEIGHTS: u32 = 1;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let context = Context::new()?;
    let has_gpu = context.memories()?.contains(&Memory::CUDA);
    let weights = context.allocate(if has_gpu { Memory::CUDA } else { Memory::HOST }, LENGTH)?;
    match env::args().nth(1) {
        None => train(&context, weights),
        Some(address) => follow(&context, weights, &address),
    }
}

/// Stands for what training computed.
fn trained(version: u8) -> Vec<u8> {
    (0..LENGTH).map(|index| (index % 251) as u8 ^ version).collect()
}

fn train(context: &Context, weights: Buffer) -> Result {
    let listener = context.worker()?.listen("127.0.0.1:0")?;
    let mut command = Command::new(env::current_exe()?);
    command.arg(listener.local_addr().to_string());
    let processes = (0..WORKERS).map(|_| command.spawn()).collect::<std::io::Result<Vec<_>>>()?;
    let workers = (0..WORKERS).map(|_| listener.accept()).collect::<ucxide::Result<Vec<_>>>()?;

    // Each request owns a clone of the `Arc`, so the weights cannot change while one reads them.
    let mut weights = Arc::new(weights);
    for version in 1..=VERSIONS {
        Arc::get_mut(&mut weights).ok_or("a send has the weights")?.write(0, &trained(version))?;
        // All start before any is waited for, so a slow worker holds up no other.
        let sends: Vec<_> = workers
            .iter()
            .map(|worker| worker.start_send_active(WEIGHTS, &[version], Arc::clone(&weights)))
            .collect();
        for send in sends {
            send.wait()?;
        }
    }

    for worker in workers {
        worker.close()?;
    }
    for mut process in processes {
        assert!(process.wait()?.success());
    }
    let memory = weights.memory().memory_type();
    println!("{WORKERS} workers have version {VERSIONS} of the weights in {memory} memory");
    Ok(())
}

fn follow(context: &Context, mut weights: Buffer, address: &str) -> Result {
    let (trainer, mut version) = (context.worker()?.connect_to(address)?, 0);
    loop {
        let update = match trainer.recv_active(WEIGHTS) {
            Err(error) if error.kind() == ErrorKind::Closed => break,
            update => update?,
        };
        version = *update.header().first().ok_or("no version")?;
        update.recv(&mut weights)?;
        assert!(weights.to_vec()? == trained(version));
    }
    assert_eq!(version, VERSIONS);
    Ok(())
}
