//! A request server on multi-threaded tokio, with a task for each client process.
//!
//! `cargo run --example tokio_server`

use std::env;
use std::error::Error;
use std::process::Command;

use ucxide::{Context, Endpoint, ErrorKind};

const REQUEST: u32 = 1;
const RESPONSE: u32 = 2;
const CLIENTS: usize = 3;
const LONGEST_REQUEST: usize = 16 << 20;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    match env::args().nth(1) {
        None => tokio::runtime::Runtime::new()?.block_on(server()),
        Some(address) => client(&address),
    }
}

async fn server() -> Result {
    let listener = Context::new()?.worker()?.listen("127.0.0.1:0")?;
    let mut command = Command::new(env::current_exe()?);
    command.arg(listener.local_addr().to_string());
    let clients = (0..CLIENTS).map(|_| command.spawn()).collect::<std::io::Result<Vec<_>>>()?;

    let mut tasks = tokio::task::JoinSet::new();
    for _ in 0..CLIENTS {
        tasks.spawn(serve(listener.start_accept().await?));
    }
    let served = tasks.join_all().await.into_iter().sum::<ucxide::Result<usize>>()?;

    for mut client in clients {
        assert!(client.wait()?.success());
    }
    println!("served {served} requests from {CLIENTS} clients");
    Ok(())
}

/// Answers one client until it closes, and returns the number of its requests.
async fn serve(client: Endpoint) -> ucxide::Result<usize> {
    let mut served = 0;
    loop {
        let request = match client.start_recv_active(REQUEST).await {
            Err(failure) if failure.error().kind() == ErrorKind::Closed => return Ok(served),
            request => request?,
        };
        // The header and the length come first, so the buffer can be chosen to suit. The length is
        // the client's word, and no payload has been taken for it yet.
        if request.message().len() > LONGEST_REQUEST {
            client.abort();
            return Ok(served);
        }
        let (header, buffer) = (request.header().to_vec(), vec![0; request.message().len()]);
        let (mut text, _) = request.start_recv(buffer).await?;
        text.make_ascii_uppercase();
        client.start_send_active(RESPONSE, &header, text).await?;
        served += 1;
    }
}

fn client(address: &str) -> Result {
    // The port only introduces the two. On one host, messages then go through shared memory.
    let server = Context::new()?.worker()?.connect_to(address)?;
    for (number, repeats) in [(0, 1), (1, 1000), (2, 1_000_000)] {
        server.send_active(REQUEST, &[number], "shout ".repeat(repeats).as_bytes())?;
        let response = server.recv_active(RESPONSE)?;
        assert_eq!(response.header(), [number]);
        let mut text = vec![0; response.message().len()];
        response.recv(&mut text)?;
        assert!(text == "SHOUT ".repeat(repeats).as_bytes());
    }
    Ok(server.close()?)
}
