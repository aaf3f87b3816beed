//! Sockets of either family, with or without TLS. Nothing here knows of Redis.

mod forwarded;
mod listener;
mod socket;
mod stream;

pub use forwarded::{Forwarded, is_proxy_header, read_proxy_header};
pub use listener::{Acceptor, Listener};
pub use socket::{MORE, NOW, Parcel, Socket};
pub use stream::Stream;

use socket2::{Domain, SockRef, TcpKeepalive, Type};
use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

pub const OUT_OF_DESCRIPTORS: &str = "the proxy is out of file descriptors (each client takes two); raise its limit with ulimit -n or LimitNOFILE";

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Whether a connection to `ip` comes from loopback, as the server sees it.
pub fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.is_unspecified()
}

fn open(domain: Domain) -> io::Result<socket2::Socket> {
    #[cfg(target_os = "linux")]
    return socket2::Socket::new(domain, Type::STREAM.nonblocking(), None);
    #[cfg(not(target_os = "linux"))]
    socket2::Socket::new(domain, Type::STREAM, None)
        .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
}

/// Sets up a TCP socket that connects to `address`, or listens on it.
fn tune(socket: SockRef, address: SocketAddr, keepalive: Duration) -> io::Result<()> {
    if address.ip().is_loopback() {
        // There is no congestion to control, and BBR, where it is the default, costs CPU to try.
        // Nor can the peer vanish without a word.
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_congestion(b"reno");
    } else {
        let probes = TcpKeepalive::new().with_time(keepalive).with_interval(keepalive / 3);
        socket.set_tcp_keepalive(&probes.with_retries(3))?;
    }
    socket.set_tcp_nodelay(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_beyond_loopback_is_given_up_after_twice_the_keepalive() {
        let socket = open(Domain::IPV4).unwrap();
        tune((&socket).into(), ([10, 0, 0, 1], 6379).into(), Duration::from_secs(60)).unwrap();
        let probing =
            socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap() + probing, Duration::from_secs(120));
    }
}
