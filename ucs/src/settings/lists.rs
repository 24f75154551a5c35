//! Allow and deny lists, and those of devices and modules.

use std::ops::RangeInclusive;

use super::ValueError;

/// Items separated by commas. A leading `^` denies them all, and a later one denies its own item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct List<T> {
    /// `None` allows all that is not denied.
    pub allowed: Option<Vec<T>>,
    pub denied: Vec<T>,
}

impl<T> List<T> {
    pub fn parse(
        text: &str,
        parse_item: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Result<Self, ValueError> {
        let words = || text.split(',').map(str::trim).filter(|word| !word.is_empty());
        let is_deny_list = words().next().is_none_or(|first| first.starts_with('^'));
        let mut list = Self { allowed: (!is_deny_list).then(Vec::new), denied: Vec::new() };
        for word in words() {
            let denies = is_deny_list || word.starts_with('^');
            match word.trim_start_matches('^').trim_start() {
                "" => {}
                name if name.eq_ignore_ascii_case("all") => match denies {
                    true => return Ok(Self { allowed: Some(Vec::new()), denied: Vec::new() }),
                    false => list.allowed = None,
                },
                name if denies => list.denied.push(parse_item(name)?),
                name => {
                    let item = parse_item(name)?;
                    if let Some(allowed) = &mut list.allowed {
                        allowed.push(item);
                    }
                }
            }
        }
        Ok(list)
    }

    pub fn allows(&self, names_it: impl Fn(&T) -> bool) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(&names_it))
            && !self.denied.iter().any(&names_it)
    }

    pub fn is_all(&self) -> bool {
        self.allowed.is_none() && self.denied.is_empty()
    }
}

/// The value of `UCX_NET_DEVICES`: names with or without a port, such as `eth0,mlx5_[0-3]:1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceList(List<DevicePattern>);

impl DeviceList {
    /// Reads a list of devices.
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        List::parse(text, DevicePattern::parse).map(Self)
    }

    /// Whether this port of the device may be used. `None` is for a device without ports, such as
    /// a network interface, whose own name may hold a colon (`eth0:1`).
    pub fn allows(&self, name: &str, port: Option<u8>) -> bool {
        self.0.allows(|pattern| pattern.names(name, port))
    }

    /// Whether the list leaves every device in.
    pub fn is_all(&self) -> bool {
        self.0.is_all()
    }

    /// Whether the list names the devices to use, and not only some to avoid.
    pub fn is_allow_list(&self) -> bool {
        self.0.allowed.is_some()
    }

    /// The items that name devices to use.
    pub(super) fn wanted(&self) -> &[DevicePattern] {
        self.0.allowed.as_deref().unwrap_or_default()
    }
}

/// A name in which `[FIRST-LAST]` stands for any number in that range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct DevicePattern {
    /// As it was written.
    pub text: String,
    /// Each range, with the text before it.
    ranges: Vec<(String, RangeInclusive<u32>)>,
    ending: String,
}

impl DevicePattern {
    fn parse(text: &str) -> Result<Self, ValueError> {
        let malformed = || {
            ValueError::expected("devices separated by commas, such as eth0,mlx5_0:1,mlx5_[2-3]:1")
        };
        let (mut ranges, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('[') {
            let (inside, after) = after.split_once(']').ok_or_else(malformed)?;
            let (first, last) = inside.split_once('-').unwrap_or((inside, inside));
            match (first.parse(), last.parse()) {
                (Ok(first), Ok(last)) if first <= last => {
                    ranges.push((before.into(), first..=last))
                }
                _ => return Err(malformed()),
            }
            rest = after;
        }
        // No device has full-width letters or a final period, and a list that denied one would be
        // ignored without a word.
        let is_name = text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.ends_with('.');
        if rest.contains(']') || !is_name {
            return Err(malformed());
        }
        Ok(Self { text: text.to_owned(), ranges, ending: rest.to_owned() })
    }

    /// Whether it names this port, or its whole device.
    pub fn names(&self, name: &str, port: Option<u8>) -> bool {
        self.matches(name) || port.is_some_and(|port| self.matches(&format!("{name}:{port}")))
    }

    fn matches(&self, name: &str) -> bool {
        let rest = self.ranges.iter().try_fold(name, |rest, (before, range)| {
            let rest = rest.strip_prefix(before)?;
            let after = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
            let number = rest[..rest.len() - after.len()].parse().ok()?;
            range.contains(&number).then_some(after)
        });
        rest == Some(&self.ending)
    }
}

/// The value of `UCX_MODULES`: globs over module names, such as `^cu*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleList(List<glob::Pattern>);

impl ModuleList {
    /// Reads a list of globs.
    pub fn parse(text: &str) -> Result<Self, ValueError> {
        let parse_glob = |text: &str| {
            glob::Pattern::new(&text.to_ascii_lowercase())
                .map_err(|error| ValueError::new(format!("{text} is not a glob: {}", error.msg)))
        };
        List::parse(text, parse_glob).map(Self)
    }

    /// Whether the module may be loaded. `hip` also answers to UCX's name for it, `rocm`, and
    /// `rc_verbs` to `ib`.
    pub fn allows(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        let in_ucx = match name.as_str() {
            "hip" => "rocm",
            "rc_verbs" => "ib",
            name => name,
        };
        self.0.allows(|glob| glob.matches(&name) || glob.matches(in_ucx))
    }
}
