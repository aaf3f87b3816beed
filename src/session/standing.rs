//! Follows what makes a connection like others, or unlike any: its login and its modes.

use crate::{
    command::{Args, Control, Credentials, Identity, LoginDigest, MAX_WORDS, NodeId},
    resp::is_option,
};
use std::sync::Arc;

/// More arguments than any client's login has. Later ones are not seen.
const MAX_LOGIN_WORDS: usize = MAX_WORDS as usize;

/// The subcommands of CLIENT that leave the answers to other commands as they are.
const HARMLESS: &str = "SETNAME SETINFO GETNAME ID INFO LIST KILL PAUSE UNPAUSE UNBLOCK HELP \
    GETREDIR TRACKINGINFO CACHING REPLY";
/// Those that turn a mode on and off. Any other is taken to set one for good.
const SWITCHES: [&str; 3] = ["TRACKING", "NO-TOUCH", "NO-EVICT"];
const LOGIN_IN_DOUBT: u8 = 1 << 6;
const OTHER_MODE: u8 = 1 << 7;

#[derive(Default)]
pub struct Standing {
    login: Option<Box<Login>>,
    pub takes_redirects: bool,
    reads_replicas: bool,
    /// The modes that are on, as bits.
    modes: u8,
}

struct Login {
    digest: LoginDigest,
    /// Kept only to open shared connections with.
    credentials: Option<Arc<Credentials>>,
}

/// A login between its arguments and its reply. Another waits until this one is answered.
#[derive(Default)]
pub struct Attempt {
    words: Vec<Box<[u8]>>,
    sent: Option<Box<Login>>,
}

impl Attempt {
    pub fn take_word(&mut self, word: &[u8]) {
        if self.words.len() < MAX_LOGIN_WORDS {
            self.words.push(word.into());
        }
    }

    /// The request is whole.
    pub fn send(&mut self, control: Control, keeps_password: bool) {
        let words = std::mem::take(&mut self.words);
        let credentials = match control {
            _ if words.len() == MAX_LOGIN_WORDS => None,
            Control::Auth => Credentials::of_auth(&words),
            _ => Credentials::of_hello(&words),
        };
        if let Some(credentials) = credentials {
            let digest = credentials.digest();
            self.sent = Some(Box::new(Login {
                digest,
                credentials: keeps_password.then(|| credentials.into()),
            }));
        }
    }
}

impl Standing {
    /// `None` if no other connection would answer like this one.
    #[inline]
    pub fn identity(&self, node: NodeId, db: u32, resp3: bool) -> Option<Identity> {
        let login = self.login.as_ref().map(|login| login.digest).unwrap_or_default();
        (self.modes == 0).then_some(Identity {
            node,
            login,
            db,
            resp3,
            takes_redirects: self.takes_redirects,
            reads_replicas: self.reads_replicas,
        })
    }

    pub fn credentials(&self) -> Option<Arc<Credentials>> {
        self.login.as_ref()?.credentials.clone()
    }

    /// The server ran a command that we do not know. It may be a renamed SELECT.
    pub fn ran_unknown(&mut self) {
        self.set(OTHER_MODE, true);
    }

    /// Follows a command that the server ran, or rejected.
    pub fn ran(&mut self, control: Control, args: Args, succeeded: bool, attempt: &mut Attempt) {
        let is_subcommand = |name: &str| is_option(args.word(0), name);
        let may_log_in = || {
            control == Control::Auth || args.has("AUTH") || args.words().count() == MAX_LOGIN_WORDS
        };
        match control {
            Control::Auth | Control::Hello if may_log_in() => {
                match attempt.sent.take().filter(|_| succeeded) {
                    Some(login) => {
                        self.login = Some(login);
                        self.set(LOGIN_IN_DOUBT, false);
                    }
                    None if control == Control::Auth && !succeeded => {}
                    // Redis 7.0 logs in even if it then rejects another option of HELLO.
                    None => self.set(LOGIN_IN_DOUBT, true),
                }
            }
            _ if !succeeded => {}
            Control::ReadOnly(is_on) => self.reads_replicas = is_on,
            Control::Client if is_subcommand("CAPA") => {
                self.takes_redirects |= args.has("redirect")
            }
            Control::Client if HARMLESS.split(' ').any(is_subcommand) => {}
            Control::Client => match SWITCHES.into_iter().position(is_subcommand) {
                Some(place) => self.set(1 << place, !is_option(args.word(1), "OFF")),
                None => self.set(OTHER_MODE, true),
            },
            _ => {}
        }
    }

    fn set(&mut self, mode: u8, is_on: bool) {
        self.modes = if is_on { self.modes | mode } else { self.modes & !mode };
    }
}
