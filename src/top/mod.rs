//! `respguard top`: a live view in the terminal. It reads the same API as everyone else.

mod detail;
mod screen;
mod state;
#[cfg(test)]
mod tests;

use crate::admin::{Client, MAX_LIMIT, Ranked};
use anyhow::{Context, bail};
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use state::{Query, State, Tables};
use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

const REFRESH: Duration = Duration::from_secs(1);

/// How soon new data, or the end of the program around us, is noticed.
const POLL: Duration = Duration::from_millis(50);

/// What a program that shows the view as part of itself adds to it.
pub struct Host {
    pub banner: String,
    /// The view ends when the other end is dropped.
    pub alive: mpsc::Receiver<()>,
}

pub fn run(client: Client, host: Option<Host>) -> anyhow::Result<()> {
    if !io::stdout().is_terminal() {
        bail!(
            "top needs a terminal\n  help: for a pipe or a script, use `respguard hot` or `respguard big`"
        );
    }
    let mut state = State::new(fetch_tables(&client, Query::default())?, client.status()?);
    state.banner = host.as_ref().map(|host| host.banner.clone());
    // The status waits for the upstream, and a stalled upstream must not freeze the keys.
    let (queries, keys) = keep_fetching(client.clone(), fetch_tables);
    let (_running, statuses) = keep_fetching(client, |client, _| client.status());

    let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
    let is_host_gone = || {
        host.as_ref()
            .is_some_and(|host| host.alive.try_recv() == Err(mpsc::TryRecvError::Disconnected))
    };
    let mut interact = || -> io::Result<()> {
        let mut has_changed = true;
        while !state.has_quit && !is_host_gone() {
            for answer in keys.try_iter() {
                state.receive(answer, |state| &mut state.data);
                has_changed = true;
            }
            for answer in statuses.try_iter() {
                state.receive(answer, |state| &mut state.status);
            }
            if has_changed {
                terminal.draw(|frame| screen::draw(frame, &state))?;
            }
            has_changed = event::poll(POLL)?;
            if has_changed
                && let Event::Key(key) = event::read()?
                && key.kind != KeyEventKind::Release
            {
                let before = state.query;
                state.press(key);
                if state.query != before {
                    let _ = queries.send(state.query);
                }
            }
        }
        Ok(())
    };
    let result = interact();
    Ok(result.and(ratatui::try_restore())?)
}

/// Asks for far more keys than fit, so that the filter has something to search.
fn fetch_tables(client: &Client, Query { window_seconds, by }: Query) -> anyhow::Result<Tables> {
    let rows = |limit| Ranked { window_seconds, by, limit, at: None };
    let mut nodes = Some(client.nodes(rows(1))?).filter(|report| report.port_checksum.is_some());
    // Idle replicas would take the few rows that there are.
    nodes.iter_mut().for_each(|report| {
        report
            .nodes
            .retain(|node| node.node == node.shard || node.requests > 0 || node.error.is_some())
    });
    Ok(Tables {
        hot: client.hot(rows(MAX_LIMIT / 4), None)?,
        big: client.big(MAX_LIMIT, None, None)?,
        nodes,
        families: client.families(rows(10))?,
        stalls: client.stalls(10, None)?,
    })
}

/// Fetches on another thread: each second and for each new query, until the sender is dropped.
fn keep_fetching<T: Send + 'static>(
    client: Client,
    fetch: fn(&Client, Query) -> anyhow::Result<T>,
) -> (mpsc::Sender<Query>, mpsc::Receiver<anyhow::Result<T>>) {
    let (queries, asked) = mpsc::channel();
    let (answer, answers) = mpsc::channel();
    std::thread::spawn(move || {
        let mut query = Query::default();
        loop {
            match asked.recv_timeout(REFRESH) {
                Ok(changed) => query = changed,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let _ = answer.send(fetch(&client, query));
        }
    });
    (queries, answers)
}
