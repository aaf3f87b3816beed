//! The state of the connection as the server has it, followed from its replies.

use super::{
    Context,
    standing::{Attempt, Standing},
    subscriptions::Subscriptions,
};
use crate::{
    command::{Args, Control, Identity, NodeId},
    detect::{Caller, CallerIndex, Observer, Tally},
    policy::{Policy, RuleSet},
    resp::is_option,
};
use std::sync::Arc;

pub struct Mirror {
    /// The database that the server confirmed.
    pub db: u32,
    /// The database of the newest request, if every SELECT before it succeeds.
    pub asked_db: u32,
    /// The server has run a command that it refuses to strangers.
    pub logged_in: bool,
    /// It has been counted against a rate.
    pub was_charged: bool,
    pub in_multi: bool,
    /// The newest request is in a transaction, if every MULTI before it succeeds.
    pub asked_multi: bool,
    watching: bool,
    pub resp3: bool,
    /// Tracking was asked for, so a push may be pending at any time.
    pub may_get_pushes: bool,
    pub subscriptions: Subscriptions,
    pub standing: Standing,
    pub attempt: Attempt,
    pub caller: Arc<Caller>,
    caller_index: CallerIndex,
    /// The tally that `caller_index` is good for.
    enrolled_in: u64,
    /// The rules for this caller and the newest request's database.
    pub scope: RuleSet,
    /// The policy and the database that `scope` is good for.
    scoped_for: (u64, u32),
}

impl Mirror {
    pub fn new(caller: Caller) -> Self {
        Self {
            db: 0,
            asked_db: 0,
            logged_in: false,
            was_charged: false,
            in_multi: false,
            asked_multi: false,
            watching: false,
            resp3: false,
            may_get_pushes: false,
            subscriptions: Subscriptions::default(),
            standing: Standing::default(),
            attempt: Attempt::default(),
            caller: Arc::new(caller),
            caller_index: CallerIndex::UNLISTED,
            enrolled_in: 0,
            scope: RuleSet::default(),
            scoped_for: (0, 0),
        }
    }

    pub fn in_transaction(&self) -> bool {
        self.in_multi || self.watching
    }

    /// Who the client is to the server, if another connection could be just the same.
    #[inline]
    pub fn identity(&self, node: NodeId) -> Option<Identity> {
        let is_ordinary = self.logged_in && !self.in_transaction() && !self.subscriptions.any();
        if is_ordinary { self.standing.identity(node, self.db, self.resp3) } else { None }
    }

    #[inline(always)]
    pub fn enrol(&mut self, tally: &mut Tally) {
        if self.enrolled_in != tally.epoch() {
            (self.enrolled_in, self.caller_index) = (tally.epoch(), tally.enrol(&self.caller));
        }
    }

    #[inline(always)]
    pub fn rescope(&mut self, policy: &Policy) {
        let now_for = (policy.generation(), self.asked_db);
        if self.scoped_for != now_for {
            (self.scoped_for, self.scope) = (now_for, policy.scope(&self.caller, self.asked_db));
        }
    }

    /// An observer for the request whose reply has come.
    #[inline(always)]
    pub fn at_reply<'a>(&'a self, cx: &'a mut Context) -> Observer<'a> {
        Observer {
            table: &cx.shared.keys,
            floor: cx.shared.keys.floor(),
            tally: cx.tally,
            now: cx.now,
            db: self.db,
            caller: &self.caller,
            caller_index: self.caller_index,
        }
    }

    /// An observer for the request just read.
    pub fn at_request<'a>(&'a self, cx: &'a mut Context) -> Observer<'a> {
        Observer { db: self.asked_db, ..self.at_reply(cx) }
    }

    /// Notes what is asked for, ahead of the reply.
    pub fn asked(&mut self, control: Control, args: Args) {
        match control {
            Control::Select => self.asked_db = database(args).unwrap_or(self.asked_db),
            Control::Reset => (self.asked_db, self.asked_multi) = (0, false),
            Control::Multi => self.asked_multi = true,
            Control::Exec | Control::Discard => self.asked_multi = false,
            Control::Client if is_option(args.word(0), "TRACKING") => self.may_get_pushes = true,
            _ => {}
        }
    }

    /// Follows a command that the server ran, or rejected.
    pub fn ran(&mut self, control: Control, args: Args, succeeded: bool, tally: &mut Tally) {
        let is_subcommand = |name| control == Control::Client && is_option(args.word(0), name);
        self.standing.ran(control, args, succeeded, &mut self.attempt);
        match control {
            // Even a rejected EXEC ends the transaction.
            Control::Exec => {
                (self.in_multi, self.watching) = (false, self.watching && !self.in_multi)
            }
            // Redis 7.0 rejects this, but the client has said what it is all the same.
            _ if is_subcommand("SETINFO") => match args.word(1) {
                which if is_option(which, "LIB-NAME") => {
                    self.edit_caller().library = args.word(2).into()
                }
                which if is_option(which, "LIB-VER") => {
                    self.edit_caller().library_version = args.word(2).into()
                }
                _ => {}
            },
            _ if !succeeded => {}
            _ if is_subcommand("SETNAME") => self.edit_caller().name = args.word(1).into(),
            Control::Select => {
                (self.db, self.logged_in) = (database(args).unwrap_or(self.db), true)
            }
            Control::Auth => self.log_in(args.word(0)),
            Control::Hello => self.greet(args),
            Control::Multi => (self.in_multi, self.logged_in) = (true, true),
            Control::Discard => (self.in_multi, self.watching) = (false, false),
            Control::Watch => self.watching = true,
            Control::Unwatch => self.watching = false,
            Control::Quit => self.logged_in = false,
            Control::Reset => {
                let caller = Caller {
                    name: Default::default(),
                    user: Default::default(),
                    ..(*self.caller).clone()
                };
                let Self { asked_db, asked_multi, may_get_pushes, .. } = *self;
                let attempt = std::mem::take(&mut self.attempt);
                // A later request may have asked for any of these.
                *self =
                    Self { asked_db, asked_multi, may_get_pushes, attempt, ..Self::new(caller) };
            }
            _ => {}
        }
        self.enrol(tally);
    }

    /// Follows a command whose reply will not be seen, as far as naming the caller and draining
    /// need. What earlier replies are read by, and what must be confirmed, stays as it is.
    pub fn assume(&mut self, control: Control, args: Args, tally: &mut Tally) {
        let kept = (self.db, self.logged_in, self.resp3, std::mem::take(&mut self.subscriptions));
        self.ran(control, args, true, tally);
        (self.db, self.logged_in, self.resp3, self.subscriptions) = kept;
    }

    fn greet(&mut self, args: Args) {
        let mut words = args.words();
        self.resp3 = words.next().map_or(self.resp3, |version| version == b"3");
        self.logged_in = true;
        while let (Some(option), Some(value)) = (words.next(), words.next()) {
            if is_option(option, "AUTH") {
                self.log_in(value);
                words.next();
            } else if is_option(option, "SETNAME") {
                self.edit_caller().name = value.into();
            }
        }
    }

    fn log_in(&mut self, user: &[u8]) {
        self.logged_in = true;
        self.edit_caller().user = if user == b"default" { Default::default() } else { user.into() };
    }

    fn edit_caller(&mut self) -> &mut Caller {
        (self.enrolled_in, self.scoped_for) = (0, (0, 0));
        Arc::make_mut(&mut self.caller)
    }
}

fn database(args: Args) -> Option<u32> {
    u32::try_from(args.integer(0)?).ok()
}
