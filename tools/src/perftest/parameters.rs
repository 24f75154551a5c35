//! The flags that define one test, which the client sends to the server.

use std::fmt;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::error::ContextKind;
use clap::{Parser, ValueEnum};
use ucs::settings::parse;
use ucxide::Memory;

use super::catalogue::{Operation, Test};
use super::shape::{Shape, Sizes};
use crate::values::{self, count, size};

/// With `-V` each outstanding operation has a buffer. By default they hold at most this in all.
const VERIFIED_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct Parameters {
    /// The test to run
    #[arg(short = 't')]
    test: Option<Test>,

    /// The message's size, or its parts' sizes: 8, 64k, 16,48,8192, or SIZE:COUNT
    #[arg(short = 's', default_value = "8")]
    sizes: Sizes,

    /// The iterations to time. In this and other counts, 1k is 1024
    #[arg(short = 'n', default_value_t = 1_000_000, value_parser = |text: &str| count(text, 1..=1 << 60))]
    iterations: usize,

    /// Warm-up iterations. At least one runs, and they stop after a tenth of a second
    #[arg(short = 'w', value_name = "ITERATIONS", default_value_t = 10_000, value_parser = |text: &str| count(text, 0..=usize::MAX))]
    warm_up: usize,

    /// The most operations outstanding; 0 is the test's default, 32 or 1
    #[arg(short = 'O', value_name = "COUNT", default_value_t = 0, value_parser = |text: &str| count(text, 0..=1 << 20))]
    window: usize,

    /// The client's memory and the server's, whichever way the bytes go: host, cuda, cuda-managed, rocm, cuda:1, ...
    #[arg(short = 'm', value_name = "SEND[,RECV]", default_value = "host", value_parser = |text: &str| Pair::parse(text, values::memory))]
    memory: Pair<Memory>,

    /// Where host memory comes from
    #[arg(long = "alloc", value_name = "FROM", default_value = "library")]
    allocator: Allocator,

    /// How each side passes a message: contig, or iov for a list of the parts of -s
    #[arg(short = 'D', value_name = "SEND[,RECV]", default_value = "contig", value_parser = |text: &str| Pair::parse(text, layout))]
    layout: Pair<Layout>,

    /// With -D iov, the distance from one part's start to the next; 0 lays them end to end
    #[arg(short = 'i', value_name = "BYTES", default_value_t = 0, value_parser = size)]
    stride: usize,

    /// The threads on each side, each with its own worker and buffers
    #[arg(short = 'T', default_value_t = 1, value_parser = |text: &str| count(text, 1..=1024))]
    threads: usize,

    /// How to wait
    #[arg(short = 'E', value_name = "MODE", default_value = "poll")]
    wait: Wait,

    /// The size of an active message's header, which the figures leave out
    #[arg(short = 'H', value_name = "BYTES", default_value_t = 0, value_parser = header)]
    header: u16,

    /// Copy out an active message's payload even when it could be read in place
    #[arg(short = 'y')]
    copy_payload: bool,

    /// Receive with a wildcard tag
    #[arg(short = 'C')]
    wildcard: bool,

    /// Probe for each tagged message before receiving it, so that it is unexpected
    #[arg(short = 'U')]
    unexpected: bool,

    /// Check every byte against a pattern that changes with position and iteration. This is slow
    #[arg(short = 'V')]
    verify: bool,

    /// Ignored, since errors are always handled
    #[arg(short = 'e')]
    _error_handling: bool,

    /// Ignored, since a worker can always sleep
    #[arg(short = 'I')]
    _wakeup: bool,

    /// Ignored, since buffers keep their registrations
    #[arg(short = 'z')]
    _registered: bool,

    /// Ignored, since any thread may use a worker
    #[arg(short = 'M', value_name = "MODE", value_parser = ["single", "serialized", "multi"])]
    _thread_mode: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Allocator {
    /// Buffers of the library, which a peer can map
    Library,
    /// Plain vectors
    Heap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Wait {
    /// Test each request until it ends
    Poll,
    /// Block in the library, which sleeps when there is nothing to do
    Sleep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Layout {
    Contig,
    Iov,
}

fn layout(text: &str) -> Result<Layout> {
    Ok(parse::choice(text, &[("contig", Layout::Contig), ("iov", Layout::Iov)])?)
}

fn header(text: &str) -> Result<u16> {
    size(text)?.try_into().map_err(|_| anyhow!("expected a size below 64k"))
}

/// `SEND[,RECV]`, where one value stands for both.
#[derive(Clone, Copy, Debug)]
struct Pair<T>(T, T);

impl<T> Pair<T> {
    fn parse(text: &str, one: fn(&str) -> Result<T>) -> Result<Self> {
        let (send, receive) = text.split_once(',').unwrap_or((text, text));
        Ok(Self(one(send)?, one(receive)?))
    }
}

/// A test whose parameters agree with each other.
#[derive(Debug)]
pub struct Plan {
    pub test: Test,
    /// The bytes in one message.
    pub length: usize,
    pub iterations: u64,
    pub warm_up: u64,
    pub window: usize,
    /// The memory that the initiator passes to its operations, and how it is laid out.
    pub initiator: (Memory, Shape),
    /// The same for the memory that is received into, or exposed.
    pub responder: (Memory, Shape),
    pub threads: usize,
    pub wait: Wait,
    pub header: usize,
    pub copy_payload: bool,
    pub wildcard: bool,
    pub unexpected: bool,
    pub verify: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Line {
    #[command(flatten)]
    parameters: Parameters,
}

impl Parameters {
    /// Reads flags, of which the later wins.
    pub fn from_words(words: &[String]) -> Result<Self> {
        Line::try_parse_from(words).map(|line| line.parameters).map_err(|error| {
            let text = error.to_string();
            let problem = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
            match error.get(ContextKind::SuggestedValue) {
                Some(meant) => anyhow!("{problem}; did you mean {meant}?"),
                None => anyhow!("{problem}"),
            }
        })
    }

    /// The flags that [`Self::from_words`] reads back.
    pub fn words(&self) -> Vec<String> {
        let (Pair(send, receive), Pair(gather, scatter)) = (self.memory, self.layout);
        let mut words = vec![
            format!("-s{}", self.sizes),
            format!("-n{}", self.iterations),
            format!("-w{}", self.warm_up),
            format!("-O{}", self.window),
            format!("-m{send},{receive}"),
            format!("--alloc={}", Name(self.allocator)),
            format!("-D{},{}", Name(gather), Name(scatter)),
            format!("-i{}", self.stride),
            format!("-T{}", self.threads),
            format!("-E{}", Name(self.wait)),
            format!("-H{}", self.header),
        ];
        words.extend(self.test.map(|test| format!("-t{}", Name(test))));
        let switches = [
            ("-y", self.copy_payload),
            ("-C", self.wildcard),
            ("-U", self.unexpected),
            ("-V", self.verify),
        ];
        words.extend(switches.iter().filter(|(_, on)| *on).map(|(flag, _)| (*flag).to_owned()));
        words
    }

    /// Whether any flag differs from its default.
    pub fn are_given(&self) -> bool {
        Self::from_words(&[]).is_ok_and(|defaults| defaults.words() != self.words())
    }

    pub fn plan(&self) -> Result<Plan> {
        let test = self.test.context("no test was named: pass -t, such as -t tag_bw")?;
        let length = self.sizes.total();
        if test.operation() == Operation::Atomic {
            ensure!(matches!(length, 4 | 8), "an atomic has 4 or 8 bytes, not -s {}", self.sizes);
        }
        ensure!(
            length > 0 || test != Test::UcpPutLat,
            "ucp_put_lat watches the last byte, so -s cannot be 0"
        );
        let window = match self.window {
            0 if self.verify => (VERIFIED_BYTES / length.max(1)).clamp(1, test.window()),
            0 => test.window(),
            window => window,
        };
        let side = |memory: Memory, layout: Layout, shuffle: u64| -> Result<(Memory, Shape)> {
            let on_heap = self.allocator == Allocator::Heap && memory == Memory::HOST;
            let shape = match layout {
                _ if test.is_list() => Shape::shuffled(&self.sizes, shuffle)?,
                Layout::Iov if test.operation() != Operation::Atomic => {
                    Shape::parts(&self.sizes, self.stride)?
                }
                _ => Shape::Whole(length),
            };
            Ok((if on_heap { Memory::HEAP } else { memory }, shape))
        };
        Ok(Plan {
            test,
            length,
            iterations: self.iterations as u64,
            warm_up: self.warm_up as u64,
            window,
            initiator: side(self.memory.0, self.layout.0, 1)?,
            responder: side(self.memory.1, self.layout.1, 2)?,
            threads: self.threads,
            wait: self.wait,
            header: self.header.into(),
            copy_payload: self.copy_payload,
            wildcard: self.wildcard,
            unexpected: self.unexpected,
            verify: self.verify,
        })
    }
}

/// A value as the command line spells it.
struct Name<T>(T);

impl<T: ValueEnum> fmt::Display for Name<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Parameters {
        Parameters::from_words(&line.split(' ').map(String::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn every_flag_reaches_the_server() {
        let sent = parse(
            "-t ucp_am_bw -s 16,1k:3 -n 5 -w 6 -O 7 -m cuda:1,rocm-managed --alloc heap \
             -D iov,contig -i 2048 -T 3 -E sleep -H 9 -y -C -U -V",
        );
        let received = Parameters::from_words(&sent.words()).unwrap();
        assert_eq!(format!("{received:?}"), format!("{sent:?}"));
    }

    #[test]
    fn windows_default_as_in_ucx() {
        let window = |line| parse(line).plan().unwrap().window;
        assert_eq!(["-t tag_bw", "-t ucp_get", "-t ucp_get -O 4"].map(window), [32, 1, 4]);
    }

    #[test]
    fn alloc_heap_replaces_host_memory_alone() {
        let plan = parse("-t tag_bw -m host,cuda --alloc heap").plan().unwrap();
        assert_eq!((plan.initiator.0, plan.responder.0), (Memory::HEAP, Memory::CUDA));
    }
}
