//! Puts the usual TLS failures into words, each with its fix.

use crate::key::escape;
use rustls::{AlertDescription as Alert, CertificateError as Fault, Error, pki_types::UnixTime};
use std::io;

const VERSION_1: &str = "is X.509 version 1; issue it again with an extension, as `openssl x509 -req -extfile <(echo subjectAltName=DNS:NAME)` does";
const NAMES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Upstream,
    Client,
}

/// What is wrong, if `error` is about TLS. "It" is the peer.
pub fn explain(error: &io::Error, peer: Peer) -> Option<String> {
    let (own, issuers) = match peer {
        Peer::Upstream => ("--upstream-cert", "--upstream-ca"),
        Peer::Client => ("--tls-cert", "--tls-client-ca"),
    };
    Some(match (error.get_ref()?.downcast_ref::<Error>()?, peer) {
        (Error::InvalidCertificate(fault), _) => format!("its certificate {}", describe(fault, issuers)),
        (Error::NoCertificatesPresented, _) => format!("it sent no certificate, and {issuers} asks for one"),
        (Error::AlertReceived(Alert::CertificateRequired), _) => {
            "it wants a client certificate; give --upstream-cert and --upstream-key".into()
        }
        (Error::AlertReceived(Alert::HandshakeFailure), Peer::Upstream) => format!(
            "it ended the TLS handshake; it may want a client certificate in {own}, or have no modern cipher"
        ),
        (Error::AlertReceived(Alert::UnknownCA), _) => format!(
            "it does not trust the issuer of {own}; give it that issuer, and put any intermediates behind the certificate"
        ),
        (Error::AlertReceived(Alert::CertificateExpired), _) => format!("it says that {own} has expired; renew it"),
        (
            Error::AlertReceived(Alert::BadCertificate | Alert::CertificateUnknown | Alert::UnsupportedCertificate | Alert::DecryptError),
            _,
        ) => format!("it rejected {own}; check that certificate's names, dates, purposes and issuer"),
        (Error::InvalidMessage(_), Peer::Upstream) => {
            "it does not speak TLS on this port; start the address with redis, not rediss".into()
        }
        (Error::PeerIncompatible(_) | Error::AlertReceived(Alert::ProtocolVersion), _) => {
            "it has no TLS version, cipher or curve in common with respguard; allow TLS 1.3, or 1.2 with ECDHE, and X25519 or P-256".into()
        }
        (other, _) => format!("TLS failed: {other}"),
    })
}

fn describe(fault: &Fault, issuers: &str) -> String {
    let date =
        |time: &UnixTime| jiff::Timestamp::from_second(time.as_secs() as i64).unwrap_or_default();
    match fault {
        Fault::UnknownIssuer | Fault::BadSignature => format!(
            "is not from a trusted issuer; give the issuer's certificate with {issuers}, and any intermediates that the peer leaves out"
        ),
        Fault::ExpiredContext { not_after, .. } => format!("expired at {}; renew it", date(not_after)),
        Fault::Expired => "has expired; renew it".into(),
        Fault::NotValidYetContext { not_before, .. } => {
            format!("is not valid until {}; check this host's clock", date(not_before))
        }
        Fault::NotValidForNameContext { expected, presented } if presented.is_empty() => format!(
            "has no subjectAltName, and a CN alone does not count; issue it again with one for {}",
            expected.to_str()
        ),
        Fault::NotValidForNameContext { expected, presented } => {
            // Each is written as `DnsName("db")` or `IpAddress(10.0.0.1)`.
            let names = presented.iter().take(NAMES_SHOWN).map(|name| {
                let name = name.split_once('(').map_or(&**name, |(_, name)| name);
                escape(name.trim_matches(['"', ')']).as_bytes())
            });
            format!(
                "is for {}, not for {}; use one of its names in the address, or in --upstream-tls-name",
                Vec::from_iter(names).join(", "),
                expected.to_str()
            )
        }
        Fault::InvalidPurposeContext { required, .. } => {
            format!("is not meant for {required}; issue it again with that in its extendedKeyUsage")
        }
        // rustls passes these on from its verifier, whose type it does not export.
        Fault::Other(cause) if cause.to_string().contains("UnsupportedCertVersion") => VERSION_1.into(),
        Fault::Other(cause) if cause.to_string().contains("CaUsedAsEndEntity") => {
            "is an issuer's, as a plain `openssl req -x509` makes; issue it again with -addext basicConstraints=CA:FALSE".into()
        }
        other => format!("is not valid: {other}"),
    }
}

/// What is wrong with a certificate and a key of our own.
pub(super) fn of_own(error: &Error) -> String {
    match error {
        Error::InconsistentKeys(_) => {
            "the key is not that certificate's\n  help: give the key that it was issued for, and put the certificate before its issuers".into()
        }
        Error::InvalidCertificate(fault) => format!("the certificate {}", describe(fault, "")),
        other => format!("{other}\n  help: use a key of RSA with 2048 bits or more, P-256, P-384 or Ed25519"),
    }
}
