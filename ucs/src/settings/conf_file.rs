//! Reads `ucx.conf`, in the forms that editors and shell habits give it.

use std::borrow::Cow;
use std::path::Path;

use super::setting::QUOTES;
use super::{Entry, Machine, SettingError};

/// The names and values of a file that apply to the machine, in order. No file means none.
pub(super) fn read<'a>(
    path: &Path,
    machine: &dyn Fn() -> &'a Machine,
) -> Result<Vec<(String, Entry)>, SettingError> {
    // Also false where the directory is closed to us, as an inherited $HOME often is.
    if !path.exists() {
        return Ok(Vec::new());
    }
    let origin = path.display().to_string();
    match std::fs::read(path) {
        Ok(bytes) => parse(&decode(&bytes), &origin, machine),
        Err(error) => Err(SettingError::File { origin, problem: format!("cannot read: {error}") }),
    }
}

/// Like [`read`], for the text of the file called `file`.
pub(super) fn parse<'a>(
    text: &str,
    file: &str,
    machine: &dyn Fn() -> &'a Machine,
) -> Result<Vec<(String, Entry)>, SettingError> {
    let mut entries = Vec::new();
    let (mut section_start, mut section_applies) = (0, true);
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
        let origin = format!("{file}:{}", index + 1);
        let at_fault = |problem| SettingError::File { origin: origin.clone(), problem };
        match Line::parse(line).map_err(at_fault)? {
            Line::Blank => {}
            Line::Section => (section_start, section_applies) = (entries.len(), true),
            Line::Condition(key, wanted) => {
                if !machine().matches(&key, wanted).map_err(at_fault)? {
                    entries.truncate(section_start);
                    section_applies = false;
                }
            }
            Line::Assignment(name, value) if section_applies => {
                entries.push((name, Entry { value: value.to_owned(), origin }));
            }
            Line::Assignment(..) => {}
        }
    }
    Ok(entries)
}

/// The text is UTF-8, unless a byte-order mark says UTF-16. Bytes that are neither become U+FFFD,
/// which is harmless in a comment and refused elsewhere.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

enum Line<'a> {
    Blank,
    Section,
    Condition(String, &'a str),
    Assignment(String, &'a str),
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Result<Self, String> {
        // A BOM can start any line, in files that were joined.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            return Ok(Self::Blank);
        }
        if line.starts_with('[') && before_comment(line).ends_with(']') {
            return Ok(Self::Section);
        }
        let malformed =
            || format!("expected NAME=VALUE, [section] or a # comment, but found {line:?}");
        let (key, value) = line.split_once(['=', ':']).ok_or_else(malformed)?;
        let value = value_in(value)?;
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err("the value is not UTF-8 text; save the file as UTF-8".to_owned());
        }
        let is_word = |word: &str| word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        match key.split_whitespace().collect::<Vec<_>>()[..] {
            [name] | ["export", name] if is_word(name) => {
                Ok(Self::Assignment(name.to_ascii_uppercase(), value))
            }
            [first, second] if is_word(first) && is_word(second) => {
                Ok(Self::Condition(format!("{first} {second}"), value))
            }
            _ => Err(malformed()),
        }
    }
}

/// The value in what follows the equals sign, without its quotes and its comment.
fn value_in(text: &str) -> Result<&str, String> {
    let quoted = QUOTES
        .iter()
        .find_map(|&(open, close)| Some((text.trim_start().strip_prefix(open)?, close)));
    let Some((rest, close)) = quoted else { return Ok(before_comment(text)) };
    let (value, after) = rest.split_once(close).ok_or("the quote is never closed")?;
    match after.trim_start() {
        after if after.is_empty() || after.starts_with(['#', ';']) => Ok(value),
        after => Err(format!("unexpected {after:?} after the closing quote")),
    }
}

/// A comment begins after a space, so that a path may hold `#` or `;`.
fn before_comment(text: &str) -> &str {
    let mut marks = text.match_indices(['#', ';']).map(|(at, _)| &text[..at]);
    marks.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text).trim()
}
