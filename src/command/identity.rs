//! All that the server's answer to an ordinary command depends on, besides the data.

use crate::resp::{encode_command, is_option};
use ring::digest::{Context, SHA256};

/// Tells logins apart without keeping their passwords. All zeros is no login.
pub type LoginDigest = [u8; 32];

/// Has no `Debug`, so that it cannot end up in a log.
pub struct Credentials {
    user: Box<[u8]>,
    secret: Box<[u8]>,
}

impl Credentials {
    pub fn digest(&self) -> LoginDigest {
        let mut digest = Context::new(&SHA256);
        [&self.user.len().to_le_bytes(), &*self.user, &*self.secret]
            .iter()
            .for_each(|part| digest.update(part));
        digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    /// From the arguments of an AUTH.
    pub fn of_auth(words: &[Box<[u8]>]) -> Option<Self> {
        let (user, secret): (&[u8], _) = match words {
            [secret] => (b"default", secret),
            [user, secret] => (user, secret),
            _ => return None,
        };
        Some(Self { user: user.into(), secret: secret.clone() })
    }

    /// From those of a HELLO, in which the last AUTH counts.
    pub fn of_hello(words: &[Box<[u8]>]) -> Option<Self> {
        let (mut options, mut found) = (words.get(1..)?, None);
        while let [option, rest @ ..] = options {
            let is_auth = is_option(option, "AUTH");
            let values;
            (values, options) = rest.split_at_checked(if is_auth { 2 } else { 1 })?;
            found = if is_auth { Self::of_auth(values) } else { found };
        }
        found
    }
}

/// Tells servers apart. No two ever have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// Connections with the same identity may stand in for each other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity {
    pub node: NodeId,
    pub login: LoginDigest,
    pub db: u32,
    pub resp3: bool,
    /// It asked a Valkey replica to redirect it, with CLIENT CAPA.
    pub takes_redirects: bool,
    /// It has sent READONLY.
    pub reads_replicas: bool,
}

impl Identity {
    /// The commands that give a new connection this identity, and a name.
    pub fn handshake(&self, credentials: Option<&Credentials>, name: &str) -> Vec<Vec<u8>> {
        let mut hello: Vec<&[u8]> = vec![b"HELLO", if self.resp3 { b"3" } else { b"2" }];
        if let Some(Credentials { user, secret }) = credentials {
            hello.extend([b"AUTH".as_slice(), user, secret]);
        }
        hello.extend([b"SETNAME", name.as_bytes()]);
        let select = (self.db != 0).then(|| encode_command(&["SELECT", &self.db.to_string()]));
        let capa = self.takes_redirects.then(|| encode_command(&["CLIENT", "CAPA", "redirect"]));
        let read_only = self.reads_replicas.then(|| encode_command(&["READONLY"]));
        [encode_command(&hello)].into_iter().chain(select).chain(capa).chain(read_only).collect()
    }
}
