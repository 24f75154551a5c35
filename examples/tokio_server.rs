//! A request server on multi-threaded tokio, with a task for each client process. At the end it shuts down
//! within a deadline, although one client has frozen with a response on its way.
//!
//! `cargo run --example tokio_server`

use std::env;
use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::timeout;
use ucxide::{Context, Endpoint, ErrorKind, Worker};

const REQUEST: u32 = 1;
const RESPONSE: u32 = 2;
const CLIENTS: usize = 3;
const LONGEST_REQUEST: usize = 16 << 20;
/// How long clients get to take their last responses. The worker's end can add a second.
const GRACE: Duration = Duration::from_millis(300);

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => tokio::runtime::Runtime::new()?.block_on(server()),
        [address] => client(address),
        [address, ..] => stalling_client(address),
    }
}

async fn server() -> Result {
    let worker = Context::new()?.worker()?;
    worker.attach_to_tokio()?;
    let listener = worker.listen("127.0.0.1:0")?;
    let mut command = Command::new(env::current_exe()?);
    command.arg(listener.local_addr().to_string());
    let clients = (0..CLIENTS).map(|_| command.spawn()).collect::<std::io::Result<Vec<_>>>()?;

    let mut tasks = JoinSet::new();
    for _ in 0..CLIENTS {
        tasks.spawn(serve(listener.start_accept().await?));
    }
    let served = tasks.join_all().await.into_iter().sum::<ucxide::Result<usize>>()?;
    for mut client in clients {
        assert!(client.wait()?.success());
    }

    let mut frozen = command.arg("stall").spawn()?;
    let client = listener.start_accept().await?;
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(frozen.id() as i32, libc::SIGSTOP) };
    drop(client.start_send_active(RESPONSE, &[], vec![0; LONGEST_REQUEST]));

    let start = Instant::now();
    drop((listener, client));
    let cut_off = shut_down(worker).await?;
    eprintln!("the shutdown took {:.1?}", start.elapsed());
    frozen.kill()?;
    frozen.wait()?;
    println!("served {served} requests from {CLIENTS} clients, and cut {cut_off} off");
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
        // The length is the client's word, so it gets a limit before anything is allocated.
        let header = request.header().to_vec();
        let received = request.start_recv_vec(LONGEST_REQUEST).await;
        let (mut text, _) = received.inspect_err(|_| client.abort())?;
        text.make_ascii_uppercase();
        client.start_send_active(RESPONSE, &header, text).await?;
        served += 1;
    }
}

/// Closes every endpoint, ends the worker, and returns the number of clients that were too slow.
async fn shut_down(worker: Worker) -> Result<usize> {
    let close = |client: Endpoint| async move {
        timeout(GRACE, client.start_close()).await.inspect_err(|_| client.abort()).is_err()
    };
    let late = worker.endpoints()?.into_iter().map(close).collect::<JoinSet<_>>().join_all().await;
    tokio::task::spawn_blocking(|| drop(worker)).await?;
    Ok(late.into_iter().filter(|&is_late| is_late).count())
}

fn client(address: &str) -> Result {
    // On one host the port only introduces the two, and messages go through shared memory.
    let server = Context::new()?.worker()?.connect_to(address)?;
    for (number, repeats) in [(0, 1), (1, 1000), (2, 1_000_000)] {
        server.send_active(REQUEST, &[number], "shout ".repeat(repeats).as_bytes())?;
        let response = server.recv_active(RESPONSE)?;
        assert_eq!(response.header(), [number]);
        let (text, _) = response.recv_vec(LONGEST_REQUEST)?;
        assert!(text == "SHOUT ".repeat(repeats).as_bytes());
    }
    Ok(server.close()?)
}

/// Connects, and receives nothing.
fn stalling_client(address: &str) -> Result {
    Ok(Context::new()?.worker()?.connect_to(address)?.wait_closed()?)
}
