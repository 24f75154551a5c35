//! A shuffle of typed columns among four processes, of which one is killed and restarted. No row is packed
//! into a message: the columns are sent from where they lie, and received into their own vectors.
//!
//! Each executor listens at a port of its own, serves its partitions to whoever asks, and fetches its own from
//! all. A fetch that fails is repeated, since a restarted executor makes the same partitions again.
//!
//! `cargo run --example shuffle`

#![forbid(unsafe_code)]

use std::env;
use std::error::Error;
use std::io::{BufRead, BufReader, Lines, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ucxide::{ConnectOptions, Context, Listener, Parts, Plain, Worker};

const EXECUTORS: u64 = 4;
const ROWS_EACH: u64 = 200_000;
/// The executor that is killed, while the others wait for its answers.
const VICTIM: usize = 2;
/// The id of a fetch, whose header names the partition, and of its answer.
const FETCH: u32 = 1;
const ROWS: u32 = 2;
const ROW_BYTES: usize = size_of::<u64>() + size_of::<f32>();
const PATIENCE: Duration = Duration::from_secs(120);

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
/// A column of keys, and one of prices.
type Columns = Parts<(Plain<Vec<u64>, u64>, Plain<Vec<f32>, f32>)>;

fn columns(keys: Vec<u64>, prices: Vec<f32>) -> Columns {
    Parts::new((Plain::new(keys), Plain::new(prices)))
}

fn price(key: u64) -> f32 {
    (key % 1000) as f32 / 4.0
}

fn main() -> Result {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [index, address, mode] => tokio::runtime::Runtime::new()?.block_on(executor(
            index.parse()?,
            address,
            mode == "doomed",
        )),
        _ => coordinator(),
    }
}

async fn executor(index: u64, address: &str, is_doomed: bool) -> Result {
    let context = Context::new()?;
    let (server, client) = (context.worker()?, context.worker()?);
    server.attach_to_tokio()?;
    client.attach_to_tokio()?;
    let listener = server.listen(address)?;
    println!("{}", listener.local_addr());
    let mut peers = String::new();
    stdin().read_line(&mut peers)?;
    if is_doomed {
        let _unanswered = server.start_recv_active(FETCH).await?;
        println!("asked");
        return Ok(stdin().read_line(&mut peers).map(drop)?);
    }

    let partition = |part| {
        let keys =
            (index * ROWS_EACH..(index + 1) * ROWS_EACH).filter(|key| key % EXECUTORS == part);
        Arc::new(columns(keys.clone().collect(), keys.map(price).collect()))
    };
    tokio::spawn(serve(listener, (0..EXECUTORS).map(partition).collect()));

    let mut rows = 0;
    for peer in peers.split_whitespace() {
        let start = Instant::now();
        let (keys, prices) = loop {
            match fetch(&client, peer, index).await {
                Ok(columns) => break columns.into_inner(),
                Err(error) if start.elapsed() > PATIENCE => return Err(error),
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        let is_right = |(&key, &paid): (&u64, &f32)| key % EXECUTORS == index && paid == price(key);
        assert!(keys.iter().zip(prices.iter()).all(is_right));
        rows += keys.len();
    }
    println!("{rows}");
    // The others may still need this one's partitions, so it serves until its input ends.
    Ok(stdin().read_line(&mut peers).map(drop)?)
}

async fn serve(listener: Listener, partitions: Arc<[Arc<Columns>]>) -> ucxide::Result<()> {
    loop {
        let (peer, partitions) = (listener.start_accept().await?, Arc::clone(&partitions));
        tokio::spawn(async move {
            while let Ok(request) = peer.start_recv_active(FETCH).await {
                let wanted =
                    request.header().first().and_then(|&part| partitions.get(usize::from(part)));
                let Some(partition) = wanted else { return peer.abort() };
                // If the peer dies, this fails with its endpoint, and so does the next receive.
                drop(peer.start_send_active(ROWS, &[], Arc::clone(partition)));
            }
        });
    }
}

async fn fetch(worker: &Worker, address: &str, part: u64) -> Result<Columns> {
    let options = ConnectOptions::default().timeout(Duration::from_secs(10));
    let peer = worker.start_connect_to(address.to_owned(), options).await?;
    peer.start_send_active(FETCH, &[part as u8], Vec::new()).await?;
    let answer = peer.start_recv_active(ROWS).await?;
    let (length, rows) = (answer.message().len(), answer.message().len() / ROW_BYTES);
    if rows as u64 > ROWS_EACH || rows * ROW_BYTES != length {
        return Err(format!("{address} answered with {length} bytes").into());
    }
    Ok(answer
        .start_recv(columns(vec![0; rows], vec![0.0; rows]))
        .await
        .map_err(ucxide::Error::from)?
        .0)
}

/// An executor's process, as the coordinator talks to it.
struct Executor(Child, Lines<BufReader<ChildStdout>>);

impl Executor {
    fn start(index: usize, address: &str, mode: &str) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command
            .args([&index.to_string(), address, mode])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let output = child.stdout.take().ok_or("no output")?;
        Ok(Self(child, BufReader::new(output).lines()))
    }

    fn hear(&mut self) -> Result<String> {
        Ok(self.1.next().ok_or("an executor has ended")??)
    }

    fn tell(&mut self, line: &str) -> Result {
        Ok(writeln!(self.0.stdin.as_mut().ok_or("no input")?, "{line}")?)
    }
}

fn coordinator() -> Result {
    let start = |index| {
        Executor::start(index, "127.0.0.1:0", if index == VICTIM { "doomed" } else { "well" })
    };
    let mut executors = (0..EXECUTORS as usize).map(start).collect::<Result<Vec<_>>>()?;
    let addresses = executors.iter_mut().map(Executor::hear).collect::<Result<Vec<_>>>()?;
    executors.iter_mut().try_for_each(|executor| executor.tell(&addresses.join(" ")))?;

    let victim = &mut executors[VICTIM];
    victim.hear()?;
    victim.0.kill()?;
    victim.0.wait()?;
    *victim = Executor::start(VICTIM, &addresses[VICTIM], "well")?;
    victim.hear()?;
    victim.tell(&addresses.join(" "))?;

    let mut rows = 0;
    for executor in &mut executors {
        rows += executor.hear()?.parse::<u64>()?;
    }
    for Executor(mut child, _) in executors {
        assert!(child.wait()?.success());
    }
    println!("shuffled {rows} rows among {EXECUTORS} processes, one of them restarted");
    Ok(())
}
