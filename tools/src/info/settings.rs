//! `info -c`: the settings, from their declarations.

use std::collections::BTreeMap;

use serde_json::json;
use ucs::settings::{Entry, Lookup, Settings, general};
use uct::{Registry, SettingInfo};

use super::Part;

const INTRODUCTION: &str = include_str!("settings-introduction.md");

/// The declarations under their headings. Modules are sorted, so that how they load does not show.
fn groups(registry: &Registry) -> Vec<(String, Vec<SettingInfo>)> {
    let mut modules: BTreeMap<String, Vec<SettingInfo>> = BTreeMap::new();
    for component in registry.components() {
        for setting in component.settings() {
            let group = modules.entry(format!("Module {}", component.module())).or_default();
            if !group.contains(&setting) {
                group.push(setting);
            }
        }
    }
    [("General", general::DECLARATIONS), ("Protocols", ucp::SETTINGS)]
        .map(|(title, declared)| (title.to_owned(), declared.iter().map(Into::into).collect()))
        .into_iter()
        .chain(modules)
        .collect()
}

/// The value in force, and where it was set. An empty value counts as not set.
fn in_force(setting: &SettingInfo, settings: &Settings) -> Option<Entry> {
    let names = [&setting.name].into_iter().chain(&setting.fallbacks);
    names.filter_map(|name| settings.lookup(name)).find_map(|Entry { value, origin }| {
        let value = value.trim().trim_matches(['"', '\'']).trim();
        (!value.is_empty()).then(|| Entry { value: value.into(), origin })
    })
}

/// The name and the value of each setting that is set, secrets included.
pub fn all_in_force(registry: &Registry, settings: &Settings) -> Vec<(String, String)> {
    let declared = groups(registry).into_iter().flat_map(|(_, group)| group);
    declared.filter_map(|it| in_force(&it, settings).map(|entry| (it.name, entry.value))).collect()
}

/// The text is a valid `ucx.conf`, with comments if it is `full`.
pub fn describe(registry: &Registry, settings: &Settings, full: bool) -> Part {
    let (mut lines, mut described) = (Vec::new(), Vec::new());
    for (title, group) in groups(registry) {
        if full {
            lines.push(format!("#\n# {title}\n#\n"));
        }
        for setting in &group {
            let SettingInfo { name, fallbacks, default, help, .. } = setting;
            let set = in_force(setting, settings);
            // Users paste this listing into reports.
            let hidden = set.is_some() && name.contains("SECRET");
            let value = (!hidden).then(|| set.as_ref().map_or(default, |entry| &entry.value));
            let origin = set.as_ref().map(|entry| &entry.origin);
            if full {
                lines.extend(wrap(help));
                lines.extend(fallbacks.iter().map(|fallback| format!("# inherits: {fallback}")));
                lines.extend(origin.map(|origin| format!("# set by {origin}; default: {default}")));
            }
            lines.push(match value {
                Some(value) => format!("{name}={}", quoted(value)),
                None => format!("# {name} is set, and not shown"),
            });
            lines.extend(full.then(String::new));
            described.push(json!({
                "name": name,
                "value": value,
                "origin": origin,
                "default": default,
                "inherits": fallbacks,
                "group": title,
                "help": help,
            }));
        }
    }
    Part { lines, json: described.into() }
}

/// In a `ucx.conf`, a comment can begin after any space that is not quoted.
fn quoted(value: &str) -> String {
    let quote = if value.contains('"') { '\'' } else { '"' };
    if value.contains(char::is_whitespace) {
        format!("{quote}{value}{quote}")
    } else {
        value.into()
    }
}

/// `text` as comment lines of at most 80 columns.
fn wrap(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut().filter(|line| line.len() + word.len() < 80) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(format!("# {word}")),
        }
    }
    lines
}

/// The prefix that `group`'s settings start with and those that stand in for it, in order, if one
/// such rule gives every fallback in the group.
fn shared_fallbacks(group: &[SettingInfo]) -> Option<(String, Vec<String>)> {
    let first = group.iter().find(|setting| !setting.fallbacks.is_empty())?;
    // The longest ending of whole words that all its names have.
    let mut endings = first.name.match_indices('_').map(|(at, _)| &first.name[at..]);
    let ending =
        endings.find(|ending| first.fallbacks.iter().all(|name| name.ends_with(ending)))?;
    let prefix_of = |name: &String| name[..=name.len() - ending.len()].to_owned();
    let (prefix, others) =
        (prefix_of(&first.name), Vec::from_iter(first.fallbacks.iter().map(prefix_of)));
    let follows_rule = |setting: &SettingInfo| match setting.name.strip_prefix(&prefix) {
        Some(rest) => others
            .iter()
            .map(|other| format!("{other}{rest}"))
            .eq(setting.fallbacks.iter().cloned()),
        None => setting.fallbacks.is_empty(),
    };
    group.iter().all(follows_rule).then_some((prefix, others))
}

/// The page `docs/settings.md`. It holds defaults alone, whatever is set.
pub fn markdown(registry: &Registry) -> String {
    let mut page = INTRODUCTION.trim_end().to_owned();
    for (title, group) in groups(registry) {
        page += &format!("\n\n## {title}\n");
        let shared = shared_fallbacks(&group);
        if let Some((prefix, others)) = &shared {
            let others = others.join("*`, then `");
            page += &format!("\nA `{prefix}*` setting that is not set is read from `{others}*`.\n");
        }
        page += "\n| Setting | Default | Meaning |\n|---|---|---|";
        for SettingInfo { name, fallbacks, default, help, .. } in group {
            let default = if default.is_empty() { "none".into() } else { format!("`{default}`") };
            let mut help = help.replace('|', "\\|").replace('*', "\\*").replace('\n', " ");
            if shared.is_none() && !fallbacks.is_empty() {
                help += &format!(" If not set, it inherits `{}`.", fallbacks.join("`, then `"));
            }
            page += &format!("\n| `{name}` | {default} | {help} |");
        }
    }
    page
}
