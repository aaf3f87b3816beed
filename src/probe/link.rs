//! The prober's connection, and what it may ask there. Every command takes constant time.

use crate::{
    command::KeyType,
    detect::{Expiry, Inquiry, MEMORY_SAMPLES, Micros, Reading},
    net::Stream,
    stall::OWN_NAME,
    upstream::{Connection, Upstream},
};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use std::{
    collections::BTreeSet,
    io,
    time::{Duration, Instant},
};

/// A denial goes to the server's ACL log, so what was denied is not tried again for this long.
const RETRY_AFTER: Duration = Duration::from_secs(60);

const MEMORY: &str = "MEMORY USAGE";

pub enum Trouble {
    Unreachable(String),
    NeedsLogin(String),
    /// It is loading, running a long script, or not answering.
    Busy,
    Closed,
}

impl From<io::Error> for Trouble {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

#[derive(Default)]
pub struct Rights {
    checked: Option<Instant>,
    forbidden: BTreeSet<&'static str>,
    /// When a key was last denied.
    key_denied: Option<Instant>,
}

impl Rights {
    pub fn is_known(&self) -> bool {
        self.checked.is_some_and(|at| self.forbidden.is_empty() || at.elapsed() < RETRY_AFTER)
    }

    pub fn forbidden(&self) -> Vec<&'static str> {
        self.forbidden.iter().copied().collect()
    }

    pub fn lacks_keys(&self) -> bool {
        self.key_denied.is_some_and(|at| at.elapsed() < RETRY_AFTER)
    }
}

pub struct Link {
    connection: Connection,
    db: u32,
    /// Asking a length does not make the key look used.
    spares_idle_time: bool,
}

/// A command's name, and the key that it is about.
type Question<'a> = Option<(&'static str, &'a [u8])>;

