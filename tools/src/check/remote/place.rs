//! A host and a TCP port, as the command line gives them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

/// The port after that of `perftest`, so that both can wait at once.
const DEFAULT_PORT: u16 = 13338;

#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub host: String,
    pub port: u16,
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_bare = text.ends_with(']') || text.parse::<Ipv6Addr>().is_ok();
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_bare) {
            Some((host, port)) => (host, port.parse().map_err(|_| "expected a port up to 65535")?),
            None => (text, DEFAULT_PORT),
        };
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host) {
            "" => Err("expected a host or an address, such as node1 or 0.0.0.0:13338"),
            host => Ok(Self { host: host.to_owned(), port }),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self { host, port } => write!(formatter, "{host}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_and_the_brackets_are_optional() {
        for (text, whole) in [
            ("node1", "node1:13338"),
            ("127.0.0.1:7", "127.0.0.1:7"),
            ("::1", "[::1]:13338"),
            ("[::1]", "[::1]:13338"),
            ("[::1]:7", "[::1]:7"),
        ] {
            assert_eq!(text.parse::<Place>().unwrap().to_string(), whole);
        }
        for text in ["", ":7", "node1:", "node1:65536", "node1:ssh"] {
            assert!(text.parse::<Place>().is_err(), "{text}");
        }
    }
}
