//! What the pool and the cache have lately spared the server.

use super::{Facts, text};
use crate::{cache::Obstacle, detect};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Savings {
    pub seconds: u64,
    /// All that clients sent in that time.
    pub requests: u64,
    /// `None` without `--pool`.
    pub pool: Option<PoolUse>,
    /// `None` without a cache rule.
    pub cache: Option<CacheUse>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolUse {
    pub requests: u64,
    /// How many system calls sent them.
    pub batches: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheUse {
    /// Those that a rule matched, those that the cache answered, and the bytes of those answers.
    pub reads: u64,
    pub hits: u64,
    pub hit_bytes: u64,
    pub entries: usize,
    pub bytes: u64,
    pub max_bytes: u64,
}

impl Facts<'_> {
    pub(super) fn savings(&self, window_seconds: usize) -> Savings {
        let (seconds, total) = self.recent(window_seconds);
        let mut saved = detect::Savings::default();
        self.snapshot.timeline.window(window_seconds).for_each(|second| saved += second.savings);
        let (entries, bytes) = self.cache.usage();
        Savings {
            seconds: seconds as u64,
            requests: total.requests,
            pool: (self.settings.pool)
                .then_some(PoolUse { requests: saved.pooled, batches: saved.pooled_batches }),
            cache: self.regime.policy.caches().then_some(CacheUse {
                reads: saved.cacheable,
                hits: saved.cached,
                hit_bytes: saved.cached_bytes,
                entries,
                bytes,
                max_bytes: self.settings.cache_size.0,
            }),
        }
    }

    /// What keeps cache rules from doing their work.
    pub fn cache_trouble(&self) -> Option<String> {
        self.regime.policy.caches().then_some(())?;
        if let Some((node, cause)) =
            self.topology.nodes().find_map(|node| Some((node, node.trust.trouble()?)))
        {
            let from = if self.settings.upstream.is_cluster() {
                format!(" from {}", node.place)
            } else {
                String::new()
            };
            return Some(format!(
                "nothing is cached{from}, as the invalidation link is down: {cause}"
            ));
        }
        Some(match self.cache.obstacle(self.now)? {
            Obstacle::Forbidden => {
                "nothing is cached for a client whose user may not run PTTL or HPTTL".into()
            }
            Obstacle::TooLarge => format!(
                "a reply over {} is not cached; a larger cache_size would allow it",
                text::bytes(self.cache.max_reply() as f64)
            ),
        })
    }
}

impl Savings {
    /// A label and a line for each that is in use.
    pub fn lines(&self) -> impl Iterator<Item = (&'static str, String)> {
        let per_second = |count: u64| count as f64 / self.seconds.max(1) as f64;
        let pool = self.pool.as_ref().map(|pool| {
            let sent = self.requests - self.cache.as_ref().map_or(0, |cache| cache.hits);
            let (share, batch) = (
                text::percent(pool.requests, sent),
                pool.requests as f64 / pool.batches.max(1) as f64,
            );
            (
                "pool",
                match sent {
                    0 => "no requests".into(),
                    _ => format!("{share} of requests shared, {batch:.1} to a batch"),
                },
            )
        });
        let cache = self.cache.as_ref().map(|cache| {
            let line = format!(
                "{} hit rate, sparing Redis {} req/s ({} of all) and {}/s; holds {} of {}",
                text::percent(cache.hits, cache.reads),
                text::rate(per_second(cache.hits)),
                text::percent(cache.hits, self.requests),
                text::bytes(per_second(cache.hit_bytes)),
                text::bytes(cache.bytes as f64),
                text::bytes(cache.max_bytes as f64),
            );
            ("cache", line)
        });
        let window = text::span(self.seconds);
        pool.into_iter()
            .chain(cache)
            .map(move |(label, line)| (label, format!("last {window}: {line}")))
    }
}
