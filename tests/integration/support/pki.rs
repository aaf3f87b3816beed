//! A throwaway certificate authority.

use super::{Server, free_port};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use std::{fs, net::SocketAddr};
use tempfile::TempDir;

/// Its files are `ca.crt`, and `NAME.crt` and `NAME.key` for each certificate.
pub struct Pki {
    folder: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Pki {
    /// With the certificates `server` and `proxy`, for localhost and 127.0.0.1.
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("issuer {}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, new_key()).unwrap();
        let pki = Self { folder: tempfile::tempdir().unwrap(), issuer };
        fs::write(pki.file("ca.crt"), pki.issuer.pem()).unwrap();
        for name in ["server", "proxy"] {
            pki.issue(name, &["localhost", "127.0.0.1"], |_| {});
        }
        pki
    }

    /// `name` is also its CN.
    pub fn issue(&self, name: &str, hosts: &[&str], change: impl FnOnce(&mut CertificateParams)) {
        let mut params =
            CertificateParams::new(Vec::from_iter(hosts.iter().map(ToString::to_string))).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        change(&mut params);
        let key = new_key();
        fs::write(
            self.file(&format!("{name}.crt")),
            params.signed_by(&key, &self.issuer).unwrap().pem(),
        )
        .unwrap();
        fs::write(self.file(&format!("{name}.key")), key.serialize_pem()).unwrap();
    }

    pub fn file(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    /// The words of `line`, with each `@NAME` as the path of that file.
    pub fn words(&self, line: &str) -> Vec<String> {
        let word = |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.file(name));
        line.split_whitespace().map(word).collect()
    }

    /// A server with the certificate `server`, and its TLS port. Its usual one stays plain.
    pub fn server(&self, kind: &str, args: &str) -> (Server, SocketAddr) {
        let port = free_port();
        let tls =
            "--tls-cert-file @server.crt --tls-key-file @server.key --tls-ca-cert-file @ca.crt";
        let words = self.words(&format!("--tls-port {port} {tls} {args}"));
        (Server::of_kind(kind, &strs(&words)), ([127, 0, 0, 1], port).into())
    }
}

pub fn strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}
