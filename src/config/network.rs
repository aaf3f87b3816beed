//! How the upstream is reached, and how clients are let in. The flags are defined here too, so that
//! each setting is described once.

use super::{
    Host, ListenAddress, Shape, Size, UpstreamAddress, parse_duration, parse_host_name,
    parse_limit, parse_socket_address,
};
use clap::{Args, builder::BoolishValueParser};
use ipnet::IpNet;
use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

const DEFAULT_MAX_CLIENTS: usize = 100_000;
const DEFAULT_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_BUFFERED: Size = Size(2 << 30);
const DEFAULT_KEEPALIVE: Duration = Duration::from_secs(60);

/// A complaint and its fix.
type Complaint = (String, &'static str);

pub fn with_help((complaint, help): Complaint) -> String {
    format!("{complaint}\n  help: {help}")
}

/// Makes a flag's parser of a setting's.
pub fn flag<T>(
    parse: fn(&str) -> Result<T, Complaint>,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| parse(text).map_err(with_help)
}

#[derive(Args, Clone, Debug, Default, PartialEq, Eq)]
#[command(next_help_heading = "Reaching the upstream")]
pub struct Dialing {
    /// The PEM certificates to trust for a rediss address, in place of the system's.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_UPSTREAM_CA")]
    pub upstream_ca: Option<PathBuf>,

    /// A PEM certificate chain to show to an upstream that asks for one. Needs --upstream-key.
    ///
    /// It logs no app in: each app's connection is RESET before the app gets it.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_UPSTREAM_CERT")]
    pub upstream_cert: Option<PathBuf>,

    /// Its private key.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_UPSTREAM_KEY")]
    pub upstream_key: Option<PathBuf>,

    /// Let every app be the user that --upstream-cert logs in as.
    ///
    /// Whoever can connect then has that user's rights, so use --tls-client-ca as well.
    #[arg(long, env = "RESPGUARD_SHARE_CERT_LOGIN", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub share_cert_login: Option<bool>,

    /// The name to ask for and to expect on the upstream's certificate [default: its host].
    #[arg(long, value_name = "NAME", env = "RESPGUARD_UPSTREAM_TLS_NAME", value_parser = flag(parse_host_name))]
    pub upstream_tls_name: Option<String>,

    /// Accept any certificate from the upstream, so that anyone on the way can read and change all.
    #[arg(long, env = "RESPGUARD_UPSTREAM_INSECURE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub upstream_insecure: Option<bool>,

    /// The user for respguard's own queries [default: the one in the address, or default].
    #[arg(long, value_name = "NAME", env = "RESPGUARD_UPSTREAM_USER")]
    pub upstream_user: Option<String>,

    /// A file with that user's password. RESPGUARD_UPSTREAM_PASSWORD gives the password itself.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_UPSTREAM_PASSWORD_FILE")]
    pub upstream_password_file: Option<PathBuf>,

    /// The user for the sentinels [default: default].
    #[arg(long, value_name = "NAME", env = "RESPGUARD_SENTINEL_USER")]
    pub sentinel_user: Option<String>,

    /// A file with the sentinels' password. RESPGUARD_SENTINEL_PASSWORD gives the password itself.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_SENTINEL_PASSWORD_FILE")]
    pub sentinel_password_file: Option<PathBuf>,

    /// Whether the sentinels speak TLS [default: as the primary does].
    #[arg(long, env = "RESPGUARD_SENTINEL_TLS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub sentinel_tls: Option<bool>,
}

#[derive(Args, Clone, Debug, Default, PartialEq, Eq)]
#[command(next_help_heading = "Letting clients in")]
pub struct Listening {
    /// A PEM certificate chain with which every port for apps serves TLS. Needs --tls-key.
    ///
    /// Certificates, keys and password files are read again within a second of a change.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,

    /// Its private key.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_TLS_KEY")]
    pub tls_key: Option<PathBuf>,

    /// Admit only clients with a certificate from one of these PEM issuers.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_TLS_CLIENT_CA")]
    pub tls_client_ca: Option<PathBuf>,

    /// The balancers that send a PROXY header, as addresses or networks. From them it is required.
    #[arg(long, value_name = "NET", env = "RESPGUARD_PROXY_PROTOCOL_FROM", value_delimiter = ',', value_parser = flag(parse_network))]
    pub proxy_protocol_from: Vec<IpNet>,

    /// The permissions of a Unix socket in --listen, in octal [default: as the umask allows].
    #[arg(long, value_name = "MODE", env = "RESPGUARD_SOCKET_MODE", value_parser = flag(parse_mode))]
    pub socket_mode: Option<u32>,

    /// Cluster and Sentinel: the host that clients are sent to [default: the one that they dialed].
    #[arg(long, value_name = "HOST", env = "RESPGUARD_ANNOUNCE_HOST", value_parser = flag(parse_host_name))]
    pub announce_host: Option<String>,

    /// Cluster: the ports from which each node gets one [default: the 1,000 above --listen].
    #[arg(long, value_name = "FIRST-LAST", env = "RESPGUARD_NODE_PORTS", value_parser = flag(parse_ports))]
    pub node_ports: Option<RangeInclusive<u16>>,

    /// Cluster: the port for one node, as in redis-0.example:6379=7100.
    #[arg(long, value_name = "NODE=PORT", env = "RESPGUARD_PINNED_PORTS", value_delimiter = ',', value_parser = flag(parse_pin))]
    pub pinned_ports: Vec<(Host, u16)>,

    /// Sentinel: where to act as a sentinel that names this proxy as the primary.
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_SENTINEL_LISTEN", value_parser = flag(parse_port_address))]
    pub sentinel_listen: Option<SocketAddr>,

    /// The most clients at a time, on all ports together [default: 100000].
    #[arg(long, value_name = "N", env = "RESPGUARD_MAX_CLIENTS", value_parser = flag(parse_max_clients))]
    pub max_clients: Option<usize>,

    /// How long a client gets for its PROXY header and TLS handshake [default: 10s].
    #[arg(long, value_name = "TIME", env = "RESPGUARD_HANDSHAKE_TIMEOUT", value_parser = flag(parse_timeout))]
    pub handshake_timeout: Option<Duration>,

    /// The most that is buffered for all clients; past it, one that needs more is closed [default: 2gb].
    #[arg(long, value_name = "SIZE", env = "RESPGUARD_MAX_BUFFERED", value_parser = flag(parse_limit))]
    pub max_buffered: Option<Size>,

    /// A peer on either side is probed after this much silence, and dropped after twice that [default: 60s].
    #[arg(long, value_name = "TIME", env = "RESPGUARD_KEEPALIVE", value_parser = flag(parse_keepalive))]
    pub keepalive: Option<Duration>,
}

impl Dialing {
    pub fn over(self, weaker: Self) -> Self {
        Self {
            upstream_ca: self.upstream_ca.or(weaker.upstream_ca),
            upstream_cert: self.upstream_cert.or(weaker.upstream_cert),
            upstream_key: self.upstream_key.or(weaker.upstream_key),
            share_cert_login: self.share_cert_login.or(weaker.share_cert_login),
            upstream_tls_name: self.upstream_tls_name.or(weaker.upstream_tls_name),
            upstream_insecure: self.upstream_insecure.or(weaker.upstream_insecure),
            upstream_user: self.upstream_user.or(weaker.upstream_user),
            upstream_password_file: self.upstream_password_file.or(weaker.upstream_password_file),
            sentinel_user: self.sentinel_user.or(weaker.sentinel_user),
            sentinel_password_file: self.sentinel_password_file.or(weaker.sentinel_password_file),
            sentinel_tls: self.sentinel_tls.or(weaker.sentinel_tls),
        }
    }

    /// Finds settings that would do nothing, or that lack their other half.
    pub fn check(&self, upstream: &UpstreamAddress) -> Result<(), Complaint> {
        let is_tls = upstream.is_tls || self.sentinel_tls == Some(true);
        let for_tls = [
            ("upstream_ca", self.upstream_ca.is_some()),
            ("upstream_cert", self.upstream_cert.is_some()),
            ("upstream_tls_name", self.upstream_tls_name.is_some()),
            ("upstream_insecure", self.upstream_insecure == Some(true)),
        ];
        require(is_tls, &for_tls, "TLS", "start the upstream address with rediss")?;
        let for_sentinel = [
            ("sentinel_user", self.sentinel_user.is_some()),
            ("sentinel_password_file", self.sentinel_password_file.is_some()),
            ("sentinel_tls", self.sentinel_tls.is_some()),
        ];
        require(is_sentinel(upstream), &for_sentinel, "Sentinel", SENTINEL_HELP)?;
        let (has_cert, has_key) = (self.upstream_cert.is_some(), self.upstream_key.is_some());
        let for_cert =
            [("upstream_key", has_key), ("share_cert_login", self.share_cert_login == Some(true))];
        require(has_cert, &for_cert, "upstream_cert", "give the certificate too")?;
        require(has_key, &[("upstream_cert", has_cert)], "upstream_key", "give its key too")
    }
}

impl Listening {
    pub fn over(self, weaker: Self) -> Self {
        fn or<T>(list: Vec<T>, weaker: Vec<T>) -> Vec<T> {
            if list.is_empty() { weaker } else { list }
        }
        Self {
            tls_cert: self.tls_cert.or(weaker.tls_cert),
            tls_key: self.tls_key.or(weaker.tls_key),
            tls_client_ca: self.tls_client_ca.or(weaker.tls_client_ca),
            proxy_protocol_from: or(self.proxy_protocol_from, weaker.proxy_protocol_from),
            socket_mode: self.socket_mode.or(weaker.socket_mode),
            announce_host: self.announce_host.or(weaker.announce_host),
            node_ports: self.node_ports.or(weaker.node_ports),
            pinned_ports: or(self.pinned_ports, weaker.pinned_ports),
            sentinel_listen: self.sentinel_listen.or(weaker.sentinel_listen),
            max_clients: self.max_clients.or(weaker.max_clients),
            handshake_timeout: self.handshake_timeout.or(weaker.handshake_timeout),
            max_buffered: self.max_buffered.or(weaker.max_buffered),
            keepalive: self.keepalive.or(weaker.keepalive),
        }
    }

    pub fn check(&self, upstream: &UpstreamAddress, on: &ListenAddress) -> Result<(), Complaint> {
        let (has_cert, has_key) = (self.tls_cert.is_some(), self.tls_key.is_some());
        let for_cert = [("tls_key", has_key), ("tls_client_ca", self.tls_client_ca.is_some())];
        require(has_cert, &for_cert, "tls_cert", "give the certificate to serve too")?;
        require(has_key, &[("tls_cert", has_cert)], "tls_key", "give its key too")?;
        let for_cluster = [
            ("node_ports", self.node_ports.is_some()),
            ("pinned_ports", !self.pinned_ports.is_empty()),
        ];
        require(upstream.is_cluster(), &for_cluster, "a Cluster", CLUSTER_HELP)?;
        let has_sentinel_port = ("sentinel_listen", self.sentinel_listen.is_some());
        require(is_sentinel(upstream), &[has_sentinel_port], "Sentinel", SENTINEL_HELP)?;
        let announces = [("a Cluster upstream", upstream.is_cluster()), has_sentinel_port];
        let help = "give listen a host and port, since clients cannot be sent to a path";
        require(on.tcp().is_some(), &announces, "a TCP port", help)?;
        let has_host = [("announce_host", self.announce_host.is_some())];
        let (is_used, help) = (announces.iter().any(|(_, is_so)| *is_so), "leave it out");
        require(is_used, &has_host, "a Cluster or sentinel_listen", help)?;
        let has_mode = [("socket_mode", self.socket_mode.is_some())];
        require(on.tcp().is_none(), &has_mode, "a Unix socket", "write listen as unix:///path")?;
        for (place, (node, port)) in self.pinned_ports.iter().enumerate() {
            if self.pinned_ports[..place].iter().any(|pin| pin.0 == *node || pin.1 == *port) {
                let complaint = format!("pinned_ports has {node} or port {port} twice");
                return Err((complaint, "give each node one port of its own"));
            }
        }
        Ok(())
    }

    pub fn max_clients(&self) -> usize {
        self.max_clients.unwrap_or(DEFAULT_MAX_CLIENTS)
    }

    pub fn handshake_timeout(&self) -> Duration {
        self.handshake_timeout.unwrap_or(DEFAULT_HANDSHAKE_TIMEOUT)
    }

    pub fn max_buffered(&self) -> Size {
        self.max_buffered.unwrap_or(DEFAULT_MAX_BUFFERED)
    }

    pub fn keepalive(&self) -> Duration {
        self.keepalive.unwrap_or(DEFAULT_KEEPALIVE)
    }
}

const CLUSTER_HELP: &str = "write the upstream as redis+cluster://seed,seed";
const SENTINEL_HELP: &str = "write the upstream as redis+sentinel://host:port,host:port/NAME";

fn is_sentinel(upstream: &UpstreamAddress) -> bool {
    matches!(upstream.shape, Shape::Sentinel { .. })
}

/// Fails if one of `settings` is given without the `need` that it has.
fn require(
    is_met: bool,
    settings: &[(&str, bool)],
    need: &str,
    help: &'static str,
) -> Result<(), Complaint> {
    match settings.iter().find(|(_, is_given)| *is_given && !is_met) {
        Some((name, _)) => Err((format!("{name} needs {need}"), help)),
        None => Ok(()),
    }
}

pub(super) fn parse_network(text: &str) -> Result<IpNet, Complaint> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        (format!("{text:?} is not an address or a network"), "write 10.0.0.5 or 10.0.0.0/24")
    })
}

