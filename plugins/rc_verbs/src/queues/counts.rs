//! What an interface has asked of its devices. It is logged when the interface closes.

use std::fmt;

#[derive(Default)]
pub struct Counts {
    /// The caller's messages.
    pub messages: u64,
    /// Those that went through a send buffer, as opposed to inline.
    pub copied: u64,
    /// The transport's own empty messages.
    pub credits: u64,
    pub accesses: u64,
    /// The calls that post requests of accesses, each of which rings a doorbell, and those requests.
    /// A message is one of each.
    pub posts: u64,
    pub requests: u64,
    pub signalled: u64,
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, copied, credits, accesses, posts, requests, signalled } = self;
        let [posts, requests] = [posts, requests].map(|count| count + messages + credits);

        write!(
            formatter,
            "messages={messages} copied={copied} credits={credits} accesses={accesses} \
             posts={posts} requests={requests} signalled={signalled}"
        )
    }
}
