//! A client that the pool or the cache serves looks idle to the server, whose `timeout` would close
//! it. So its own connection gets a blank line now and then, to which the server says nothing.

use crate::{detect::Micros, net::Stream};

/// The shortest `timeout` is a second.
const PERIOD: Micros = 800_000;

#[derive(Default)]
pub struct Presence {
    pub due: Micros,
}

impl Presence {
    #[inline(always)]
    pub fn note_sent(&mut self, now: Micros) {
        self.due = now + PERIOD;
    }

    /// `upstream` must be between requests.
    #[inline]
    pub fn show(&mut self, upstream: &mut Stream, now: Micros) {
        if now >= self.due {
            self.note_sent(now);
            upstream.nudge(b'\n');
        }
    }
}