pub(super) fn parse_mode(text: &str) -> Result<u32, Complaint> {
    let mode = u32::from_str_radix(text.trim(), 8).ok().filter(|mode| *mode <= 0o777);
    mode.ok_or_else(|| (format!("{text:?} is not a mode"), "write three digits, such as \"660\""))
}

pub(super) fn parse_ports(text: &str) -> Result<RangeInclusive<u16>, Complaint> {
    let port = |text: &str| text.trim().parse::<u16>().ok().filter(|port| *port > 0);
    let ports = text.split_once('-').and_then(|(first, last)| Some(port(first)?..=port(last)?));
    ports.filter(|ports| !ports.is_empty()).ok_or_else(|| {
        (format!("{text:?} is not a range of ports"), "write FIRST-LAST, such as \"7100-7199\"")
    })
}

pub(super) fn parse_pin(text: &str) -> Result<(Host, u16), Complaint> {
    let pin = text.split_once('=').and_then(|(node, port)| {
        let node = Host::parse(node.trim(), 0).ok().filter(|node| node.port > 0)?;
        Some((node, port.trim().parse().ok().filter(|port| *port > 0)?))
    });
    pin.ok_or_else(|| {
        (format!("{text:?} pins no port"), "write NODE:PORT=PORT, such as \"10.0.0.5:6379=7100\"")
    })
}

pub(super) fn parse_port_address(text: &str) -> Result<SocketAddr, Complaint> {
    parse_socket_address(text).map_err(|error| (error.to_string(), super::NotASocketAddress::HELP))
}

pub(super) fn parse_max_clients(text: &str) -> Result<usize, Complaint> {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| (format!("{text:?} is not a count"), "write a whole number above 0"))
}

pub(super) fn parse_timeout(text: &str) -> Result<Duration, Complaint> {
    match parse_duration(text)? {
        Duration::ZERO => Err(("no handshake could end in time".into(), "give a time above 0")),
        time => Ok(time),
    }
}

/// The kernel counts it in seconds, in 15 bits.
pub(super) fn parse_keepalive(text: &str) -> Result<Duration, Complaint> {
    let time = Some(parse_duration(text)?).filter(|time| (3..=9 * 3600).contains(&time.as_secs()));
    time.ok_or_else(|| ("keepalive is not from 3s to 9h".into(), "the default is \"60s\""))
}
