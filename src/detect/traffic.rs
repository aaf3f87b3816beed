//! Counters that do not depend on any key: by command, and of connections.

use super::Micros;
use crate::command::{CommandId, MAX_COMMANDS, NodeId};
use foldhash::HashMap;
use std::ops::AddAssign;

/// Bounds double from 64 µs to about 4 s; the last bucket has none.
pub const LATENCY_BUCKETS: usize = 18;
const FIRST_BOUND_BITS: u32 = 6;

/// The longest latency that falls in `bucket`.
pub fn latency_bound(bucket: usize) -> Option<Micros> {
    (bucket + 1 < LATENCY_BUCKETS).then(|| 1 << (bucket as u32 + FIRST_BOUND_BITS))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct CommandStats {
    pub requests: u64,
    pub errors: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub latency_sum: Micros,
    pub latencies: [u64; LATENCY_BUCKETS],
}

impl CommandStats {
    #[inline(always)]
    pub fn record_latency(&mut self, latency: Micros) {
        let bits = u64::BITS - (latency.saturating_sub(1) >> FIRST_BOUND_BITS).leading_zeros();
        self.latencies[(bits as usize).min(LATENCY_BUCKETS - 1)] += 1;
        self.latency_sum += latency;
    }

    pub fn without_latencies(&self) -> Self {
        Self { latency_sum: 0, latencies: Default::default(), ..*self }
    }

    /// The bound of the bucket that holds this quantile, if there are samples and it has one.
    pub fn latency_quantile(&self, quantile: f64) -> Option<Micros> {
        latency_bound(self.find_quantile(quantile)?.0)
    }

    /// The quantile, if its bucket's samples were evenly spread. It makes a smoother line.
    pub fn latency_estimate(&self, quantile: f64) -> Option<Micros> {
        let (bucket, place) = self.find_quantile(quantile)?;
        let least = bucket.checked_sub(1).and_then(latency_bound).unwrap_or(0);
        Some(least + ((latency_bound(bucket).unwrap_or(least) - least) as f64 * place) as Micros)
    }

    /// The bucket, and how far through its samples the quantile lies.
    fn find_quantile(&self, quantile: f64) -> Option<(usize, f64)> {
        let wanted = (self.latencies.iter().sum::<u64>() as f64 * quantile).ceil().max(1.0) as u64;
        let mut seen = 0;
        let bucket = self.latencies.iter().position(|count| {
            seen += count;
            seen >= wanted
        })?;
        Some((bucket, 1.0 - (seen - wanted) as f64 / self.latencies[bucket] as f64))
    }
}

impl AddAssign<&Self> for CommandStats {
    fn add_assign(&mut self, other: &Self) {
        self.requests += other.requests;
        self.errors += other.errors;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.latency_sum += other.latency_sum;
        for (count, more) in self.latencies.iter_mut().zip(other.latencies) {
            *count += more;
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connections {
    pub opened: u64,
    /// Clients turned away because the upstream could not be reached.
    pub failed: u64,
    /// Connections whose replies could no longer be paired with requests.
    pub went_opaque: u64,
    pub malformed: u64,
    /// Clients that the pool closed: with their shared connection, and for being too far behind.
    pub cut_off: u64,
    pub too_slow: u64,
    /// Clients that a limit refused or closed, in the order of [`Limit::ALL`].
    pub over_limit: [u64; Limit::ALL.len()],
    /// Those whose PROXY header or TLS handshake failed.
    pub bad_handshakes: u64,
    /// Those that were closed because their node was deposed, moved or removed.
    pub of_retired_nodes: u64,
    /// Redirects that reached a client as they were, from an upstream that is not followed.
    pub sent_away: u64,
    /// Everything read from clients and from the upstream, whether or not a command claims it.
    pub bytes_in: u64,
    pub bytes_out: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    Clients,
    HandshakeTime,
    Buffered,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::Clients, Self::HandshakeTime, Self::Buffered];

    pub fn setting(self) -> &'static str {
        ["max_clients", "handshake_timeout", "max_buffered"][self as usize]
    }
}

/// The requests that one node answered, and the bytes to and from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub requests: u64,
    pub bytes: u64,
    pub last_sent: Micros,
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.last_sent = self.last_sent.max(other.last_sent);
    }
}

