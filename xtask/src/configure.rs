//! Reads configure.toml.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::modules::{MODULES, Wish};

#[derive(Debug, Default, PartialEq)]
pub struct Configuration {
    wishes: BTreeMap<String, Wish>,
    /// Full names of settings, with their values.
    pub defaults: BTreeMap<String, String>,
}

/// The offset in the file of what is wrong, and what that is.
type Fault = (usize, String);

impl Configuration {
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join("configure.toml");
        let bytes = std::fs::read(&path);
        Self::parse(bytes.with_context(|| format!("cannot read {}", path.display()))?)
    }

    pub fn wish(&self, module: &str) -> Wish {
        self.wishes.get(module).copied().unwrap_or(Wish::Auto)
    }

    /// The defaults as the lines of a `ucx.conf`, which is how the library takes them.
    pub fn site_defaults(&self) -> String {
        self.defaults.iter().map(|(name, value)| format!("{name}=\"{value}\"\n")).collect()
    }

    fn parse(bytes: impl AsRef<[u8]>) -> Result<Self> {
        let text = decode(bytes.as_ref()).replace("\r\n", "\n").replace('\r', "\n");
        let text = text.trim_start_matches('\u{feff}');
        Self::from_toml(text).map_err(|(offset, problem)| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            // Quoted in this way, the line shows its no-break spaces and other invisible characters.
            let found = text.lines().nth(line).unwrap_or_default();
            anyhow!("configure.toml:{}: {problem}; the line is {found:?}", line + 1)
        })
    }

    fn from_toml(text: &str) -> Result<Self, Fault> {
        let document = DeTable::parse(text)
            .map_err(|error| (error.span().map_or(0, |span| span.start), error.message().into()))?;
        // The version comes first: a later format may have keys that this one refuses.
        match document.get_ref().get("version") {
            Some(version) if text[version.span()].trim_matches(['"', '\'']) == "1" => {}
            Some(version) => return Err(fault(version, "this checkout reads only version = 1")),
            None => return Err((0, "the file must begin with version = 1".into())),
        }
        let mut configuration = Self::default();
        for (section, table) in document.get_ref() {
            let add = match section.get_ref().as_ref() {
                "version" => continue,
                "modules" => Self::add_wish,
                "defaults" => Self::add_default,
                other => {
                    let problem = format!("expected [modules] or [defaults], but found {other}");
                    return Err(fault(section, &problem));
                }
            };
            for (key, value) in
                table.get_ref().as_table().ok_or(fault(table, "expected a table"))?
            {
                let value = match value.get_ref() {
                    DeValue::String(string) => string,
                    DeValue::Integer(integer) if integer.radix() == 10 => integer.as_str(),
                    DeValue::Float(float) => float.as_str(),
                    DeValue::Boolean(_) => &text[value.span()],
                    _ => return Err(fault(key, "expected a string; write a list as \"a,b\"")),
                };
                add(&mut configuration, key.get_ref(), value.trim())
                    .map_err(|problem| fault(key, &problem))?;
            }
        }
        Ok(configuration)
    }

    fn add_wish(&mut self, module: &str, value: &str) -> Result<(), String> {
        let names: Vec<&str> = MODULES.iter().map(|module| module.name).collect();
        if !names.contains(&module) {
            return Err(format!("no module is called {module}; expected {}", names.join(" or ")));
        }
        let wish = match value.to_ascii_lowercase().as_str() {
            "auto" => Wish::Auto,
            "yes" | "true" => Wish::Yes,
            "no" | "false" => Wish::No,
            _ => {
                return Err(format!("{module} is {value:?}; expected \"auto\", \"yes\" or \"no\""));
            }
        };
        self.wishes.insert(module.to_owned(), wish);
        Ok(())
    }

    fn add_default(&mut self, name: &str, value: &str) -> Result<(), String> {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || !name.starts_with("UCX_") {
            return Err(format!("expected a full name such as UCX_TLS, but found {name}"));
        }
        if value.contains(|letter: char| letter == '"' || letter.is_control()) {
            return Err(format!("the value of {name} must be one line, with no quote inside"));
        }
        if value.contains(char::REPLACEMENT_CHARACTER) {
            return Err(format!("the value of {name} is not UTF-8 text; save the file as UTF-8"));
        }
        self.defaults.insert(name.to_owned(), value.to_owned());
        Ok(())
    }
}

