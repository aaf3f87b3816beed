//! What is on the screen after each key press, with reports made from traffic through a session.

use super::{
    screen,
    state::{State, Tables},
};
use crate::{
    config::Options,
    detect::{Inquiries, Ranking, SECOND, Snapshot, Tally},
    key::KeyHasher,
    report::{Facts, Regime, Secret, StallsReport, timestamp},
    session::{Context, Session, Shared},
};
use ratatui::{Terminal, backend::TestBackend, crossterm::event::KeyCode};

fn state() -> State {
    let shared = Shared::new(KeyHasher::with_seed(1), Inquiries::new().0, 0, false);
    let regime =
        Regime::new(Default::default(), Default::default(), &shared.catalog, Secret::new(""));
    let (mut tally, mut snapshot) = (Tally::default(), Snapshot::default());
    for (requests, replies) in [
        (
            "CLIENT SETNAME web\nGET sale\nGET sale\nGET sale\nSTRLEN page\n",
            "+OK\r\n_\r\n_\r\n_\r\n:200000\r\n",
        ),
        (
            "CLIENT SETNAME cron\nGET \"\\x1b[2J\"\nLLEN jobs\nLLEN jobs\n",
            "+OK\r\n_\r\n:6000\r\n:6000\r\n",
        ),
    ] {
        let mut session = Session::new([10, 0, 0, 1].into(), Default::default());
        let cx =
            &mut Context { shared: &shared, policy: &regime.policy, tally: &mut tally, now: 0 };
        session.client_sent(requests.as_bytes(), cx);
        session.upstream_sent(replies.as_bytes(), cx);
    }
    let summaries = vec![tally.summarize()];
    snapshot.add_second(SECOND, &[tally], summaries, &mut Default::default(), &shared.catalog);
    let facts = Facts {
        settings: &Options { upstream: "redis".parse().ok(), ..Options::default() }
            .into_settings()
            .unwrap(),
        instance: "pod-1",
        host_name: "pod-1",
        outlook: Default::default(),
        topology: Default::default(),
        stale_files: Vec::new(),
        buffered: 0,
        expiries: Default::default(),
        catalog: &shared.catalog,
        regime: regime.into(),
        probing: Default::default(),
        keys: &shared.keys,
        cache: &shared.cache,
        snapshot: snapshot.into(),
        clients: 2,
        started: 0,
        now: SECOND,
    };
    let stalls = StallsReport { at: timestamp(facts.now), threshold_ms: 20, stalls: Vec::new() };
    let tables = Tables {
        nodes: None,
        hot: facts.hot(10, Ranking::Requests, 20),
        big: facts.big(None, 20),
        families: facts.families(10, Ranking::Requests, 20),
        stalls,
    };
    State::new(tables, facts.status(Ok(())))
}

fn screen_of(state: &State, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| screen::draw(frame, state)).unwrap();
    terminal.backend().to_string()
}

/// Types `keys`, in which a line feed is Enter, and returns the screen.
fn press(state: &mut State, keys: &str) -> String {
    for key in keys.chars() {
        let special = [('\n', KeyCode::Enter), ('\t', KeyCode::Tab), ('\x1b', KeyCode::Esc)];
        let code = special.into_iter().find(|(known, _)| *known == key);
        state.press(code.map_or(KeyCode::Char(key), |(_, code)| code).into());
    }
    screen_of(state, 80, 24)
}

#[test]
fn a_small_terminal_shows_each_key_as_text_with_its_app() {
    let screen = press(&mut state(), "");
    for (key, app) in
        [("sale", "web@10.0.0.1"), (r"\x1b[2J", "cron@10.0.0.1"), ("195.3 KB", "web@")]
    {
        assert!(screen.lines().any(|line| line.contains(key) && line.contains(app)), "{screen}");
    }
}

#[test]
fn the_filter_takes_a_key_or_a_caller_and_escape_clears_it() {
    let mut state = state();
    for (keys, shown) in
        [("/SAL\n", [true, false]), ("\x1b/cron\n", [false, true]), ("\x1b", [true, true])]
    {
        let screen = press(&mut state, keys);
        assert_eq!(["sale ", "jobs "].map(|key| screen.contains(key)), shown, "{screen}");
    }
}

#[test]
fn sorting_reorders_big_keys_and_asks_anew_for_hot_ones() {
    let mut state = state();
    press(&mut state, "sw");
    assert!(state.query.by == Ranking::Bytes && state.query.window_seconds == 60);
    assert!(press(&mut state, "\t\n").contains("big string"));
    assert!(press(&mut state, "\x1bss\n").contains("6,000 (exact, from a length)"));
}

#[test]
fn the_detail_stays_on_its_key_when_the_rows_move() {
    let mut state = state();
    press(&mut state, "j\n");
    state.data.hot.keys.reverse();
    let screen = press(&mut state, "");
    assert!(screen.contains("\"jobs\"") && screen.contains("100% cron at 10.0.0.1"), "{screen}");
}

#[test]
fn a_lost_proxy_is_announced_and_no_size_of_terminal_breaks_the_view() {
    let mut state = state();
    state.receive(Err(anyhow::anyhow!("no respguard answers")), |state| &mut state.status);
    for keys in ["", "\n"] {
        assert!(press(&mut state, keys).contains("Not live: no respguard answers"));
        for (width, height) in [(1, 1), (10, 4), (30, 9), (300, 100)] {
            assert_eq!(screen_of(&state, width, height).lines().count(), usize::from(height));
        }
    }
}

#[test]
fn a_recent_stall_shows_with_its_cause_even_on_a_small_terminal() {
    let mut state = state();
    let stall = serde_json::json!({ "at": state.data.stalls.at, "duration_ms": 312, "delayed_requests": 9,
        "cause": "command", "command": "DEL", "key": "archive", "explanation": "" });
    state.data.stalls.stalls.push(serde_json::from_value(stall).unwrap());
    let screen = screen_of(&state, 80, 24);
    assert!(
        screen
            .lines()
            .any(|line| ["312 ms", "DEL", "archive"].iter().all(|part| line.contains(part))),
        "{screen}"
    );
}
