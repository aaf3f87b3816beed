//! What is kept for each server apart: its checkups, and the search for its stalls. One node of a
//! Cluster can stall while all others answer.

use super::Monitor;
use crate::{
    command::NodeId,
    detect::{Connections, Deed, KeyEntry, Micros, SECOND, Tally},
    probe::Vitals,
    report::{Facts, Outlook, ServerOutlook, Stall},
    stall::Detective,
    topology::Member,
};
use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

const MEMORY_KEPT_FOR: Micros = 3600 * SECOND;
const MEMORY_SPACING: Micros = 5 * SECOND;
const LOOK_UP_EVERY: Duration = Duration::from_secs(10);
const WHILE_UNRESOLVED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Checkups(Mutex<HashMap<NodeId, Arc<Vitals>>>);

impl Checkups {
    fn with<T>(&self, action: impl FnOnce(&mut HashMap<NodeId, Arc<Vitals>>) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn of(&self, node: NodeId) -> Arc<Vitals> {
        self.with(|all| all.entry(node).or_default().clone())
    }
}

#[derive(Default)]
pub struct Rounds {
    detectives: HashMap<NodeId, Detective>,
    opaque_connections: i64,
}

/// What a second brought that bears on stalls.
pub struct Findings<'a> {
    pub tallies: &'a mut [Tally],
    /// What left the key table, and when this process was kept from running.
    pub dropped: Vec<KeyEntry>,
    pub pauses: Vec<Range<Micros>>,
}

impl Monitor {
    pub(super) async fn check_vitals(self: &Arc<Self>) {
        let check = self.upstream.for_each_node(|node| {
            let (monitor, vitals) = (self.clone(), self.lookout.checkups.of(node.id));
            async move {
                let may_ask = || monitor.regime().settings.probe_rate > 0;
                vitals
                    .run(&monitor.upstream, &node, &monitor.shared.catalog, monitor.clock, may_ask)
                    .await
            }
        });
        // Without new clients, nothing else would notice that a name has moved.
        let look_up = async {
            loop {
                let is_resolved = self.upstream.look_up().await.is_ok();
                tokio::time::sleep(if is_resolved { LOOK_UP_EVERY } else { WHILE_UNRESOLVED })
                    .await;
            }
        };
        tokio::join!(check, look_up);
    }
}

impl Rounds {
    /// Brings the servers in `outlook` up to date, and returns their new stalls.
    pub fn make(
        &mut self,
        facts: &Facts,
        checkups: &Checkups,
        second: Findings,
        outlook: &mut Outlook,
    ) -> Vec<Stall> {
        let topology = &facts.topology;
        self.detectives.retain(|id, _| topology.has(*id));
        checkups.with(|all| {
            all.retain(|id, vitals| topology.has(*id) || Arc::strong_count(vitals) > 1)
        });
        let settings = &facts.regime.settings;
        let (threshold, can_ask) =
            (settings.stall_threshold.as_micros() as Micros, settings.probe_rate > 0);
        let mut clues =
            Vec::from_iter(second.tallies.iter_mut().map(|tally| std::mem::take(&mut tally.clues)));
        let (mut before, mut stalls) = (std::mem::take(&mut outlook.servers), Vec::new());
        for member in &topology.members {
            let (node, vitals) = (&member.node, checkups.of(member.node.id));
            let known = before.iter().position(|server| server.member.node == *node);
            let mut memory =
                known.map(|place| before.swap_remove(place).memory).unwrap_or_default();
            let checkup = vitals.latest();
            checkup.info.iter().for_each(|info| note_memory(&mut memory, checkup.at, info.memory));
            if seems_down(member, checkup.at, facts, second.tallies) {
                vitals.hurry(false);
            }

            let head = &topology.head_of(member).node;
            let has_key =
                |name: &[u8]| topology.owner(name).is_none_or(|owner| owner.node == *head);
            let is_here = |deed: &Deed| deed.key.as_ref().is_none_or(|key| has_key(&key.name));
            let own_clues = clues.iter_mut().map(|clues| clues.take_of(node.id, is_here));
            let detective = self
                .detectives
                .entry(node.id)
                .or_insert_with(|| Detective::new(self.opaque_connections));
            detective.add_checkup(checkup.clone());
            detective.add_pauses(second.pauses.iter().cloned());
            detective.add_dropped(
                second.dropped.iter().filter(|entry| has_key(&entry.key.name)),
                facts.now,
            );
            detective.add_second(own_clues.zip(second.tallies.iter().map(|tally| &tally.traffic)));
            for stall in detective.close_cases(threshold, can_ask, facts.catalog, facts.now) {
                let (count, time) = &mut outlook.stall_totals[stall.verdict.cause as usize];
                (*count, *time) = (*count + 1, *time + stall.duration);
                stalls.push(facts.stall(&stall, node));
            }
            if can_ask && detective.wants_slow_log(threshold) {
                vitals.hurry(true);
            }
            outlook.servers.push(ServerOutlook { member: member.clone(), checkup, memory });
        }
        self.opaque_connections += clues.iter().map(|clues| clues.opaque_change).sum::<i64>();
        note_total_memory(outlook);
        stalls
    }
}

/// Whether a client could not reach it, or it was sent something since it was `checked` and said nothing.
fn seems_down(member: &Member, checked: Micros, facts: &Facts, tallies: &[Tally]) -> bool {
    if member.listing.is_none() {
        let sum = |count: fn(&Connections) -> u64| {
            tallies.iter().map(|tally| count(&tally.traffic.connections)).sum::<u64>()
        };
        return sum(|all| all.failed) > 0
            || (sum(|all| all.bytes_in) > 0 && sum(|all| all.bytes_out) == 0);
    }
    let last_sent =
        facts.snapshot.traffic.nodes.get(&member.node.id).map_or(0, |load| load.last_sent);
    // Its pulse may be a moment behind, so a node that has just gone idle can get one checkup too.
    let heard = member.node.pulse.last_heard();
    let name = Some(member.node.place.to_string());
    (last_sent > checked.max(heard) && heard + SECOND / 2 < facts.now)
        || tallies.iter().any(|tally| tally.unreached == name)
}

fn note_memory(memory: &mut VecDeque<(Micros, u64)>, at: Micros, bytes: u64) {
    if memory.back().is_none_or(|(last, _)| at >= last + MEMORY_SPACING) {
        memory.push_back((at, bytes));
        memory.retain(|(then, _)| then + MEMORY_KEPT_FOR >= at);
    }
}

fn note_total_memory(outlook: &mut Outlook) {
    let at = outlook.needed().map(|server| server.checkup.at).min();
    if let Some((at, bytes)) = at.zip(outlook.sum_of(|info| Some(info.memory))) {
        note_memory(&mut outlook.memory, at, bytes);
    }
}
