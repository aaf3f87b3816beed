//! Where the upstream is and where respguard listens, and the login that its own queries use.
//!
//! An address may hold a password, so no error and no `Debug` output ever repeats one.

use percent_encoding::percent_decode_str;
use std::{
    fmt,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    str::FromStr,
};

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamAddress {
    pub shape: Shape,
    pub is_tls: bool,
    pub login: Option<Login>,
}

/// No list of hosts is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    Single(Place),
    Cluster { seeds: Vec<Host> },
    Sentinel { sentinels: Vec<Host>, name: String },
}

/// Where one server is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Tcp(Host),
    Unix(PathBuf),
}

/// A name or an IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadAddress {
    #[error("it does not start with a known scheme")]
    Scheme,
    #[error("the host is missing or not a valid name")]
    Host,
    #[error("the port is not a number from 1 to 65535")]
    Port,
    #[error("it names a database or options, but each client chooses those for itself")]
    Path,
    #[error("it lists several hosts, which only a Cluster or Sentinel address can")]
    Several,
    #[error("the name that the sentinels have for the primary is missing from its end")]
    Nameless,
    #[error("a Unix socket needs a full path")]
    Socket,
}

impl BadAddress {
    pub const HELP: &str = "write host:port, redis://user:password@host:port, unix:///path, redis+cluster://seed,seed or redis+sentinel://host:port,host:port/NAME; start with rediss for TLS";
}

impl FromStr for UpstreamAddress {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let text = text.trim();
        let usual = if text.starts_with('/') { "unix" } else { "redis" };
        let (scheme, rest) = text.split_once("://").unwrap_or((usual, text));
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis");
        let (login, rest) = match rest.rsplit_once('@').filter(|_| !rest.starts_with('/')) {
            Some((login, rest)) => (Some(parse_login(login)), rest),
            None => (None, rest),
        };
        let (hosts, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let hosts = |port| -> Result<Vec<_>, _> {
            hosts.split(',').map(|host| Host::parse(host.trim(), port)).collect()
        };
        let no_path = |path| matches!(path, "" | "/" | "/0").then_some(()).ok_or(BadAddress::Path);
        let shape = match scheme.as_str() {
            "unix" if rest.contains('?') => return Err(BadAddress::Path),
            "unix" if rest.starts_with('/') => Shape::Single(Place::Unix(rest.into())),
            "unix" => return Err(BadAddress::Socket),
            "redis" | "rediss" => {
                no_path(path)?;
                let [host] = hosts(REDIS_PORT)?.try_into().map_err(|_| BadAddress::Several)?;
                Shape::Single(Place::Tcp(host))
            }
            "redis+cluster" | "rediss+cluster" => {
                no_path(path)?;
                Shape::Cluster { seeds: hosts(REDIS_PORT)? }
            }
            "redis+sentinel" | "rediss+sentinel" => {
                let path = path.strip_prefix('/').unwrap_or(path);
                let (name, path) = path.split_at(path.find(['/', '?']).unwrap_or(path.len()));
                no_path(path)?;
                if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
                    return Err(BadAddress::Nameless);
                }
                Shape::Sentinel { sentinels: hosts(SENTINEL_PORT)?, name: name.into() }
            }
            _ => return Err(BadAddress::Scheme),
        };
        Ok(Self { shape, is_tls: scheme.starts_with("rediss"), login })
    }
}

/// As redis-cli reads it: a lone word is the default user's password.
fn parse_login(text: &str) -> Login {
    let (user, password) = text.split_once(':').unwrap_or(("", text));
    let user = if user.is_empty() { "default" } else { user };
    let decode = |part| percent_decode_str(part).collect();
    Login { user: decode(user), password: decode(password) }
}

impl UpstreamAddress {
    pub fn is_cluster(&self) -> bool {
        matches!(self.shape, Shape::Cluster { .. })
    }

    pub fn is_single(&self) -> bool {
        matches!(self.shape, Shape::Single(_))
    }

    /// Those that the address itself names.
    pub fn hosts(&self) -> &[Host] {
        match &self.shape {
            Shape::Single(Place::Tcp(host)) => std::slice::from_ref(host),
            Shape::Single(Place::Unix(_)) => &[],
            Shape::Cluster { seeds: hosts } | Shape::Sentinel { sentinels: hosts, .. } => hosts,
        }
    }

    /// As a URL, with `login` before the hosts.
    pub fn url(&self, login: &str) -> String {
        let hosts = Vec::from_iter(self.hosts().iter().map(Host::to_string)).join(",");
        let scheme = if self.is_tls { "rediss" } else { "redis" };
        match &self.shape {
            Shape::Single(Place::Unix(path)) => format!("unix://{login}{}", path.display()),
            Shape::Single(_) => format!("{scheme}://{login}{hosts}"),
            Shape::Cluster { .. } => format!("{scheme}+cluster://{login}{hosts}"),
            Shape::Sentinel { name, .. } => format!("{scheme}+sentinel://{login}{hosts}/{name}"),
        }
    }
}

impl fmt::Display for UpstreamAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.url("").trim_start_matches("redis://"))
    }
}

