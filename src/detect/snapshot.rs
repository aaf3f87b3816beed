//! Everything counted so far. Readers get a clone, so they never hold up the next second.

use super::{BigReply, CommandStats, Micros, RuleTally, SECOND, Tally, Timeline, Traffic};
use std::cmp::Reverse;

const MAX_BIG_REPLIES: usize = 100;
const BIG_REPLY_LIFETIME: Micros = 3600 * SECOND;

#[derive(Clone, Default)]
pub struct Snapshot {
    pub timeline: Timeline,
    /// Since the start.
    pub traffic: Traffic,
    /// Since the start, by the rule's place in the policy, each with its latest example.
    pub rules: Vec<RuleTally>,
    /// One for each command and caller, the biggest first.
    pub big_replies: Vec<BigReply>,
}

impl Snapshot {
    /// Takes in every worker's tally of the second that ends `now`.
    pub fn add_second(&mut self, now: Micros, tallies: &[Tally]) {
        let mut total = CommandStats::default();
        self.big_replies.retain(|reply| now < reply.at + BIG_REPLY_LIFETIME);
        for tally in tallies {
            total += &tally.traffic.all_commands();
            self.traffic += &tally.traffic;
            self.rules.resize_with(self.rules.len().max(tally.rules.len()), RuleTally::default);
            for (rule, more) in self.rules.iter_mut().zip(&tally.rules) {
                rule.hits += more.hits;
                rule.enforced += more.enforced;
                rule.example = more.example.clone().or(rule.example.take());
            }
            tally.big_replies.iter().for_each(|reply| self.add_big_reply(reply));
        }
        self.big_replies.sort_by_key(|reply| Reverse(reply.bytes));
        self.big_replies.truncate(MAX_BIG_REPLIES);
        self.timeline.push(now, total, tallies.iter().map(Tally::summarize).collect());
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
