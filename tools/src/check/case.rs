//! What is checked: operations, and the memories and lengths that each is tried with.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, bail};
use ucxide::{Endpoint, Explanation, Memory, MemoryType};

/// A threshold beyond this is not tried, since its buffers would be too large.
pub const LONGEST: usize = 64 << 20;
/// The length of the transfers that are timed.
pub const TIMED: usize = 4 << 20;
pub const MOST_REPEATS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Tag,
    Sync,
    Active,
    Stream,
    Put,
    Get,
    SendList,
    PutList,
    GetList,
    Atomics,
}

use Operation::*;

impl Operation {
    pub const ALL: &[Self] =
        &[Tag, Sync, Active, Stream, Put, Get, SendList, PutList, GetList, Atomics];

    pub fn name(self) -> &'static str {
        match self {
            Tag => "tag",
            Sync => "sync",
            Active => "active",
            Stream => "stream",
            Put => "put",
            Get => "get",
            SendList => "send-list",
            PutList => "put-list",
            GetList => "get-list",
            Atomics => "atomics",
        }
    }

    /// Whether the bytes go from the second process to the first.
    pub fn is_get(self) -> bool {
        matches!(self, Get | GetList)
    }

    pub fn is_list(self) -> bool {
        matches!(self, SendList | PutList | GetList)
    }

    /// The pairs of source and sink that it serves.
    pub fn pairs(self, memories: &[Memory]) -> Vec<(Memory, Memory)> {
        let all =
            memories.iter().flat_map(|&source| memories.iter().map(move |&sink| (source, sink)));
        // An atomic's operand lies in no buffer, and its word in host memory.
        all.filter(|&(source, sink)| {
            self != Atomics || (source == Memory::HEAP && sink.memory_type() == MemoryType::HOST)
        })
        .collect()
    }

    /// The paths that it takes. Memory that only the peer has is taken to be host memory.
    pub fn explain(self, endpoint: &Endpoint, source: Memory, sink: Memory) -> Result<Explanation> {
        let selected_as = match self {
            Put | PutList => ucxide::Operation::Put,
            Get | GetList => ucxide::Operation::Get,
            Tag | Sync | Active | Stream | SendList | Atomics => ucxide::Operation::Send,
        };
        let explain = |source, sink| endpoint.explain(selected_as, source, sink);
        Ok(explain(source, sink).or_else(|error| {
            explain(source, Memory::HOST).or_else(|_| explain(Memory::HOST, sink)).or(Err(error))
        })?)
    }

    /// The shortest lengths, both sides of each change of protocol, and a long one.
    pub fn lengths(
        self,
        endpoint: &Endpoint,
        source: Memory,
        sink: Memory,
    ) -> Result<BTreeSet<usize>> {
        if self == Atomics {
            return Ok([size_of::<u32>(), size_of::<u64>()].into());
        }
        let choices = self.explain(endpoint, source, sink)?.choices;
        let thresholds = choices.iter().map(|choice| *choice.lengths.start());
        let around = thresholds.filter(|start| (1..=LONGEST).contains(start));
        // Several staging buffers and an odd rest. The other operations share these three's paths.
        let long =
            if matches!(self, Tag | Put | Get) { (4 << 20) + 4099 } else { (256 << 10) + 4099 };
        Ok(around.flat_map(|start| [start - 1, start]).chain([0, 1, long]).collect())
    }
}

/// One transfer. It displays as the order that [`Case::parse`] reads.
#[derive(Clone, Copy)]
pub struct Case {
    pub operation: Operation,
    pub source: Memory,
    pub sink: Memory,
    pub length: usize,
    /// How many times it is made under the clock. With 0 it is made once, and not timed.
    pub repeats: u32,
}

impl Case {
    pub fn parse(order: &[String]) -> Result<Self> {
        let [name, source, sink, length, repeats] = order else {
            bail!("an unknown order: {order:?}")
        };
        let operation = Operation::ALL.iter().find(|operation| operation.name() == name);
        Ok(Self {
            operation: *operation.with_context(|| format!("an unknown operation: {name}"))?,
            source: source.parse()?,
            sink: sink.parse()?,
            length: length.parse()?,
            repeats: repeats.parse()?,
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, source, sink, length, repeats } = self;
        write!(formatter, "{} {source} {sink} {length} {repeats}", operation.name())
    }
}