impl Host {
    pub fn parse(text: &str, usual_port: u16) -> Result<Self, BadAddress> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !port.ends_with(']') => {
                (name, port.parse().ok().filter(|port| *port != 0).ok_or(BadAddress::Port)?)
            }
            _ => (text, usual_port),
        };
        let name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
            Some(ipv6) if ipv6.parse::<std::net::Ipv6Addr>().is_ok() => ipv6,
            None if is_host_name(name) => name,
            _ => return Err(BadAddress::Host),
        };
        Ok(Self { name: name.into(), port })
    }

    /// As a server writes one: an IPv6 address has no brackets, and the name may be missing.
    pub fn announced(name: &str, port: &str) -> Option<Self> {
        let is_plain = matches!(name, "" | "?") || is_host_name(name) || is_ip(name);
        Some(Self { name: is_plain.then_some(name)?.into(), port: port.parse().ok()? })
    }

    pub fn is_ip(&self) -> bool {
        is_ip(&self.name)
    }
}

fn is_ip(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok()
}

fn is_host_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && !text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A name or an IP address, without a port.
pub fn parse_host_name(text: &str) -> Result<String, (String, &'static str)> {
    let name = text.trim().trim_matches(['[', ']']);
    match is_host_name(name) || is_ip(name) {
        true => Ok(name.into()),
        false => Err((format!("{text:?} is not a host"), "write a name or an IP, with no port")),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(host) => host.fmt(f),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl ListenAddress {
    pub fn tcp(&self) -> Option<SocketAddr> {
        if let Self::Tcp(address) = self { Some(*address) } else { None }
    }
}

impl From<SocketAddr> for ListenAddress {
    fn from(address: SocketAddr) -> Self {
        Self::Tcp(address)
    }
}

impl FromStr for ListenAddress {
    type Err = NotASocketAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().trim_start_matches("unix://") {
            path if path.starts_with('/') => Ok(Self::Unix(path.into())),
            _ => parse_socket_address(text).map(Self::Tcp),
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a host and port")]
pub struct NotASocketAddress(String);

impl NotASocketAddress {
    pub const HELP: &str = "write an address and a port, such as 127.0.0.1:6380 or [::1]:6380";
}

/// Parses an address to listen on. A name with several addresses means its IPv4 one.
pub fn parse_socket_address(text: &str) -> Result<SocketAddr, NotASocketAddress> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| NotASocketAddress(text.into()))
}

/// A running proxy's admin side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AdminAddress {
    pub socket: SocketAddr,
    /// The name on its certificate, if it serves TLS.
    pub tls_name: Option<String>,
}

impl AdminAddress {
    pub fn url(&self) -> String {
        match &self.tls_name {
            Some(name) => format!("https://{name}:{}", self.socket.port()),
            None => format!("http://{}", self.socket),
        }
    }
}

impl From<SocketAddr> for AdminAddress {
    fn from(socket: SocketAddr) -> Self {
        Self { socket, tls_name: None }
    }
}

/// As `--admin` takes it.
impl fmt::Display for AdminAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.url().trim_start_matches("http://"))
    }
}

/// Start-up prints this address as a URL, and people paste that.
impl FromStr for AdminAddress {
    type Err = NotASocketAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_end_matches('/');
        let secure = text.strip_prefix("https://");
        let socket = parse_socket_address(secure.unwrap_or(text.trim_start_matches("http://")))?;
        let tls_name = secure.and_then(|address| Some(address.rsplit_once(':')?.0.into()));
        Ok(Self { socket, tls_name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_name_the_same_server() {
        for text in
            ["db.local:6379", "db.local", "redis://db.local", " REDIS://u:p@db.local:6379/0"]
        {
            assert_eq!(text.parse::<UpstreamAddress>().unwrap().to_string(), "db.local:6379");
        }
        assert_eq!("[::1]".parse::<UpstreamAddress>().unwrap().to_string(), "[::1]:6379");
    }

    #[test]
    fn every_shape_is_shown_as_it_could_be_written() {
        for (text, shown) in [
            ("valkeys://u:p@db", "rediss://db:6379"),
            ("unix://u:p@/run/redis.sock", "unix:///run/redis.sock"),
            ("/run/redis@6379.sock", "unix:///run/redis@6379.sock"),
            ("rediss+cluster://:p@a, [::1]:7000", "rediss+cluster://a:6379,[::1]:7000"),
            ("redis+sentinel://a,b:1/main/0", "redis+sentinel://a:26379,b:1/main"),
        ] {
            assert_eq!(text.parse::<UpstreamAddress>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_password_is_decoded_and_never_shown() {
        let address: UpstreamAddress = "redis://:s%2Fe@cret@db:7000".parse().unwrap();
        let login = address.login.as_ref().unwrap();
        assert_eq!((&login.user[..], &login.password[..]), (&b"default"[..], &b"s/e@cret"[..]));
        assert!(format!("{address:?}").contains("Login { .. }"));
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, expected) in [
            ("http://db", BadAddress::Scheme),
            ("a,b", BadAddress::Several),
            ("redis+sentinel://a,b/", BadAddress::Nameless),
            ("redis+sentinel://a/main/3", BadAddress::Path),
            ("redis+cluster://a,", BadAddress::Host),
            ("unix://redis.sock", BadAddress::Socket),
            ("6379", BadAddress::Host),
            (":6379", BadAddress::Host),
            ("db:70000", BadAddress::Port),
            ("redis://db/3", BadAddress::Path),
        ] {
            assert_eq!(text.parse::<UpstreamAddress>(), Err(expected), "{text}");
        }
    }
}
