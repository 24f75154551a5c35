//! The settings of the protocol layer.

use std::time::Duration;

use ucp_proto::limits::{NEVER, SMALLEST_FRAGMENT};
use ucp_proto::select::{Policy, Scheme};
use ucs::memory::MemoryType;
use ucs::settings::{Declaration, Keyed, Limit, Lookup, Setting, SettingError, ValueError, parse};

/// Declares each setting once: its field of [`Config`], name, default, parser and help.
macro_rules! settings {
    ($($field:ident: $type:ty = $name:literal, $default:literal, $parse:expr, $help:literal;)*) => {
        /// The values of the protocol layer's settings.
        #[derive(Debug)]
        pub(crate) struct Config {
            $(pub $field: $type,)*
        }

        impl Config {
            pub const DECLARATIONS: &[Declaration] =
                &[$(Setting::<$type>::new($name, $default, $parse, $help).declaration()),*];

            pub fn read(settings: &dyn Lookup) -> Result<Self, SettingError> {
                Ok(Self { $($field: Setting::<$type>::new($name, $default, $parse, $help).get(settings)?,)* })
            }
        }
    };
}

settings! {
    rendezvous_threshold: Keyed<Limit<usize>> = "UCX_RNDV_THRESH", "auto",
        |text| parse::keyed_size(text)?.only(&["intra", "inter"]),
        "The length from which a message goes by rendezvous, on one host (intra) and between hosts \
         (inter). With auto, costs decide. No message above half of UCX_EAGER_WINDOW is eager.";
    scheme: Option<Scheme> = "UCX_RNDV_SCHEME", "auto", scheme,
        "The rendezvous to use wherever it is possible: get_zcopy or rkey_ptr (the receiver reads), \
         put_zcopy (the sender writes), split (each copies half), get_ppln or put_ppln (staging), \
         am (copied fragments). With auto, costs decide.";
    zero_copy_threshold: Limit<usize> = "UCX_ZCOPY_THRESH", "auto", parse::size,
        "The length below which no zero-copy protocol is used. With auto, costs decide.";
    fragment_size: Keyed<Limit<usize>> = "UCX_RNDV_FRAG_SIZE", "auto", parse::keyed_size,
        "The size of a staging buffer, from 4k to 1g, by memory type, as in host:512k,cuda:4m.";
    eager_window: usize = "UCX_EAGER_WINDOW", "4m",
        |text| within(parse::size(text)?, 4 << 20, 1 << 10, 64 << 20),
        "The bytes of unreceived messages that a worker buffers for one peer, from 1k to 64m. \
         Beyond that, senders announce their messages and keep the bytes.";
    max_unreceived: usize = "UCX_MAX_UNRECEIVED", "256m", |text| within(parse::size(text)?, 256 << 20, 1 << 10, 1 << 60),
        "The bytes of unreceived messages that a worker buffers for all its peers together, those \
         that have left included. Beyond that, senders announce their messages and keep the bytes.";
    max_announcements: usize = "UCX_MAX_ANNOUNCEMENTS", "4000000",
        |text| within(parse::count(text)?, 4_000_000, 1, 1 << 30),
        "The most unreceived messages from one peer whose bytes wait with their sender, as long \
         ones do. Further sends fail.";
    max_requests: usize = "UCX_MAX_REQUESTS", "8000000",
        |text| within(parse::count(text)?, 8_000_000, 1, 1 << 30),
        "The most requests that a worker holds, ended or not. Further ones fail.";
    strict_paths: bool = "UCX_STRICT_PATHS", "n", parse::switch,
        "Fail a GPU transfer that cannot go by IPC or GPUDirect although the settings allow that, \
         instead of staging it with a warning.";
    log_tables: bool = "UCX_PROTO_INFO", "n", proto_info,
        "Log each protocol selection table when it is first used: y or n. UCX's value used means y.";
    memtype_cache: bool = "UCX_MEMTYPE_CACHE", "try", parse::switch,
        "Keep what is known about foreign GPU allocations, and peers' mappings of them, between \
         transfers. The cache cannot go stale.";
    keep_registrations: bool = "UCX_RCACHE_ENABLE", "try", parse::switch,
        "Keep the registrations of library buffers, regions and GPU allocations between transfers. \
         Without it a NIC registers for each transfer, and a GPU stages host buffers.";
    max_regions: usize = "UCX_RCACHE_MAX_REGIONS", "4096",
        |text| within(parse::count(text)?, 4096, 0, usize::MAX),
        "The most idle allocations that the memtype cache keeps, and the most registrations kept.";
    keepalive_interval: Duration = "UCX_KEEPALIVE_INTERVAL", "5s", |text| time(text, 5.0),
        "How long a peer may be silent before it is asked for a sign of life; inf never asks.";
    keepalive_timeout: Duration = "UCX_KEEPALIVE_TIMEOUT", "30s", |text| time(text, 30.0),
        "The time within which a silent peer is reported as lost. It is asked at least twice \
         meanwhile, however long UCX_KEEPALIVE_INTERVAL is.";
    connect_timeout: Duration = "UCX_CONNECT_TIMEOUT", "30s", |text| time(text, 30.0),
        "How long connecting to a peer may take over one transport.";
    close_timeout: Duration = "UCX_CLOSE_TIMEOUT", "5s", |text| time(text, 5.0),
        "How long dropping a worker waits for what was sent to arrive.";
    cancel_timeout: Duration = "UCX_CANCEL_TIMEOUT", "700ms", |text| time(text, 0.7),
        "How long a request that is cancelled while under way waits for its peer. After that a \
         send, put or get fails, though the peer may still complete it. A receive whose sender has \
         been silent ends the endpoint.";
    staging_timeout: Duration = "UCX_STAGING_TIMEOUT", "5m", staging_timeout,
        "How long a GPU copy may take, up to 24 hours. Then its endpoint fails, and its buffers are \
         set aside until the device is done with them. A blocking call goes on waiting.";
    copy_threads: Option<usize> = "UCX_COPY_THREADS", "auto", copy_threads,
        "The threads of a context that help with copies of 2 MiB or more, up to 64. They start with \
         the first such copy. With auto, copies use three quarters of the CPUs that the calling \
         thread may run on, with at most 7 helpers.";
    wait_spin: Duration = "UCX_WAIT_SPIN", "200us", |text| time(text, 200e-6),
        "How long a blocking call polls with nothing to do before it sleeps. An awaited request \
         polls for at most 100us, and only while replies have been that quick.";
    service_thread: bool = "UCX_SERVICE_THREAD", "y", parse::switch,
        "Run one sleeping thread for each context, which answers peers while the program computes. \
         Without it, a frozen peer cannot be told from a busy one, and is not reported.";
}

