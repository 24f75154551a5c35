//! A tagged message to a second process, and its answer.
//!
//! `cargo run --example hello`

use std::env;
use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use ucxide::{Context, Worker};

const GREETING: u64 = 1;
const ANSWER: u64 = 2;

type Result = std::result::Result<(), Box<dyn Error>>;

fn main() -> Result {
    let worker = Context::new()?.worker()?;
    if env::args().nth(1).as_deref() == Some("answer") { answer(&worker) } else { greet(&worker) }
}

fn greet(worker: &Worker) -> Result {
    // An address is text or bytes, and can travel in any way. Here it comes through a pipe.
    let mut peer =
        Command::new(env::current_exe()?).arg("answer").stdout(Stdio::piped()).spawn()?;
    let mut address = String::new();
    BufReader::new(peer.stdout.take().ok_or("no pipe")?).read_line(&mut address)?;

    let endpoint = worker.connect(&address.parse()?)?;
    endpoint.send(GREETING, b"hello")?;
    let mut bytes = [0; 64];
    let message = endpoint.recv(ANSWER, &mut bytes)?;
    let text = str::from_utf8(&bytes[..message.len()])?;

    assert!(peer.wait()?.success());
    println!("the peer answered: {text}");
    Ok(())
}

fn answer(worker: &Worker) -> Result {
    println!("{}", worker.address());
    let mut bytes = [0; 64];
    let message = worker.recv(GREETING, &mut bytes)?;
    let answer = [&bytes[..message.len()], b" to you too"].concat();
    Ok(worker.endpoint(message.sender()).send(ANSWER, &answer)?)
}
