#![doc = include_str!("../README.md")]

pub use ucp::{
    Access, Address, After, Atomic, Axis, Blocks, Buffer, Choice, ConnectOptions, Connecting,
    Context, Counters, Divisible, Endpoint, EndpointStatistics, Error, ErrorKind, Explanation,
    Failure, Foreign, Incoming, Leftover, Listener, Mapping, Memory, MemoryKind, MemoryType,
    Message, Number, Operation, Output, Owned, PartList, Parts, Plain, ProtocolCounters, Proximity,
    Region, Rejection, RemoteKey, Request, Result, SettingError, Settings, Sink, Source,
    Statistics, Stream, Strided, Tags, Target, Traffic, Wakeup, Word, Worker, WorkerId,
    WorkerOptions,
};
#[doc(inline)]
pub use ucxide_job as job;

// A plugin registers itself only if something names its crate.
#[cfg(feature = "cuda")]
use uct_cuda as _;
#[cfg(feature = "hip")]
use uct_hip as _;
#[cfg(feature = "rc_verbs")]
use uct_rc_verbs as _;
use {uct_host as _, uct_tcp as _};

/// Runs the code in the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/jobs.md")]
#[doc = include_str!("../docs/servers.md")]
struct Manual;
