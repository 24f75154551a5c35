//! What requests end with.

use std::mem::ManuallyDrop;

use super::{Endpoint, Incoming, Message};
use crate::raw::Report;
use crate::runtime::RequestRef;
use ucp_proto::message::Unexpected;

/// What a [`Request`](crate::Request) that owns a `B` ends with: the `B` alone, the `B` with a
/// [`Message`] or a count, or else a fetched word, an [`Incoming`] or an [`Endpoint`].
///
/// It is sealed. Only code that takes the result of any sort of request names it:
///
/// ```
/// # use ucp as ucxide;
/// use std::time::Duration;
/// use ucxide::{Output, Owned, Request, Result};
///
/// fn within<B: Owned, O: Output<B>>(time: Duration, mut request: Request<B, O>) -> Result<O> {
///     if !request.wait_for(time) {
///         request.cancel();
///     }
///     Ok(request.wait()?)
/// }
/// ```
pub trait Output<B>: sealed::Finish<B> {}

impl<B, O: sealed::Finish<B>> Output<B> for O {}

/// What an operation that has succeeded leaves.
pub struct Ending {
    pub(super) report: Report,
    /// Present for one that claims a message or a peer, whose output takes it. So the others need no
    /// code to drop it.
    pub(super) claimed: Option<ManuallyDrop<(RequestRef, Option<Box<Unexpected>>)>>,
}

impl From<Report> for Ending {
    #[inline(always)]
    fn from(report: Report) -> Self {
        Self { report, claimed: None }
    }
}

mod sealed {
    pub trait Finish<B> {
        /// Whether it takes what its operation has claimed.
        const CLAIMS: bool;

        fn finish(buffer: B, ending: super::Ending) -> Self;
    }
}

macro_rules! outputs {
    ($([$($generics:tt)*] $buffer:ty => $output:ty, claims $claims:literal: |$own:pat_param, $ending:pat_param| $finish:expr;)*) => {$(
        impl<$($generics)*> sealed::Finish<$buffer> for $output {
            const CLAIMS: bool = $claims;

            #[inline(always)]
            fn finish($own: $buffer, $ending: Ending) -> Self {
                $finish
            }
        }
    )*};
}

outputs! {
    [B] B => B, claims false: |buffer, _| buffer;
    [B] B => (B, Message), claims false: |buffer, ending| (buffer, Message(ending.report));
    [B] B => (B, usize), claims false: |buffer, ending| (buffer, ending.report.length);
    [] () => u32, claims false: |(), ending| ending.report.word as u32;
    [] () => u64, claims false: |(), ending| ending.report.word;
    [] () => Incoming, claims true: |(), ending| {
        let (worker, unexpected) = ManuallyDrop::into_inner(ending.claimed.expect("the operation claims its message"));
        Incoming::new(worker, ending.report, unexpected)
    };
    [] () => Endpoint, claims true: |(), ending| {
        let (worker, accepted) = ManuallyDrop::into_inner(ending.claimed.expect("an accept claims its peer"));
        let peer = accepted.and_then(|accepted| accepted.into_accepted()).expect("an accept claims its peer");
        Endpoint::new(&worker, peer)
    };
}
