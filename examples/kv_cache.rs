//! A prefill process hands a request's pages of a KV cache to a decode process: one call moves the
//! scattered pages of every layer, and then notifies. The caches are on a GPU if there is one.
//!
//! `cargo run --example kv_cache`, with `UCX_PLUGIN_PATH` naming the folder of `libuct_cuda.so`

use std::env;
use std::error::Error;
use std::process::Command;

use ucxide::{Access, Blocks, Context, Memory, Region, RemoteKey, Target};

const LAYERS: usize = 8;
const PAGES: usize = 64;
const PAGE_SIZE: usize = 32 << 10;
/// Where each process's allocator happened to put the request.
const PREFILL_PAGES: [usize; 5] = [3, 41, 7, 8, 60];
const DECODE_PAGES: [usize; 5] = [22, 0, 63, 9, 30];

/// Ids of active messages.
const KEY: u32 = 1;
const HANDED_OVER: u32 = 2;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    let context = Context::new()?;
    let has_gpu = context.memories()?.contains(&Memory::CUDA);
    let memory = if has_gpu { Memory::CUDA } else { Memory::HOST };
    let cache = |access| {
        let layer = |_| context.register(context.allocate(memory, PAGES * PAGE_SIZE)?, access);
        (0..LAYERS).map(layer).collect::<ucxide::Result<Vec<Region>>>()
    };
    match env::args().nth(1) {
        None => decode(&context, &cache(Access::Write)?),
        Some(address) => prefill(&context, &cache(Access::Local)?, &address),
    }
}

/// Stands for what the model computed for the request's page number `index`.
fn contents(layer: usize, index: usize) -> Vec<u8> {
    vec![(1 + layer * PREFILL_PAGES.len() + index) as u8; PAGE_SIZE]
}

fn prefill(context: &Context, cache: &[Region], address: &str) -> Result {
    let decoder = context.worker()?.connect_to(address)?;
    let (mut ours, mut theirs) = (Blocks::new(), Blocks::new());
    for (layer, tensor) in cache.iter().enumerate() {
        for (index, page) in PREFILL_PAGES.into_iter().enumerate() {
            tensor.write(page * PAGE_SIZE, &contents(layer, index))?;
        }
        let key = RemoteKey::from_bytes(decoder.recv_active(KEY)?.header())?;
        ours.push_pages(tensor, PAGE_SIZE, PREFILL_PAGES)?;
        theirs.push_pages(&key, PAGE_SIZE, DECODE_PAGES)?;
    }
    decoder.put(&ours, Target::from(&theirs).notify(HANDED_OVER, b"request 17"))?;
    Ok(decoder.close()?)
}

fn decode(context: &Context, cache: &[Region]) -> Result {
    let listener = context.worker()?.listen("127.0.0.1:0")?;
    let address = listener.local_addr().to_string();
    let mut process = Command::new(env::current_exe()?).arg(address).spawn()?;
    let prefiller = listener.accept()?;
    for tensor in cache {
        prefiller.send_active(KEY, &tensor.key().to_bytes(), &[])?;
    }

    // The notification is seen only once every page is in place.
    let notification = prefiller.recv_active(HANDED_OVER)?;
    let mut request = vec![0; notification.message().len()];
    notification.recv(&mut request)?;
    let mut found = vec![0; PAGE_SIZE];
    for (layer, tensor) in cache.iter().enumerate() {
        for page in 0..PAGES {
            tensor.read(page * PAGE_SIZE, &mut found)?;
            let index = DECODE_PAGES.iter().position(|&ours| ours == page);
            assert!(found == index.map_or(vec![0; PAGE_SIZE], |index| contents(layer, index)));
        }
    }

    assert!(process.wait()?.success());
    let (pages, memory) = (LAYERS * DECODE_PAGES.len(), cache[0].memory().memory_type());
    println!("{}: {pages} pages arrived in {memory} memory", str::from_utf8(&request)?);
    Ok(())
}
