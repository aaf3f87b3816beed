//! Rewrites the addresses in the replies that wait for a client. If one names a node that is not
//! known, they wait until the node that sent it has been asked, and the newcomer has its port.

use super::{Pause, Relay};
use crate::{
    resp::encode_error,
    topology::{Addressed, Facade},
};
use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

const UNKNOWN_NODE: &str =
    "TRYAGAIN respguard has no port yet for a node that this reply names; see `respguard status`";

impl Relay {
    /// Returns why the client has to go, if it does.
    #[cold]
    pub(super) fn poll_addresses(&mut self, task: &mut Context) -> Poll<Option<Pause>> {
        let upstream = &self.worker.monitor.upstream;
        if !upstream.address().is_cluster() {
            // Sentinel's primary has become a replica. The client will find the new one by reconnecting.
            let is_primary = self
                .session
                .readdress(|_, reply| (!reply.starts_with(b"-REDIRECT ")).then(|| reply.into()));
            return Poll::Ready((!is_primary).then_some(Pause::NodeRetired));
        }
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
                return Poll::Ready(None);
            }
            self.survey = Some(upstream.survey_now(node.clone()));
        }
    }
}
