//! Finds the entry of the slow log that explains a silence, and whose it is.

use super::{
    Case, Cause, Checkup, Detective, Evidence, OWN_NAME, POOL_NAME, SlowEntry, Verdict,
    inquiry::SLACK,
};
use crate::{
    command::{Catalog, Effect},
    detect::{Caller, Deed, Micros, SECOND, Wait},
    key::OwnedKey,
};

/// How far our idea of the server's clock may be off.
const CLOCK_SLACK: Micros = SECOND / 4;
const USED_ENTRIES_KEPT: usize = 1024;

impl Verdict {
    fn logged(cause: Cause, entry: &SlowEntry, db: u32) -> Self {
        Self {
            command: Some(entry.command.clone()),
            key: entry.key.as_ref().map(|(name, _)| OwnedKey { db, name: name.clone() }),
            is_key_cut: entry.key.as_ref().is_some_and(|(_, is_cut)| *is_cut),
            ..Self::new(cause, Some(Evidence::SlowLog))
        }
    }
}

impl Detective {
    /// An entry explains only one stall, so the one that is returned is used up.
    pub(super) fn logged_command<'a>(
        &mut self,
        case: &Case,
        checkup: &'a Checkup,
        threshold: Micros,
        catalog: &Catalog,
    ) -> Option<(Verdict, &'a SlowEntry)> {
        let entries = self.entries_during(case, checkup);
        let own = self.own_command(case, &entries, checkup, catalog);
        // Under load, any command can be held up for a few milliseconds by the scheduler.
        let own = own.filter(|(_, entry)| entry.duration >= threshold || !self.is_load(case));
        let other = self.other_command(case, &entries, checkup, threshold);
        let (verdict, entry) =
            own.into_iter().chain(other).min_by_key(|(_, entry)| fit(entry, case))?;
        self.used_entries.push_front((entry.id, entry.second));
        self.used_entries.truncate(USED_ENTRIES_KEPT);
        Some((verdict, entry))
    }

    /// The unused entries that ended during a case, the nearest in length first.
    fn entries_during<'a>(&self, case: &Case, checkup: &'a Checkup) -> Vec<&'a SlowEntry> {
        // A checkup that was itself held up is off by that long.
        let timed = self.checkups.iter().filter_map(|checkup| {
            let clock = Some(checkup.info.as_ref()?.clock).filter(|clock| *clock > 0)?;
            Some((checkup.round_trip?, clock.wrapping_sub(checkup.at)))
        });
        let skew = timed.min().map_or(0, |(_, skew)| skew);
        let [first, last] = [case.began.saturating_sub(CLOCK_SLACK), case.end() + CLOCK_SLACK]
            .map(|moment| moment.wrapping_add(skew) / SECOND);
        let mut entries: Vec<_> = (checkup.slow_log.iter().flat_map(|log| &log.entries))
            .filter(|entry| (first..=last).contains(&entry.second))
            .filter(|entry| !self.used_entries.contains(&(entry.id, entry.second)))
            .collect();
        entries.sort_by_key(|entry| fit(entry, case));
        entries
    }

    /// One of the waiting connections' commands, if those in the log make up half of the stall.
    fn own_command<'a>(
        &self,
        case: &Case,
        entries: &[&'a SlowEntry],
        checkup: &Checkup,
        catalog: &Catalog,
    ) -> Option<(Verdict, &'a SlowEntry)> {
        let mut own: Vec<(&SlowEntry, &Wait)> = Vec::new();
        for entry in entries {
            let command = catalog.find(&entry.command).id;
            let is_at_address =
                |wait: &&Wait| entry.address.is_some() && entry.address == wait.address;
            // On a shared connection, several clients may have sent such a command.
            let has_command = |wait: &&Wait| wait.commands.iter().any(|(id, _)| *id == command);
            let has_rivals =
                case.waits.iter().filter(is_at_address).filter(has_command).count() > 1;
            let fits = |wait: &&Wait| {
                let is_deed = || self.deed_of(case, wait, entry, catalog).is_some();
                let is_sender = match checkup.may_be_disguised(entry) {
                    true => is_deed(),
                    false => is_at_address(wait) && (!has_rivals || is_deed()),
                };
                // The log tells only the second, so an entry may be of a request that was answered earlier.
                let was_waiting = || {
                    let is_alike = |(other, own): &&(&SlowEntry, &Wait)| {
                        std::ptr::eq(*own, *wait) && other.command == entry.command
                    };
                    let found = own.iter().filter(is_alike).count();
                    wait.commands.iter().any(|(id, count)| *id == command && *count > found)
                };
                let (since, until) = match wait.script_ended {
                    Some(ended) if catalog.get(command).effect == Effect::Script => {
                        (wait.since, ended)
                    }
                    _ => (wait.since.max(case.silence.began), case.silence.ended),
                };
                is_sender && was_waiting() && since + entry.duration <= until + SLACK
            };
            let wait = case.waits.iter().find(fits);
            own.extend(wait.map(|wait| (*entry, wait)));
        }
        let total: Micros = own.iter().map(|(entry, _)| entry.duration).sum();
        let (entry, wait) = *own.first().filter(|_| total >= case.duration() / 2)?;
        let mut verdict = Verdict::logged(Cause::Command, entry, wait.db);
        // The log has only the first key, or its start. We may know which one took the time.
        if let Some(deed) = self.deed_of(case, wait, entry, catalog) {
            (verdict.key, verdict.is_key_cut) = (deed.key.clone(), false);
        }
        // A name that was set in the same pipeline had not been confirmed when the wait was noted.
        let is_shared = *entry.client_name == *POOL_NAME.as_bytes();
        let name = if wait.caller.name.is_empty() && !is_shared {
            &*entry.client_name
        } else {
            &*wait.caller.name
        };
        let caller = Caller { name: name.into(), ..Caller::clone(&wait.caller) };
        Some((Verdict { caller: Some(caller.into()), ..verdict }, entry))
    }

    /// Our own record of a logged command, if `wait` is where it came from.
    fn deed_of<'a>(
        &'a self,
        case: &'a Case,
        wait: &'a Wait,
        entry: &SlowEntry,
        catalog: &Catalog,
    ) -> Option<&'a Deed> {
        let is_same = |deed: &Deed| deed.command == catalog.find(&entry.command).id;
        let exerted = self
            .exertions_of(case)
            .filter(|exertion| wait.could_be_by(&exertion.caller) && is_same(&exertion.deed));
        let has_key = |deed: &Deed| {
            let mut names = deed.key.iter().zip(&entry.key);
            names.all(|(whole, (logged, _))| whole.name.starts_with(logged))
        };
        let suspected = wait.suspect.as_ref().filter(|deed| is_same(deed) && has_key(deed));
        exerted.max_by_key(|exertion| exertion.most).map(|exertion| &exertion.deed).or(suspected)
    }

    /// A command from a connection that was not waiting here.
    fn other_command<'a>(
        &self,
        case: &Case,
        entries: &[&'a SlowEntry],
        checkup: &Checkup,
        threshold: Micros,
    ) -> Option<(Verdict, &'a SlowEntry)> {
        // One of ours that was too short to open a case would look like a stranger's.
        let lengths = threshold..=case.silence.ended.saturating_sub(case.silence.began) + SLACK;
        let all_waits = || self.cases.iter().chain([case]).flat_map(|case| &case.waits);
        let is_ours = |entry: &SlowEntry| {
            entry.address.is_some() && all_waits().any(|wait| wait.address == entry.address)
        };
        let others: Vec<_> = entries
            .iter()
            .filter(|entry| lengths.contains(&entry.duration) && !is_ours(entry))
            .collect();
        let time_of = |address| {
            others
                .iter()
                .filter(|other| other.address == address)
                .map(|other| other.duration)
                .sum::<Micros>()
        };
        let enough = case.duration() * 7 / 10..=*lengths.end();
        let entry = **others.iter().find(|entry| {
            enough.contains(&entry.duration) || enough.contains(&time_of(entry.address))
        })?;
        // Our own questions take constant time, unless they trip over a key that has run out.
        if *entry.client_name == *OWN_NAME.as_bytes() {
            let verdict = Verdict::logged(Cause::Expiry, entry, 0);
            let key = self.expired_key(case).or(verdict.key.clone());
            return Some((Verdict { command: None, key, ..verdict }, entry));
        }
        let is_from_here = entry.address.map(|at| at.ip()) == checkup.address.map(|at| at.ip());
        let is_doubtful = match checkup.seen_as {
            _ if entry.address.is_none() && checkup.address.is_none() => true,
            Some(_) if checkup.may_be_disguised(entry) => true,
            _ => self.blind_seconds > 0 && is_from_here,
        };
        let verdict = Verdict::logged(Cause::DirectClient, entry, 0);
        let cause = if is_doubtful { Cause::Unknown } else { Cause::DirectClient };
        let outsider = Some((entry.address, entry.client_name.clone()));
        Some((Verdict { cause, outsider, ..verdict }, entry))
    }
}

/// The least is the best. Of two as near in length, the earlier belongs to the earlier case.
fn fit(entry: &SlowEntry, case: &Case) -> (Micros, i64) {
    (entry.duration.abs_diff(case.duration()) / 1000, entry.id)
}
