//! A session without sockets, on a clock that the caller moves.

use respguard::{
    config::{Options, Rule},
    detect::{Inquiries, Micros, Patterns, SECOND, Snapshot, Tally, Watchlist},
    key::KeyHasher,
    policy::Policy,
    report::{Facts, Outlook, Regime, Secret},
    session::{Context, Session, Shared},
};
use std::{net::Ipv4Addr, sync::Arc};

pub struct Wire {
    pub session: Session,
    pub shared: Shared,
    pub policy: Policy,
    pub tally: Tally,
    pub snapshot: Snapshot,
    patterns: Patterns,
    pub now: Micros,
}

impl Wire {
    pub fn new(rules: Vec<Rule>, seed: u64) -> Self {
        let shared = Shared::new(KeyHasher::with_seed(seed), Inquiries::new().0, 64 << 20, false);
        shared.keys.watch(Arc::new(Watchlist::new(Vec::new(), &rules)));
        Self {
            session: Session::new(Ipv4Addr::LOCALHOST.into(), Arc::default()),
            policy: Policy::new(rules, false, &shared.catalog),
            shared,
            tally: Tally::default(),
            snapshot: Snapshot::default(),
            patterns: Patterns::default(),
            now: 1_800_000_000 * SECOND,
        }
    }

    /// With the rules and groups of a config file.
    pub fn with_config(text: &str) -> Self {
        let options = respguard::config::parse("".as_ref(), text).unwrap();
        let mut wire = Self::new(options.all_rules(), 1);
        wire.shared.keys.watch(Arc::new(Watchlist::new(options.groups, &options.rules)));
        wire.tally.clear(wire.shared.keys.watchlist());
        wire
    }

    /// Feeds client bytes, and returns what may leave without a copy.
    pub fn client_sent<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.with_context(|session, cx| session.client_sent(bytes, cx))
    }

    pub fn upstream_sent<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.with_context(|session, cx| {
            session.upstream_spoke(cx, || None);
            session.upstream_sent(bytes, cx)
        })
    }

    /// Moves the clock, and returns all that is then due upstream.
    pub fn wait(&mut self, time: Micros) -> Vec<u8> {
        self.now += time;
        if self.session.wake_at().is_some_and(|moment| moment <= self.now) {
            self.with_context(Session::time_passed);
        }
        self.request(b"")
    }

    fn with_context<T>(&mut self, action: impl FnOnce(&mut Session, &mut Context) -> T) -> T {
        let Self { session, shared, policy, tally, now, .. } = self;
        action(session, &mut Context { shared, policy, tally, now: *now })
    }

    /// Feeds client bytes, and returns all that is due upstream.
    pub fn request(&mut self, bytes: &[u8]) -> Vec<u8> {
        let direct = self.client_sent(bytes);
        [&self.session.upstream_outbox().split(), direct].concat()
    }

    /// Feeds upstream bytes, and returns all that is due to the client.
    pub fn reply(&mut self, bytes: &[u8]) -> Vec<u8> {
        let direct = self.upstream_sent(bytes);
        [&self.session.client_outbox().split(), direct].concat()
    }

    /// What a proxy would know after this traffic.
    pub fn with_facts<T>(
        &self,
        options: Options,
        outlook: Outlook,
        read: impl FnOnce(&Facts) -> T,
    ) -> T {
        let settings =
            Options { upstream: "redis".parse().ok(), ..options }.into_settings().unwrap();
        let (catalog, book) = (&self.shared.catalog, Default::default());
        read(&Facts {
            topology: Default::default(),
            stale_files: Vec::new(),
            buffered: 0,
            expiries: Default::default(),
            settings: &settings,
            instance: "pod-1",
            host_name: "pod-1",
            catalog,
            regime: Regime::new(settings.reloadable.clone(), book, catalog, Secret::new("s"))
                .into(),
            probing: Default::default(),
            keys: &self.shared.keys,
            cache: &self.shared.cache,
            snapshot: self.snapshot.clone().into(),
            outlook: outlook.into(),
            clients: 1,
            started: 0,
            now: self.now,
        })
    }

    pub fn end_second(&mut self) {
        self.now += SECOND;
        let (tallies, summaries) =
            (std::slice::from_ref(&self.tally), vec![self.tally.summarize()]);
        self.snapshot.add_second(
            self.now,
            tallies,
            summaries,
            &mut self.patterns,
            &self.shared.catalog,
        );
        self.tally.clear(self.shared.keys.watchlist());
    }
}
