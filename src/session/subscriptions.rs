//! Follows pub/sub from its confirmations, so that pairing can go on around it.

use crate::command::{Channels, Control};

/// A frame that the server sends because of a subscription.
pub enum Frame {
    Message,
    /// One channel of such a command is dealt with.
    Confirmation(Control),
}

impl Frame {
    /// Recognises a frame by its first word.
    pub fn named(word: &[u8]) -> Option<Self> {
        let control = match word {
            b"message" | b"pmessage" | b"smessage" => return Some(Self::Message),
            b"subscribe" => Control::Subscribe(Channels::Plain),
            b"psubscribe" => Control::Subscribe(Channels::Pattern),
            b"ssubscribe" => Control::Subscribe(Channels::Shard),
            b"unsubscribe" => Control::Unsubscribe(Channels::Plain),
            b"punsubscribe" => Control::Unsubscribe(Channels::Pattern),
            b"sunsubscribe" => Control::Unsubscribe(Channels::Shard),
            _ => return None,
        };
        Some(Self::Confirmation(control))
    }
}

#[derive(Default)]
pub struct Subscriptions {
    /// By kind of channel.
    counts: [u64; 3],
    /// Confirmations so far for the request at the front.
    confirmed: u32,
}

impl Subscriptions {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.counts != [0; 3]
    }

    /// Takes the count in a confirmation, in which plain channels and patterns are lumped together.
    pub fn update(&mut self, control: Control, count: u64) {
        let (Control::Subscribe(channels) | Control::Unsubscribe(channels)) = control else {
            return;
        };
        let others = match channels {
            Channels::Plain => self.counts[Channels::Pattern as usize],
            Channels::Pattern => self.counts[Channels::Plain as usize],
            Channels::Shard => 0,
        };
        self.counts[channels as usize] = count.saturating_sub(others);
    }

    /// Credits a confirmation to a request for `named` channels; returns whether it was the last.
    /// A request that names none unsubscribes from all of its kind.
    pub fn confirm(&mut self, control: Control, named: u32) -> bool {
        self.confirmed += 1;
        let is_last = match control {
            Control::Unsubscribe(channels) if named == 0 => self.counts[channels as usize] == 0,
            _ => self.confirmed >= named,
        };
        if is_last {
            self.confirmed = 0;
        }
        is_last
    }
}