/// Bytes that are not text become U+FFFD: harmless in a comment, refused elsewhere.
fn decode(bytes: &[u8]) -> String {
    let (rest, unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

fn fault<T>(place: &Spanned<T>, problem: &str) -> Fault {
    (place.span().start, problem.to_owned())
}

#[cfg(test)]
mod tests {
    use super::{Configuration, Wish};

    #[test]
    fn the_file_of_this_checkout_is_valid() {
        Configuration::parse(include_str!("../../configure.toml")).unwrap();
    }

    /// The sample is never edited: every later release must read it in this way.
    #[test]
    fn a_file_of_the_first_release_keeps_its_meaning() {
        let sample =
            Configuration::parse(include_str!("../tests/samples/configure-1.toml")).unwrap();
        let wishes = ["cuda", "hip", "rc_verbs"].map(|module| sample.wish(module));
        assert_eq!(wishes, [Wish::Yes, Wish::No, Wish::Auto]);
        assert_eq!(
            sample.site_defaults(),
            "UCX_CUDA_COPY_MAX_REG_RATIO=\"0.25\"\nUCX_MAX_RNDV_RAILS=\"4\"\n\
             UCX_NET_DEVICES=\"^docker0\"\nUCX_STRICT_PATHS=\"true\"\n"
        );
    }

    #[test]
    fn a_module_that_is_not_mentioned_is_auto() {
        assert_eq!(Configuration::parse("version = 1").unwrap().wish("cuda"), Wish::Auto);
    }

    #[test]
    fn the_file_means_the_same_however_it_was_saved() {
        let text = "version = 1\n[modules]\ncuda = 'No' # no GPUs\n\
                    [defaults]\nUCX_TLS = \"sm, tcp\"\nUCX_A = 8_192\nUCX_B = false\n";
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [
            text.into(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
            text.replace('\n', "\r").into(),
            text.replace("= 1\n", "= \"1\"  \n \n").into(),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
        ] {
            let configuration = Configuration::parse(bytes).unwrap();
            assert_eq!(configuration.wish("cuda"), Wish::No);
            assert_eq!(
                configuration.site_defaults(),
                "UCX_A=\"8192\"\nUCX_B=\"false\"\nUCX_TLS=\"sm, tcp\"\n"
            );
        }
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, start) in [
            ("[modules]", "1: the file must begin with version = 1"),
            ("\nversion = 2\nnew = 1", "2: this checkout reads only"),
            ("version = 1\r[defaults]\rexport UCX_TLS = 'tcp'", "3: "),
            ("version = 1\n[defaults]\nUCX_A = '\u{fffd}'", "3: the value of UCX_A is not UTF-8"),
            ("version = 1\n[module]", "2: expected [modules]"),
            ("version = 1\n[modules]\ncuda = auto", "3: "),
            ("version = 1\n[modules]\ncuda = 'perhaps'", "3: cuda is \"perhaps\""),
            ("version = 1\n[modules]\ncude = 'no'", "3: no module is called cude"),
            ("version = 1\n[defaults]\nTLS = 'tcp'", "3: expected a full name"),
            ("version = 1\n[defaults]\nUCX_TLS = ['tcp']", "3: expected a string"),
            ("version = 1\n[defaults]\nUCX_TLS = \"a\\nb\"", "3: the value of UCX_TLS"),
        ] {
            let error = Configuration::parse(text).unwrap_err().to_string();
            assert!(error.starts_with(&format!("configure.toml:{start}")), "{error}");
        }
    }

    #[test]
    fn an_error_shows_what_an_editor_hides() {
        let error = Configuration::parse("version\u{a0}= 1").unwrap_err().to_string();
        assert!(error.ends_with(r#"the line is "version\u{a0}= 1""#), "{error}");
    }
}
