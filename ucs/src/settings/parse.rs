//! Parsers for [`Setting::new`](super::Setting::new). Words and units are read in any case.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::{Keyed, Limit, Ternary, ValueError, spelling};

/// A number of bytes, such as `64k`, `1.5M` or `4 KiB` (base 1024), `inf` or `auto`.
pub fn size(text: &str) -> Result<Limit<usize>, ValueError> {
    limit(text, |text| {
        let malformed = || ValueError::expected("a size such as 512, 64k or 1.5M, inf or auto");
        let (number, unit) = split_unit(text);
        let shift = match unit {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 10,
            "m" | "mb" | "mib" => 20,
            "g" | "gb" | "gib" => 30,
            "t" | "tb" | "tib" => 40,
            _ => return Err(malformed()),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // "64.000" bytes may be sixty-four thousand, so only a multiple can have a fraction.
        let ambiguous = shift == 0 && !fraction.is_empty();
        if ambiguous || !is_digits(&format!("{whole}{fraction}")) {
            return Err(malformed());
        }
        let unit = 1_usize << shift;
        let part = format!("0.{fraction}").parse::<f64>().map_err(|_| malformed())? * unit as f64;
        let whole = format!("0{whole}").parse::<usize>().ok();
        whole
            .and_then(|whole| whole.checked_mul(unit)?.checked_add(part as usize))
            .ok_or_else(large)
    })
}

/// A time in `h`, `m` (minutes), `s`, `ms`, `us` or `ns`, `inf` or `auto`. Bare means seconds.
pub fn time(text: &str) -> Result<Limit<Duration>, ValueError> {
    limit(text, |text| {
        let malformed = || ValueError::expected("a time such as 20s, 1.5ms or 5m, inf or auto");
        let (number, unit) = split_unit(text);
        let seconds = match unit {
            "h" => 3600.0,
            "m" | "min" => 60.0,
            "" | "s" | "sec" => 1.0,
            "ms" | "msec" => 1e-3,
            "us" | "usec" => 1e-6,
            "ns" | "nsec" => 1e-9,
            _ => return Err(malformed()),
        };
        let number = number.parse::<f64>().ok().filter(|number| *number >= 0.0);
        Duration::try_from_secs_f64(number.ok_or_else(malformed)? * seconds).map_err(|_| large())
    })
}

/// A whole number such as `12` or `4k`, `inf` or `auto`. As in a size, `k`, `m` and `g` are powers
/// of 1024.
pub fn count(text: &str) -> Result<Limit<usize>, ValueError> {
    limit(text, |text| {
        let malformed = || ValueError::expected("a whole number such as 12 or 4k, inf or auto");
        whole_number(text).ok_or_else(malformed)?.try_into().map_err(|_| large())
    })
}

/// A whole number. One outside `range` becomes the nearer end, with a warning that names
/// `variable`: for limits of the hardware, which UCX's users are used to exceeding.
pub fn clamped(variable: &str, text: &str, range: RangeInclusive<u64>) -> Result<u64, ValueError> {
    let (least, most) = range.into_inner();
    let malformed = || ValueError::expected(format_args!("a whole number from {least} to {most}"));
    let asked = whole_number(&text.to_ascii_lowercase()).ok_or_else(malformed)?;
    let used = asked.min(most.into()).max(least.into()) as u64;
    if u128::from(used) != asked {
        log::warn!("{variable}={text} is outside the range {least} to {most}: using {used}");
    }
    Ok(used)
}

/// On or off. `try`, `auto` and `maybe` count as on.
pub fn switch(text: &str) -> Result<bool, ValueError> {
    ternary(text).map(|value| value != Ternary::No).map_err(|_| ValueError::expected("yes or no"))
}

/// `yes`, `no` or `try`, each in its usual spellings.
pub fn ternary(text: &str) -> Result<Ternary, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "y" | "yes" | "on" | "1" | "true" => Ok(Ternary::Yes),
        "n" | "no" | "off" | "0" | "false" => Ok(Ternary::No),
        "try" | "maybe" | "auto" => Ok(Ternary::Try),
        _ => Err(ValueError::expected("yes, no or try")),
    }
}

/// A number from 0 to 1.
pub fn ratio(text: &str) -> Result<f64, ValueError> {
    let ratio = text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| ValueError::expected("a number from 0 to 1, such as 0.25"))
}

/// One port or `FIRST-LAST`. `0` gives `None`: any port.
pub fn port_range(text: &str) -> Result<Option<RangeInclusive<u16>>, ValueError> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
        (Ok(0), Ok(0)) => Ok(None),
        (Ok(first), Ok(last)) if first <= last => Ok(Some(first.max(1)..=last)),
        _ => Err(ValueError::expected(
            "a port up to 65535, a rising range such as 40000-40009, or 0 for any",
        )),
    }
}

/// Any text.
pub fn text(text: &str) -> Result<String, ValueError> {
    Ok(text.to_owned())
}

/// Paths separated by colons. An empty item is dropped: it never means the current directory.
pub fn paths(text: &str) -> Result<Vec<PathBuf>, ValueError> {
    Ok(text.split(':').map(str::trim).filter(|path| !path.is_empty()).map(Into::into).collect())
}

/// Sizes by key, such as `auto,intra:64k`. [`Keyed::only`] restricts the keys.
pub fn keyed_size(text: &str) -> Result<Keyed<Limit<usize>>, ValueError> {
    let mut keyed = Keyed { bare: None, pairs: Vec::new() };
    for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        match item.split_once(':') {
            Some((key, value)) => keyed.pairs.push((key.trim().to_owned(), size(value.trim())?)),
            // Otherwise "65,536" would be read as 536 and "1,5M" as 5M.
            None if keyed.bare.is_some() => {
                return Err(ValueError::expected(
                    "at most one size without a key; write numbers with no comma, as 65536 or 1.5M",
                ));
            }
            None => keyed.bare = Some(size(item)?),
        }
    }
    Ok(keyed)
}

/// The value that `choices` pairs with the word `text`.
pub fn choice<T: Clone>(text: &str, choices: &[(&str, T)]) -> Result<T, ValueError> {
    if let Some((_, value)) = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        return Ok(value.clone());
    }
    let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
    let hint = spelling::hint(text, words.iter().copied());
    Err(ValueError::expected(format_args!("one of {}{hint}", words.join(", "))))
}

/// Reads `inf` and `auto`, and hands anything else to `amount` in lower case.
fn limit<T>(
    text: &str,
    amount: impl FnOnce(&str) -> Result<T, ValueError>,
) -> Result<Limit<T>, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(Limit::Auto),
        "inf" | "infinity" => Ok(Limit::Infinite),
        text => amount(text).map(Limit::Value),
    }
}

/// Reads digits and a suffix in lower case. What does not fit becomes the largest number.
fn whole_number(text: &str) -> Option<u128> {
    let (digits, suffix) = split_unit(text);
    let power = ["", "k", "m", "g"].iter().position(|&known| known == suffix)?;
    let number = is_digits(digits).then(|| digits.parse().unwrap_or(u128::MAX))?;
    Some(number.saturating_mul(1 << (10 * power)))
}

fn split_unit(text: &str) -> (&str, &str) {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    (number.trim_end(), &text[number.len()..])
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn large() -> ValueError {
    ValueError::new("too large; write inf for no limit")
}