fn scheme(text: &str) -> Result<Option<Scheme>, ValueError> {
    let choices = [
        ("auto", None),
        ("get_zcopy", Some(Scheme::Get)),
        ("rkey_ptr", Some(Scheme::Get)),
        ("put_zcopy", Some(Scheme::Put)),
        ("split", Some(Scheme::Split)),
        ("get_ppln", Some(Scheme::Staging)),
        ("put_ppln", Some(Scheme::Staging)),
        ("am", Some(Scheme::Fragments)),
    ];
    parse::choice(text, &choices)
}

impl Config {
    /// The settings that bear on the choice of protocol.
    pub fn policy(&self) -> Policy {
        Policy {
            rendezvous_threshold: self.rendezvous_threshold.clone(),
            scheme: self.scheme,
            zero_copy_threshold: self.zero_copy_threshold,
            eager_window: self.eager_window,
            keep_registrations: self.keep_registrations,
            strict_paths: self.strict_paths,
            log_tables: self.log_tables,
            warned_of_staging: false.into(),
            told_of_staging: false.into(),
        }
    }

    /// The size of the staging buffers for memory of this type.
    pub fn fragment(&self, memory_type: MemoryType) -> usize {
        match self.fragment_size.get(&memory_type.to_string()) {
            Some(&Limit::Value(size)) => size,
            Some(Limit::Infinite) => LARGEST_FRAGMENT,
            Some(Limit::Auto) | None => 2 << 20,
        }
        .clamp(SMALLEST_FRAGMENT, LARGEST_FRAGMENT)
    }
}

const LARGEST_FRAGMENT: usize = 1 << 30;

fn within(
    limit: Limit<usize>,
    auto: usize,
    least: usize,
    most: usize,
) -> Result<usize, ValueError> {
    match limit {
        Limit::Auto => Ok(auto),
        Limit::Infinite => Ok(most),
        Limit::Value(value) if (least..=most).contains(&value) => Ok(value),
        Limit::Value(_) => {
            Err(ValueError::expected(format_args!("a value from {least} to {most}")))
        }
    }
}

fn time(text: &str, auto_seconds: f64) -> Result<Duration, ValueError> {
    Ok(match parse::time(text)? {
        Limit::Auto => Duration::from_secs_f64(auto_seconds),
        Limit::Infinite => NEVER,
        Limit::Value(time) => time.min(NEVER),
    })
}

fn staging_timeout(text: &str) -> Result<Duration, ValueError> {
    let allowed =
        |timeout: &Duration| !timeout.is_zero() && *timeout <= Duration::from_secs(24 * 3600);
    Some(time(text, 300.0)?)
        .filter(allowed)
        .ok_or_else(|| ValueError::expected("a time above 0 and up to 24 hours"))
}

fn copy_threads(text: &str) -> Result<Option<usize>, ValueError> {
    match parse::count(text)? {
        Limit::Auto => Ok(None),
        limit => within(limit, 0, 0, 64).map(Some),
    }
}

fn proto_info(text: &str) -> Result<bool, ValueError> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(false);
    }
    // UCX also takes a pattern that picks tables. Here every table is logged for one.
    if text.eq_ignore_ascii_case("used") || text.contains('*') {
        return Ok(true);
    }
    parse::switch(text).map_err(|_| ValueError::expected("y, n or used"))
}
