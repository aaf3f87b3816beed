//! Everything counted so far. Readers get a clone, so they never hold up the next second.

use super::{
    BigReply, CallerStats, CommandStats, Family, Micros, Patterns, RuleTally, SECOND, Savings,
    Second, Summary, Tally, Timeline, Traffic,
};
use crate::{command::Catalog, config::RuleId};
use foldhash::HashMap;
use std::{cmp::Reverse, sync::Arc};

const CALLERS_A_SECOND: usize = 128;
const MAX_BIG_REPLIES: usize = 100;
const BIG_REPLY_LIFETIME: Micros = 3600 * SECOND;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub timeline: Timeline,
    /// These three are since the start.
    pub traffic: Traffic,
    pub rules: HashMap<RuleId, Arc<RuleTally>>,
    pub groups: Vec<Family>,
    /// One for each command and caller, the biggest first.
    pub big_replies: Vec<BigReply>,
}

impl Snapshot {
    /// Takes in every worker's tally of the second that ends `now`, and its summary.
    pub fn add_second(
        &mut self,
        now: Micros,
        tallies: &[Tally],
        summaries: Vec<Summary>,
        patterns: &mut Patterns,
        catalog: &Catalog,
    ) {
        let (mut total, mut savings) = (CommandStats::default(), Savings::default());
        self.big_replies.retain(|reply| now < reply.at + BIG_REPLY_LIFETIME);
        for tally in tallies {
            for (id, stats) in tally.traffic.commands() {
                total += &if catalog.get(id).blocks { stats.without_latencies() } else { *stats };
            }
            // A client that is turned away gets an error too.
            total.errors += tally.traffic.connections.failed;
            savings += tally.traffic.savings;
            self.traffic += &tally.traffic;
            for (rule, more) in &tally.rules {
                Arc::make_mut(self.rules.entry(*rule).or_default()).add(more);
            }
            tally.big_replies.iter().for_each(|reply| self.add_big_reply(reply));
        }
        self.big_replies.sort_by_key(|reply| Reverse(reply.bytes));
        self.big_replies.truncate(MAX_BIG_REPLIES);
        let groups: Vec<_> = tallies.iter().flat_map(|tally| tally.rollup.groups()).collect();
        self.groups = Family::merge(self.groups.iter().chain(&groups));
        let samples = || tallies.iter().flat_map(|tally| tally.rollup.samples());
        let loads = tallies.iter().flat_map(|tally| &tally.traffic.nodes);
        let nodes: Arc<[_]> = loads.map(|(id, load)| (*id, *load)).collect();
        let second = Second {
            tags: if nodes.is_empty() {
                Arc::default()
            } else {
                super::tags::roll_up(samples()).into()
            },
            nodes,
            ended: now,
            keys: Summary::default(),
            total,
            savings,
            callers: CallerStats::merge(
                tallies.iter().flat_map(|tally| &tally.callers),
                CALLERS_A_SECOND,
            )
            .into(),
            groups: Family::merge(&groups).into(),
            patterns: patterns.roll_up(samples()).into(),
        };
        self.timeline.push(second, summaries);
    }

    fn add_big_reply(&mut self, reply: &BigReply) {
        let is_same =
            |known: &&mut BigReply| known.command == reply.command && known.caller == reply.caller;
        match self.big_replies.iter_mut().find(is_same) {
            Some(known) => {
                let biggest = if reply.bytes > known.bytes { reply } else { &*known };
                *known =
                    BigReply { count: known.count + reply.count, at: reply.at, ..biggest.clone() };
            }
            None => self.big_replies.push(reply.clone()),
        }
    }
}
