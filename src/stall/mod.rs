//! Finds stalls among the workers' clues, and what caused each. No I/O and no clock.
//!
//! A case stays open for a second, so that late replies and the server's own account can come in.
//! Nobody is named without evidence: an unexplained stall is reported as that.

mod checkup;
mod inquiry;
mod slow_log;
#[cfg(test)]
mod tests;

pub use checkup::{Checkup, Info, SlowEntry, SlowLog, info_fields, server_name};

use crate::{
    command::{Catalog, CommandId},
    detect::{Caller, Clues, Exertion, Expiry, KeyEntry, Micros, SECOND, Silence, Traffic, Wait},
    key::OwnedKey,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, net::SocketAddr, ops::Range, sync::Arc};

/// The names of respguard's own connections, and of those that its clients share.
pub const OWN_NAME: &str = "respguard-prober";
pub const POOL_NAME: &str = "respguard-pool";

const OPEN_FOR: Micros = SECOND * 9 / 10;
/// How long a case waits for a server that does not get round to our questions.
const PATIENCE: Micros = 6 * SECOND;
const CLUES_KEPT_FOR: Micros = 30 * SECOND;
const CHECKUPS_KEPT: usize = 16;
const ROUND_TRIPS_KEPT: usize = 300;
const RATE_DECAY: f32 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A command that passed through this proxy.
    Command,
    /// A command that did not, or may not have.
    DirectClient,
    Fork,
    Expiry,
    Eviction,
    Disk,
    /// This process was not running, so the server may have been fine.
    Proxy,
    Unknown,
}

impl Cause {
    pub const ALL: [Self; 8] = {
        use Cause::*;
        [Command, DirectClient, Fork, Expiry, Eviction, Disk, Proxy, Unknown]
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    SlowLog,
    Info,
    /// Only the timing and sizes that the proxy saw.
    Traffic,
}

#[derive(Clone, Debug)]
pub struct Stall {
    pub began: Micros,
    pub duration: Micros,
    pub delayed_requests: u64,
    pub verdict: Verdict,
    pub had_slow_log: bool,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub cause: Cause,
    pub evidence: Option<Evidence>,
    pub command: Option<Box<[u8]>>,
    pub key: Option<OwnedKey>,
    /// The slow log kept only the start of the key's name.
    pub is_key_cut: bool,
    pub caller: Option<Arc<Caller>>,
    /// The address and name that the server has for a direct client.
    pub outsider: Option<(Option<SocketAddr>, Box<[u8]>)>,
}

/// One silence, and everyone who waited through it.
struct Case {
    silence: Silence,
    /// From when the server both owed a reply and gave none.
    began: Micros,
    waits: Vec<Wait>,
}

impl Case {
    fn add(&mut self, wait: Wait) {
        if wait.requests > 0 {
            self.began = self.began.min(wait.since).max(self.silence.began);
        }
        self.waits.push(wait);
    }

    fn duration(&self) -> Micros {
        self.silence.ended.saturating_sub(self.began)
    }

    /// When the server was free again, which a script can put off beyond the silence.
    fn end(&self) -> Micros {
        self.waits.iter().filter_map(|wait| wait.script_ended).fold(self.silence.ended, Micros::max)
    }
}

#[derive(Default)]
pub struct Detective {
    /// All of these are in order of time.
    cases: VecDeque<Case>,
    checkups: VecDeque<Arc<Checkup>>,
    round_trips: VecDeque<Micros>,
    exertions: Vec<Exertion>,
    /// When this process was kept from running.
    pauses: Vec<Range<Micros>>,
    /// Big keys that have run out, with the time and their elements.
    expired: Vec<(OwnedKey, Micros, u64)>,
    /// Slow log entries that have explained a stall.
    used_entries: VecDeque<(i64, u64)>,
    /// Recent requests a second.
    rates: HashMap<CommandId, f32>,
    opaque_connections: i64,
    /// While this is not zero, some connections may be missing from the waits, and so a stranger in the
    /// slow log may be ours.
    blind_seconds: u64,
}

impl Detective {
    pub fn new(opaque_connections: i64) -> Self {
        Self { opaque_connections, ..Self::default() }
    }

