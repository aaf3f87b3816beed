//! What is wrong with the way that the proxy is deployed. Each warning's topic is the part before any ": ".

use super::{Facts, timestamp};
use crate::{
    config::{Settings, Shape, UpstreamAddress},
    detect::SECOND,
};

/// Some certificates last only a day, so an earlier warning would never go away.
const EXPIRES_SOON: u64 = 3600 * SECOND;

impl Facts<'_> {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.wrong_shape());
        warnings.extend(self.topology_warnings());
        warnings.extend(self.tls_warnings());
        warnings.extend(
            self.stale_files.iter().map(|cause| format!("A changed file is NOT in force: {cause}")),
        );
        warnings
    }

    fn wrong_shape(&self) -> Option<String> {
        let upstream = Some(&self.settings.upstream).filter(|upstream| upstream.is_single())?;
        let hosts = Vec::from_iter(upstream.hosts().iter().cloned());
        let with = |shape| UpstreamAddress { shape, ..upstream.clone() };
        let as_cluster = with(Shape::Cluster { seeds: hosts.clone() });
        match self.outlook.servers.first().and_then(|server| server.checkup.mode.as_deref()) {
            Some("cluster") => Some(format!(
                "{upstream} is a node of a Cluster, so clients will go to the nodes directly, around every rule. Use --upstream {as_cluster}"
            )),
            Some("sentinel") => Some(format!(
                "{upstream} is a sentinel, and holds no data. Use --upstream {}",
                with(Shape::Sentinel { sentinels: hosts, name: "NAME".into() })
            )),
            _ if self.snapshot.traffic.connections.sent_away > 0 => Some(format!(
                "{upstream} has redirected clients to other servers, around every rule. For a Cluster use --upstream {as_cluster}, and for a replica name its primary"
            )),
            _ => None,
        }
    }

    fn topology_warnings(&self) -> impl Iterator<Item = String> {
        let (Settings { upstream, listening, .. }, topology) = (self.settings, &self.topology);
        let trouble = topology.trouble.as_ref().filter(|_| !upstream.is_single());
        let stale = trouble.map(|trouble| match topology.members.len() {
            0 => format!("No client can be served: {trouble}"),
            _ => format!("The nodes may be out of date: {trouble}"),
        });
        let silent = (trouble.is_none() && !topology.silent_sentinels.is_empty()).then(|| {
            format!(
                "Not all sentinels answer, so a failover may be impossible: {}",
                topology.silent_sentinels.join("; ")
            )
        });
        let listings = || topology.members.iter().filter_map(|member| member.listing.as_ref());
        let pins = listening.pinned_ports.iter().filter(move |(host, _)| {
            listings().next().is_some() && !listings().any(|listing| listing.is_at(host))
        });
        let unused = pins.map(|(host, port)| format!("Port {port} is pinned to {host}, which no node announces. `respguard nodes` has their addresses"));
        stale.into_iter().chain(silent).chain(unused)
    }

    fn tls_warnings(&self) -> impl Iterator<Item = String> {
        let Settings { dialing, listening, .. } = self.settings;
        let is_open = dialing.share_cert_login == Some(true) && listening.tls_client_ca.is_none();
        let open = is_open.then_some("Whoever can connect is logged in by --upstream-cert. To admit only your apps, give --tls-client-ca");
        let insecure = (dialing.upstream_insecure == Some(true))
            .then_some("The upstream's certificate is not checked, because of --upstream-insecure");
        let ending =
            self.expiries.iter().filter(|(_, end)| *end < timestamp(self.now + EXPIRES_SOON));
        let ending = ending.map(|(setting, end)| {
            let state =
                if *end < timestamp(self.now) { "has expired" } else { "expires within the hour" };
            format!("The certificate in {setting} {state}. Replace the file; that takes no restart")
        });
        open.into_iter().chain(insecure).map(String::from).chain(ending)
    }
}
