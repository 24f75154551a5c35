//! The tests.

/// A value of `-t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Test {
    /// Tagged messages, latency
    TagLat,
    /// Tagged messages, bandwidth
    TagBw,
    /// Synchronous tagged messages, latency
    TagSyncLat,
    /// Synchronous tagged messages, bandwidth
    TagSyncBw,
    /// Active messages, latency
    UcpAmLat,
    /// Active messages, bandwidth
    UcpAmBw,
    /// Put, latency
    UcpPutLat,
    /// Put, bandwidth
    UcpPutBw,
    /// Get
    UcpGet,
    /// Put of shuffled blocks (-s SIZE:COUNT), building both lists each time
    UcpPutList,
    /// Get of shuffled blocks (-s SIZE:COUNT), building both lists each time
    UcpGetList,
    /// Atomic add
    UcpAdd,
    /// Atomic fetch and add
    UcpFadd,
    /// Atomic swap
    UcpSwap,
    /// Atomic compare and swap
    UcpCswap,
    /// Byte stream, latency
    StreamLat,
    /// Byte stream, bandwidth
    StreamBw,
}

/// How a test moves its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Tag,
    SynchronousTag,
    Active,
    Stream,
    Put,
    Get,
    Atomic,
}

impl Test {
    pub fn operation(self) -> Operation {
        match self {
            Self::TagLat | Self::TagBw => Operation::Tag,
            Self::TagSyncLat | Self::TagSyncBw => Operation::SynchronousTag,
            Self::UcpAmLat | Self::UcpAmBw => Operation::Active,
            Self::StreamLat | Self::StreamBw => Operation::Stream,
            Self::UcpPutLat | Self::UcpPutBw | Self::UcpPutList => Operation::Put,
            Self::UcpGet | Self::UcpGetList => Operation::Get,
            Self::UcpAdd | Self::UcpFadd | Self::UcpSwap | Self::UcpCswap => Operation::Atomic,
        }
    }

    /// Whether the two sides take turns to send.
    pub fn is_ping_pong(self) -> bool {
        use Test::*;
        matches!(self, TagLat | TagSyncLat | UcpAmLat | UcpPutLat | StreamLat)
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::UcpPutList | Self::UcpGetList)
    }

    /// The operations that it keeps outstanding by default. In UCX `stream_bw` keeps only one.
    pub fn window(self) -> usize {
        use Test::*;
        match self {
            TagBw | TagSyncBw | UcpAmBw | UcpPutBw | UcpPutList | UcpGetList => 32,
            _ => 1,
        }
    }
}
