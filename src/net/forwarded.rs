//! Reads the PROXY header in which a balancer names its client, and not a byte more.

use super::Socket;
use ppp::{v1, v2};
use std::{io, net::IpAddr};

/// Version 2 may carry a balancer's own fields, which are far shorter in practice.
const MAX_HEADER: usize = 4096;
const MAX_LINE: usize = 107;
const V2_FIXED: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forwarded {
    pub client: IpAddr,
    /// The address that the client connected to.
    pub dialed: IpAddr,
}

/// `None` if the header names nobody, as in a balancer's own health check.
pub async fn read_proxy_header(socket: &Socket) -> io::Result<Option<Forwarded>> {
    let (mut header, mut len) = (vec![0; MAX_HEADER], 0);
    loop {
        let seen = len + socket.peek(&mut header[len..]).await?;
        if seen == len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let end = header_end(&header[..seen])?.filter(|end| *end <= seen);
        len += socket.read(&mut header[len..end.unwrap_or(seen)]).await?;
        if end == Some(len) {
            return parse(&header[..len]).ok_or_else(|| invalid("its PROXY header is malformed"));
        }
    }
}

pub fn is_proxy_header(start: &[u8]) -> bool {
    start.starts_with(b"PROXY TCP") || start.starts_with(v2::PROTOCOL_PREFIX)
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

/// Where the header that starts with `start` ends, if that shows yet.
fn header_end(start: &[u8]) -> io::Result<Option<usize>> {
    let could_be = |prefix: &[u8]| start.iter().zip(prefix).all(|(a, b)| a == b);
    let (end, most) = if could_be(b"PROXY ") {
        (memchr::memchr(b'\n', start).map(|end| end + 1), MAX_LINE)
    } else if could_be(v2::PROTOCOL_PREFIX) {
        let fixed = start.first_chunk::<V2_FIXED>();
        (
            fixed.map(|&[.., high, low]| V2_FIXED + usize::from(u16::from_be_bytes([high, low]))),
            MAX_HEADER,
        )
    } else {
        return Err(invalid(
            "it sent no PROXY header, although proxy_protocol_from lists its address",
        ));
    };
    match end.unwrap_or(start.len()) > most {
        true => Err(invalid("its PROXY header is too long")),
        false => Ok(end),
    }
}

fn parse(header: &[u8]) -> Option<Option<Forwarded>> {
    fn pair(client: impl Into<IpAddr>, dialed: impl Into<IpAddr>) -> Option<Forwarded> {
        Some(Forwarded {
            client: client.into().to_canonical(),
            dialed: dialed.into().to_canonical(),
        })
    }
    Some(if header.starts_with(b"P") {
        match v1::Header::try_from(header).ok()?.addresses {
            v1::Addresses::Tcp4(ends) => pair(ends.source_address, ends.destination_address),
            v1::Addresses::Tcp6(ends) => pair(ends.source_address, ends.destination_address),
            v1::Addresses::Unknown => None,
        }
    } else {
        let header = v2::Header::try_from(header).ok()?;
        match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(ends) => pair(ends.source_address, ends.destination_address),
            v2::Addresses::IPv6(ends) => pair(ends.source_address, ends.destination_address),
            v2::Addresses::Unspecified | v2::Addresses::Unix(_) => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};
    use std::net::SocketAddr;
    use tokio::{io::AsyncWriteExt, net::UnixStream};

    /// What is made of `input` if it comes in pieces, and what is left to read.
    fn read(input: &[u8], piece: usize) -> (io::Result<Option<Forwarded>>, Vec<u8>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        runtime.block_on(async {
            let (mut balancer, ours) = UnixStream::pair().unwrap();
            let (ours, mut rest) = (Socket::Unix(ours), vec![0; 1024]);
            let send = async move {
                for piece in input.chunks(piece) {
                    balancer.write_all(piece).await.unwrap();
                    tokio::task::yield_now().await;
                }
            };
            let ((), outcome) = tokio::join!(send, read_proxy_header(&ours));
            let len = ours.read(&mut rest).await.unwrap();
            (outcome, rest[..len].into())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_header_is_read_to_its_end_however_it_is_split(
            client in any::<[u8; 4]>(), is_v2: bool, piece in 1..80_usize, rest in any::<Vec<u8>>(),
        ) {
            let ends = (SocketAddr::from((client, 5)), SocketAddr::from(([10, 0, 0, 9], 6380)));
            let header = match is_v2 {
                true => v2::Builder::with_addresses(v2::Version::Two | v2::Command::Proxy, v2::Protocol::Stream, ends)
                    .write_tlv(v2::Type::NoOp, &[0; 9]).unwrap().build().unwrap(),
                false => v1::Addresses::from(ends).to_string().into(),
            };
            let (outcome, left) = read(&[header, rest.clone()].concat(), piece);
            prop_assert_eq!(outcome.unwrap(), Some(Forwarded { client: ends.0.ip(), dialed: ends.1.ip() }));
            prop_assert_eq!(left, rest);
        }

        #[test]
        fn noise_after_a_prefix_names_nobody(is_v2: bool, noise in any::<Vec<u8>>(), piece in 1..80_usize) {
            let prefix = if is_v2 { v2::PROTOCOL_PREFIX } else { b"PROXY " };
            prop_assert!(!matches!(read(&[prefix, &noise].concat(), piece).0, Ok(Some(_))));
        }
    }
}
