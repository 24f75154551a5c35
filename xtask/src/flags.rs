//! The flags of `install` and `dist`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::build::RELEASE;

#[derive(Debug, PartialEq)]
pub struct Flags {
    pub prefix: Option<PathBuf>,
    pub profile: String,
}

impl Flags {
    /// Takes both `--flag VALUE` and `--flag=VALUE`.
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut flags = Self { prefix: None, profile: RELEASE.into() };
        let mut arguments = arguments.iter().map(|argument| argument.as_bytes());
        while let Some(argument) = arguments.next() {
            let mut parts = argument.splitn(2, |&byte| byte == b'=');
            let flag = String::from_utf8_lossy(parts.next().unwrap_or_default());
            let mut value = || {
                let value = parts.next().or_else(|| arguments.next());
                let value = value.filter(|value| !value.is_empty() && !value.starts_with(b"-"));
                value.map(OsStr::from_bytes).with_context(|| format!("{flag} needs a value"))
            };
            match &*flag {
                "--prefix" => flags.prefix = Some(expand_home(value()?.into())?),
                "--profile" => flags.profile = value()?.to_string_lossy().into_owned(),
                _ => bail!("`{flag}` is not a flag; `cargo xtask --help` lists them"),
            }
        }
        Ok(flags)
    }
}

/// Shells leave the tilde of `--prefix=~/opt` as it is.
fn expand_home(path: PathBuf) -> Result<PathBuf> {
    match path.strip_prefix("~") {
        Ok(rest) => Ok(env::home_dir().context("cannot find the home directory")?.join(rest)),
        Err(_) => Ok(path),
    }
}

#[cfg(test)]
mod tests {
    use super::Flags;

    fn parse(line: &str) -> anyhow::Result<Flags> {
        Flags::parse(&line.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn a_value_follows_a_space_or_an_equals_sign() {
        let expected = Flags { prefix: Some("/opt/a=b".into()), profile: "dev".into() };
        assert_eq!(parse("--prefix /opt/a=b --profile=dev").unwrap(), expected);
        assert_eq!(parse("--profile dev --prefix=/opt/a=b").unwrap(), expected);
    }

    #[test]
    fn a_tilde_means_the_home_directory() {
        let home = std::env::home_dir().unwrap();
        assert_eq!(parse("--prefix=~/opt").unwrap().prefix, Some(home.join("opt")));
    }

    #[test]
    fn a_missing_value_or_an_unknown_flag_is_named() {
        for (line, words) in [
            ("--prefix", "--prefix needs a value"),
            ("--prefix=", "--prefix needs a value"),
            ("--prefix --profile test", "--prefix needs a value"),
            ("/opt", "`/opt` is not a flag"),
        ] {
            assert!(parse(line).unwrap_err().to_string().starts_with(words), "{line}");
        }
    }
}
