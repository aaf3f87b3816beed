//! Whether one server is reporting changes, without which none of its replies is served again.

use crate::detect::Micros;
use arc_swap::ArcSwapOption;
use std::sync::{
    Arc,
    atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Relaxed, SeqCst},
    },
};

#[derive(Default)]
pub struct Trust {
    /// The policy whose keys it reports changes to, and until when it is believed to.
    policy: AtomicU64,
    until: AtomicU64,
    lacks_field_ttls: AtomicBool,
    trouble: ArcSwapOption<String>,
}

impl Trust {
    /// Why nothing is served, if the invalidation link has failed.
    pub fn trouble(&self) -> Option<Arc<String>> {
        self.trouble.load_full()
    }

    pub fn has_field_ttls(&self) -> bool {
        !self.lacks_field_ttls.load(Relaxed)
    }

    pub(super) fn begin(&self, policy: u64, has_field_ttls: bool) {
        self.lacks_field_ttls.store(!has_field_ttls, Relaxed);
        self.policy.store(policy, SeqCst);
        self.trouble.store(None);
    }

    pub fn extend_to(&self, moment: Micros) {
        self.until.store(moment, SeqCst);
    }

    pub fn end(&self, trouble: Option<String>) {
        self.extend_to(0);
        self.trouble.store(trouble.map(Arc::new));
    }

    pub(super) fn holds(&self, policy: u64, now: Micros) -> bool {
        self.policy.load(SeqCst) == policy && now < self.until.load(SeqCst)
    }
}
