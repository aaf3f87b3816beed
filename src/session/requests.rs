//! The client's direction: reads each request, and forwards it or hands it to a guard.

use super::{
    Context, Intake, Pairing, Session,
    fifo::{Entry, Origin},
    judge::lets_pass,
    lane::Gate,
};
use crate::{
    command::{Args, Control, MAX_WORDS, Plain, Role},
    key::MAX_NAME,
    policy::{Concerns, Kind},
    resp::{Arg, Begin, Malformed, is_option, short_header, whole_string},
};
use std::sync::atomic::Ordering::Relaxed;

/// The most that is kept of one request's keys: room for about 100,000 of the usual length.
const MAX_RECORD_BYTES: usize = 4 << 20;

enum Progress {
    Complete,
    Unfinished,
    Malformed(Malformed),
}

impl Session {
    /// Reads requests until the input ends or one has to wait. Returns what can go upstream without
    /// a copy, and where the input behind a waiting request starts.
    pub(super) fn read_requests<'a>(
        &mut self,
        input: &'a [u8],
        cx: &mut Context,
    ) -> (&'a [u8], Option<usize>) {
        let mut gate = Gate::new(input);
        while self.intake == Intake::Framed {
            self.mirror.rescope(cx.policy);
            gate.skip_to(self.read_plain_requests(gate.unread(), cx));
            if gate.unread().is_empty() {
                break;
            }
            if self.awaits_identity() {
                return (gate.finish(&mut self.to_upstream), Some(gate.at));
            }
            let progress = self.read_request(input, &mut gate.at, cx);
            self.call.wire += gate.message_len() as u64;
            match progress {
                Progress::Complete if self.dispatch(&mut gate, cx) => {}
                Progress::Complete => return (gate.finish(&mut self.to_upstream), Some(gate.at)),
                Progress::Unfinished => {
                    self.steer_unfinished(&mut gate, cx);
                    break;
                }
                Progress::Malformed(malformed) => self.stop_framing(malformed, &mut gate, cx),
            }
        }
        self.framer.shrink();
        if self.intake == Intake::Raw {
            gate.skip_to(&[]);
        }
        (gate.finish(&mut self.to_upstream), None)
    }

    /// The shortcut for a run of whole, plain requests that break no rule. Returns what follows.
    #[inline(never)]
    fn read_plain_requests<'a>(&mut self, mut input: &'a [u8], cx: &Context) -> &'a [u8] {
        if !self.framer.is_between_requests()
            || self.pairing != Pairing::Paired
            || !self.fifo.has_room_for_detail()
            || !self.fifo.is_settled()
            || self.mirror.db != self.mirror.asked_db
        {
            return input;
        }
        let (catalog, hasher) = (&cx.shared.catalog, cx.shared.keys.hasher());
        let (now, db, policy) = (cx.now, self.mirror.db, cx.policy);
        let (limit, has_rules) = (policy.lowest_write_limit(), !policy.rules().is_empty());
        let mut read_one = |input: &'a [u8]| {
            let (count, rest) = short_header(input, b'*')?;
            let (name, rest) = whole_string(rest)?;
            let spec = catalog.find(name);
            let Plain { most_args, first_value, last_value, needs_words, names_fields } =
                spec.plain;
            let concerns = if has_rules { policy.concerns(spec) } else { Concerns::default() };
            if !(2..=most_args).contains(&(count as u32)) || concerns.has(Kind::Rewrite) {
                return None;
            }
            let (key, mut rest) = whole_string(rest).filter(|(key, _)| key.len() <= MAX_NAME)?;
            Args::push_key(self.fifo.records_mut(), key);
            let mut entry = Entry::new(Origin::Forwarded, spec, now);
            let (mut brought, mut words) = (0, 0);
            for index in 2..count as u32 {
                let arg;
                (arg, rest) = whole_string(rest)?;
                let is_value = (first_value..=last_value).contains(&index);
                if is_value {
                    (entry.values, brought) = (entry.values + 1, brought + arg.len() as u64);
                }
                let is_word =
                    if is_value { names_fields && entry.values % 2 == 1 } else { needs_words };
                if is_word && words < MAX_WORDS {
                    Args::push_word(self.fifo.records_mut(), arg);
                    words += 1;
                }
            }
            if brought > limit {
                return None;
            }
            if brought > 0 {
                Args::set_brought(self.fifo.open_records(), brought);
            }
            (entry.keys, entry.wire) = (1, (input.len() - rest.len()) as u64);
            entry.keyed_wire = key.len() as u64 + brought;
            let key = hasher.key(db, key);
            entry.hash = key.hash;
            if !concerns.is_none()
                && !lets_pass(cx, &self.mirror, concerns, spec, key, self.fifo.open_args())
            {
                return None;
            }
            self.fifo.push_plain(entry);
            Some(rest)
        };
        let len = input.len();
        while let Some(rest) = read_one(input) {
            input = rest;
        }
        self.fifo.drop_open_records();
        self.barrier.follows_prefix &= input.len() == len;
        input
    }

    #[inline(always)]
    fn read_request(&mut self, input: &[u8], at: &mut usize, cx: &mut Context) -> Progress {
        if !self.framer.in_arguments() {
            match self.framer.begin(input, at) {
                Begin::Request(count) => self.call.count = count,
                Begin::Empty => return Progress::Complete,
                Begin::More => return Progress::Unfinished,
                Begin::Malformed(malformed) => return Progress::Malformed(malformed),
            }
        }
        let spec = match self.call.named {
            Some(spec) => spec,
            None => match self.framer.arg(input, at, true) {
                Arg::Next { text, .. } => {
                    let spec = cx.shared.catalog.find(text);
                    self.call.take_name(spec);
                    spec
                }
                Arg::End | Arg::More => return Progress::Unfinished,
                Arg::Malformed(malformed) => return Progress::Malformed(malformed),
            },
        };
        loop {
            if self.call.keys > 0 && self.call.layout.is_at_key() {
                self.weigh(cx);
                if self.fifo.open_args().0.len() > MAX_RECORD_BYTES {
                    self.spill(cx);
                }
            }
            let (len, text) = match self.framer.arg(input, at, self.call.layout.wants_text()) {
                Arg::Next { len, text } => (len, text),
                Arg::End => {
                    self.weigh(cx);
                    return Progress::Complete;
                }
                Arg::More => return Progress::Unfinished,
                Arg::Malformed(malformed) => return Progress::Malformed(malformed),
            };
            match self.call.layout.take(text) {
                Role::Key => self.call.take_key(text, &mut self.fifo),
                Role::Value => self.call.take_value(spec, len, text, &mut self.fifo),
                Role::Word => {
                    if matches!(spec.control, Some(Control::Auth | Control::Hello)) {
                        self.mirror.attempt.take_word(text);
                    }
                    self.call.take_word(spec, text, &mut self.fifo)
                }
            }
        }
    }

    /// Counts and judges the keys so far, and forgets them.
    #[cold]
    fn spill(&mut self, cx: &mut Context) {
        let request = self.call.entry(Origin::Forwarded, cx.now).request(self.fifo.open_args());
        self.mirror.at_request(cx).keys_unanswered(&request);
        self.judge_spilled(cx);
        self.call.spill(&mut self.fifo);
    }

    /// Sends a complete request on its way. Returns false if it has to wait at the barrier.
    #[inline(always)]
    pub(super) fn dispatch(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let is_ordinary = self.call.named.is_some_and(|spec| {
            spec.control.is_none()
                && cx.policy.concerns(spec).is_none()
                && self.guard.is_clear()
                && !self.doubts_durability(spec)
        });
        if is_ordinary {
            gate.pass(&mut self.to_upstream);
            self.enqueue(cx);
            (self.barrier.follows_prefix, self.barrier.inquest) = (false, None);
        } else if !self.dispatch_special(gate, cx) {
            return false;
        }
        self.call.reset();
        true
    }

    fn dispatch_special(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        if !self.clear_barrier(gate, cx) {
            return false;
        }
        let mut is_prefix = false;
        self.barrier.follows_new_identity = false;
        if self.guard.refuses() {
            self.refuse(gate, cx);
        } else {
            gate.pass(&mut self.to_upstream);
            self.count_hits(cx);
            if cx.policy.caches() {
                self.lease_keys(cx);
            }
            if let Some(control) = self.call.spec().control.filter(|_| !self.call.is_dealt_with) {
                is_prefix = self.note_control(control, cx);
            }
            if self.call.named.is_some() && !self.call.is_dealt_with {
                self.enqueue(cx);
            }
        }
        self.guard = Default::default();
        self.barrier.follows_prefix = is_prefix;
        true
    }

    /// Acts on a control command as it is sent. Returns whether it applies to the next command.
    fn note_control(&mut self, control: Control, cx: &mut Context) -> bool {
        let args = self.fifo.open_args();
        let is_subcommand = |name| is_option(args.word(0), name);
        let db = self.mirror.asked_db;
        self.mirror.asked(control, args);
        note_acl_change(control, args, cx);
        let is_login = matches!(control, Control::Auth | Control::Hello);
        if is_login {
            // Its scratch space may hold the password.
            self.framer = Default::default();
            self.mirror.attempt.send(control, cx.shared.keeps_passwords);
        }
        // Valkey's ACLs can differ by database.
        if is_login
            || matches!(control, Control::Reset | Control::Subscribe(_))
            || db != self.mirror.asked_db
        {
            self.unlink = Default::default();
        }
        let may_rename = is_login
            || control == Control::Reset
            || (control == Control::Client
                && (is_subcommand("SETNAME") || is_subcommand("SETINFO")));
        // A SELECT may fail, or be dropped with its transaction.
        let may_move = self.mirror.asked_db != self.mirror.db && !self.mirror.asked_multi;
        self.barrier.follows_new_identity = (may_rename && cx.policy.tells_callers_apart())
            || (may_move && cx.policy.tells_databases_apart());
        let is_prefix =
            control == Control::Asking || (control == Control::Client && is_subcommand("CACHING"));
        let ends_pairing = match control {
            Control::Unpaired => true,
            Control::Client => is_subcommand("REPLY") && !is_option(args.word(1), "ON"),
            Control::Script => is_subcommand("DEBUG"),
            _ => false,
        };
        if ends_pairing {
            self.end_pairing(cx);
        }
        is_prefix
    }

    #[inline(always)]
    fn enqueue(&mut self, cx: &mut Context) {
        let entry = self.call.entry(Origin::Forwarded, cx.now);
        let is_plain = entry.spec.control.is_none() && !entry.spec.blocks && !self.call.spilled;
        if is_plain && self.pairing == Pairing::Paired && self.fifo.has_room_for_detail() {
            self.fifo.push_open(entry);
        } else {
            self.enqueue_unusual(cx);
        }
    }

    fn enqueue_unusual(&mut self, cx: &mut Context) {
        if self.fifo.is_full() {
            self.end_pairing(cx);
        }
        let mut entry = self.call.entry(Origin::Forwarded, cx.now);
        let request = entry.request(self.fifo.open_args());
        let control = entry.spec.control;
        let is_paired = self.pairing == Pairing::Paired;
        if is_paired
            && (control.is_some() || (self.fifo.has_room_for_detail() && !self.call.spilled))
        {
            if let Some(Control::Subscribe(_) | Control::Unsubscribe(_)) = control {
                entry.values = self.call.count - 1;
            }
            if entry.spec.blocks && self.fifo.is_settled() && !self.mirror.in_multi {
                self.mirror.at_request(cx).sent(&request);
                entry.counted = true;
            }
            return self.fifo.push_open(entry);
        }
        self.mirror.at_request(cx).unanswered(&request);
        if let Some(control) = control {
            self.mirror.assume(control, request.args, cx.tally);
        }
        self.fifo.drop_open_records();
        if is_paired {
            self.fifo.push_unmeasured();
        }
    }

    /// Leaves it to the server to word the error, and to close.
    #[cold]
    fn stop_framing(&mut self, malformed: Malformed, gate: &mut Gate, cx: &mut Context) {
        cx.tally.traffic.connections.malformed += 1;
        let is_guarded = cx.policy.refuses();
        self.weigh(cx);
        if self.guard.refuses() {
            self.refuse(gate, cx);
        } else if is_guarded && malformed == Malformed::Ambiguous {
            gate.discard(&mut self.to_upstream);
        } else {
            gate.pass(&mut self.to_upstream);
        }
        self.guard = Default::default();
        self.intake = if is_guarded { Intake::Ended } else { Intake::Raw };
        if cx.policy.caches() && !is_guarded && malformed == Malformed::Ambiguous {
            // The server may go on to run writes that are no longer read here.
            self.lease_all(cx);
        }
        self.end_pairing(cx);
    }
}

/// Called both as such a command is sent and as it is answered: it takes effect in between.
pub(super) fn note_acl_change(control: Control, args: Args, cx: &Context) {
    if changes_rights(Some(control), args) {
        cx.shared.acl_changes.fetch_add(1, Relaxed);
    }
}

pub(super) fn changes_rights(control: Option<Control>, args: Args) -> bool {
    control == Some(Control::Acl)
        && ["SETUSER", "LOAD"].iter().any(|name| is_option(args.word(0), name))
}