/// What the pool and the cache spared the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Savings {
    /// Requests that went over shared connections, and the system calls that sent them.
    pub pooled: u64,
    pub pooled_batches: u64,
    /// Reads that a cache rule matched, those that the cache answered, and their replies' bytes.
    pub cacheable: u64,
    pub cached: u64,
    pub cached_bytes: u64,
}

impl AddAssign for Savings {
    fn add_assign(&mut self, other: Self) {
        self.pooled += other.pooled;
        self.pooled_batches += other.pooled_batches;
        self.cacheable += other.cacheable;
        self.cached += other.cached;
        self.cached_bytes += other.cached_bytes;
    }
}

#[derive(Clone, Debug)]
pub struct Traffic {
    pub connections: Connections,
    pub savings: Savings,
    /// Only for a Cluster or Sentinel.
    pub nodes: HashMap<NodeId, Load>,
    /// Grows to the highest ID in use.
    commands: Vec<CommandStats>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self {
            connections: Connections::default(),
            savings: Savings::default(),
            nodes: HashMap::default(),
            commands: Vec::with_capacity(MAX_COMMANDS),
        }
    }
}

impl Traffic {
    #[inline(always)]
    pub fn command(&mut self, id: CommandId) -> &mut CommandStats {
        let index = usize::from(id.0);
        if index >= self.commands.len() {
            self.grow(index);
        }
        &mut self.commands[index]
    }

    #[inline]
    pub fn node(&mut self, id: NodeId) -> &mut Load {
        self.nodes.entry(id).or_default()
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        self.commands.resize(index + 1, CommandStats::default());
    }

    /// The commands that were seen.
    pub fn commands(&self) -> impl Iterator<Item = (CommandId, &CommandStats)> {
        let seen = |(_, stats): &(_, &CommandStats)| stats.requests > 0 || stats.bytes_out > 0;
        (0..).map(CommandId).zip(&self.commands).filter(seen)
    }

    pub fn all_commands(&self) -> CommandStats {
        let mut total = CommandStats::default();
        self.commands().for_each(|(_, stats)| total += stats);
        total
    }

    pub fn clear(&mut self) {
        (self.connections, self.savings) = Default::default();
        self.nodes.clear();
        self.commands.clear();
    }
}

impl AddAssign<&Self> for Traffic {
    fn add_assign(&mut self, other: &Self) {
        let (total, more) = (&mut self.connections, other.connections);
        total.opened += more.opened;
        total.failed += more.failed;
        total.went_opaque += more.went_opaque;
        total.malformed += more.malformed;
        total.cut_off += more.cut_off;
        total.too_slow += more.too_slow;
        total.over_limit.iter_mut().zip(more.over_limit).for_each(|(total, more)| *total += more);
        total.bad_handshakes += more.bad_handshakes;
        total.of_retired_nodes += more.of_retired_nodes;
        total.sent_away += more.sent_away;
        total.bytes_in += more.bytes_in;
        total.bytes_out += more.bytes_out;
        self.savings += other.savings;
        other.nodes.iter().for_each(|(id, load)| *self.node(*id) += *load);
        for (id, stats) in other.commands() {
            *self.command(id) += stats;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_falls_in_the_first_bucket_that_bounds_it() {
        for (latency, bound) in [(0, Some(64)), (64, Some(64)), (65, Some(128)), (1 << 40, None)] {
            let mut stats = CommandStats::default();
            stats.record_latency(latency);
            assert_eq!(stats.latency_quantile(0.5), bound, "{latency}");
        }
        assert_eq!(CommandStats::default().latency_quantile(0.5), None);
    }
}