impl Link {
    pub async fn greet(stream: Stream, upstream: &Upstream) -> Result<Self, Trouble> {
        let unreachable = |cause: &dyn ToString| Trouble::Unreachable(cause.to_string());
        let mut connection = Connection::new(stream);
        if let Some(login) = &upstream.login() {
            connection.log_in(login).await.map_err(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => Trouble::NeedsLogin(error.to_string()),
                _ => unreachable(&error),
            })?;
        }
        let named = connection.query(&["CLIENT", "SETNAME", OWN_NAME]).await;
        check_server(&named.map_err(|error| unreachable(&error))?)?;
        // Redis 7.0 lacks it, and trying would add to its count of errors.
        let listed = connection.query(&["COMMAND", "INFO", "client|no-touch"]).await?;
        let spares_idle_time = listed != OwnedFrame::Array(vec![OwnedFrame::Null])
            && connection.query(&["CLIENT", "NO-TOUCH", "ON"]).await?.as_str() == Some("OK");
        Ok(Self { connection, db: 0, spares_idle_time })
    }

    /// Tries every command on a key that does not exist, unless the outcome is known.
    pub async fn check_rights(&mut self, rights: &mut Rights) -> Result<(), Trouble> {
        if !rights.is_known() {
            let key = format!("respguard:probe:{:016x}", fastrand::u64(..));
            let commands = ["TYPE", "PTTL", MEMORY]
                .into_iter()
                .chain(KeyType::ALL.map(KeyType::length_command));
            let mut found = Rights::default();
            self.ask(commands.map(|command| Some((command, key.as_bytes()))), &mut found).await?;
            (rights.forbidden, rights.checked) = (found.forbidden, Some(Instant::now()));
        }
        Ok(())
    }

    /// A reading for each key, all of one database, if the server would give one.
    pub async fn read(
        &mut self,
        inquiries: &[Inquiry],
        asked: Micros,
        rights: &mut Rights,
    ) -> Result<Vec<Option<Reading>>, Trouble> {
        let db = inquiries.first().map_or(self.db, |inquiry| inquiry.key.db);
        if db != self.db {
            let number = db.to_string();
            if self.ask([Some(("SELECT", number.as_bytes()))], rights).await?[0].is_none() {
                return Ok(vec![None; inquiries.len()]);
            }
            self.db = db;
        }
        let first = inquiries.iter().flat_map(|inquiry| {
            ["TYPE", "PTTL"].map(|command| Some((command, &*inquiry.key.name)))
        });
        let answers = self.ask(first, rights).await?;
        let must_guess = rights.forbidden.contains("TYPE");
        let mut readings: Vec<_> = (inquiries.iter().zip(answers.chunks_exact(2)))
            .map(|(inquiry, answers)| {
                let expiry = match integer(&answers[1]) {
                    Some(-1) => Expiry::Never,
                    Some(millis @ 0..) => {
                        Expiry::At(asked.saturating_add((millis as u64 + 1).saturating_mul(1000)))
                    }
                    _ => Expiry::Unknown,
                };
                let (key_type, length) = match answers[0].as_ref().and_then(Resp2Frame::as_str) {
                    Some("none") => (None, Some(0)),
                    Some(name) => {
                        (KeyType::ALL.into_iter().find(|known| known.name() == name), None)
                    }
                    None => (Some(inquiry.key_type.filter(|_| must_guess)?), None),
                };
                Some(Reading { asked, key_type, length, memory: None, expiry })
            })
            .collect();

        // A module's type may take any time to say how much memory it uses, so it is not asked.
        let may_touch = self.spares_idle_time;
        let second = inquiries.iter().zip(&readings).flat_map(|(inquiry, reading)| {
            let key_type = reading.and_then(|reading| reading.key_type);
            let length =
                key_type.filter(|_| may_touch || !inquiry.is_idle).map(KeyType::length_command);
            [length, key_type.map(|_| MEMORY)].map(|command| Some((command?, &*inquiry.key.name)))
        });
        let answers = self.ask(second.collect::<Vec<_>>(), rights).await?;
        for (reading, answers) in readings.iter_mut().zip(answers.chunks_exact(2)) {
            let [length, memory] =
                [0, 1].map(|answer| integer(&answers[answer]).map(i64::unsigned_abs));
            // A type that was only guessed is confirmed by its length command.
            *reading = reading.filter(|_| !must_guess || length.is_some()).map(|reading| Reading {
                length: reading.length.or(length),
                memory,
                ..reading
            });
        }
        Ok(readings)
    }

    /// One answer for each question. `None` if it was not asked or got an error.
    async fn ask<'a>(
        &mut self,
        questions: impl IntoIterator<Item = Question<'a>>,
        rights: &mut Rights,
    ) -> Result<Vec<Option<OwnedFrame>>, Trouble> {
        let allowed = |question: Question<'a>| {
            question.filter(|(command, _)| !rights.forbidden.contains(command))
        };
        let questions: Vec<_> = questions.into_iter().map(allowed).collect();
        let commands = questions.iter().flatten().map(|&(command, key)| {
            let samples = ["SAMPLES", MEMORY_SAMPLES].into_iter().filter(|_| command == MEMORY);
            command
                .split(' ')
                .map(str::as_bytes)
                .chain([key])
                .chain(samples.map(str::as_bytes))
                .collect()
        });
        let mut replies =
            self.connection.pipeline(&commands.collect::<Vec<Vec<_>>>()).await?.into_iter();
        let mut answer = |question: Question| {
            let Some(((command, _), reply)) =
                question.and_then(|question| Some((question, replies.next()?)))
            else {
                return Ok(None);
            };
            check_server(&reply)?;
            let OwnedFrame::Error(message) = reply else { return Ok(Some(reply)) };
            if message.starts_with("NOPERM") && message.contains(" access ") {
                rights.key_denied = Some(Instant::now());
            } else if message.starts_with("NOPERM") || message.starts_with("ERR unknown") {
                rights.forbidden.insert(command);
            }
            Ok(None)
        };
        questions.into_iter().map(&mut answer).collect()
    }
}

/// Fails on an error that is about the server or the login, rather than the command.
fn check_server(reply: &OwnedFrame) -> Result<(), Trouble> {
    let OwnedFrame::Error(message) = reply else { return Ok(()) };
    match message.split(' ').next() {
        Some("NOAUTH") => Err(Trouble::NeedsLogin("respguard has no login of its own".into())),
        Some("LOADING" | "BUSY" | "MASTERDOWN") => Err(Trouble::Busy),
        _ => Ok(()),
    }
}

fn integer(answer: &Option<OwnedFrame>) -> Option<i64> {
    if let Some(OwnedFrame::Integer(number)) = answer { Some(*number) } else { None }
}
