//! Reads configure.toml.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use toml::{Spanned, Value};

use crate::modules::{MODULES, Wish};

#[derive(Debug, Default, PartialEq)]
pub struct Configuration {
    wishes: BTreeMap<String, Wish>,
    /// Full names of settings, with their values.
    pub defaults: BTreeMap<String, String>,
}

/// What every version of the format has.
#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<Value>>,
}

/// Version 1 of the format.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    #[serde(default)]
    modules: BTreeMap<String, Spanned<Value>>,
    #[serde(default)]
    defaults: BTreeMap<String, Spanned<Value>>,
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
        // Bytes that are not text become U+FFFD, which is harmless in a comment and refused elsewhere.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes.as_ref());
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Self::from_toml(&text).map_err(|(offset, problem)| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            // Quoted in this way, the line shows its no-break spaces and other invisible characters.
            let found = text.lines().nth(line).unwrap_or_default();
            anyhow!("configure.toml:{}: {problem}; the line is {found:?}", line + 1)
        })
    }

    fn from_toml(text: &str) -> Result<Self, Fault> {
        // The version comes first: a later format may have keys that this one refuses.
        match deserialize::<Header>(text)?.version {
            Some(version) if spelling(&version, text)? == "1" => {}
            Some(version) => return Err(fault(&version, "this checkout reads only version = 1")),
            None => return Err((0, "the file must begin with version = 1".into())),
        }
        let (file, mut configuration) = (deserialize::<File>(text)?, Self::default());
        for (module, value) in &file.modules {
            let added = configuration.add_wish(module, &spelling(value, text)?);
            added.map_err(|problem| fault(value, &problem))?;
        }
        for (name, value) in &file.defaults {
            let added = configuration.add_default(name, &spelling(value, text)?);
            added.map_err(|problem| fault(value, &problem))?;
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

fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    toml::from_str(text)
        .map_err(|error| (error.span().map_or(0, |span| span.start), error.message().into()))
}

/// A value as text. A number keeps its spelling, since its setting decides what the digits mean.
fn spelling(value: &Spanned<Value>, text: &str) -> Result<String, Fault> {
    match value.get_ref() {
        Value::String(string) => Ok(string.trim().to_owned()),
        Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => {
            Ok(text[value.span()].replace('_', ""))
        }
        _ => Err(fault(value, "expected a string; write a list as \"a,b\"")),
    }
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
    fn a_number_reaches_its_setting_as_it_was_spelt() {
        let file = Configuration::parse("version = 1\n[defaults]\nUCX_IB_PKEY = 0x10").unwrap();
        assert_eq!(file.site_defaults(), "UCX_IB_PKEY=\"0x10\"\n");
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
            ("version = 1\n[module]", "2: unknown field `module`"),
            ("version = 1\n[defaults]\nUCX_TLS.a = 1", "3: expected a string"),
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
