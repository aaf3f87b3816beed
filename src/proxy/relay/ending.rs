//! When a client has to go although it has not asked to: in a drain, or for taking too much memory.

use super::{Pause, Relay};
use crate::{
    detect::Limit,
    proxy::drain::{Phase, TURNS},
    report::text,
    resp::encode_error,
};

/// Less than this is part of any connection's cost, and is not counted against `max_buffered`.
const SMALL_BUFFERS: usize = 16 << 10;

impl Relay {
    #[inline]
    pub(super) fn should_end_requests(&self) -> bool {
        match self.worker.phase.get() {
            _ if self.is_to_leave => true,
            Phase::Serving => self.session.has_ended(),
            Phase::Draining { turn } => {
                let own_turn = if self.session.is_listening() { TURNS } else { self.turn };
                self.session.has_ended() || (own_turn < turn && self.session.is_at_rest())
            }
            Phase::Closing => true,
        }
    }

    /// To be called whenever relaying pauses. Returns why the client has to go, if it does.
    #[inline]
    pub(super) fn take_stock(&mut self) -> Option<Pause> {
        let bytes = self.session.buffered_bytes();
        let is_usual = bytes <= SMALL_BUFFERS
            && self.buffered.is_none()
            && self.worker.phase.get() == Phase::Serving;
        if is_usual { None } else { self.take_unusual_stock(bytes) }
    }

    #[cold]
    fn take_unusual_stock(&mut self, bytes: usize) -> Option<Pause> {
        let monitor = &self.worker.monitor;
        if self.worker.phase.get() != Phase::Serving && self.session.is_listening() {
            self.kept.get_or_insert_with(|| monitor.listeners_kept.reserve()).grow_to(1);
        }
        self.buffered.take_if(|_| bytes <= SMALL_BUFFERS);
        (bytes > SMALL_BUFFERS).then_some(())?;
        let total =
            self.buffered.get_or_insert_with(|| monitor.buffered.reserve()).resize(bytes)?;
        let most = monitor.settings().listening.max_buffered().0;
        (total as u64 > most).then_some(())?;
        self.worker.count(|counts| &mut counts.over_limit[Limit::Buffered as usize]);
        if self.session.may_be_told() {
            let most = text::bytes(most as f64);
            self.last_word = encode_error(&format!(
                "ERR respguard: its buffers are full (max_buffered is {most}), so this request was not run"
            ));
        }
        Some(Pause::UpstreamGone)
    }
}
