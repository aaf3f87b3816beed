//! Rewrites the addresses in the replies that wait for a client. If one names a node that is not
//! known, they wait until the node that sent it has been asked, and the newcomer has its port.

use super::Relay;
use crate::{
    config::Host,
    resp::encode_error,
    topology::{Addressed, Facade},
};
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

const UNKNOWN_NODE: &str =
    "TRYAGAIN respguard has no port yet for a node that this reply names; see `respguard status`";

/// What Valkey tells a client that has not asked for redirects.
const NOT_PRIMARY: &str = "READONLY You can't write against a read only replica.";

impl Relay {
    /// Sentinel's primary has become a replica if it redirects. The client finds the new one by reconnecting.
    fn leave_deposed_primary(&mut self) {
        let (takes_redirects, mut is_deposed) = (self.session.takes_redirects(), false);
        self.session.readdress(|_, reply| {
            let target = reply
                .strip_prefix(b"-REDIRECT ")
                .and_then(|rest| str::from_utf8(rest).ok()?.trim_end().rsplit_once(':'));
            let is_redirect = takes_redirects
                && target.is_some_and(|(name, port)| Host::announced(name, port).is_some());
            is_deposed |= is_redirect;
            Some(if is_redirect { encode_error(NOT_PRIMARY) } else { reply.into() })
        });
        self.is_to_leave |= is_deposed;
    }

    #[cold]
    pub(super) fn poll_addresses(&mut self, task: &mut Context) -> Poll<()> {
        if !self.worker.monitor.upstream.address().is_cluster() {
            self.leave_deposed_primary();
            return Poll::Ready(());
        }
        let upstream = &self.worker.monitor.upstream;
        let (node, host) = (self.session.node().clone(), self.client.way_back(&self.worker));
        loop {
            let mut was_answered = None;
            if let Some(survey) = &mut self.survey {
                was_answered = Some(ready!(Pin::new(survey).poll(task)).unwrap_or(false));
                self.survey = None;
            }
            let (topology, is_tls) = (&upstream.topology(), self.client.stream.plain().is_none());
            let facade = Facade { topology, asked: &node, host: &host, is_tls };
            let rewrite = |kind, reply: &[u8]| {
                facade.rewrite(kind, reply).or_else(|| {
                    // The node itself knows no such address, so a script has made it up.
                    let is_made_up = was_answered?
                        && kind == Addressed::Redirect
                        && facade.target(reply).is_none();
                    Some(if is_made_up { reply.into() } else { encode_error(UNKNOWN_NODE) })
                })
            };
            if self.session.readdress(rewrite) {
                return Poll::Ready(());
            }
            self.survey = Some(upstream.survey_now(node.clone()));
        }
    }
}
