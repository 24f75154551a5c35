//! The `%` fields of `UCX_LOG_FILE`, which are UCX's.

use std::mem::MaybeUninit;
use std::path::PathBuf;
use std::{env, process, ptr};

use rustix::process::geteuid;
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::privilege::is_privileged;

/// `pattern` with its fields filled in. A `%` that starts no field stays.
pub fn expand(pattern: &str, host: &str) -> String {
    let mut pieces = pattern.split('%');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let mut letters = piece.chars();
        match letters.next().and_then(|letter| field(letter, host)) {
            Some(value) => name.extend([&value, letters.as_str()]),
            None => name.extend(["%", piece]),
        }
    }
    name
}

fn field(letter: char, host: &str) -> Option<String> {
    let user_id = || geteuid().as_raw().to_string();
    Some(match letter {
        'h' => host.to_owned(),
        'p' => process::id().to_string(),
        'e' => program().unwrap_or_else(|| "program".into()),
        't' => local_time()?,
        'u' => user().unwrap_or_else(user_id),
        'i' => user_id(),
        'c' => format!("{:02}", first_cpu().unwrap_or(0)),
        _ => return None,
    })
}

/// The caller of a privileged program could choose this by a hard link, unless its folder is root's.
fn program() -> Option<String> {
    let is_trusted = !is_privileged() || crate::program::directory().is_some();
    last_part(env::current_exe().ok().filter(|_| is_trusted)?)
}

fn user() -> Option<String> {
    last_part(env::var_os("USER").filter(|_| !is_privileged())?.into())
}

fn last_part(path: PathBuf) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}

fn first_cpu() -> Option<usize> {
    let allowed = sched_getaffinity(None).ok()?;
    (0..CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu))
}

fn local_time() -> Option<String> {
    let mut parts = MaybeUninit::uninit();
    // SAFETY: both pointers are valid, and the result is either null or `parts`, filled in.
    let time =
        unsafe { libc::localtime_r(&libc::time(ptr::null_mut()), parts.as_mut_ptr()).as_ref() }?;
    let libc::tm { tm_mday, tm_hour, tm_min, tm_sec, .. } = time;
    let (year, month) = (time.tm_year + 1900, time.tm_mon + 1);
    Some(format!("{year}-{month:02}-{tm_mday:02}-{tm_hour:02}-{tm_min:02}-{tm_sec:02}"))
}
