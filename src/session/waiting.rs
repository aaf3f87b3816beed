//! Notes what this connection was waiting for when the upstream broke a silence.

use super::{
    Context, Session,
    fifo::{Entry, Origin},
};
use crate::{
    command::{Control, Effect},
    detect::{Deed, Micros, Silence, Wait},
};
use std::{net::SocketAddr, ops::Range};

/// A shorter wait is an ordinary round trip.
const LEAST_WAIT: Micros = 1000;

/// How far into a pipeline to look for a suspect. The server takes about this much at a time.
const SEARCHED: usize = 256;
const LONG_TRANSACTION: usize = 50;

/// Whether the server should answer it at once. Of a run that was only counted, nobody knows.
fn is_prompt(entry: &Entry) -> bool {
    !entry.spec.blocks && entry.origin != Origin::Unmeasured
}

impl Session {
    /// To be called before [`Self::upstream_sent`]. `address` gives our end of the connection.
    #[inline(always)]
    pub fn upstream_spoke(
        &mut self,
        cx: &mut Context,
        address: impl FnOnce() -> Option<SocketAddr>,
    ) {
        if self.node.pulse.beat(cx.now, &cx.shared.stall_threshold) {
            self.time_round_trip(cx);
        }
        if let Some(silence) = self.node.pulse.silence_after(self.heard)
            && let Some(front) = self.fifo.front()
            && front.sent.max(self.heard) + LEAST_WAIT <= silence.ended
            && !cx.tally.clues.is_full()
        {
            let wait = self.wait(silence, front.sent.max(self.heard)..cx.now, address());
            cx.tally.clues.waits.push(wait);
        }
        self.heard = cx.now;
    }

    /// The upstream was not read while the client lagged, so that time was not the server's.
    pub fn client_caught_up(&mut self, cx: &Context) {
        self.heard = cx.now;
    }

    #[inline(never)]
    fn time_round_trip(&self, cx: &mut Context) {
        if let Some(front) = self.fifo.front().filter(|front| is_prompt(front)) {
            let time = cx.now.saturating_sub(front.sent);
            if time < LEAST_WAIT || !front.spec.may_run_long() {
                cx.tally.clues.note_round_trip(time);
            }
        }
    }

    #[cold]
    fn wait(&self, silence: Silence, time: Range<Micros>, address: Option<SocketAddr>) -> Wait {
        let sent = || self.fifo.iter().take_while(|(entry, _)| entry.sent < silence.ended);
        let waiting = || sent().take_while(|(entry, _)| is_prompt(entry));
        let exec =
            waiting().enumerate().find(|(_, (entry, _))| entry.spec.control == Some(Control::Exec));
        let exec =
            exec.filter(|(place, _)| place + self.replies.queued().count() >= LONG_TRANSACTION);
        let is_suspect = |(entry, _): &(&Entry, _)| {
            entry.origin == Origin::Forwarded && entry.spec.may_run_long()
        };
        let suspect =
            exec.map(|(_, exec)| exec).or_else(|| waiting().take(SEARCHED).find(is_suspect));
        let (db, mut commands) = (self.mirror.asked_db, Vec::new());
        for entry in sent().map(|(entry, _)| entry).chain(self.replies.queued()) {
            match commands.iter_mut().find(|(id, _)| *id == entry.spec.id) {
                Some((_, count)) => *count += 1,
                None => commands.push((entry.spec.id, 1)),
            }
        }
        Wait {
            node: self.node.id,
            silence,
            since: time.start,
            requests: waiting().count() as u32,
            bytes: waiting().map(|(entry, _)| entry.wire).sum(),
            commands,
            address,
            caller: self.mirror.caller.clone(),
            db,
            script_ended: suspect
                .filter(|(entry, _)| entry.spec.effect == Effect::Script)
                .map(|_| time.end),
            suspect: suspect
                .map(|(entry, args)| Deed::new(entry.spec.id, entry.sent, db, args.keys().next())),
        }
    }
}
