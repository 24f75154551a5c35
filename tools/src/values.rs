//! Reads the counts, sizes and memories that the flags of several commands take.

use std::ops::RangeInclusive;

use anyhow::{Error, Result, anyhow, bail};
use ucs::settings::{Limit, parse, spelling};
use ucxide::{Memory, MemoryKind};

/// The names of the memory types that need no plugin from elsewhere.
const MEMORY_TYPES: [&str; 5] = ["host", "heap", "cuda", "hip", "rocm"];

/// A whole number within `range`, such as 100 or 4k.
pub fn count(text: &str, range: RangeInclusive<usize>) -> Result<usize> {
    match parse::count(text) {
        Ok(Limit::Value(count)) if range.contains(&count) => Ok(count),
        _ => bail!(
            "expected a whole number from {} to {}, such as 100 or 1k",
            range.start(),
            range.end()
        ),
    }
}

/// A number of bytes.
pub fn size(text: &str) -> Result<usize> {
    match parse::size(text) {
        Ok(Limit::Value(size)) => Ok(size),
        _ => bail!("expected a size such as 4096, 64k or 1g"),
    }
}

/// A memory such as `cuda-managed:1`. Its type can be any name, since plugins bring their own.
pub fn memory(text: &str) -> Result<Memory> {
    text.parse().map_err(|error| {
        let name = text.split(':').next().unwrap_or_default();
        let hint = match name.split_once('-') {
            Some((_, kind)) if !is_kind(kind) => spelling::hint(kind, kinds()),
            _ => String::new(),
        };
        anyhow!("{error}{hint}")
    })
}

fn kinds<'a>() -> impl Iterator<Item = &'a str> {
    MemoryKind::NAMED.iter().map(|&(_, name)| name)
}

fn is_kind(name: &str) -> bool {
    kinds().any(|kind| kind.eq_ignore_ascii_case(name))
}

/// If `error` says that no module handles one of `memories`, adds the name that was likely meant.
/// It goes by the text, since the error may be another process's.
pub fn suggest_memory(error: Error, memories: [Memory; 2]) -> Error {
    let text = format!("{error:#}");
    let mut names = memories.iter().map(|memory| memory.memory_type().to_string());
    let unknown = names.find(|name| {
        !MEMORY_TYPES.contains(&name.as_str())
            && text.contains(&format!("no module handles {name} memory"))
    });
    match unknown.map(|name| (spelling::hint(&name, MEMORY_TYPES), name)) {
        Some((hint, name)) if !hint.is_empty() => anyhow!("no module handles {name} memory{hint}"),
        _ => error,
    }
}
