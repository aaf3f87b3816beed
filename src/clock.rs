//! The one clock: it tells the date, and never steps.

use crate::detect::{Micros, SECOND};
use std::time::{Duration, Instant, SystemTime};

#[derive(Clone, Copy)]
pub struct Clock {
    origin: Instant,
    started: Micros,
}

impl Clock {
    pub fn start() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { origin: Instant::now(), started: since_1970.as_micros() as Micros }
    }

    pub fn started(&self) -> Micros {
        self.started
    }

    pub fn instant(&self, moment: Micros) -> Instant {
        self.origin + Duration::from_micros(moment.saturating_sub(self.started))
    }

    #[inline]
    pub fn now(&self) -> Micros {
        let elapsed = self.origin.elapsed();
        self.started + elapsed.as_secs() * SECOND + Micros::from(elapsed.subsec_micros())
    }
}
