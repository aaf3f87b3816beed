//! What `top` shows, and how each key press changes it.

use crate::{
    detect::Ranking,
    report::{
        BigKey, BigReport, Client, FamiliesReport, HotKey, HotReport, NodesReport, StallsReport,
        Status, tables::fold_declared, text,
    },
};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use std::cmp::Reverse;

const WINDOWS: [usize; 4] = [1, 10, 60, 300];
const PAGE: isize = 10;

pub struct Tables {
    pub hot: HotReport,
    pub big: BigReport,
    pub families: FamiliesReport,
    pub stalls: StallsReport,
    /// Only for a Cluster.
    pub nodes: Option<NodesReport>,
}

/// What to ask the proxy for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Query {
    pub window_seconds: usize,
    pub by: Ranking,
}

impl Default for Query {
    fn default() -> Self {
        Self { window_seconds: 10, by: Ranking::Requests }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pane {
    Hot,
    Big,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BigOrder {
    Level,
    Bytes,
    Elements,
    Newest,
    Growth,
    Traffic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Tables,
    TypingFilter,
    Detail,
}

/// A key's database and name.
pub type KeyId = (u32, String);

pub struct State {
    pub data: Tables,
    pub status: Status,
    /// Why the last refresh failed, if it did.
    pub trouble: Option<String>,
    pub banner: Option<String>,
    pub query: Query,
    pub big_order: BigOrder,
    pub pane: Pane,
    pub mode: Mode,
    pub filter: String,
    /// The cursor stays on its key while the rows move. Until it is moved, it is on the first row.
    pub chosen: Option<KeyId>,
    pub is_paused: bool,
    pub has_quit: bool,
}

impl State {
    pub fn new(data: Tables, status: Status) -> Self {
        Self {
            data,
            status,
            trouble: None,
            banner: None,
            query: Query::default(),
            big_order: BigOrder::Level,
            pane: Pane::Hot,
            mode: Mode::Tables,
            filter: String::new(),
            chosen: None,
            is_paused: false,
            has_quit: false,
        }
    }

    pub fn receive<T>(&mut self, answer: anyhow::Result<T>, place: fn(&mut Self) -> &mut T) {
        self.trouble = answer.as_ref().err().map(ToString::to_string);
        if let (Ok(news), false) = (answer, self.is_paused) {
            *place(self) = news;
        }
    }

    pub fn press(&mut self, key: KeyEvent) {
        match (self.mode, key.code) {
            (_, KeyCode::Char('c')) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                self.has_quit = true
            }
            (Mode::TypingFilter, KeyCode::Char(character)) => self.filter.push(character),
            (Mode::TypingFilter, KeyCode::Backspace) => drop(self.filter.pop()),
            (Mode::TypingFilter | Mode::Tables, KeyCode::Esc) => {
                (self.mode, self.filter, self.chosen) = (Mode::Tables, String::new(), None);
            }
            (Mode::TypingFilter | Mode::Detail, KeyCode::Enter | KeyCode::Esc) => {
                self.mode = Mode::Tables
            }
            (_, KeyCode::Char('q')) => self.has_quit = true,
            (_, KeyCode::Char('p' | ' ')) => self.is_paused = !self.is_paused,
            (_, KeyCode::Char('w')) => {
                let next = WINDOWS.into_iter().find(|window| *window > self.query.window_seconds);
                (self.query.window_seconds, self.is_paused) = (next.unwrap_or(WINDOWS[0]), false);
            }
            (_, KeyCode::Up | KeyCode::Char('k')) => self.move_cursor(-1),
            (_, KeyCode::Down | KeyCode::Char('j')) => self.move_cursor(1),
            (_, KeyCode::PageUp) => self.move_cursor(-PAGE),
            (_, KeyCode::PageDown) => self.move_cursor(PAGE),
            (Mode::Tables, KeyCode::Char('/')) => self.mode = Mode::TypingFilter,
            (Mode::Tables, KeyCode::Char('s')) => self.next_order(),
            (Mode::Tables, KeyCode::Tab | KeyCode::BackTab) => {
                (self.pane, self.chosen) =
                    (if self.pane == Pane::Hot { Pane::Big } else { Pane::Hot }, None);
            }
            (Mode::Tables, KeyCode::Enter) => {
                self.move_cursor(0);
                self.mode = if self.chosen.is_some() { Mode::Detail } else { Mode::Tables };
            }
            _ => {}
        }
    }

    pub fn hot_groups(&self) -> Vec<Vec<&HotKey>> {
        let is_shown =
            |key: &&HotKey| self.passes(&key.key, key.clients.iter().map(|share| &share.client));
        fold_declared(self.data.hot.keys.iter().filter(is_shown))
    }

    pub fn big_keys(&self) -> Vec<&BigKey> {
        let is_shown = |key: &&BigKey| {
            self.passes(
                &key.key,
                key.last_read.iter().chain(&key.last_write).map(|touch| &touch.client),
            )
        };
        let mut keys: Vec<_> = self.data.big.keys.iter().filter(is_shown).collect();
        match self.big_order {
            BigOrder::Level => {}
            BigOrder::Bytes => keys.sort_by_key(|key| Reverse(key.bytes)),
            BigOrder::Elements => keys.sort_by_key(|key| Reverse(key.elements)),
            BigOrder::Newest => keys.sort_by_key(|key| Reverse(key.since)),
            BigOrder::Growth => keys.sort_by_key(|key| {
                Reverse(
                    key.growth.as_ref().and_then(|growth| growth.bytes_per_second).unwrap_or(0.0)
                        as i64,
                )
            }),
            BigOrder::Traffic => {
                keys.sort_by_key(|key| Reverse(key.bytes_per_second.map(|bytes| bytes as u64)))
            }
        }
        keys
    }

    /// The cursor's row in the active pane.
    pub fn cursor(&self) -> usize {
        self.rows().iter().position(|id| Some(id) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn rows(&self) -> Vec<KeyId> {
        match self.pane {
            Pane::Hot => {
                self.hot_groups().iter().map(|group| (group[0].db, group[0].key.clone())).collect()
            }
            Pane::Big => self.big_keys().iter().map(|key| (key.db, key.key.clone())).collect(),
        }
    }

    fn move_cursor(&mut self, by: isize) {
        let rows = self.rows();
        let row = self.cursor().saturating_add_signed(by).min(rows.len().saturating_sub(1));
        self.chosen = rows.into_iter().nth(row);
    }

    fn next_order(&mut self) {
        match (self.pane, self.query.by, self.big_order) {
            (Pane::Hot, Ranking::Requests, _) => self.query.by = Ranking::Bytes,
            (Pane::Hot, Ranking::Bytes, _) => self.query.by = Ranking::Requests,
            (Pane::Big, _, BigOrder::Level) => self.big_order = BigOrder::Bytes,
            (Pane::Big, _, BigOrder::Bytes) => self.big_order = BigOrder::Elements,
            (Pane::Big, _, BigOrder::Elements) => self.big_order = BigOrder::Newest,
            (Pane::Big, _, BigOrder::Newest) => self.big_order = BigOrder::Growth,
            (Pane::Big, _, BigOrder::Growth) => self.big_order = BigOrder::Traffic,
            (Pane::Big, _, BigOrder::Traffic) => self.big_order = BigOrder::Level,
        }
        self.chosen = None;
        self.is_paused &= self.pane == Pane::Big;
    }

    /// The filter looks for its text, in any case, in a key and in its callers.
    fn passes<'a>(&self, key: &str, mut clients: impl Iterator<Item = &'a Client>) -> bool {
        let wanted = self.filter.to_lowercase();
        let contains = |text: &str| text.to_lowercase().contains(&wanted);
        wanted.is_empty()
            || contains(key)
            || clients.any(|client| contains(&text::client(client)) || contains(&client.user))
    }
}
