//! The settings that belong to no protocol and no plugin.

use std::path::PathBuf;
use std::time::Duration;

use log::LevelFilter;

use super::{
    Declaration, DeviceList, Limit, ModuleList, Setting, TransportList, ValueError, parse,
};

/// `UCX_TLS`.
pub static TLS: Setting<TransportList> = Setting::new(
    "UCX_TLS",
    "all",
    TransportList::parse,
    "Transports to use, separated by commas; after a leading ^, transports to avoid. \
     sm means shm and cma, cuda both CUDA transports, rocm or hip both HIP transports, \
     and rc or ib means rc_verbs. In a list to use, UCX's other names for RDMA, such as \
     rc_x, dc and ud, also mean rc_verbs.",
);

/// `UCX_NET_DEVICES`.
pub static NET_DEVICES: Setting<DeviceList> = Setting::new(
    "UCX_NET_DEVICES",
    "all",
    DeviceList::parse,
    "Network devices to use, such as eth0,mlx5_[0-3]:1; after a leading ^, devices to avoid. \
     A name without a port means every port.",
);

/// `UCX_MODULES`.
pub static MODULES: Setting<ModuleList> = Setting::new(
    "UCX_MODULES",
    "all",
    ModuleList::parse,
    "Globs over the names of the modules to load; after a leading ^, of the modules to skip.",
);

/// `UCX_MODULE_DIR`.
pub static MODULE_DIR: Setting<Vec<PathBuf>> = Setting::new(
    "UCX_MODULE_DIR",
    "",
    parse::paths,
    "A directory to search for modules after those beside the program.",
);

/// `UCX_PLUGIN_PATH`.
pub static PLUGIN_PATH: Setting<Vec<PathBuf>> = Setting::new(
    "UCX_PLUGIN_PATH",
    "",
    parse::paths,
    "Directories to search for modules before all others, separated by colons.",
);

/// `UCX_LOG_LEVEL`.
pub static LOG_LEVEL: Setting<LevelFilter> = Setting::new(
    "UCX_LOG_LEVEL",
    "warn",
    log_level,
    "The least severe messages to log: off, error, warn, info, debug or trace. UCX's other \
     levels map to the nearest. Ignored if the application has its own logger.",
);

/// `UCX_LOG_FILE`.
pub static LOG_FILE: Setting<String> = Setting::new(
    "UCX_LOG_FILE",
    "stderr",
    parse::text,
    "The file to append messages to, or stderr or stdout. In a name, %h is the host, %p the \
     process id, %e the program, %t the time, %u the user, %i the user id and %c the first CPU. \
     Ignored if the application has its own logger.",
);

/// `UCX_WARN_UNUSED_ENV_VARS`.
pub static WARN_UNUSED_ENV_VARS: Setting<bool> = Setting::new(
    "UCX_WARN_UNUSED_ENV_VARS",
    "y",
    parse::switch,
    "Whether to warn of UCX_* variables that are not settings, such as misspelt ones.",
);

/// `UCX_JOB_ADDRESS`.
pub static JOB_ADDRESS: Setting<String> = Setting::new(
    "UCX_JOB_ADDRESS",
    "",
    parse::text,
    "Where the ranks of a job find rank 0: its host, or host:port. A part that is not given comes \
     from the launcher's variables.",
);

/// `UCX_JOB_SECRET`.
pub static JOB_SECRET: Setting<String> = Setting::new(
    "UCX_JOB_SECRET",
    "",
    parse::text,
    "A long random text that all ranks of a job know. A job that spans hosts needs one. \
     The two sides of ucxide check HOST use it too.",
);

/// `UCX_JOB_RANK`.
pub static JOB_RANK: Setting<Option<usize>> = Setting::new(
    "UCX_JOB_RANK",
    "auto",
    launchers_count,
    "This process's rank, from 0. With auto, it is read from the launcher's variables.",
);

/// `UCX_JOB_SIZE`.
pub static JOB_SIZE: Setting<Option<usize>> = Setting::new(
    "UCX_JOB_SIZE",
    "auto",
    launchers_count,
    "The number of ranks in the job. With auto, it is read from the launcher's variables. Set it \
     if the launcher gives only a rank.",
);

/// `UCX_JOB_TIMEOUT`.
pub static JOB_TIMEOUT: Setting<Duration> = Setting::new(
    "UCX_JOB_TIMEOUT",
    "10m",
    |text| {
        // A century stands for "never", and can be added to any reading of the clock.
        const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);
        Ok(match parse::time(text)? {
            Limit::Auto => Duration::from_secs(600),
            Limit::Infinite => NEVER,
            Limit::Value(time) => time.min(NEVER),
        })
    },
    "How long a rank waits for others that are alive but late: at start-up, in a \
     collective call, or in wait_until.",
);

/// Every setting of this module.
pub const DECLARATIONS: &[Declaration] = &[
    TLS.declaration(),
    NET_DEVICES.declaration(),
    MODULES.declaration(),
    MODULE_DIR.declaration(),
    PLUGIN_PATH.declaration(),
    LOG_LEVEL.declaration(),
    LOG_FILE.declaration(),
    WARN_UNUSED_ENV_VARS.declaration(),
    JOB_ADDRESS.declaration(),
    JOB_SECRET.declaration(),
    JOB_RANK.declaration(),
    JOB_SIZE.declaration(),
    JOB_TIMEOUT.declaration(),
];

fn launchers_count(text: &str) -> Result<Option<usize>, ValueError> {
    match parse::count(text) {
        Ok(Limit::Auto) => Ok(None),
        Ok(Limit::Value(count)) => Ok(Some(count)),
        _ => Err(ValueError::expected("a whole number or auto")),
    }
}

fn log_level(text: &str) -> Result<LevelFilter, ValueError> {
    let text = text.to_ascii_lowercase();
    match text.strip_prefix("trace_").unwrap_or(&text) {
        "none" => Ok(LevelFilter::Off),
        "fatal" => Ok(LevelFilter::Error),
        "warning" => Ok(LevelFilter::Warn),
        "diag" => Ok(LevelFilter::Info),
        "req" | "data" | "async" | "func" | "poll" => Ok(LevelFilter::Trace),
        _ => parse::choice(
            &text,
            &[
                ("off", LevelFilter::Off),
                ("error", LevelFilter::Error),
                ("warn", LevelFilter::Warn),
                ("info", LevelFilter::Info),
                ("debug", LevelFilter::Debug),
                ("trace", LevelFilter::Trace),
            ],
        ),
    }
}
