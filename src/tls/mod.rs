//! TLS setups from PEM files, for every side of the proxy, and what their failures mean.

mod mistakes;
mod verifier;

pub use mistakes::{Peer, explain};

use crate::{
    config::{Dialing, Settings},
    renewable::Renewable,
};
use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use rustls::{
    CertificateError, ClientConfig, Error, RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    crypto::{CryptoProvider, ring::kx_group},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
};
use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub type Serving = Arc<Renewable<ServerConfig>>;
pub type Calling = Arc<Renewable<ClientConfig>>;

/// Must come before any HTTP client is built.
pub fn install() {
    let _ = provider().install_default();
}

#[expect(
    deprecated,
    reason = "it lacks post-quantum key exchange, but the other takes minutes to build"
)]
fn provider() -> CryptoProvider {
    // Its own first choice is P-384, with which a handshake takes five times the CPU.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() }
}

/// A file's text. Some editors put a mark before the first line, which would hide that line.
fn pem(file: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

pub fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem(file)?).collect();
    match chain {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => bail!(
            "{} holds no whole PEM certificate\n  help: it needs a BEGIN CERTIFICATE line and an END line; `openssl x509 -inform der -in FILE` converts a binary one",
            file.display()
        ),
    }
}

fn issuers(file: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(file)?);
    ensure!(!roots.is_empty(), "no certificate in {} can be read", file.display());
    Ok(roots)
}

fn system_issuers() -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(
        !roots.is_empty(),
        "this system trusts no certificates\n  help: install ca-certificates, or give the upstream's issuer with --upstream-ca"
    );
    Ok(roots)
}

fn identity(cert: &Path, key: &Path) -> anyhow::Result<Arc<SingleCertAndKey>> {
    let chain = certificates(cert)?;
    // The parser's own error may quote the key.
    let private = PrivateKeyDer::from_pem_slice(&pem(key)?).map_err(|_| {
        anyhow!(
            "{} holds no unencrypted PEM key\n  help: give the file with BEGIN PRIVATE KEY; `openssl pkey -in FILE` removes a passphrase",
            key.display()
        )
    })?;
    let certified = CertifiedKey::from_der(chain, private, &provider()).map_err(|error| {
        anyhow!(
            "cannot use {} with {}: {}",
            cert.display(),
            key.display(),
            mistakes::of_own(&error)
        )
    })?;
    Ok(Arc::new(certified.into()))
}

/// When each certificate of our own ends, by its setting.
pub fn expiries(settings: &Settings) -> Vec<(&'static str, Timestamp)> {
    let files = [
        ("tls_cert", &settings.listening.tls_cert),
        ("upstream_cert", &settings.dialing.upstream_cert),
        ("admin_cert", &settings.admin_cert),
    ];
    // A pipe can be read only once.
    files
        .into_iter()
        .filter_map(|(setting, file)| {
            Some((setting, expiry(file.as_ref().filter(|file| file.is_file())?)?))
        })
        .collect()
}

/// The verifier looks at the dates first, and tells the last when it is asked about the far future.
fn expiry(file: &Path) -> Option<Timestamp> {
    let verifier =
        WebPkiServerVerifier::builder_with_provider(issuers(file).ok()?.into(), provider().into())
            .build()
            .ok()?;
    let (name, future) = (
        ServerName::from(IpAddr::from([0; 4])),
        UnixTime::since_unix_epoch(Duration::from_secs(1 << 40)),
    );
    match verifier.verify_server_cert(certificates(file).ok()?.first()?, &[], &name, &[], future) {
        Err(Error::InvalidCertificate(CertificateError::ExpiredContext { not_after, .. })) => {
            Timestamp::from_second(not_after.as_secs().try_into().ok()?).ok()
        }
        // It ends before it begins.
        Err(Error::InvalidCertificate(CertificateError::Expired)) => Some(Timestamp::UNIX_EPOCH),
        _ => None,
    }
}

/// With `client_ca`, clients need a certificate from one of its issuers.
pub fn serving(cert: &Path, key: &Path, client_ca: Option<&Path>) -> anyhow::Result<Serving> {
    let (cert, key, client_ca) = (cert.to_owned(), key.to_owned(), client_ca.map(PathBuf::from));
    let files = [Some(cert.clone()), Some(key.clone()), client_ca.clone()];
    Renewable::new(files.iter().flatten(), move || {
        let verifier = match &client_ca {
            Some(file) => WebPkiClientVerifier::builder_with_provider(
                issuers(file)?.into(),
                provider().into(),
            )
            .build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        // A server takes P-384 from any client that offers it, whatever our order, and with a
        // further round trip. Clients must know P-256, by RFC 8446.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
        Ok(ServerConfig::builder_with_provider(CryptoProvider { kx_groups, ..provider() }.into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity(&cert, &key)?))
    })
}

/// A node that is known only by its IP address may show a certificate for one of `seeds`.
pub fn calling(dialing: &Dialing, seeds: Vec<ServerName<'static>>) -> anyhow::Result<Calling> {
    let files = [&dialing.upstream_ca, &dialing.upstream_cert, &dialing.upstream_key];
    let dialing = dialing.clone();
    Renewable::new(files.into_iter().flatten(), move || {
        let roots = || dialing.upstream_ca.as_deref().map_or_else(system_issuers, issuers);
        let chains = match dialing.upstream_insecure {
            Some(true) => None,
            _ => Some(
                WebPkiServerVerifier::builder_with_provider(roots()?.into(), provider().into())
                    .build()?,
            ),
        };
        let algorithms = provider().signature_verification_algorithms;
        let config = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier::Verifier {
                chains,
                seeds: seeds.clone(),
                algorithms,
            }));
        Ok(match dialing.upstream_cert.as_ref().zip(dialing.upstream_key.as_ref()) {
            Some((cert, key)) => config.with_client_cert_resolver(identity(cert, key)?),
            None => config.with_no_client_auth(),
        })
    })
}
