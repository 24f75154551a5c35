//! What a server on tokio pays: a round trip of 64 B between tasks of two processes, against tokio's own
//! `TcpStream` in interleaved rounds; its processor time while idle; and a buffer of 1 MiB.
//!
//! `cargo run --release -p ucxide-benches --bin servers`

use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context as _, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use ucxide::{ConnectOptions, Context, Endpoint, Memory, Settings, Worker};

const LENGTH: usize = 64;
const ROUNDS: usize = 9;
const IDLE: Duration = Duration::from_secs(3);
const SOCKET: &str = "TcpStream";
/// A transport, with `+` if the workers are attached to tokio.
const WAYS: [&str; 5] = [SOCKET, "sm+", "tcp+", "sm", "tcp"];
/// The pause before each round trip, and their number. After the long one the server is asleep.
const PACES: [(Duration, u32); 2] = [(Duration::ZERO, 10_000), (Duration::from_millis(1), 200)];

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    if let Some(way) = env::args().nth(1) {
        return runtime.block_on(runtime.spawn(serve(way)))?;
    }
    println!(
        "| Pause | Way | Round trip, us | Of a TcpStream's | Least to most |\n|---|---|--:|--:|--:|"
    );
    for (pause, count) in PACES {
        let round =
            |_| WAYS.iter().map(|way| measure(&runtime, way, pause, count, false)).collect();
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<Vec<f64>>>>()?;
        for (index, way) in WAYS.iter().enumerate() {
            let times = sorted(rounds.iter().map(|round| round[index]));
            let ratios = sorted(rounds.iter().map(|round| round[index] / round[0]));
            let (time, ratio) = (times[ROUNDS / 2], ratios[ROUNDS / 2]);
            let (least, most) = (ratios[0], ratios[ROUNDS - 1]);
            println!("| {pause:?} | {way} | {time:.1} | {ratio:.2} | {least:.2} to {most:.2} |");
        }
    }
    for way in &WAYS[1..] {
        println!(
            "an idle server on {way}: {:.2}% of a core",
            measure(&runtime, way, Duration::ZERO, 100, true)?
        );
    }
    let context = Context::new()?;
    for memory in [Memory::HEAP, Memory::HOST] {
        println!(
            "1 MiB of {memory} memory, allocated, written and freed: {:.0} us",
            allocation(&context, memory)?
        );
    }
    Ok(())
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values
}

fn worker(way: &str) -> Result<Worker> {
    let mut settings = Settings::empty();
    settings.set("UCX_TLS", way.trim_end_matches('+')).set("UCX_NET_DEVICES", "lo");
    let worker = Context::with_settings(&settings)?.worker()?;
    if way.ends_with('+') {
        worker.attach_to_tokio()?;
    }
    Ok(worker)
}

/// One end of a connection.
enum Peer {
    Socket(TcpStream),
    Ucxide(Endpoint),
}

impl Peer {
    fn socket(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self::Socket(socket))
    }

    async fn send(&mut self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Socket(socket) => Ok(socket.write_all(&bytes).await.map(|()| bytes)?),
            Self::Ucxide(endpoint) => Ok(endpoint.start_send(0, bytes).await?),
        }
    }

    async fn receive(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Socket(socket) => Ok(socket.read_exact(&mut bytes).await.map(|_| bytes)?),
            Self::Ucxide(endpoint) => Ok(endpoint.start_recv(0, bytes).await?.0),
        }
    }
}

/// Echoes until its client leaves. As in a real server, an accept stays pending meanwhile.
async fn serve(way: String) -> Result<()> {
    let mut client = if way == SOCKET {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        println!("{}", listener.local_addr()?);
        let (socket, _) = listener.accept().await?;
        tokio::spawn(async move { listener.accept().await });
        Peer::socket(socket)?
    } else {
        let listener = worker(&way)?.listen("127.0.0.1:0")?;
        println!("{}", listener.local_addr());
        let endpoint = listener.start_accept().await?;
        tokio::spawn(async move { listener.start_accept().await });
        Peer::Ucxide(endpoint)
    };
    let mut bytes = vec![0; LENGTH];
    while let Ok(request) = client.receive(bytes).await {
        bytes = client.send(request).await?;
    }
    Ok(())
}

/// The mean round trip in microseconds or, if `idles`, the server's share of a core afterwards in percent.
fn measure(
    runtime: &Runtime,
    way: &'static str,
    pause: Duration,
    count: u32,
    idles: bool,
) -> Result<f64> {
    let mut server = Command::new(env::current_exe()?).arg(way).stdout(Stdio::piped()).spawn()?;
    let output = BufReader::new(server.stdout.take().context("no output")?);
    let (address, pid) = (output.lines().next().context("the server has ended")??, server.id());
    let client = async move {
        let mut peer = match way {
            SOCKET => Peer::socket(TcpStream::connect(address).await?)?,
            _ => Peer::Ucxide(
                worker(way)?.start_connect_to(address, ConnectOptions::default()).await?,
            ),
        };
        round_trips(&mut peer, pause, count / 10).await?;
        let time = round_trips(&mut peer, pause, count).await?;
        if idles { idle_share(pid) } else { Ok(time) }
    };
    let figure = runtime.block_on(runtime.spawn(client))?;
    server.kill()?;
    server.wait()?;
    figure
}

async fn round_trips(peer: &mut Peer, pause: Duration, count: u32) -> Result<f64> {
    let (mut bytes, mut total) = (vec![0; LENGTH], Duration::ZERO);
    for number in 0..count {
        if !pause.is_zero() {
            thread::sleep(pause);
        }
        let start = Instant::now();
        bytes.fill(number as u8);
        bytes = peer.send(bytes).await?;
        bytes.fill(!number as u8);
        bytes = peer.receive(bytes).await?;
        ensure!(bytes == [number as u8; LENGTH], "the echo differs");
        total += start.elapsed();
    }
    Ok(total.as_secs_f64() * 1e6 / f64::from(count))
}

fn idle_share(pid: u32) -> Result<f64> {
    let nanoseconds = || -> Result<u64> {
        let of_thread = |entry: std::io::Result<fs::DirEntry>| -> Result<u64> {
            let text = fs::read_to_string(entry?.path().join("schedstat"))?;
            Ok(text.split(' ').next().unwrap_or_default().parse()?)
        };
        fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
    };
    let before = nanoseconds()?;
    thread::sleep(IDLE);
    Ok((nanoseconds()? - before) as f64 / IDLE.as_nanos() as f64 * 100.0)
}

fn allocation(context: &Context, memory: Memory) -> Result<f64> {
    const TIMES: u32 = 2000;
    let start = Instant::now();
    for _ in 0..TIMES {
        let mut buffer = context.allocate(memory, 1 << 20)?;
        black_box(buffer.as_mut_slice().context("it is host memory")?).fill(1);
        black_box(&buffer);
    }
    Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(TIMES))
}
