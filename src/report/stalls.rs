//! A stall in words: who caused it, and how sure that is.

use super::{DirectClient, Facts, Stall, precise_timestamp, text};
use crate::{
    key::escape,
    stall::{self, Cause, Evidence},
    topology::Node,
};

impl Facts<'_> {
    pub fn stall(&self, stall: &stall::Stall, node: &Node) -> Stall {
        let verdict = &stall.verdict;
        let key = verdict.key.as_ref();
        let direct_client = verdict.outsider.as_ref().map(|(address, name)| DirectClient {
            addr: address.map(|address| address.to_string()),
            name: (!name.is_empty()).then(|| escape(name)),
        });
        let mut described = Stall {
            at: precise_timestamp(stall.began),
            duration_ms: (stall.duration + 500) / 1000,
            node: node.is_followed.then(|| node.place.to_string()),
            slot: key.filter(|_| !verdict.is_key_cut).and_then(|key| self.slot_of(&key.name)),
            delayed_requests: stall.delayed_requests,
            cause: verdict.cause,
            evidence: verdict.evidence,
            command: verdict.command.as_deref().map(escape),
            key: key.map(|key| match verdict.is_key_cut {
                true => self.regime.names.cut_key(&key.name),
                false => self.key_name(&key.name),
            }),
            // The slow log does not say which database.
            db: key.filter(|_| direct_client.is_none()).map(|key| key.db),
            group: key.and_then(|key| self.group_of(&key.name)),
            client: verdict.caller.as_deref().map(|caller| self.client(caller)),
            direct_client,
            explanation: String::new(),
            advice: self.stall_advice(stall),
        };
        let server = if self.settings.upstream.is_cluster() {
            format!("Node {}", node.place)
        } else {
            "Redis".into()
        };
        described.explanation = explain(&described, &server, stall.had_slow_log);
        described
    }
}

fn explain(stall: &Stall, server: &str, had_slow_log: bool) -> String {
    let key = stall.key.as_ref().map(|key| text::brief_key(key, stall.db.unwrap_or(0)));
    let deed =
        [stall.command.clone(), key.clone()].into_iter().flatten().collect::<Vec<_>>().join(" ");
    let stalled = format!("{server} stalled for {}", text::millis(stall.duration_ms));
    let outsider = stall.direct_client.as_ref().map(text::direct_client).unwrap_or_default();
    let likely = if stall.evidence == Some(Evidence::Traffic) { "probably " } else { "" };
    let account = match stall.cause {
        Cause::Command => {
            let client = stall.client.as_ref().map(text::client_in_words).unwrap_or_default();
            format!("{stalled}, {likely}running {deed} for {client}.")
        }
        Cause::DirectClient => {
            format!("{stalled}, running {deed} for {outsider}, which does not use this proxy.")
        }
        Cause::Fork => {
            format!("{stalled}, forking to save or to feed a replica. No client here caused it.")
        }
        Cause::Expiry => {
            let keys = key.map_or("expired keys".into(), |key| format!("{key}, which had expired"));
            format!("{stalled}, {likely}freeing {keys}. No client caused it.")
        }
        Cause::Eviction => format!("{stalled}, evicting keys to stay under maxmemory."),
        Cause::Disk => format!("{stalled}, waiting for its disk. No client caused it."),
        Cause::Proxy => format!(
            "respguard itself was kept from running for {}, so Redis may have been fine.",
            text::millis(stall.duration_ms)
        ),
        Cause::Unknown if stall.direct_client.is_some() => {
            format!(
                "{stalled}, running {deed} for {outsider}, which may or may not use this proxy."
            )
        }
        Cause::Unknown if had_slow_log => format!(
            "{stalled}. No slow command explains it, so look at the network and at its host."
        ),
        Cause::Unknown => format!(
            "{stalled}. Nothing that passed this proxy explains it: it may be a direct client, expiry, a fork or the network."
        ),
    };
    match stall.delayed_requests {
        0 => account,
        waited => format!("{account} {} waited.", text::plural(waited, "request")),
    }
}