    /// Takes in what the workers saw in one second.
    pub fn add_second<'a>(&mut self, workers: impl Iterator<Item = (Clues, &'a Traffic)>) {
        self.rates.values_mut().for_each(|rate| *rate *= RATE_DECAY);
        self.blind_seconds = self.blind_seconds.saturating_sub(1);
        let mut quickest = Clues::default();
        for (clues, traffic) in workers {
            for (id, stats) in traffic.commands() {
                *self.rates.entry(id).or_default() += stats.requests as f32 * (1.0 - RATE_DECAY);
            }
            self.opaque_connections += clues.opaque_change;
            if clues.is_full() || traffic.connections.went_opaque > 0 || self.opaque_connections > 0
            {
                self.blind_seconds = PATIENCE / SECOND + 1;
            }
            clues.quickest.into_iter().for_each(|time| quickest.note_round_trip(time));
            self.exertions.extend(clues.exertions);
            clues.waits.into_iter().for_each(|wait| self.file(wait));
        }
        self.note_round_trip(quickest.quickest);
    }

    pub fn add_checkup(&mut self, checkup: Arc<Checkup>) {
        if self.checkups.back().is_none_or(|last| last.at != checkup.at) {
            self.note_round_trip(checkup.round_trip);
            self.checkups.push_back(checkup);
            self.checkups.drain(..self.checkups.len().saturating_sub(CHECKUPS_KEPT));
        }
    }

    pub fn add_pauses(&mut self, pauses: impl IntoIterator<Item = Range<Micros>>) {
        self.pauses.extend(pauses);
    }

    /// Takes the entries that the key table has dropped.
    pub fn add_dropped<'a>(&mut self, entries: impl Iterator<Item = &'a KeyEntry>, now: Micros) {
        self.expired.extend(entries.filter_map(|entry| match entry.size.expiry {
            Expiry::At(moment) if moment <= now => {
                Some((entry.key.clone(), moment, entry.size.extent().1))
            }
            _ => None,
        }));
    }

    /// Whether an open case could use the server's account.
    pub fn wants_slow_log(&self, threshold: Micros) -> bool {
        let least = threshold + self.distance();
        self.cases.iter().any(|case| case.duration() >= least && self.account_of(case).is_none())
    }

    /// Closes the cases that are ripe, and returns those that were stalls.
    pub fn close_cases(
        &mut self,
        threshold: Micros,
        can_ask: bool,
        catalog: &Catalog,
        now: Micros,
    ) -> Vec<Stall> {
        let (mut stalls, least) = (Vec::new(), threshold + self.distance());
        // The slow log gets a script only when it ends.
        let is_busy = self.checkups.back().is_some_and(|checkup| checkup.is_busy);
        while let Some(case) = self.cases.front().filter(|_| !is_busy) {
            let (age, is_long) = (now.saturating_sub(case.end()), case.duration() >= least);
            let awaits_account = is_long && can_ask && self.account_of(case).is_none();
            if age < if awaits_account { PATIENCE } else { OPEN_FOR } {
                break;
            }
            let case = self.cases.pop_front().filter(|_| is_long);
            stalls.extend(case.and_then(|case| self.judge(&case, threshold, catalog)));
        }
        let oldest =
            self.cases.front().map_or(now, |case| case.began).saturating_sub(CLUES_KEPT_FOR);
        self.exertions.retain(|exertion| exertion.answered > oldest);
        self.pauses.retain(|pause| pause.end > oldest);
        self.expired.retain(|(_, moment, _)| *moment > oldest);
        stalls
    }

    fn file(&mut self, wait: Wait) {
        let place = self.cases.partition_point(|case| case.silence.began < wait.silence.began);
        let silence = wait.silence;
        if self.cases.get(place).is_none_or(|case| case.silence.began != silence.began) {
            self.cases.insert(place, Case { silence, began: silence.ended, waits: Vec::new() });
        }
        self.cases[place].add(wait);
    }

    fn note_round_trip(&mut self, time: Option<Micros>) {
        self.round_trips.extend(time);
        self.round_trips.drain(..self.round_trips.len().saturating_sub(ROUND_TRIPS_KEPT));
    }

    /// The quickest recent round trip. To a far server, every request is a silence this long.
    fn distance(&self) -> Micros {
        self.round_trips.iter().copied().min().unwrap_or(0)
    }

    /// The place of the first checkup that was made for a case, or failed after it.
    fn account_of(&self, case: &Case) -> Option<usize> {
        let after = self.checkups.iter().enumerate();
        let mut after = after.filter(|(_, checkup)| checkup.at > case.end() && !checkup.is_busy);
        after.find(|(_, checkup)| checkup.follows_stall).map(|(place, _)| place)
    }
}
